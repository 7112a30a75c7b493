//! The file computes float64 in float32. What follows from integers is kept exact, and other losses are refused.

mod digits;
mod losses;
mod whole_numbers;

use anyhow::Result;

use crate::import::Source;
use crate::ir::Model;
use crate::runtimes::Target;

/// `model` is `source` as it was lowered. Later rewrites assume float32's precision.
pub fn settle(source: &Source, model: Model, target: &Target) -> Result<Model> {
    let model = whole_numbers::keep_exact(model)?;
    if !source.narrows_float64 {
        losses::refuse(source, &model, target)?;
    }
    Ok(model)
}
