//! Table lookups. HASHTABLE serves string keys; integer keys are searched for among the sorted keys.

use anyhow::{Result, ensure};

use super::{Resources, Scope};
use crate::ir::{Builder, Value, tfl};
use crate::kernels;
use crate::legalize::Lookup;
use crate::tensor::{DType, Tensor};

pub fn find(
    resources: &mut Resources,
    scope: &mut Scope,
    table: &Lookup,
    keys: Value,
    default: Value,
) -> Result<Value> {
    let b = &mut scope.builder;
    let (key_type, value_type, size) = (table.keys.dtype(), table.values.dtype(), table.keys.len());
    let suits = b[keys].dtype == key_type && b[default].dtype == value_type;
    ensure!(suits, "a table from {key_type} to {value_type} cannot take {} and {}", b[keys].ty, b[default].ty);
    let default = b.reshape(default, &[1])?;
    let mut hashed = |b: &mut Builder, values: Tensor, default: Value| {
        let handle = resources.table(b, &table.name, [table.keys.clone(), values])?;
        b.emit(tfl::HashtableFind {}, [handle, keys, default])
    };
    let positions = match (key_type, value_type) {
        _ if size == 0 => {
            b.shape_of(keys).and_then(|shape| b.int(0).and_then(|zero| b.emit(tfl::Fill {}, [shape, zero])))?
        }
        (DType::Str, DType::I64) | (DType::I64, DType::Str) => return hashed(b, table.values.clone(), default),
        (DType::Str, _) => {
            let missing = b.constant(Tensor::vector(vec![size as i64]));
            hashed(b, Tensor::vector((0..size as i64).collect()), missing)?
        }
        _ => search(b, &table.keys, keys)?,
    };
    let values = b.constant(table.values.clone());
    let values = b.concat(&[values, default], 0)?;
    b.emit(tfl::Gather::default(), [values, positions])
}

/// The position of each of `wanted` among `keys`, or the number of keys.
fn search(b: &mut Builder, keys: &Tensor, wanted: Value) -> Result<Value> {
    let mut sorted: Vec<(i64, usize)> = keys.to_ints()?.into_iter().zip(0..).collect();
    sorted.sort_unstable();
    sorted.dedup_by_key(|entry| entry.0);
    let in_order =
        b.constant(kernels::from_ints(keys.dtype(), &[sorted.len()], sorted.iter().map(|entry| entry.0).collect())?);
    // The last key that is not above the wanted one lies among the `left` from `first` on.
    let (mut first, mut left) = (b.int(0)?, sorted.len());
    while left > 1 {
        let middle = b.with_number(tfl::Add::default(), first, (left / 2) as f64)?;
        let key = b.emit(tfl::Gather::default(), [in_order, middle])?;
        first = b.emit(tfl::LessEqual {}, [key, wanted]).and_then(|is_reached| b.select(is_reached, middle, first))?;
        left -= left / 2;
    }
    let is_found =
        b.emit(tfl::Gather::default(), [in_order, first]).and_then(|key| b.emit(tfl::Equal {}, [key, wanted]))?;
    let position =
        b.ints(sorted.iter().map(|entry| entry.1)).and_then(|all| b.emit(tfl::Gather::default(), [all, first]))?;
    let missing = b.int(keys.len() as i64)?;
    b.select(is_found, position, missing)
}
