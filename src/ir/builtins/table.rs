//! The table of builtins: opcodes, options and versions. `declare.rs` explains a row.

use super::Class::{Elementwise, Moves, Reduces};
use super::Effect::{self, Varies};
use super::Scales::{Averages, Fixed, Orders, Picks, Recurrent, Weighted};
use super::declare::builtins;
use super::{Activation, FieldReader, Mirror, OptionValue, Padding, Semantics, Setting, Spec, Usage, Version};
use crate::ir::Subgraph;
use crate::tensor::DType::{self, *};

const MANY: usize = usize::MAX;
const ALL_OPERANDS: u32 = u32::MAX;

builtins! { |op, on|
    // Elementwise, with one operand.
    Abs "ABS" = 101 (1..=1) options 0 {} .class(Elementwise)
        [1 (1, 13), 2 (2, 4) if on.is(0, I8), 3 (2, 5) if on.is(0, I16), 5 (2, 12) if on.is(0, I32)];
    Neg "NEG" = 59 (1..=1) options 0 {} .class(Elementwise) [1 (1, 9)];
    Sign "SIGN" = 158 (1..=1) options 0 {} .class(Elementwise) [1 (2, 11), 2 (2, 12) if on.is(0, I32)];
    Square "SQUARE" = 92 (1..=1) options 0 {} .class(Elementwise) [1 (1, 12)];
    Sqrt "SQRT" = 75 (1..=1) options 0 {} .class(Elementwise)
        [1 (1, 10), 2 (2, 21) if !on.is(0, F32)];
    Rsqrt "RSQRT" = 76 (1..=1) options 0 {} .class(Elementwise)
        [1 (1, 10), 2 (2, 5) if on.is(0, I8), 3 (2, 15) if on.is(0, I16)];
    Exp "EXP" = 47 (1..=1) options 0 {} .class(Elementwise) [1 (1, 7), 2 (2, 12) if !on.is(0, F32)];
    Log "LOG" = 73 (1..=1) options 0 {} .class(Elementwise) [1 (1, 14), 2 (2, 15) if !on.is(0, F32)];
    Sin "SIN" = 66 (1..=1) options 0 {} .class(Elementwise) [1 (1, 9)];
    Cos "COS" = 108 (1..=1) options 0 {} .class(Elementwise) [1 (1, 14)];
    Tanh "TANH" = 28 (1..=1) options 0 {} .class(Elementwise).scales(Fixed(1.0 / 128.0, 0))
        [1 (1, 14), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.is(0, I16)];
    Logistic "LOGISTIC" = 14 (1..=1) options 0 {} .class(Elementwise).scales(Fixed(1.0 / 256.0, -128))
        [1 (1, 14), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.is(0, I16)];
    Floor "FLOOR" = 8 (1..=1) options 0 {} .class(Elementwise) [1 (1, 9)];
    Ceil "CEIL" = 104 (1..=1) options 0 {} .class(Elementwise) [1 (1, 14)];
    Round "ROUND" = 116 (1..=1) options 0 {} .class(Elementwise) [1 (1, 14)];
    Relu "RELU" = 19 (1..=1) options 0 {} .class(Elementwise)
        [1 (1, 5), 2 (2, 1) if on.is(0, I8), 3 (2, 5) if on.is(0, I16)];
    Relu6 "RELU6" = 21 (1..=1) options 0 {} .class(Elementwise)
        [1 (1, 5), 2 (1, 14) if on.is(0, I8), 3 (2, 5) if on.is(0, I16)];
    ReluN1To1 "RELU_N1_TO_1" = 20 (1..=1) options 0 {} .class(Elementwise) [1 (1, 5)];
    Relu0To1 "RELU_0_TO_1" = 152 (1..=1) options 0 {} .class(Elementwise) [1 (2, 10)];
    LeakyRelu "LEAKY_RELU" = 98 (1..=1) options 75 { 0 alpha: f32 } .class(Elementwise)
        [1 (1, 13), 2 (2, 3) if on.is(0, I16)];
    Elu "ELU" = 111 (1..=1) options 0 {} .class(Elementwise) [1 (1, 14)];
    Gelu "GELU" = 150 (1..=1) options 116 { 0 approximate: bool } .class(Elementwise)
        [1 (2, 9), 2 (2, 9) if on.is(0, I8)];
    HardSwish "HARD_SWISH" = 117 (1..=1) options 0 {} .class(Elementwise) [1 (1, 15)];
    LogicalNot "LOGICAL_NOT" = 87 (1..=1) options 0 {} .class(Elementwise) [1 (1, 11)];
    Cast "CAST" = 53 (1..=1) options 37 { 0 from: DType = F32, 1 to: DType = F32 }
        .class(Elementwise)
        [1 (1, 5), 2 (2, 7) if on.any(U32), 3 (2, 8) if on.any(I8), 4 (2, 9) if on.any(U16),
         5 (2, 12) if on.any(F64) || on.any(F16), 7 (2, 17) if on.any(BF16)];
    Real "REAL" = 134 (1..=1) options 0 {} .class(Elementwise) [1 (2, 5)];
    Imag "IMAG" = 133 (1..=1) options 0 {} .class(Elementwise) [1 (2, 5)];
    ComplexAbs "COMPLEX_ABS" = 135 (1..=1) options 0 {} .class(Elementwise) [1 (2, 5)];
    Bucketize "BUCKETIZE" = 147 (1..=1) options 115 { 0 boundaries: Vec<f32> }
        .class(Elementwise) [1 (2, 8)];
    Erf "erf" (1..=1) options 0 {} .class(Elementwise) [];
    Erfc "erfc" (1..=1) options 0 {} .class(Elementwise) [];

    // Elementwise, with operands that broadcast.
    Add "ADD" = 0 (2..=2) options 11 { 0 activation: Activation } .class(Elementwise) [1 (1, 5), 2 (1, 14) if on.is(0, I8), 3 (2, 4) if on.is(0, I16), 4 (2, 6) if on.is(0, I64)];
    Sub "SUB" = 41 (2..=2) options 28 { 0 activation: Activation } .class(Elementwise)
        [1 (1, 6), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.broadcasts() && on.max_rank() > 4,
         4 (2, 4) if on.is(0, I64), 5 (2, 4) if on.is(0, I16)];
    Mul "MUL" = 18 (2..=2) options 21 { 0 activation: Activation }
        .class(Elementwise)
        [1 (1, 5), 2 (1, 14) if on.is(0, I8), 3 (1, 15) if on.magnifies(), 4 (2, 3) if on.is(0, I16),
         5 (2, 6) if on.is(0, I64), 6 (2, 11) if on.is(0, C64)];
    Div "DIV" = 42 (2..=2) options 29 { 0 activation: Activation } .class(Elementwise)
        [1 (1, 6), 2 (2, 3) if on.broadcasts() && on.max_rank() > 4];
    FloorDiv "FLOOR_DIV" = 90 (2..=2) options 0 {} .class(Elementwise)
        [1 (1, 14), 2 (1, 14) if on.is(0, F32)];
    FloorMod "FLOOR_MOD" = 95 (2..=2) options 0 {} .class(Elementwise) [1 (1, 13)];
    Maximum "MAXIMUM" = 55 (2..=2) options 0 {} .class(Elementwise).scales(Picks)
        [1 (1, 14), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.broadcasts() && on.max_rank() > 4,
         4 (2, 3) if on.is(0, I16)];
    Minimum "MINIMUM" = 57 (2..=2) options 0 {} .class(Elementwise).scales(Picks)
        [1 (1, 14), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.broadcasts() && on.max_rank() > 4,
         4 (2, 3) if on.is(0, I16)];
    Pow "POW" = 78 (2..=2) options 0 {} .class(Elementwise) [1 (1, 10)];
    SquaredDifference "SQUARED_DIFFERENCE" = 99 (2..=2) options 0 {} .class(Elementwise) [1 (1, 13), 2 (2, 5) if on.is(0, I8)];
    Prelu "PRELU" = 54 (2..=2) options 0 {} .class(Elementwise) [1 (1, 8)];
    Equal "EQUAL" = 71 (2..=2) options 0 {} .class(Elementwise)
        [1 (1, 14), 3 (2, 3) if on.is(0, Str)];
    NotEqual "NOT_EQUAL" = 72 (2..=2) options 0 {} .class(Elementwise)
        [1 (1, 14), 3 (2, 3) if on.is(0, Str)];
    Less "LESS" = 58 (2..=2) options 0 {} .class(Elementwise).scales(Orders)
        [1 (1, 14), 2 (1, 14) if on.is(0, I8)];
    LessEqual "LESS_EQUAL" = 63 (2..=2) options 0 {} .class(Elementwise).scales(Orders)
        [1 (1, 14), 2 (1, 14) if on.is(0, I8)];
    Greater "GREATER" = 61 (2..=2) options 0 {} .class(Elementwise).scales(Orders)
        [1 (1, 14), 2 (1, 14) if on.is(0, I8)];
    GreaterEqual "GREATER_EQUAL" = 62 (2..=2) options 0 {} .class(Elementwise)
        .scales(Orders) [1 (1, 14), 2 (1, 14) if on.is(0, I8)];
    LogicalAnd "LOGICAL_AND" = 86 (2..=2) options 0 {} .class(Elementwise) [1 (1, 11)];
    LogicalOr "LOGICAL_OR" = 84 (2..=2) options 0 {} .class(Elementwise) [1 (1, 11)];
    SelectV2 "SELECT_V2" = 123 (3..=3) options 0 {} .class(Elementwise).data(0b110)
        .scales(Picks) [1 (2, 2)];
    BitwiseXor "BITWISE_XOR" = 160 (2..=2) options 0 {} .class(Elementwise) [1 (2, 13)];
    RightShift "RIGHT_SHIFT" = 161 (2..=2) options 0 {} .class(Elementwise) [1 (2, 13)];

    // Elementwise, with operands of one shape.
    /// Takes y, then x.
    Atan2 "ATAN2" = 156 (2..=2) options 0 {} .data(ALL_OPERANDS) [1 (2, 10)];
    AddN "ADD_N" = 106 (2..=MANY) options 0 {} .data(ALL_OPERANDS) [1 (1, 14)];
    /// The condition may also be a scalar, or a vector that picks along the first axis.
    Select "SELECT" = 64 (3..=3) options 0 {} .data(0b110).scales(Picks)
        [1 (1, 14), 2 (1, 14) if on.is(1, I8), 3 (2, 12) if on.max_rank() == 5];

    // Shapes and new tensors.
    Rank "RANK" = 110 (1..=1) options 0 {} [1 (1, 14)];
    ZerosLike "ZEROS_LIKE" = 93 (1..=1) options 0 {} [1 (1, 12)];
    BroadcastArgs "BROADCAST_ARGS" = 145 (2..=2) options 0 {} .data(ALL_OPERANDS) [1 (2, 6)];
    /// A file holds no options: the output tensor gives the dtype.
    Bitcast "BITCAST" = 159 (1..=1) options 0 { 0 to: DType = F32 } [1 (2, 13)];
    RandomUniform "RANDOM_UNIFORM" = 148 (1..=1) options 114 { 0 seed: i64, 1 seed2: i64 }
        .effect(Varies).data(0) [1 (2, 8)];
    RandomStandardNormal "RANDOM_STANDARD_NORMAL" = 146 (1..=1) options 114 { 0 seed: i64, 1 seed2: i64 }
        .effect(Varies).data(0) [1 (2, 8)];
    /// Takes logits and a count, and gives int64 classes.
    /// A file holds no `dtype`: the output tensor gives it.
    Multinomial "MULTINOMIAL" = 149 (2..=2) options 114 { 0 seed: i64, 1 seed2: i64, 2 dtype: DType = I64 }
        .effect(Varies) [1 (2, 8)];
    Shape "SHAPE" = 77 (1..=1) options 55 { 0 out_type: DType = F32 }.scales(Orders)
        [1 (1, 10)];
    /// The option stands in for the second operand where that is missing.
    Reshape "RESHAPE" = 22 (1..=2) options 17 { 0 new_shape: Vec<i32> } .class(Moves)
        .scales(Picks) [1 (1, 5)];
    ExpandDims "EXPAND_DIMS" = 70 (2..=2) options 0 {} .class(Moves).scales(Picks) [1 (1, 10)];
    Squeeze "SQUEEZE" = 43 (1..=1) options 30 { 0 axes: Vec<i32> } .class(Moves)
        .scales(Picks) [1 (1, 6), 2 (2, 5) if on.is(0, Str)];
    BroadcastTo "BROADCAST_TO" = 130 (2..=2) options 0 {} .class(Moves)
        .scales(Picks) [2 (2, 5), 3 (2, 5) if on.is(0, I8) || on.is(0, I16)];
    Fill "FILL" = 94 (2..=2) options 0 {} .class(Moves).data(0b10)
        .scales(Picks)
        [1 (1, 13), 2 (2, 3) if on.is(1, Bool) || on.is(1, Str), 3 (2, 5) if on.is(1, I8) || on.is(1, I16)];
    Tile "TILE" = 69 (2..=2) options 0 {} .class(Moves).scales(Picks)
        [1 (1, 10), 2 (2, 2) if on.is(0, Str), 3 (2, 8) if on.is(0, I8)];
    Range "RANGE" = 96 (3..=3) options 0 {} .data(ALL_OPERANDS) [1 (1, 13), 2 (2, 14) if on.is(0, I64)];

    // Moving elements.
    Transpose "TRANSPOSE" = 39 (2..=2) options 0 {} .class(Moves).scales(Picks)
        [1 (1, 6), 2 (1, 14) if on.is(0, I8), 3 (1, 15) if on.is(0, Bool), 4 (2, 3) if on.rank(0) > 4,
         5 (2, 4) if on.is(0, I16), 6 (2, 12) if on.rank(0) > 5];
    Concatenation "CONCATENATION" = 2 (1..=MANY) options 10 { 0 axis: i32, 1 activation: Activation }
        .class(Moves).data(ALL_OPERANDS).scales(Picks)
        [1 (1, 5), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.is(0, I16)];
    Pack "PACK" = 83 (1..=MANY) options 59 { 0 count: i32, 1 axis: i32 } .class(Moves).data(ALL_OPERANDS)
        .scales(Picks) [1 (1, 11), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.is(0, I16)];
    Unpack "UNPACK" = 88 (1..=1) options 64 { 0 count: i32, 1 axis: i32 } .class(Moves)
        .scales(Picks)
        [1 (1, 11), 2 (1, 14) if on.is(0, I8) || on.is(0, U8), 3 (2, 2) if on.is(0, Bool), 4 (2, 3) if on.is(0, I16)];
    /// Takes the axis, then the data.
    Split "SPLIT" = 49 (2..=2) options 35 { 0 count: i32 } .class(Moves).data(0b10).scales(Picks)
        [1 (1, 5), 2 (1, 14) if on.is(1, I8), 3 (1, 14) if on.is(1, I32), 4 (2, 3) if on.is(1, I16)];
    /// Takes the data, the sizes and the axis.
    SplitV "SPLIT_V" = 102 (3..=3) options 79 { 0 count: i32 } .class(Moves).scales(Picks)
        [1 (1, 13), 2 (2, 3) if on.is(0, I8)];
    Pad "PAD" = 34 (2..=2) options 0 {} .class(Moves).scales(Picks)
        [1 (1, 5), 2 (1, 14) if on.is(0, I8), 3 (2, 4) if on.is(0, I16), 4 (2, 6) if on.rank(0) > 4];
    PadV2 "PADV2" = 60 (3..=3) options 0 {} .class(Moves).data(0b101).scales(Picks)
        [1 (1, 9), 2 (1, 14) if on.is(0, I8), 3 (2, 4) if on.is(0, I16), 4 (2, 6) if on.rank(0) > 4];
    MirrorPad "MIRROR_PAD" = 100 (2..=2) options 77 { 0 mode: Mirror } .class(Moves).scales(Picks)
        [1 (1, 13), 2 (2, 3) if on.is(0, I8), 3 (2, 12) if on.is(0, I16)];
    ReverseV2 "REVERSE_V2" = 105 (2..=2) options 0 {} .class(Moves).scales(Picks)
        [1 (1, 14), 2 (2, 2) if on.is(0, Bool), 3 (2, 5) if on.is(0, I8)];
    SpaceToDepth "SPACE_TO_DEPTH" = 26 (1..=1) options 19 { 0 block_size: i32 } .class(Moves)
        .scales(Picks) [1 (1, 5), 2 (1, 14) if on.is(0, I8)];
    DepthToSpace "DEPTH_TO_SPACE" = 5 (1..=1) options 94 { 0 block_size: i32 } .class(Moves)
        .scales(Picks) [1 (2, 1), 2 (2, 5) if on.is(0, I8)];
    SpaceToBatchNd "SPACE_TO_BATCH_ND" = 38 (3..=3) options 0 {} .class(Moves)
        .scales(Picks)
        [1 (1, 6), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.rank(0) != 4, 4 (2, 12) if on.is(0, I16)];
    BatchToSpaceNd "BATCH_TO_SPACE_ND" = 37 (3..=3) options 0 {} .class(Moves)
        .scales(Picks)
        [1 (1, 6), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.rank(0) != 4, 4 (2, 12) if on.is(0, I16)];

    // Indexing.
    Slice "SLICE" = 65 (3..=3) options 0 {} .class(Moves).scales(Picks)
        [1 (1, 14), 2 (1, 14) if on.is(0, I8), 3 (1, 14) if on.is(0, Str), 4 (2, 4) if on.is(0, I16),
         5 (2, 5) if on.rank(0) > 4];
    StridedSlice "STRIDED_SLICE" = 45 (4..=4)
        options 32 { 0 begin_mask: i32, 1 end_mask: i32, 2 ellipsis_mask: i32, 3 new_axis_mask: i32, 4 shrink_mask: i32 }
        .class(Moves).scales(Picks)
        [1 (1, 6), 2 (1, 14) if on.is(0, I8), 3 (2, 1) if on.is(0, Bool), 4 (2, 2) if on.rank(0) > 4,
         5 (2, 5) if on.is(0, Str), 6 (2, 6) if op.ellipsis_mask != 0 || op.new_axis_mask != 0];
    Gather "GATHER" = 36 (2..=2) options 23 { 0 axis: i32, 1 batch_dims: i32 } .class(Moves)
        .scales(Picks)
        [1 (1, 6), 2 (1, 14) if on.is(0, I8), 3 (1, 15) if on.is(0, Bool), 4 (2, 4) if on.is(0, I16),
         5 (2, 5) if op.batch_dims != 0, 6 (2, 13) if on.is(1, I16)];
    GatherNd "GATHER_ND" = 107 (2..=2) options 0 {} .class(Moves).scales(Picks)
        [1 (1, 14), 2 (2, 3) if on.is(0, Str), 3 (2, 5) if on.is(0, I16), 4 (2, 13) if on.is(1, I16),
         5 (2, 16) if on.is(0, Bool)];
    ReverseSequence "REVERSE_SEQUENCE" = 112 (2..=2) options 87 { 0 seq_dim: i32, 1 batch_dim: i32 }
        .class(Moves) [1 (1, 14)];

    // Scattering.
    /// Takes the indices, the updates and the shape. Updates at one place are added.
    ScatterNd "SCATTER_ND" = 122 (3..=3) options 0 {} .data(0b10) [1 (2, 1)];
    /// Takes the indices, the shape, the values and a default.
    SparseToDense "SPARSE_TO_DENSE" = 68 (4..=4) options 50 { 0 validate_indices: bool }
        .class(Moves).data(0b1100)
        [1 (1, 9), 2 (1, 14) if on.is(2, I64), 3 (1, 15) if on.is(2, I8) || on.is(2, U8)];
    /// Takes the indices, the depth, and the values for on and off.
    OneHot "ONE_HOT" = 85 (4..=4) options 61 { 0 axis: i32 }
        .class(Moves).data(0b1100) [1 (1, 11)];
    MatrixDiag "MATRIX_DIAG" = 113 (1..=1) options 0 {} .class(Moves) [1 (1, 14)];
    MatrixSetDiag "MATRIX_SET_DIAG" = 115 (2..=2) options 0 {} .class(Moves).data(0b11) [1 (1, 14)];
    /// Takes the data, the update and its starts, which are moved so that it lies inside.
    DynamicUpdateSlice "DYNAMIC_UPDATE_SLICE" = 151 (3..=3) options 0 {}
        .class(Moves).data(0b11) [1 (2, 9), 2 (2, 17) if on.is(2, I64)];
    /// The ids start at 0 and skip none.
    SegmentSum "SEGMENT_SUM" = 125 (2..=2) options 0 {} [1 (2, 2)];
    UnsortedSegmentSum "UNSORTED_SEGMENT_SUM" = 155 (3..=3) options 0 {} [1 (2, 10)];
    UnsortedSegmentProd "UNSORTED_SEGMENT_PROD" = 153 (3..=3) options 0 {} [1 (2, 10)];
    UnsortedSegmentMax "UNSORTED_SEGMENT_MAX" = 154 (3..=3) options 0 {} [1 (2, 10)];
    UnsortedSegmentMin "UNSORTED_SEGMENT_MIN" = 157 (3..=3) options 0 {} [1 (2, 11)];

    // Searching.
    TopKV2 "TOPK_V2" = 48 (2..=2) options 0 {}.scales(Orders)
        [1 (1, 7), 2 (1, 14) if on.is(0, I8), 3 (2, 13) if on.any(I16)];
    Where "WHERE" = 109 (1..=1) options 0 {}
        [1 (1, 14), 2 (2, 8) if !on.is(0, Bool)];
    Unique "UNIQUE" = 103 (1..=1) options 80 { 0 index_type: DType = I32 } [1 (1, 14)];
    /// Takes boxes, scores, the most to keep, and limits on the overlap and the score.
    NonMaxSuppressionV4 "NON_MAX_SUPPRESSION_V4" = 120 (5..=5) options 0 {} .data(0b11011) [1 (2, 1)];
    /// Also takes the sigma of soft suppression, and also gives the scores.
    NonMaxSuppressionV5 "NON_MAX_SUPPRESSION_V5" = 121 (6..=6) options 0 {} .data(0b111011) [1 (2, 1)];

    // Reductions and normalizations.
    Sum "SUM" = 74 (2..=2) options 27 { 0 keep_dims: bool } .class(Reduces)
        [1 (1, 10), 2 (1, 15) if on.is(0, I8) || on.is(0, I16)];
    Mean "MEAN" = 40 (2..=2) options 27 { 0 keep_dims: bool } .class(Reduces)
        [1 (1, 6), 2 (1, 14) if on.is(0, I8), 3 (2, 4) if on.is(0, I16)];
    ReduceProd "REDUCE_PROD" = 81 (2..=2) options 27 { 0 keep_dims: bool } .class(Reduces) [1 (1, 11)];
    ReduceMax "REDUCE_MAX" = 82 (2..=2) options 27 { 0 keep_dims: bool } .class(Reduces)
        .scales(Picks) [1 (1, 11), 2 (1, 14) if on.is(0, I8), 3 (2, 5) if on.is(0, I16)];
    ReduceMin "REDUCE_MIN" = 89 (2..=2) options 27 { 0 keep_dims: bool } .class(Reduces)
        .scales(Picks) [1 (1, 11), 2 (1, 14) if on.is(0, I8), 3 (2, 5) if on.is(0, I16)];
    ReduceAny "REDUCE_ANY" = 91 (2..=2) options 27 { 0 keep_dims: bool } .class(Reduces) [1 (1, 11)];
    ReduceAll "REDUCE_ALL" = 140 (2..=2) options 27 { 0 keep_dims: bool } .class(Reduces) [1 (2, 6)];
    ArgMax "ARG_MAX" = 56 (2..=2) options 40 { 0 output_type: DType = F32 }
        .scales(Orders) [1 (1, 9), 2 (1, 14) if on.is(0, I8), 3 (2, 9) if on.is(0, Bool)];
    ArgMin "ARG_MIN" = 79 (2..=2) options 57 { 0 output_type: DType = F32 }
        .scales(Orders) [1 (1, 9), 2 (1, 14) if on.is(0, I8), 3 (2, 9) if on.is(0, Bool)];
    Cumsum "CUMSUM" = 128 (2..=2) options 102 { 0 exclusive: bool, 1 reverse: bool } [1 (2, 4)];
    Softmax "SOFTMAX" = 25 (1..=1) options 9 { 0 beta: f32 } .scales(Fixed(1.0 / 256.0, -128))
        [1 (1, 5), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.is(0, I16)];
    LogSoftmax "LOG_SOFTMAX" = 50 (1..=1) options 0 {} .scales(Fixed(1.0 / 16.0, 127))
        [1 (1, 14), 2 (1, 14) if on.is(0, I8)];
    L2Normalization "L2_NORMALIZATION" = 11 (1..=1) options 12 {}.scales(Fixed(1.0 / 128.0, 0))
        [1 (1, 5), 2 (1, 14) if on.is(0, I8)];
    LocalResponseNormalization "LOCAL_RESPONSE_NORMALIZATION" = 13 (1..=1)
        options 13 { 0 radius: i32, 1 bias: f32, 2 alpha: f32, 3 beta: f32 } [1 (1, 5)];

    // Matrix products and images.
    /// Takes the data, weights `[outputs, inputs]` and an optional bias.
    FullyConnected "FULLY_CONNECTED" = 9 (2..=3) options 8 { 0 activation: Activation, 2 keep_num_dims: bool }
        .data(ALL_OPERANDS).scales(Weighted(0))
        [1 (1, 5), 4 (1, 14) if on.is(1, I8), 5 (2, 0) if op.keep_num_dims, 6 (2, 1) if on.inputs.len() == 2,
         7 (2, 3) if on.is(0, I16), 9 (2, 3) if on.is_hybrid(), 12 (2, 17) if on.is_hybrid() && on.has_many_scales(1)];
    BatchMatMul "BATCH_MATMUL" = 126 (2..=2) options 101 { 0 adj_x: bool, 1 adj_y: bool } .data(ALL_OPERANDS) [1 (2, 3), 2 (2, 3) if on.is(0, I8), 3 (2, 4) if on.is(0, I16)];
    /// Takes an NHWC image, a filter `[outputs, height, width, inputs]` and a bias.
    Conv2D "CONV_2D" = 3 (3..=3)
        options 1 { 0 padding: Padding, 1 stride_w: i32, 2 stride_h: i32, 3 activation: Activation,
                    4 dilation_w: i32 = 1, 5 dilation_h: i32 = 1 }
        .data(ALL_OPERANDS).scales(Weighted(0))
        [1 (1, 5), 3 (1, 14) if on.is(0, I8), 4 (2, 3) if on.is(0, I16), 5 (2, 4) if on.is_hybrid(),
         6 (2, 9) if on.inputs[0].shape.last() != on.inputs[1].shape.last()];
    /// Takes an NHWC image, a filter `[1, height, width, outputs]` and a bias.
    DepthwiseConv2D "DEPTHWISE_CONV_2D" = 4 (3..=3)
        options 2 { 0 padding: Padding, 1 stride_w: i32, 2 stride_h: i32, 3 depth_multiplier: i32,
                    4 activation: Activation, 5 dilation_w: i32 = 1, 6 dilation_h: i32 = 1 }
        .data(ALL_OPERANDS).scales(Weighted(3))
        [1 (1, 5), 2 (1, 12) if op.dilation_w != 1 || op.dilation_h != 1, 3 (1, 14) if on.is(0, I8),
         5 (2, 3) if on.is(0, I16)];
    /// Takes the output's shape, a filter `[outputs, height, width, inputs]`, an NHWC image and an optional bias.
    TransposeConv "TRANSPOSE_CONV" = 67 (3..=4)
        options 49 { 0 padding: Padding, 1 stride_w: i32, 2 stride_h: i32, 3 activation: Activation }
        .data(0b1110).scales(Weighted(0))
        [1 (1, 9), 2 (2, 2) if on.is(1, I8), 3 (2, 3) if on.has(3), 4 (2, 13) if op.activation != Activation::None];
    /// Takes an NDHWC volume, a filter `[depth, height, width, inputs, outputs]` and an optional bias.
    Conv3D "CONV_3D" = 132 (2..=3)
        options 106 { 0 padding: Padding, 1 stride_d: i32, 2 stride_w: i32, 3 stride_h: i32, 4 activation: Activation,
                      5 dilation_d: i32 = 1, 6 dilation_w: i32 = 1, 7 dilation_h: i32 = 1 }
        .data(ALL_OPERANDS) [1 (2, 5)];
    /// Takes the output's shape, a filter `[depth, height, width, outputs, inputs]`, a volume and an optional bias.
    Conv3DTranspose "CONV_3D_TRANSPOSE" = 141 (3..=4)
        options 106 { 0 padding: Padding, 1 stride_d: i32, 2 stride_w: i32, 3 stride_h: i32, 4 activation: Activation,
                      5 dilation_d: i32 = 1, 6 dilation_w: i32 = 1, 7 dilation_h: i32 = 1 }
        .data(0b1110) [1 (2, 6)];
    /// The lengths are powers of two.
    Rfft2D "RFFT2D" = 131 (2..=2) options 0 {} [1 (2, 5)];
    AveragePool2D "AVERAGE_POOL_2D" = 1 (1..=1)
        options 5 { 0 padding: Padding, 1 stride_w: i32, 2 stride_h: i32, 3 filter_w: i32, 4 filter_h: i32,
                    5 activation: Activation } .scales(Averages)
        [1 (1, 5), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.is(0, I16)];
    MaxPool2D "MAX_POOL_2D" = 17 (1..=1)
        options 5 { 0 padding: Padding, 1 stride_w: i32, 2 stride_h: i32, 3 filter_w: i32, 4 filter_h: i32,
                    5 activation: Activation } .scales(Picks)
        [1 (1, 5), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if on.is(0, I16)];
    ResizeBilinear "RESIZE_BILINEAR" = 23 (2..=2) options 15 { 2 align_corners: bool, 3 half_pixel_centers: bool }
        .scales(Averages)
        [1 (1, 7), 2 (1, 14) if on.is(0, I8), 3 (2, 2) if op.half_pixel_centers, 4 (2, 5) if on.is(0, I16)];
    ResizeNearestNeighbor "RESIZE_NEAREST_NEIGHBOR" = 97 (2..=2)
        options 74 { 0 align_corners: bool, 1 half_pixel_centers: bool } .class(Moves)
        .scales(Picks)
        [1 (1, 13), 2 (1, 14) if on.is(0, I8), 3 (2, 3) if op.half_pixel_centers || op.align_corners,
         4 (2, 4) if on.is(0, I16)];

    // Quantization.
    Quantize "QUANTIZE" = 114 (1..=1) options 0 {} [1 (1, 14), 2 (1, 15) if on.any(I16)];
    Dequantize "DEQUANTIZE" = 6 (1..=1) options 0 {}
        [1 (1, 13), 2 (1, 14) if on.is(0, I8), 3 (1, 15) if on.is(0, I16) || on.is(0, F16),
         5 (2, 7) if on.has_many_scales(0)];
    /// Rounds to the multiples of `step` from `least` to `most`. A second operand is the result in float arithmetic.
    FakeQuant "fake_quant" (1..=2) options 0 { 0 step: f32, 1 least: i32, 2 most: i32 }
        .class(Elementwise).scales(Picks) [];

    /// A file holds `name` and `options` in fields of their own. `outputs` is each one's dtype, rank and sizes.
    Custom "CUSTOM" = 32 (0..=MANY) options 0 { 0 name: String, 1 options: Vec<u8>, 2 outputs: Vec<i32>, 3 writes: bool }
        .effect(Varies).data(0) [1 (1, 5)];

    // Control flow, state and recurrence.
    /// Takes one bool, and then the operands of both branches.
    If "IF" = 118 (1..=MANY) options 92 { 0 then: Subgraph, 1 otherwise: Subgraph }
        .data(!1) [1 (1, 15)];
    While "WHILE" = 119 (0..=MANY) options 93 { 0 condition: Subgraph, 1 body: Subgraph }
        .data(ALL_OPERANDS) [1 (1, 15)];
    CallOnce "CALL_ONCE" = 129 (0..=0) options 103 { 0 initializer: Subgraph } .effect(Effect::Writes).data(0) [1 (2, 5)];
    VarHandle "VAR_HANDLE" = 142 (0..=0) options 111 { 0 container: String, 1 shared_name: String }
        .effect(Varies).data(0) [1 (2, 6)];
    /// A file holds no options: the output tensor gives the type.
    ReadVariable "READ_VARIABLE" = 143 (1..=1) options 0 { 0 dtype: DType = F32, 1 shape: Vec<i32> }
        .effect(Varies).data(0) [1 (2, 6)];
    AssignVariable "ASSIGN_VARIABLE" = 144 (2..=2) options 0 {}
        .effect(Effect::Writes).data(0b10) [1 (2, 6)];
    /// Maps strings to int64, or int64 to strings.
    Hashtable "HASHTABLE" = 136 (0..=0) options 107 { 0 id: i32, 1 keys: DType = F32, 2 values: DType = F32 }
        .effect(Varies).data(0) [1 (2, 5)];
    /// Takes the table, the keys and a default.
    HashtableFind "HASHTABLE_FIND" = 137 (3..=3) options 0 {} .effect(Varies).data(0b110) [1 (2, 5)];
    HashtableImport "HASHTABLE_IMPORT" = 138 (3..=3) options 0 {}
        .effect(Effect::Writes).data(0b110) [1 (2, 5)];
    HashtableSize "HASHTABLE_SIZE" = 139 (1..=1) options 0 {} .effect(Varies).data(0) [1 (2, 5)];
    /// `recurrent.rs` names the operands.
    SequenceLstm "UNIDIRECTIONAL_SEQUENCE_LSTM" = 44 (20..=24)
        options 71 { 0 activation: Activation, 1 cell_clip: f32, 3 time_major: bool } .data(ALL_OPERANDS)
        .scales(Recurrent) [1 (1, 14), 3 (2, 3) if on.is_hybrid()];
}
