//! Operators that another runtime or the application supplies.

use anyhow::{Context, Result, bail};

use super::{Semantics, tfl};
use crate::ir::{Facts, Type};
use crate::tensor::{DType, Tensor};

impl tfl::Custom {
    pub fn new(name: String, options: Vec<u8>, outputs: &[Type]) -> Self {
        let encode = |ty: &Type| [ty.dtype.tflite_code().into(), ty.rank() as i64].into_iter().chain(ty.sizes());
        Self { name, options, outputs: outputs.iter().flat_map(encode).map(|word| word as i32).collect() }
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

    fn run(&self, _: &[Tensor]) -> Result<Vec<Tensor>> {
        bail!("tf2lite has no kernel for `{}`", self.name)
    }
}
