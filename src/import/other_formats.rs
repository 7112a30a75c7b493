//! Recognizes the files that are given in place of a model, and says what to give instead.

use std::path::Path;

use anyhow::Result;
use bytes::Bytes;

use super::proto::{OnnxModel, decode};
use crate::diagnostic::Diagnostic;

pub const FORMS: &str = "give a GraphDef, a MetaGraphDef, a SavedModel folder, or a zip or .tar.gz of one";

pub fn not_a_model(message: impl std::fmt::Display, help: impl std::fmt::Display) -> anyhow::Error {
    Diagnostic::new("not-a-model", message).help(help).into()
}

pub fn keras_model(form: &str, path: &Path) -> anyhow::Error {
    let export = format!("import keras; keras.models.load_model('{}').export('saved_model')", path.display());
    not_a_model(format!("this is a Keras {form}"), format!("export a SavedModel first: python -c \"{export}\""))
}

pub fn refuse_other_formats(bytes: &Bytes, file: &Path) -> Result<()> {
    let is_onnx = || decode(bytes).is_ok_and(|onnx: OnnxModel| !onnx.graph.is_empty() && !onnx.opset_import.is_empty());
    let (message, help) = match bytes[..] {
        [] => ("the file is empty", FORMS),
        [0x89, b'H', b'D', b'F', ..] => return Err(keras_model("HDF5 file", file)),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            ("this is a .tflite file, not a TensorFlow model", "give the model that it was converted from")
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'\n'..=b'z', 0, b'\n'..=b'z', 0, ..] => {
            ("the file is UTF-16 text", "save it as UTF-8; PowerShell's `>` writes UTF-16")
        }
        [0x1f, 0x8b, ..] => ("the file is compressed with gzip", "unpack it first"),
        [0x08, 2..=0x7f, ..] if is_onnx() => {
            ("this is an ONNX model", "make a SavedModel of it first, for example with onnx2tf")
        }
        _ if bytes.ends_with(&super::checkpoint::MAGIC) || bytes.starts_with(b"model_checkpoint_path") => {
            ("this is a checkpoint, which holds no graph", "give the graph as the model, and add `--checkpoint PREFIX`")
        }
        _ => return Ok(()),
    };
    Err(not_a_model(message, help))
}
