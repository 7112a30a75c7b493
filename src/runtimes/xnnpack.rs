//! LiteRT 2.3's XNNPACK, the default delegate on a CPU.

use super::Fault::{self, *};
use crate::ir::Op::{self, *};

pub fn faults(op: &Op) -> &'static [Fault] {
    match op {
        Rsqrt(_) => &[NanAtZero],
        Logistic(_) => &[NanWhenHuge],
        Sqrt(_) => &[WrongAtInfinity],
        Log(_) => &[WrongAtInfinity, LosesNan],
        Exp(_) => &[OverflowsEarly, LosesNan],
        Sin(_) | Cos(_) => &[InexactWhenLarge],
        Maximum(_) | Minimum(_) | ReduceMax(_) | ReduceMin(_) => &[LosesNan],
        Conv2D(_) => &[LosesNan, FailsWhenEmpty, FixesGroups],
        DepthwiseConv2D(_) | AveragePool2D(_) | MaxPool2D(_) => &[LosesNan, FailsWhenEmpty],
        BatchMatMul(_) | FullyConnected(_) | Softmax(_) | SpaceToDepth(_) | DepthToSpace(_) => &[FailsWhenEmpty],
        _ => &[],
    }
}
