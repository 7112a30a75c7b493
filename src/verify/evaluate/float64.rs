//! Notices float64 that a file's float32 cannot stand for, however well the two agree on the inputs that are tried.

use super::{Answer, Evaluator};
use crate::import::Node;
use crate::tensor::{DType, Tensor};

/// A number in a float64 tensor that float32 turns into 0, 1 or infinity, and what it becomes.
fn lost_number(constant: &Tensor) -> Option<(f64, f32)> {
    /// Larger tensors are weights, and a few that vanish among the others do not matter.
    const FEW: usize = 64;
    let values = constant.values::<f64>().ok()?;
    let may_vanish = values.len() <= FEW || values.iter().all(|&value| value as f32 == 0.0);
    let is_lost = |&(value, narrow): &(f64, f32)| match narrow.abs() {
        _ if f64::from(narrow) == value => false,
        0.0 => may_vanish,
        1.0 => values.len() == 1,
        size => size.is_infinite(),
    };
    values.iter().map(|&value| (value, value as f32)).find(is_lost)
}

impl Evaluator<'_> {
    /// Constants that meet only constants are folded in float64.
    pub(super) fn doubt_constants(&mut self, node: &Node, operands: &[Answer]) {
        if self.doubt.is_none() && operands.iter().any(|operand| operand.history.follows_inputs) {
            let constants =
                operands.iter().filter(|own| own.tensor.dtype() == DType::F64 && !own.history.follows_inputs);
            self.doubt = constants.filter_map(|own| lost_number(&own.tensor)).next().map(|(value, narrow)| {
                format!("the float64 constant {value:e} at `{}` becomes {narrow} in float32", node.name)
            });
        }
    }

    pub(super) fn doubt_loop(&mut self, node: &Node, verdict: &Answer) {
        if self.doubt.is_none() && verdict.history.compares_float64 {
            let name = &node.name;
            self.doubt = Some(format!("the loop `{name}` ends on a test of float64 that float32 may never pass"));
        }
    }
}
