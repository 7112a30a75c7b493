//! LiteRT 2.3's interpreter with its own kernels, which run what no delegate takes.

use std::ops::{Range, RangeInclusive};

use super::Fault::*;
use super::Objection::{self, Unless, WrongUnless};
use super::Shortcut::{self, *};
use super::kernel::{FLOATS, INT8, INT16, INTS, Kernel, Rule};
use super::{Kind, Runtime, Speed};
use crate::ir::Activation;
use crate::ir::Op::{self, *};
use crate::tensor::DType::{self, *};

/// Its releases are numbered apart from TensorFlow's, by which operator versions go.
pub const LITERT_2_3: Runtime = Runtime {
    name: "LiteRT 2.3",
    kind: Kind::Interpreter,
    release: [2, 21],
    kernel,
    rules: &[CLAMP_FITS],
    speed: Speed::on_cpu(4e-4),
};

/// What the fixed-point arithmetic of the integer kernels allows.
pub struct IntegerKernels {
    /// The factor by which a kernel rescales. A smaller one is taken for zero.
    pub gain: Range<f32>,
    /// The greatest size of a weight: -128 must be unused.
    pub most_weight: f32,
    /// For int8 and for int16 operands, the dtype of a bias and the greatest size that leaves room for the products.
    pub biases: [(DType, f64); 2],
    /// The steps of the operands of a comparison, which works in units of 1/256.
    pub compared_steps: Range<f32>,
    /// The bits that an LSTM's cell has before its point.
    pub cell_bits: RangeInclusive<i32>,
}

/// Every runtime has these.
pub const INTEGER_KERNELS: IntegerKernels = IntegerKernels {
    gain: 1.0 / (1 << 30) as f32..64.0,
    most_weight: 127.0,
    biases: [(I32, (1u64 << 30) as f64), (I64, (1u64 << 45) as f64)],
    compared_steps: 1.0 / 512.0..1.0,
    cell_bits: 0..=6,
};

/// Whether an integer kernel whose result has `scale` can count the steps to the bounds that `op` clamps to.
pub fn reaches_bounds(op: &Op, scale: f32) -> bool {
    const MOST_STEPS: f32 = (i32::MAX - (1 << 16)) as f32;
    let bound = match op {
        Relu6(_) => Some(6.0),
        ReluN1To1(_) | Relu0To1(_) => Some(1.0),
        _ => op.activation().and_then(Activation::bounds).map(|(_, high)| high).filter(|high| high.is_finite()),
    };
    bound.is_none_or(|bound| bound / scale < MOST_STEPS)
}

const CURVE: Shortcut = Table { pieces: 512 };
const EXPONENTS: Shortcut = ExponentTable { pieces: 512, reach: 10.0 };

const SHORT_WORDS: &[DType] = &[F32, I32];
const WORDS: &[DType] = &[F32, I32, I64];
const WORDS_OR_BYTES: &[DType] = &[F32, I32, I64, I8, U8];
const WORDS_BYTES_OR_BOOLS: &[DType] = &[F32, I32, I64, I8, U8, Bool];
const NUMBERS: &[DType] = &[F32, I32, I64, I16, I8, U8];
const PLAIN: &[DType] = &[F32, I32, I64, I16, I8, U8, Bool];
const PLAIN_OR_TEXT: &[DType] = &[F32, I32, I64, I16, I8, U8, Bool, Str];
const CAST: &[DType] = &[F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, Bool, C64];
const FIXED_WIDTH: &[DType] = &[F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, C64, C128];
const ALL_INTS: &[DType] = &[I8, U8, I16];

const CLAMP_FITS: Rule = (WrongUnless("a clamp whose steps fit an int32"), |on| {
    on.output().quantization.as_ref().is_none_or(|own| reaches_bounds(&on.node.op, own.scales[0]))
});
const CAST_RESULT: Rule = (Unless("results of the dtypes that it reads"), |on| CAST.contains(&on.output().dtype));
const ONE_RUN: Rule = (Unless("neighbouring axes"), |on| {
    let axes = on.input(1);
    axes.rank() == 1 && axes.runs_of_axes(on.input(0).rank()).map_or(axes.sizes() == [1], |runs| runs.len() == 1)
});
const LIST_OF_STRINGS: Rule = (Unless("a list, of strings"), |on| on.input(0).dtype != Str || on.input(0).rank() == 1);

#[rustfmt::skip]
pub fn kernel(op: &Op) -> Result<Kernel, Objection> {
    let of = Kernel::of;
    let late = |dtypes| of(dtypes).faults(&[UnreadableWhenEmpty]);
    let sized = |dtypes| of(dtypes).faults(&[UnreadableIfSizedLate]);
    Ok(match op {
        // Elementwise, with one operand.
        Abs(_) => of(SHORT_WORDS).quantized(INTS),
        Neg(_) => of(WORDS),
        Sign(_) => of(SHORT_WORDS),
        Square(_) | Sin(_) | Cos(_) | Floor(_) | Ceil(_) | Round(_) => of(FLOATS),
        Rsqrt(_) => of(FLOATS).quantized(INTS).shortcut(INT16, CURVE).faults(&[FailsOnNegativeIntegers]),
        Exp(_) | Log(_) => of(FLOATS).quantized(INTS).shortcut(INT16, CURVE),
        Sqrt(_) | Tanh(_) | Logistic(_) | Relu(_) | Relu6(_) | LeakyRelu(_) => of(FLOATS).quantized(INTS),
        ReluN1To1(_) | Relu0To1(_) | Elu(_) | Gelu(_) | HardSwish(_) => of(FLOATS).quantized(INT8),
        LogicalNot(_) => of(&[Bool]),
        Cast(_) => of(CAST).rules(&[CAST_RESULT]),
        Real(_) | Imag(_) | ComplexAbs(_) => of(&[C64, C128]),
        Bucketize(_) => of(&[F32, F64, I32, I64]),
        Erf(_) | Erfc(_) => return Err(Objection::NoKernel),

        // Elementwise, with several.
        Add(_) | Sub(_) => of(WORDS).quantized(INTS).rank(8).faults(&[ClampsInfinity, Overwrites(2)]),
        Mul(_) => of(&[F32, I32, I64, C64]).quantized(INTS).rank(8).faults(&[ClampsInfinity, Overwrites(2)]),
        Div(_) => of(SHORT_WORDS).rank(8).faults(&[ClampsInfinity, Overwrites(2)]),
        Pow(_) => of(SHORT_WORDS).rank(8).faults(&[ClampsInfinity]),
        FloorDiv(_) => of(SHORT_WORDS).rank(8),
        FloorMod(_) => of(WORDS).rank(8),
        Maximum(_) | Minimum(_) => of(WORDS).quantized(INTS).rank(8).faults(&[LosesNan]),
        SquaredDifference(_) => of(SHORT_WORDS).quantized(INT8).rank(8),
        Prelu(_) => of(FLOATS).quantized(INT8).rank(8),
        Equal(_) | NotEqual(_) => of(&[F32, I32, I64, Bool, Str]).rank(8),
        Less(_) | LessEqual(_) | Greater(_) | GreaterEqual(_) => of(WORDS).quantized(INT8).rank(8),
        LogicalAnd(_) | LogicalOr(_) => of(&[Bool]).rank(8),
        Select(_) | SelectV2(_) => of(PLAIN).quantized(INTS).rank(8),
        BitwiseXor(_) | RightShift(_) => of(&[I8, I16, I32, U8, U16, U32]).rank(8),
        Atan2(_) => of(&[F32, F64]),
        AddN(_) => of(SHORT_WORDS),

        // Shapes and new tensors.
        Rank(_) => of(DType::ALL),
        Shape(_) => of(DType::ALL).quantized(INTS),
        ZerosLike(_) => of(WORDS),
        BroadcastArgs(_) => of(&[I32, I64]),
        Bitcast(_) => of(FIXED_WIDTH).faults(&[SharesMemory]),
        RandomUniform(_) | RandomStandardNormal(_) | Multinomial(_) => late(FLOATS),
        Reshape(_) | ExpandDims(_) => of(DType::ALL).quantized(INTS).faults(&[SharesMemory]),
        Squeeze(_) => of(DType::ALL).quantized(INTS).rank(8).faults(&[SharesMemory]),
        BroadcastTo(_) => sized(FIXED_WIDTH).quantized(INTS).rank(8).wide_indices(),
        Fill(_) => sized(&[F32, I32, I64, I16, I8, Bool, Str]).quantized(INTS).wide_indices(),
        Tile(_) => sized(&[F32, I32, I64, I8, U8, Bool, Str]).quantized(INT8).wide_indices(),
        Range(_) => of(WORDS).faults(&[Drifts, UnreadableWhenEmpty]),

        // Moving elements.
        Transpose(_) => of(PLAIN).quantized(INTS).rank(8),
        Concatenation(_) => of(PLAIN).quantized(INTS),
        Pack(_) | Split(_) => of(NUMBERS).quantized(INTS),
        Unpack(_) => of(&[F32, I32, I16, I8, U8, Bool]).quantized(INTS).faults(&[FailsWhenEmpty]),
        SplitV(_) => sized(NUMBERS).quantized(INTS),
        Pad(_) | PadV2(_) => sized(NUMBERS).quantized(INTS).rank(5).wide_indices(),
        MirrorPad(_) => sized(NUMBERS).quantized(INTS).wide_indices(),
        ReverseV2(_) => of(PLAIN).quantized(INTS).rank(8).rules(&[ONE_RUN]).faults(&[FailsWhenEmpty]),
        SpaceToDepth(_) | DepthToSpace(_) => of(WORDS_OR_BYTES).quantized(INT8),
        SpaceToBatchNd(_) | BatchToSpaceNd(_) => sized(NUMBERS).quantized(INTS).rank(4),

        // Indexing and scattering.
        Slice(_) => late(PLAIN_OR_TEXT).quantized(INTS),
        StridedSlice(_) => sized(PLAIN_OR_TEXT).quantized(INTS),
        Gather(_) => of(PLAIN_OR_TEXT).quantized(INTS).wide_indices().rules(&[LIST_OF_STRINGS]),
        GatherNd(_) => of(PLAIN_OR_TEXT).quantized(INTS).wide_indices(),
        ReverseSequence(_) => of(&[F32, I32, I64, I16, U8]).wide_indices().faults(&[FailsWhenEmpty]),
        ScatterNd(_) => late(WORDS_BYTES_OR_BOOLS),
        SparseToDense(_) => sized(WORDS_OR_BYTES).rank(4),
        OneHot(_) => of(WORDS_BYTES_OR_BOOLS).wide_first_index().faults(&[CutsIndices, UnreadableIfSizedLate]),
        MatrixDiag(_) | MatrixSetDiag(_) => of(NUMBERS),
        DynamicUpdateSlice(_) => of(&[F32, I32, I64, I8, Bool]).rank(8).wide_indices().faults(&[Overwrites(1)]),
        SegmentSum(_) | UnsortedSegmentSum(_) | UnsortedSegmentProd(_) | UnsortedSegmentMax(_) | UnsortedSegmentMin(_) => late(SHORT_WORDS),

        // Searching.
        TopKV2(_) => late(NUMBERS).quantized(INTS),
        Where(_) => late(&[F32, I32, I64, I8, U8, U32, Bool]),
        Unique(_) => late(NUMBERS),
        NonMaxSuppressionV4(_) | NonMaxSuppressionV5(_) => late(FLOATS),

        // Reductions and normalizations.
        Sum(_) | Mean(_) => of(WORDS).quantized(INTS).shortcut(INTS, Int32Sum),
        ReduceProd(_) | Cumsum(_) => of(WORDS),
        ReduceMax(_) | ReduceMin(_) => of(WORDS).quantized(INTS).faults(&[LosesNan, WrongOfNothing]),
        ReduceAny(_) | ReduceAll(_) => of(&[Bool]),
        ArgMax(_) | ArgMin(_) => of(&[F32, I32, I8, U8, Bool]).quantized(INT8),
        Softmax(_) => of(FLOATS).quantized(INTS).shortcut(INT16, EXPONENTS).faults(&[FailsWhenEmpty, Overwrites(1)]),
        LogSoftmax(_) => of(FLOATS).quantized(INT8).faults(&[FailsWhenEmpty]),
        L2Normalization(_) => of(FLOATS).quantized(INT8).rank(4),
        LocalResponseNormalization(_) => of(FLOATS),

        // Matrix products and images.
        FullyConnected(_) => of(FLOATS).quantized(INTS),
        BatchMatMul(_) => of(FLOATS).quantized(INTS).rank(5),
        Conv2D(_) => of(FLOATS).quantized(INTS).faults(&[FailsWhenEmpty]),
        DepthwiseConv2D(_) => of(FLOATS).quantized(INTS).faults(&[LosesNan, FailsWhenEmpty]),
        TransposeConv(_) => of(FLOATS).quantized(INTS).faults(&[FailsWhenEmpty, UnreadableWhenEmpty]),
        Conv3D(_) => of(FLOATS).faults(&[LosesNan, FailsWhenEmpty]),
        Conv3DTranspose(_) => of(FLOATS).faults(&[FailsWhenEmpty, UnreadableWhenEmpty]),
        Rfft2D(_) => of(FLOATS).faults(&[NegativeZeros]),
        AveragePool2D(_) => of(FLOATS).quantized(INTS).shortcut(INTS, Int32Sum).faults(&[ClampsInfinity]),
        MaxPool2D(_) => of(FLOATS).quantized(INTS).faults(&[ClampsInfinity]),
        ResizeBilinear(_) => late(FLOATS).quantized(INTS).shortcut(INTS, FixedStep { bits: 10 }),
        ResizeNearestNeighbor(_) => sized(&[F32, U8, I8, I16]).quantized(INTS),

        // Quantization. Fake quantization reaches no file: it becomes a QUANTIZE.
        Quantize(_) => of(&[F32, I8, U8, I16]).quantized(ALL_INTS),
        Dequantize(_) => of(&[F16, I8, U8, I16]).quantized(ALL_INTS),
        FakeQuant(_) => of(FLOATS).quantized(INTS),

        // Control flow, state and recurrence.
        Custom(_) => of(FLOATS).faults(&[RunsOutOfOrder]),
        If(_) => of(DType::ALL).faults(&[PreparesEarly, CrashesOnEarlyResults, UnreadableWhenEmpty]),
        While(_) => of(DType::ALL).faults(&[PreparesEarly, FailsToCarryEmpty, UnreadableWhenEmpty]),
        CallOnce(_) | VarHandle(_) | ReadVariable(_) | Hashtable(_) | HashtableSize(_) => of(FLOATS),
        AssignVariable(_) => of(DType::ALL),
        HashtableFind(_) | HashtableImport(_) => of(&[I64, Str]),
        SequenceLstm(_) => of(FLOATS).quantized(INT8).faults(&[KeepsState, FailsWhenEmpty]),
    })
}
