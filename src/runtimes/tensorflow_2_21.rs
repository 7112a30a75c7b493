//! TensorFlow 2.21's interpreter, which has LiteRT's kernels at lower ranks.

use super::Objection::{self, Unless};
use super::kernel::{Kernel, Rule};
use super::litert_2_3::{self, LITERT_2_3};
use super::{Fault, Runtime};
use crate::ir::Op::{self, *};

pub const TENSORFLOW_2_21: Runtime = Runtime { name: "TensorFlow 2.21", kernel, ..LITERT_2_3 };

const OWN_VALUES: Rule = (Unless("a value for each index"), |on| on.input(0).rank() == 0 || on.input(2).rank() > 0);

#[rustfmt::skip]
fn kernel(op: &Op) -> Result<Kernel, Objection> {
    let newer = litert_2_3::kernel(op)?;
    Ok(match op {
        Add(_) | Sub(_) | Mul(_) | Transpose(_) => newer.rank(6),
        Div(_) | Maximum(_) | Minimum(_) | Select(_) | SelectV2(_) | Slice(_) | StridedSlice(_) => newer.rank(5),
        FloorDiv(_) | FloorMod(_) | Pow(_) | SquaredDifference(_) | Prelu(_) | LogicalAnd(_) | LogicalOr(_)
        | Equal(_) | NotEqual(_) | Less(_) | LessEqual(_) | Greater(_) | GreaterEqual(_)
        | BitwiseXor(_) | RightShift(_) => newer.rank(4),
        SparseToDense(_) => newer.rules(&[OWN_VALUES]),
        Sign(_) => newer.faults(&[Fault::LosesNan]),
        BroadcastTo(_) | ScatterNd(_) => newer.faults(&[Fault::FailsWhenEmpty]),
        _ => newer,
    })
}
