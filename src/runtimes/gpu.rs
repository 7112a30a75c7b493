//! A phone's GPU: the operators that both LiteRT's accelerator and the classic delegate run correctly.

use super::Objection::{self, Unless, WrongUnless};
use super::kernel::{FLOATS, Kernel, Rule, SETTINGS, TRANSPOSED_WEIGHTS, WEIGHTS};
use super::{Kind, Runtime, Speed};
use crate::ir::{Dim, Facts, Mirror, Op, Padding};
use crate::tensor::DType::{self, *};

pub const GPU: Runtime = Runtime {
    name: "the GPU",
    kind: Kind::Accelerator,
    release: [2, 21],
    kernel,
    rules: &[COMPUTED],
    speed: Speed { step: 1e-5, dispatch: 5.0, handover: 500.0, transfer: 2e-3 },
};

pub const GPU_MAX_RANK: usize = 4;

const COMPUTED: Rule = (Unless("data that is not constant"), |on| on.operands().any(|at| !on.is_constant(at)));
const FIRST_COMPUTED: Rule = (Unless("a first operand that is not constant"), |on| !on.is_constant(0));
const ALL_COMPUTED: Rule = (Unless("parts that are not constant"), |on| on.operands().all(|at| !on.is_constant(at)));
const IMAGE: Rule = (Unless("rank 3 or 4"), |on| on.input(0).rank() >= 3);
const MATRIX: Rule = (Unless("ranks from 2 to 4"), |on| on.input(0).rank() >= 2);
const DISTINCT: Rule = (Unless("two different operands"), |on| on.node.inputs[0] != on.node.inputs[1]);
/// The GPU reads the first axis as the batch whatever the rank, so shorter shapes do not line up from the end.
const ALIGNED: Rule = (Unless("operands of one rank, or a constant for each channel"), |on| {
    on.operands().all(|at| match on.input(at) {
        own if on.is_constant(at) && own.rank() <= 1 => own.element_count() == Dim::ONE || on.output().rank() > 1,
        own => own.rank() == on.output().rank(),
    })
});
const ONE_WHOLE: Rule = (Unless("a computed operand with the shape of the result"), |on| {
    on.operands().any(|at| !on.is_constant(at) && on.input(at).shape == on.output().shape)
});
const WHOLE_CHOICES: Rule = (Unless("operands of rank 4 with the shape of the result, or constant scalars"), |on| {
    let fits = |at| on.input(at).shape == on.output().shape || at > 0 && on.is_constant(at) && on.input(at).rank() == 0;
    on.output().rank() == 4 && on.operands().all(fits)
});
const CHANNEL_SLOPES: Rule = (Unless("a constant slope for each channel of an image"), |on| {
    on.is_constant(1) && on.output().rank() == 4 && on.input(1).shape[..] == on.output().shape[3..]
});
const FORWARD: Rule = (Unless("bounds inside every axis, and positive strides"), |on| {
    let sizes = on.input(0).sizes();
    let inside = |at| on.ints(at).iter().zip(&sizes).all(|(bound, &size)| (-size..=size).contains(bound));
    on.ints(3).len() == sizes.len() && on.ints(3).iter().all(|&stride| stride > 0) && inside(1) && inside(2)
});
const SOME_AXES: Rule = (Unless("at least one axis"), |on| !on.ints(1).is_empty());
const INDEX_LIST: Rule =
    (Unless("a vector of int32 indices"), |on| on.input(1).rank() == 1 && on.input(1).dtype == I32);
const ROWS: Rule = (Unless("rows that keep their leading axes"), |on| {
    on.input(0).rank() == on.output().rank() && on.input(0).shape.last() == on.input(1).shape.last()
});
const EQUAL_BATCHES: Rule = (Unless("matrices in equal batches of rank 4"), |on| {
    on.input(0).rank() == 4 && on.input(1).rank() == 4 && on.input(0).shape[..2] == on.input(1).shape[..2]
});
const CAST_PAIRS: Rule =
    (Unless("casts to or from float32"), |on| on.input(0).dtype == F32 || on.output().dtype == F32);

const ONE_IMAGE: Rule = (WrongUnless("a batch of 1"), |on| on.output().sizes().starts_with(&[1]));
const GROUPS_OF_FOUR: Rule = (WrongUnless("groups whose channels are a multiple of 4"), |on| {
    let (&[.., channels], &[outputs, .., own]) = (&on.input(0).sizes()[..], &on.input(1).sizes()[..]) else {
        return false;
    };
    channels == own || own % 4 == 0 && (outputs * own).checked_rem(4 * channels) == Some(0)
});
const SAME_EDGES: Rule = (WrongUnless("SAME padding that is equal for the input and the output"), |on| {
    let (Op::TransposeConv(op), Some(taps)) = (&on.node.op, on.input(1).fixed_shape()) else { return false };
    let before = |image: &Facts, at: usize| {
        Some(op.slides().ok()?[at - 1].fit(*image.fixed_shape()?.get(at)?, *taps.get(at)?).ok()?.before)
    };
    op.padding == Padding::Valid || [1, 2].into_iter().all(|at| before(on.input(2), at) == before(on.output(), at))
});
const UNPADDED_BATCH: Rule = (WrongUnless("images whose first axis is not padded"), |on| {
    on.ints(1).starts_with(&[0, 0]) && matches!(on.input(0).sizes()[..], [1, _, _] | [_, _, _, _])
});
const NOT_CHANNELS: Rule = (
    WrongUnless("one axis before the last"),
    |on| matches!(on.ints(1)[..], [axis] if (0..on.output().rank() as i64 - 1).contains(&axis)),
);
const NOT_BATCH: Rule = (WrongUnless("an axis after the first"), |on| on.input(1).int().is_some_and(|axis| axis > 0));
const NO_STORED_BATCH: Rule = (WrongUnless("constants of rank 2 or 3 whose first size is 1"), |on| {
    on.operands()
        .all(|at| !on.is_constant(at) || !matches!(on.input(at).sizes()[..], [first, _] | [first, _, _] if first > 1))
});
const ALIGNED_INTEGERS: Rule = (WrongUnless("integer operands of one rank"), |on| {
    on.input(0).dtype != I32
        || on.operands().all(|at| on.input(at).rank() == on.output().rank() || on.input(at).int().is_some())
});
const COMPUTED_INTEGERS: Rule =
    (WrongUnless("integers whose first operand is not constant"), |on| on.input(0).dtype != I32 || !on.is_constant(0));

/// The delegates merge a pad into its reader whatever it pads with, and a pool then skips the padding.
const UNMERGED_PAD: Rule = (Objection::MergedPad, |on| {
    let is_pool = matches!(on.node.op, Op::AveragePool2D(_) | Op::MaxPool2D(_));
    let mut producers = on.node.inputs.iter().filter_map(|&input| on.graph.producer(input));
    !producers.any(|node| matches!(node.op, Op::PadV2(_)) || is_pool && matches!(node.op, Op::Pad(_)))
});
const PLAIN_DEPTH: Rule = (WrongUnless("a multiplier of 1, or of 2 with a window"), |on| {
    let (channels, filter) = (on.input(0).sizes().pop().unwrap_or(0), on.input(1).sizes());
    matches!(filter[..], [_, height, width, outputs] if outputs == channels || outputs == 2 * channels && height * width > 1)
});

const MASKS: &[DType] = &[F32, Bool];
/// Biases are int32.
const BYTES: &[DType] = &[I8, U8, I32];
const ANY: &[DType] = &[F32, I32, Bool];

#[rustfmt::skip]
fn kernel(op: &Op) -> Result<Kernel, Objection> {
    use Op::*;
    let only = |wanted| Err(Unless(wanted));
    let (dtypes, rules): (_, &[Rule]) = match op {
        Softmax(op) if op.beta != 1.0 => return only("a beta of 1"),
        MirrorPad(op) if op.mode != Mirror::Reflect => return only("reflection"),
        StridedSlice(op) if op.shrink_mask | op.ellipsis_mask | op.new_axis_mask != 0 => {
            return only("slices that keep every axis");
        }
        Gather(op) if op.batch_dims != 0 => return only("indices without batch axes"),
        BatchMatMul(op) if op.adj_x || op.adj_y => return only("matrices that are not transposed"),
        LeakyRelu(op) if !(0.0..=1.0).contains(&op.alpha) => return Err(WrongUnless("a slope from 0 to 1")),
        Cumsum(op) if op.exclusive || op.reverse => return only("inclusive sums from the front"),

        Abs(_) | Neg(_) | Sign(_) | Square(_) | Sqrt(_) | Rsqrt(_) | Exp(_) | Log(_) | Sin(_) | Cos(_) | Tanh(_)
        | Logistic(_) | Floor(_) | Ceil(_) | Round(_) | Relu(_) | Relu6(_) | ReluN1To1(_) | Elu(_)
        | LeakyRelu(_) | Gelu(_) | HardSwish(_) | Quantize(_)
        | Dequantize(_) | FakeQuant(_) => (FLOATS, &[]),
        AveragePool2D(_) | MaxPool2D(_) => (FLOATS, &[UNMERGED_PAD]),
        LogicalNot(_) => (MASKS, &[]),
        Cast(_) => (ANY, &[CAST_PAIRS]),
        Add(_) => (FLOATS, &[ALIGNED, NO_STORED_BATCH, ONE_WHOLE, UNMERGED_PAD]),
        Mul(_) => (FLOATS, &[ALIGNED, NO_STORED_BATCH, ONE_WHOLE]),
        Sub(_) | Div(_) | FloorDiv(_) | FloorMod(_) | Maximum(_) | Minimum(_) | Pow(_) | SquaredDifference(_)
        | Atan2(_) => (FLOATS, &[DISTINCT, ALIGNED, NO_STORED_BATCH, ONE_WHOLE]),
        Equal(_) | NotEqual(_) | Less(_) | LessEqual(_) | Greater(_) | GreaterEqual(_) | LogicalAnd(_)
        | LogicalOr(_) => (MASKS, &[COMPUTED_INTEGERS, ALIGNED_INTEGERS, DISTINCT, ALIGNED, NO_STORED_BATCH, ONE_WHOLE]),
        SelectV2(_) => (MASKS, &[WHOLE_CHOICES]),
        Prelu(_) => (FLOATS, &[CHANNEL_SLOPES]),

        Reshape(_) => (ANY, &[SETTINGS]),
        Tile(_) | Split(_) | SplitV(_) | ResizeBilinear(_) | ResizeNearestNeighbor(_) => (FLOATS, &[SETTINGS]),
        Transpose(_) => (FLOATS, &[SETTINGS, MATRIX]),
        Concatenation(_) => (FLOATS, &[ALL_COMPUTED]),
        Pad(_) | MirrorPad(_) => (FLOATS, &[SETTINGS, UNPADDED_BATCH]),
        PadV2(_) => (FLOATS, &[SETTINGS, WEIGHTS, UNPADDED_BATCH]),
        Slice(_) => (FLOATS, &[SETTINGS, IMAGE]),
        StridedSlice(_) => (FLOATS, &[SETTINGS, IMAGE, FORWARD]),
        ReverseV2(_) => (FLOATS, &[SETTINGS, NOT_CHANNELS]),
        SpaceToDepth(_) | DepthToSpace(_) => (FLOATS, &[ONE_IMAGE]),
        Gather(_) => (FLOATS, &[INDEX_LIST]),

        Sum(_) | Mean(_) | ReduceProd(_) | ReduceMax(_) | ReduceMin(_) => (FLOATS, &[SETTINGS, SOME_AXES]),
        Cumsum(_) => (FLOATS, &[SETTINGS, NOT_BATCH]),
        Softmax(_) => (FLOATS, &[MATRIX]),
        FullyConnected(_) => (FLOATS, &[WEIGHTS, ROWS]),
        BatchMatMul(_) => (FLOATS, &[FIRST_COMPUTED, EQUAL_BATCHES]),
        Conv2D(_) => (FLOATS, &[WEIGHTS, GROUPS_OF_FOUR, UNMERGED_PAD]),
        DepthwiseConv2D(_) => (FLOATS, &[WEIGHTS, PLAIN_DEPTH, UNMERGED_PAD]),
        TransposeConv(_) => (FLOATS, &[SETTINGS, TRANSPOSED_WEIGHTS, SAME_EDGES]),

        ArgMax(_) | Unpack(_) | Relu0To1(_) | TopKV2(_) => return Err(Objection::NoClassicKernel),
        _ => return Err(Objection::NoKernel),
    };
    Ok(Kernel::of(dtypes).quantized(BYTES).rank(GPU_MAX_RANK).rules(rules))
}
