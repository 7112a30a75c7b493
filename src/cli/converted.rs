//! A `.tflite` file in the place of MODEL.

use anyhow::{Result, bail};

use super::args::ModelArgs;
use crate::diagnostic::Diagnostic;
use crate::tensor::files;

impl ModelArgs {
    /// Whether MODEL is a `.tflite` file, to which most of these flags do not apply.
    pub fn is_converted(&self) -> Result<bool> {
        let Self { model, tags, inputs, outputs, shape, checkpoint, like, .. } = self;
        let is_converted = !model.is_dir() && crate::tflite::is_tflite(&files::map(model)?);
        if is_converted
            && (tags.is_some()
                || checkpoint.is_some()
                || like.is_some()
                || inputs.len() + outputs.len() + shape.len() > 0)
        {
            let message =
                "--tags, --inputs, --outputs, --shape, --checkpoint and --like do not apply to a .tflite file";
            bail!(Diagnostic::new("bad-flag", message).in_file(model).help("give them when converting"));
        }
        Ok(is_converted)
    }
}
