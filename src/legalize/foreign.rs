//! Custom and Flex operators, for nodes with no builtin form. They are written as TensorFlow's converter writes them.

use anyhow::{Context, Result};
use flexbuffers::{MapBuilder, VectorBuilder};

use super::ops::search::detection;
use super::{Attrs, find};
use crate::diagnostic::Diagnostic;
use crate::import::{Attr, Fallbacks, Foreign, Node, STAND_IN_PREFIX};
use crate::ir::{Builder, Type, Value, Values, tfl};
use crate::kernels::Detection;

/// Whether the Flex runtime is built with a kernel for the op.
pub fn is_in_flex(op: &str) -> bool {
    include_str!("flex_ops.txt").split_ascii_whitespace().any(|name| name == op)
}

/// `None` if the flags allow no such operator for this node.
pub fn emit(b: &mut Builder, node: &Node, inputs: &[Value], allowed: Fallbacks) -> Option<Result<Values>> {
    let writes_variables = node.writes && !node.only_acts_outside;
    let foreign = node.foreign.as_deref().filter(|_| !writes_variables && node.bodies.is_empty())?;
    let op = node.op.strip_prefix(STAND_IN_PREFIX).unwrap_or(&node.op);
    let (name, options) = match allowed {
        Fallbacks { flex: true, .. } if is_in_flex(&node.op) => {
            (format!("Flex{}", node.op), flex_options(node, foreign))
        }
        Fallbacks { custom: true, .. } => (op.to_owned(), custom_options(foreign)),
        _ => return None,
    };
    let operator = |types: Vec<Type>| tfl::Custom { writes: node.writes, ..tfl::Custom::new(name, options, &types) };
    Some(output_types(b, node, foreign, inputs).and_then(|types| b.emit_all(operator(types), inputs)))
}

fn output_types(b: &Builder, node: &Node, foreign: &Foreign, inputs: &[Value]) -> Result<Vec<Type>> {
    let first = || inputs.first().map(|&input| b[input].ty.clone());
    let known = match (&foreign.dtypes, &foreign.shapes) {
        _ if &*node.op == Detection::NAME => return detection::custom_types(&mut Attrs::new(&node.attrs), b, inputs),
        _ if find(&node.op).is_some_and(|row| row.keeps_type) => first().map(|ty| vec![ty]),
        (Some(dtypes), Some(shapes)) if dtypes.len() == shapes.len() => {
            Some(dtypes.iter().zip(shapes).map(|(&dtype, sizes)| Type::declared(dtype, sizes)).collect())
        }
        _ => None,
    };
    known.context(
        Diagnostic::new(
            "unknown-shape",
            format!("the model does not tell the dtypes and ranks that `{}` gives", node.op),
        )
        .help("convert it as a SavedModel, or give the node the attributes `_output_types` and `_output_shapes`"),
    )
}

/// A FlexBuffer vector of two strings. The second is not UTF-8, which the library's strings must be, so it is built as
/// a stand-in of its length and then copied in.
fn flex_options(node: &Node, foreign: &Foreign) -> Vec<u8> {
    let (mut builder, stand_in) = (flexbuffers::Builder::default(), "\x7f".repeat(foreign.definition.len()));
    let mut vector = builder.start_vector();
    vector.push(&*node.op);
    vector.push(&*stand_in);
    vector.end_vector();
    let mut bytes = builder.take_buffer();
    let end = memchr::memmem::rfind(&bytes, format!("{stand_in}\0").as_bytes()).expect("it was just written")
        + stand_in.len();
    bytes[end - stand_in.len()..end].copy_from_slice(&foreign.definition);
    bytes
}

/// A FlexBuffer map of the attributes that are numbers, bools, strings, types, or lists of numbers or strings.
fn custom_options(foreign: &Foreign) -> Vec<u8> {
    let mut builder = flexbuffers::Builder::default();
    let mut map = builder.start_map();
    foreign
        .attrs
        .iter()
        .filter(|(name, _)| !name.contains('\0'))
        .for_each(|(name, attr)| push_attr(&mut map, name, attr));
    map.end_map();
    builder.take_buffer()
}

fn push_attr(map: &mut MapBuilder, name: &str, attr: &Attr) {
    match attr {
        Attr::Text(text) => map.push(name, &*String::from_utf8_lossy(text)),
        Attr::Int(value) => map.push(name, *value),
        Attr::Float(value) => map.push(name, *value),
        Attr::Bool(value) => map.push(name, *value),
        Attr::Type(dtype, _) => dtype.iter().for_each(|dtype| map.push(name, i64::from(dtype.tflite_code()))),
        Attr::List(items) if matches!(items.first(), Some(Attr::Text(_) | Attr::Int(_) | Attr::Float(_))) => {
            let mut vector = map.start_vector(name);
            items.iter().for_each(|item| push_item(&mut vector, item));
        }
        _ => {}
    }
}

fn push_item(vector: &mut VectorBuilder, item: &Attr) {
    match item {
        Attr::Text(text) => vector.push(&*String::from_utf8_lossy(text)),
        Attr::Int(value) => vector.push(*value),
        Attr::Float(value) => vector.push(*value),
        _ => {}
    }
}
