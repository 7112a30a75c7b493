//! The options that choose a part of a model.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::dump::{Dump, is_dump};
use crate::import::{Fallbacks, Layout, Order, Selection, Source};
use crate::legalize;
use crate::tensor::files;
use crate::tflite;

/// Which part of a model is converted, and what may stand for an op that has no builtin.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
#[command(about = None, long_about = None, next_help_heading = "Reading the model")]
pub struct Reading {
    /// Only this signature; may be repeated [default: all]
    #[arg(long, value_name = "KEY")]
    pub signature: Vec<String>,
    /// The tags of the MetaGraph [default: the only one, else `serve`]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub tags: Option<Vec<String>>,
    /// The tensors at which the graph starts [default: its placeholders]
    #[arg(long, value_name = "A,B:1", value_delimiter = ',')]
    pub inputs: Vec<String>,
    /// The tensors at which the graph ends [default: found from the graph]
    #[arg(long, value_name = "C,D", value_delimiter = ',')]
    pub outputs: Vec<String>,
    /// An input's shape; may be repeated. -1 leaves a dimension open, and `NAME=` is a scalar
    #[arg(long, value_name = "NAME=1,224,224,3", value_parser = parse_shape)]
    pub shape: Vec<(String, Vec<i64>)>,
    /// The checkpoint that holds a GraphDef's variables
    #[arg(long, value_name = "PREFIX")]
    pub checkpoint: Option<PathBuf>,
    /// Give inputs, outputs and signatures the order that they have in this file or dump [default: the author's]
    #[arg(long, value_name = "OLD.tflite")]
    pub like: Option<PathBuf>,
    /// The version of TensorFlow's converter whose flags were translated
    #[arg(long, hide = true)]
    pub(crate) as_tflite_convert: Option<u8>,
    /// Write an op that has no builtin form as a custom operator, whose kernel the app supplies
    #[arg(long)]
    pub allow_custom_ops: bool,
    /// Write an op that has no builtin form as a Flex operator, which needs TensorFlow's kernels in the app
    #[arg(long)]
    pub allow_select_tf_ops: bool,
    /// Compute float64 arithmetic in float32, which keeps about 7 digits
    #[arg(long)]
    pub narrow_float64: bool,
}

const SIZES: RangeInclusive<i64> = -1..=i32::MAX as i64;

fn parse_shape(text: &str) -> Result<(String, Vec<i64>), String> {
    let (name, sizes) = text.rsplit_once('=').ok_or("write it as NAME=1,224,224,3")?;
    let size = |size: &str| {
        let parsed = size.trim().parse().ok().filter(|size| SIZES.contains(size));
        parsed.ok_or_else(|| format!("`{size}` is not a size; give a whole number, or -1 to leave it open"))
    };
    Ok((name.into(), sizes.split_terminator(',').map(size).collect::<Result<_, _>>()?))
}

fn layout_of(file: &Path) -> Result<Layout> {
    let bytes = files::map(file)?;
    let signatures = match is_dump(&bytes) {
        true => Dump::load(file)?.layouts(),
        false => tflite::layouts(&bytes).map_err(|error| tflite::blame(error, file))?,
    };
    Ok(Layout { file: file.to_owned(), signatures })
}

impl Reading {
    fn order(&self) -> Result<Order> {
        Ok(match (&self.like, self.as_tflite_convert) {
            (Some(file), _) => Order::Like(layout_of(file)?),
            (None, Some(1)) => Order::Converter1,
            (None, Some(_)) => Order::Converter2,
            (None, None) => Order::Declared,
        })
    }

    pub(crate) fn selection(&self) -> Result<Selection> {
        if let Some((name, _)) = self.shape.iter().find(|(_, sizes)| !sizes.iter().all(|size| SIZES.contains(size))) {
            bail!(Diagnostic::new("bad-flag", format!("the shape of `{name}` has a size below -1, or past an int32")));
        }
        Ok(Selection {
            signatures: self.signature.clone(),
            tags: self.tags.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            shapes: self.shape.clone(),
            checkpoint: self.checkpoint.clone(),
            order: self.order()?,
            fallbacks: Fallbacks {
                custom: self.allow_custom_ops,
                flex: self.allow_select_tf_ops,
                detection: self.allow_custom_ops || self.as_tflite_convert.is_some(),
            },
            narrows_float64: self.narrow_float64,
            skips_checksums: false,
        })
    }

    /// `--like` may name the `output`, which then is not among the files read: it cannot depend on itself.
    pub(crate) fn load(&self, model: &Path, output: Option<&Path>) -> Result<Source> {
        let mut source = legalize::load(model, &self.selection()?).map_err(|error| blame(error, model))?;
        source
            .files
            .extend(self.like.clone().filter(|like| Some(files::resolved(like)) != output.map(files::resolved)));
        Ok(source)
    }
}

/// Names the model in each error that names no file.
pub fn blame(error: anyhow::Error, model: &Path) -> anyhow::Error {
    Diagnostics::from_error("bad-model", error).in_file(model).into()
}
