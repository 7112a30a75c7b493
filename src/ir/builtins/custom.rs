//! Operators that another runtime or the application supplies.

use anyhow::{Context, Result, bail, ensure};

use super::{Semantics, custom_options, tfl};
use crate::ir::{Facts, Type};
use crate::kernels::Detection;
use crate::tensor::{DType, Tensor};

impl tfl::Custom {
    pub fn new(name: String, options: Vec<u8>, outputs: &[Type]) -> Self {
        let encode = |ty: &Type| [ty.dtype.tflite_code().into(), ty.rank() as i64].into_iter().chain(ty.sizes());
        let outputs = outputs.iter().flat_map(encode).map(|word| word as i32).collect();
        Self { name, options, outputs, writes: false }
    }

    /// Whether [`Semantics::run`] has a kernel for it.
    pub fn can_run(&self) -> bool {
        self.name == Detection::NAME
    }
}

impl Semantics for tfl::Custom {
    fn infer(&self, _: &[&Facts]) -> Result<Vec<Type>> {
        let (mut words, mut types) = (self.outputs.iter().map(|&word| i64::from(word)), Vec::new());
        while let (Some(code), Some(rank)) = (words.next(), words.next()) {
            let dtype = DType::from_tflite_code(code as u8).context("unknown dtype")?;
            types.push(Type::declared(dtype, &words.by_ref().take(rank as usize).collect::<Vec<_>>()));
        }
        Ok(types)
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        ensure!(self.can_run(), "tf2lite has no kernel for `{}`", self.name);
        let [offsets, scores, anchors] = inputs else { bail!("it takes 3 operands, not {}", inputs.len()) };
        let settings = Detection::new(|name| Ok(custom_options::number(&self.options, name)))?;
        Ok(settings.detect(offsets, scores, anchors)?.into())
    }
}
