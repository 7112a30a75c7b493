//! TensorFlow 2.21's interpreter with its XNNPACK, where they differ from LiteRT's.

use super::Fault::{self, *};
use crate::ir::Op::{self, *};

pub fn faults(op: &Op) -> &'static [Fault] {
    match op {
        Sign(_) => &[LosesNan],
        BroadcastTo(_) | ScatterNd(_) => &[FailsWhenEmpty],
        Sum(_) | Mean(_) | ReduceMax(_) | ReduceMin(_) | Pad(_) | PadV2(_) => &[WrongOfNothing],
        _ => &[],
    }
}
