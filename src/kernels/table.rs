//! Lookup tables from strings or integers.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::{concat, gather, identities};
use crate::tensor::{DType, Tensor};

#[derive(Clone, Debug)]
pub struct Table {
    key_type: DType,
    positions: FxHashMap<i64, i32>,
    values: Tensor,
}

impl Table {
    /// The first of two equal keys counts.
    pub fn new(keys: &Tensor, values: &Tensor) -> Result<Self> {
        ensure!(keys.len() == values.len(), "a table cannot have the keys {keys} and the values {values}");
        let positions = identities(keys)?.into_iter().enumerate().rev().map(|(at, key)| (key, at as i32)).collect();
        Ok(Self { key_type: keys.dtype(), positions, values: values.reshaped(&[values.len()])? })
    }

    pub fn size(&self) -> usize {
        self.positions.len()
    }

    pub fn find(&self, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        ensure!(keys.dtype() == self.key_type, "the table's keys are {}, not {}", self.key_type, keys.dtype());
        let position = |key: &i64| self.positions.get(key).copied().unwrap_or(self.values.len() as i32);
        let positions = Tensor::new(keys.shape(), identities(keys)?.iter().map(position).collect());
        gather(&concat(&[self.values.clone(), default.reshaped(&[1])?], 0)?, &positions, 0, 0)
    }
}
