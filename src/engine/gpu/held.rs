//! Tensors that may be on the host, on the GPU or on both, and that cross over only when they must.

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};

use super::context::{Array, Context};
use crate::tensor::{DType, Tensor};

#[derive(Clone)]
pub struct Held(Arc<Copies>);

struct Copies {
    dtype: DType,
    shape: Vec<usize>,
    host: OnceLock<Tensor>,
    device: OnceLock<Array>,
}

impl From<Tensor> for Held {
    fn from(tensor: Tensor) -> Self {
        Self(Arc::new(Copies {
            dtype: tensor.dtype(),
            shape: tensor.shape().to_vec(),
            host: tensor.into(),
            device: OnceLock::new(),
        }))
    }
}

impl From<Array> for Held {
    fn from(array: Array) -> Self {
        Self(Arc::new(Copies {
            dtype: array.dtype,
            shape: array.shape.clone(),
            host: OnceLock::new(),
            device: array.into(),
        }))
    }
}

impl Held {
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn len(&self) -> usize {
        self.0.shape.iter().product()
    }

    pub fn tensor(&self, gpu: &mut Context) -> Result<Tensor> {
        if let Some(tensor) = self.0.host.get() {
            return Ok(tensor.clone());
        }
        let tensor = gpu.download(self.0.device.get().context("a tensor is nowhere")?)?;
        Ok(self.0.host.get_or_init(|| tensor).clone())
    }

    pub fn array(&self, upload: impl FnOnce(&Tensor) -> Result<Array>) -> Result<Array> {
        if let Some(array) = self.0.device.get() {
            return Ok(array.clone());
        }
        let array = upload(self.0.host.get().context("a tensor is nowhere")?)?;
        Ok(self.0.device.get_or_init(|| array).clone())
    }
}
