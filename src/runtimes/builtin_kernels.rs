//! LiteRT 2.3's own kernels, which run what XNNPACK leaves.

use super::Fault::{self, *};
use crate::ir::Op::{self, *};

pub fn faults(op: &Op) -> &'static [Fault] {
    match op {
        Add(_) | Sub(_) | Mul(_) | Div(_) | Pow(_) | AveragePool2D(_) | MaxPool2D(_) => &[ClampsInfinity],
        Maximum(_) | Minimum(_) => &[LosesNan],
        ReduceMax(_) | ReduceMin(_) => &[LosesNan, WrongOfNothing],
        DepthwiseConv2D(_) | Conv3D(_) => &[LosesNan, FailsWhenEmpty],
        Conv2D(_) | Softmax(_) | LogSoftmax(_) | ReverseV2(_) | ReverseSequence(_) | Unpack(_) => &[FailsWhenEmpty],
        SequenceLstm(_) => &[FailsWhenEmpty],
        TransposeConv(_) | Conv3DTranspose(_) => &[FailsWhenEmpty, UnreadableWhenEmpty],
        Rfft2D(_) => &[NegativeZeros],
        Range(_) => &[Drifts, UnreadableWhenEmpty],
        OneHot(_) => &[CutsIndices, UnreadableWhenEmpty],
        Slice(_)
        | StridedSlice(_)
        | SplitV(_)
        | Tile(_)
        | Fill(_)
        | BroadcastTo(_)
        | Pad(_)
        | PadV2(_)
        | MirrorPad(_)
        | Where(_)
        | Unique(_)
        | TopKV2(_)
        | ScatterNd(_)
        | SparseToDense(_)
        | SegmentSum(_)
        | UnsortedSegmentSum(_)
        | UnsortedSegmentProd(_)
        | UnsortedSegmentMax(_)
        | UnsortedSegmentMin(_)
        | NonMaxSuppressionV4(_)
        | NonMaxSuppressionV5(_)
        | RandomUniform(_)
        | RandomStandardNormal(_)
        | Multinomial(_)
        | SpaceToBatchNd(_)
        | BatchToSpaceNd(_)
        | ResizeBilinear(_)
        | ResizeNearestNeighbor(_)
        | If(_)
        | While(_) => &[UnreadableWhenEmpty],
        _ => &[],
    }
}
