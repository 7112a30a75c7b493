//! What the user and the file say about the types of inputs.

use anyhow::{Result, bail};

use super::Selection;
use super::attr::data_dtype;
use super::misspelling::suggesting;
use super::model::{Model, Reference};
use super::node_def::NodeDef;
use super::request::End;
use crate::diagnostic::{Diagnostic, quoted_list};
use crate::ir::{Port, Type};
use crate::tensor::{DType, element_count};

/// Up to this version of the format, a placeholder's empty shape meant an unknown one.
const LAST_PRODUCER_WITHOUT_SCALARS: i32 = 21;

/// An input goes by its name in the signature and by that of its tensor.
fn is_called(port: &Port, name: &str) -> bool {
    port.name == name || Reference::parse(&port.tensor_name) == Reference::parse(name)
}

/// As much of an input's type as is stated.
pub struct Stated {
    pub name: String,
    sizes: Option<Vec<i64>>,
    code: Option<i32>,
    /// The dtype that the node suggests, for when nothing better is known.
    likely_code: Option<i32>,
}

/// What is stated of the input `end`, which replaces an output of `node`.
pub fn stated(model: &Model, selection: &Selection, (end, output): &(End, usize), node: &NodeDef) -> Result<Stated> {
    let given = given_shape(selection, &end.port);
    let in_signature = || end.declared.tensor_shape.as_ref()?.sizes();
    let sizes = given.map(|(_, sizes)| sizes.clone()).or_else(in_signature).or(noted_shape(model, node, *output)?);
    let mut code = Some(end.declared.dtype).filter(|&code| code != 0);
    if node.op.starts_with("Placeholder") {
        if *output != 0 {
            bail!(Diagnostic::new("unknown-input", format!("`{}` has no output {output}", node.name)));
        }
        code = code.or(node.attribute("dtype")?.r#type);
    }
    Ok(Stated { name: end.port.name.clone(), sizes, code, likely_code: noted_dtype(node, *output)? })
}

impl Stated {
    pub fn is_whole(&self) -> bool {
        self.sizes.is_some() && self.code.is_some()
    }

    /// The type, with what is not stated taken from the one that the nodes before the input give it.
    pub fn completed(self, inferred: Option<Type>) -> Result<Type> {
        let name = self.name;
        let Some(code) = self.code.or(inferred.as_ref().map(|ty| ty.dtype.tensorflow_code())).or(self.likely_code)
        else {
            let error = Diagnostic::new("unknown-type", format!("the element type of input `{name}` is not known"));
            bail!(error.help("start the graph at a later node with --inputs"));
        };
        let Some(sizes) = self.sizes.or(inferred.as_ref().map(Type::sizes)) else {
            let error = Diagnostic::new("unknown-shape", format!("input `{name}` has no shape"));
            bail!(error.help(format!("give one with `--shape {name}=1,224,224,3`")));
        };
        element_count(&sizes.iter().map(|&size| size.max(1) as usize).collect::<Vec<_>>())?;
        Ok(Type::declared(data_dtype(code)?, &sizes))
    }
}

pub fn noted_shape(model: &Model, node: &NodeDef, output: usize) -> Result<Option<Vec<i64>>> {
    let has_shape = node.op.starts_with("Placeholder");
    let has_scalars = &*node.op != "Placeholder" || model.producer > LAST_PRODUCER_WITHOUT_SCALARS;
    let own = node.attribute("shape")?.shape.and_then(|shape| shape.sizes());
    let hinted = |key| Ok(node.attribute(key)?.list.and_then(|list| list.shape.get(output)?.sizes()));
    match own.filter(|sizes| has_shape && (has_scalars || !sizes.is_empty())) {
        Some(sizes) => Ok(Some(sizes)),
        None if node.op.starts_with("IteratorGetNext") => hinted("output_shapes"),
        None => hinted("_output_shapes"),
    }
}

/// The element type of an output as the node alone tells it, for when the nodes before it do not convert.
pub fn noted_dtype(node: &NodeDef, output: usize) -> Result<Option<i32>> {
    const NAMING_THE_OUTPUT: &[&str] =
        &["out_type", "output_type", "DstT", "Tout", "output_types", "component_types", "dtypes", "dtype"];
    let attribute = |key: &&str| {
        let value = node.attribute(key).ok()?;
        value.r#type.filter(|_| output == 0).or_else(|| value.list?.r#type.get(output).copied())
    };
    let fixed = match (&*node.op, output) {
        ("Equal" | "NotEqual" | "Less" | "LessEqual" | "Greater" | "GreaterEqual" | "ApproximateEqual", _)
        | ("LogicalAnd" | "LogicalOr" | "LogicalNot" | "All" | "Any" | "IsNan" | "IsInf" | "IsFinite", _) => {
            DType::Bool
        }
        ("Shape" | "ShapeN" | "Size" | "Rank" | "Bucketize", _) | ("TopKV2" | "DecodeWav", 1) => DType::I32,
        ("ArgMax" | "ArgMin" | "Where" | "StringToHashBucketFast", _) => DType::I64,
        ("DecodeJpeg" | "DecodePng" | "DecodeGif" | "DecodeBmp" | "DecodeImage", _) => DType::U8,
        ("DecodeWav" | "AudioSpectrogram" | "Mfcc" | "StringToNumber" | "Dequantize" | "CropAndResize", _)
        | ("ResizeBilinear" | "ResizeBicubic" | "ResizeArea" | "ComplexAbs" | "Real" | "Imag" | "Angle", _) => {
            DType::F32
        }
        ("Split" | "SplitV" | "Unpack" | "Switch", _) => return Ok(node.attribute("T")?.r#type),
        _ => return Ok(NAMING_THE_OUTPUT.iter().chain(&["Tparams", "T"]).find_map(attribute)),
    };
    Ok(NAMING_THE_OUTPUT.iter().find_map(attribute).or(Some(fixed.tensorflow_code())))
}

/// The last `--shape` for an input. Its name in the signature counts before that of its tensor.
fn given_shape<'s>(selection: &'s Selection, port: &Port) -> Option<&'s (String, Vec<i64>)> {
    let shapes = &selection.shapes;
    shapes
        .iter()
        .rfind(|(name, _)| *name == port.name)
        .or_else(|| shapes.iter().rfind(|(name, _)| is_called(port, name)))
}

/// Refuses a `--shape` that none of the `inputs` gets.
pub fn check_shapes(selection: &Selection, inputs: &[&Port]) -> Result<()> {
    for (name, sizes) in &selection.shapes {
        let named = inputs.iter().filter(|port| is_called(port, name));
        let given = Vec::from_iter(named.filter_map(|port| given_shape(selection, port)));
        let Some((other, _)) = given.first() else {
            let names: indexmap::IndexSet<&str> = inputs.iter().map(|port| &*port.name).collect();
            let error = Diagnostic::new("unknown-input", format!("--shape names `{name}`, which is not an input"));
            bail!(suggesting(error.note(format!("the inputs are {}", quoted_list(&names))), name, names))
        };
        if given.iter().all(|(_, own)| own != sizes) {
            let message = format!("--shape gives one input two shapes, as `{name}` and as `{other}`");
            bail!(Diagnostic::new("bad-selection", message).help("leave out one of them"));
        }
    }
    Ok(())
}
