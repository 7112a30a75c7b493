//! The pieces that random graphs are made of: the patterns of our rewrites, and near misses of them.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tf2lite::import::Attr;
use tf2lite::tensor::{DType, Tensor};

use crate::draft::{Draft, Id, dtype_attr, ints_attr};

pub type Motif = fn(&mut Draft, Id) -> Option<Id>;

pub const MOTIFS: &[Motif] = &[
    unary,
    unary,
    with_constant,
    with_constant,
    with_constant,
    with_other,
    clamp,
    convolution,
    convolution,
    dilated,
    pool,
    dense,
    dense,
    attention,
    transpose,
    transpose,
    reshape,
    reshape,
    pad,
    broadcast,
    reduce,
    concat,
    slice,
    cast,
    select,
    hard_swish,
    gelu,
    leaky,
    l2_normalize,
    layer_norm,
];

/// `op(x, number)`, with the number perhaps changed, perhaps in a shape that widens `x`, perhaps on the other side.
fn by(d: &mut Draft, op: &str, x: Id, number: f32) -> Option<Id> {
    let (number, shape) = (
        d.mostly(number, &[number, number * 1.05, -number, 0.0, 1.0]),
        d.mostly(&[][..], &[&[1], &[1, 1, 1, 1], &[2], &[3, 1]]),
    );
    let constant = d.constant(Tensor::new(shape, vec![number; shape.iter().product()]));
    let swap = op != "RealDiv" && d.rng.bool();
    d.node(op, &if swap { [constant, x] } else { [x, constant] })
}

/// Mostly `x` again, as a pattern wants it.
fn again(d: &mut Draft, x: Id) -> Id {
    let other = d.any_live();
    d.mostly(x, &[other, x])
}

/// A shape that broadcasts against `x`: mostly along its last axis.
fn thinned(d: &mut Draft, x: Id) -> Vec<usize> {
    let shape = d.shape(x);
    match d.rng.u8(..6) {
        0 => Vec::new(),
        1 | 2 => shape[d.rng.usize(..=shape.len())..].iter().map(|&size| d.pick(&[size, 1])).collect(),
        3 => [vec![d.pick(&[1, 2])], shape.iter().map(|&size| d.pick(&[size, 1, 1])).collect()].concat(),
        _ => shape.last().copied().into_iter().collect(),
    }
}

fn axis(d: &mut Draft, x: Id) -> Option<i64> {
    let rank = d.shape(x).len() as i64;
    (rank > 0).then(|| d.rng.i64(-rank..rank))
}

fn padding(d: &mut Draft) -> (&'static str, Attr) {
    ("padding", Attr::Text(d.pick(&["SAME", "VALID", "VALID"]).into()))
}

fn unary(d: &mut Draft, x: Id) -> Option<Id> {
    let op = d.pick(&[
        "Relu", "Relu", "Relu6", "Tanh", "Sigmoid", "Neg", "Abs", "Square", "Identity", "Softmax", "Erf", "Erfc", "Elu",
    ]);
    d.node(op, &[x])
}

fn with_constant(d: &mut Draft, x: Id) -> Option<Id> {
    let (op, shape) = (d.pick(&["AddV2", "AddV2", "Mul", "Mul", "Sub", "RealDiv", "Maximum"]), thinned(d, x));
    let constant = d.weights(&shape);
    let operands = if op == "RealDiv" || d.rng.u8(..3) > 0 { [x, constant] } else { [constant, x] };
    d.node(op, &operands)
}

fn with_other(d: &mut Draft, x: Id) -> Option<Id> {
    let (op, other) = (d.pick(&["AddV2", "Mul", "Sub", "Minimum", "SquaredDifference"]), d.any_live());
    d.node(op, &[other, x])
}

fn clamp(d: &mut Draft, x: Id) -> Option<Id> {
    let (low, high) = d.pick(&[(0.0, 6.0), (-1.0, 1.0), (0.0, 1.0), (1.0, -1.0), (7.0, 6.0)]);
    let mut steps = [("Maximum", low), ("Minimum", high)];
    d.rng.shuffle(&mut steps);
    steps[..d.mostly(2, &[1])].iter().try_fold(x, |x, &(op, bound)| by(d, op, x, bound))
}

fn convolve(d: &mut Draft, x: Id, stride: usize, padding: (&str, Attr)) -> Option<Id> {
    let (channels, op) = (*d.shape(x).last()?, d.pick(&["Conv2D", "Conv2D", "DepthwiseConv2dNative"]));
    // XNNPACK counts a convolution's groups once, before open sizes are known.
    let grouped = if d.open_share > 0.0 { [(channels, 2); 2] } else { [(1, channels), (1, 2 * channels)] };
    let (inputs, outputs) =
        if op == "Conv2D" { d.mostly((channels, 3), &grouped) } else { (channels, d.pick(&[1, 2])) };
    let shape = [d.rng.usize(1..=3), d.rng.usize(1..=3), inputs, outputs];
    let filter = d.weights(&shape);
    d.node_with(op, &[x, filter], &[("strides", ints_attr([1, stride, stride, 1])), padding])
}

fn convolution(d: &mut Draft, x: Id) -> Option<Id> {
    let (x, stride, padding) = (if d.rng.bool() { pad(d, x)? } else { x }, d.pick(&[1, 1, 2]), padding(d));
    convolve(d, x, stride, padding)
}

fn dilated(d: &mut Draft, x: Id) -> Option<Id> {
    let [_, height, width, _] = d.shape(x)[..] else { return None };
    let (front, crop, other) = (d.rng.i64(0..=4), d.rng.i64(0..=1), d.mostly([2, 2], &[[4, 1], [1, 2]]));
    let edges = [height, width].map(|size| [front, 2 + (front + size as i64) % 2]).concat();
    let (blocks, edges, other, crops) =
        (d.sizes(&[2, 2]), d.ints(&[2, 2], edges), d.sizes(&other), d.ints(&[2, 2], [crop, 0, 0, crop]));
    let (spread, stride, padding) = (d.node("SpaceToBatchND", &[x, blocks, edges])?, d.mostly(1, &[2]), padding(d));
    let y = convolve(d, spread, stride, padding)?;
    let y = d.mostly(None, &[Some(with_constant as Motif), Some(unary)]).map_or(Some(y), |motif| motif(d, y))?;
    d.node("BatchToSpaceND", &[y, other, crops])
}

fn pool(d: &mut Draft, x: Id) -> Option<Id> {
    let (op, stride, padding) = (d.pick(&["MaxPool", "AvgPool"]), d.pick(&[1, 2]), padding(d));
    d.node_with(op, &[x], &[("ksize", ints_attr([1, 2, 3, 1])), ("strides", ints_attr([1, stride, 1, 1])), padding])
}

fn dense(d: &mut Draft, x: Id) -> Option<Id> {
    let (shape, units, flipped) = (d.shape(x), d.rng.usize(1..=4), d.rng.bool());
    let (&depth, leading) = shape.split_last()?;
    let matrix = d.weights(&if flipped { [units, depth] } else { [depth, units] });
    if d.rng.bool() {
        let flips = [("adj_x", Attr::Bool(d.mostly(false, &[true]))), ("adj_y", Attr::Bool(flipped))];
        return d.node_with("BatchMatMulV2", &[x, matrix], &flips);
    }
    let mut back = [leading, &[units]].concat();
    if d.mostly(false, &[true]) {
        d.rng.shuffle(&mut back);
    }
    let (flat, back) = (d.ints(&[2], [-1, depth as i64]), d.sizes(&back));
    let rows = d.node("Reshape", &[x, flat])?;
    let product = d.node_with("MatMul", &[rows, matrix], &[("transpose_b", Attr::Bool(flipped))])?;
    d.node("Reshape", &[product, back])
}

fn attention(d: &mut Draft, x: Id) -> Option<Id> {
    let (query, key) = (dense(d, x)?, again(d, x));
    let key = d.pick(&[transpose as Motif, broadcast, unary])(d, key)?;
    let flips = [("adj_x", Attr::Bool(d.rng.bool())), ("adj_y", Attr::Bool(d.rng.bool()))];
    let operands = if d.rng.bool() { [query, key] } else { [key, query] };
    let scores = d.node_with("BatchMatMulV2", &operands, &flips)?;
    by(d, "RealDiv", scores, 8.0)
}

fn transpose(d: &mut Draft, x: Id) -> Option<Id> {
    let mut order: Vec<usize> = (0..d.shape(x).len()).collect();
    d.rng.shuffle(&mut order);
    let order = d.sizes(&order);
    d.node("Transpose", &[x, order])
}

fn reshape(d: &mut Draft, x: Id) -> Option<Id> {
    let mut sizes: Vec<i64> = d.shape(x).iter().map(|&size| size as i64).collect();
    match d.rng.u8(..5) {
        0 => {
            let axis = axis(d, x)?;
            let axis = d.ints(&[], [axis]);
            return d.node("ExpandDims", &[x, axis]);
        }
        1 => {
            let ones = sizes.iter().position(|&size| size == 1)?;
            return d.node_with("Squeeze", &[x], &[("squeeze_dims", ints_attr([ones]))]);
        }
        2 => {
            let (like, mut order) = (again(d, x), Vec::from_iter(0..sizes.len()));
            d.rng.shuffle(&mut order);
            let (shape, order, zero) = (d.node("Shape", &[like])?, d.sizes(&order), d.ints(&[], [0]));
            let shape = d.node("GatherV2", &[shape, order, zero])?;
            return d.node("Reshape", &[x, shape]);
        }
        3 => sizes.truncate(d.rng.usize(1..=sizes.len().max(1))),
        _ => d.rng.shuffle(&mut sizes),
    }
    *d.rng.choice(sizes.iter_mut())? = -1;
    let sizes = d.ints(&[sizes.len()], sizes);
    d.node("Reshape", &[x, sizes])
}

fn pad(d: &mut Draft, x: Id) -> Option<Id> {
    let rank = d.shape(x).len();
    let pair = |axis: usize| {
        if axis == 0 || axis + 1 == rank {
            d.mostly([0, 0], &[[0, 1], [0, 0]])
        } else {
            d.pick(&[[1, 1], [0, 1], [1, 0], [0, 0]])
        }
    };
    let edges: Vec<i64> = (0..rank).flat_map(pair).collect();
    let value = d.mostly(0.0f32, &[1.5]);
    let (edges, value) = (d.ints(&[rank, 2], edges), d.constant(Tensor::scalar(value)));
    d.node("PadV2", &[x, edges, value])
}

fn broadcast(d: &mut Draft, x: Id) -> Option<Id> {
    let (shape, like) = (d.shape(x), d.any_live());
    let wider: Vec<usize> = shape.iter().map(|&size| if size == 1 { d.rng.usize(1..=4) } else { size }).collect();
    let times: Vec<usize> = shape.iter().zip(&wider).map(|(size, wide)| d.mostly(wide / size, &[2])).collect();
    let (op, sizes) = match d.rng.u8(..3) {
        0 => ("Tile", d.sizes(&times)),
        1 => ("BroadcastTo", d.sizes(&wider)),
        _ => ("BroadcastTo", d.node("Shape", &[like])?),
    };
    d.node(op, &[x, sizes])
}

fn reduce_along(d: &mut Draft, op: &str, x: Id, axis: i64, keep_dims: bool) -> Option<Id> {
    let axis = d.ints(&[1], [axis]);
    d.node_with(op, &[x, axis], &[("keep_dims", Attr::Bool(keep_dims))])
}

fn reduce(d: &mut Draft, x: Id) -> Option<Id> {
    let (op, axis, keep_dims) = (d.pick(&["Sum", "Mean", "Max"]), axis(d, x)?, d.rng.bool());
    reduce_along(d, op, x, axis, keep_dims)
}

fn concat(d: &mut Draft, x: Id) -> Option<Id> {
    let (axis, shape) = (axis(d, x)?, d.shape(x));
    let others = [x, d.any_live(), d.weights(&shape)];
    let (other, axis) = (d.pick(&others), d.ints(&[], [axis]));
    d.node("ConcatV2", &[x, other, axis])
}

fn slice(d: &mut Draft, x: Id) -> Option<Id> {
    let count = d.rng.usize(..=d.shape(x).len());
    let [begin, end, strides] = [&[0, 0, 1, -1, -2][..], &[1, 2, 4, 9, -1], &[1, 1, 1, 2, -1]].map(|options| {
        let values: Vec<i64> = (0..count).map(|_| d.pick(options)).collect();
        d.ints(&[count], values)
    });
    let masks = ["begin_mask", "end_mask"].map(|mask| (mask, Attr::Int(d.rng.i64(0..1 << count))));
    let rare =
        ["shrink_axis_mask", "new_axis_mask", "ellipsis_mask"].map(|mask| (mask, Attr::Int(d.mostly(0, &[1, 2]))));
    d.node_with("StridedSlice", &[x, begin, end, strides], &[&masks[..], &rare].concat())
}

fn cast(d: &mut Draft, x: Id) -> Option<Id> {
    let between = d.pick(&[DType::F64, DType::F16, DType::I32, DType::Bool]);
    [between, DType::F32].into_iter().try_fold(x, |x, dtype| d.node_with("Cast", &[x], &[("DstT", dtype_attr(dtype))]))
}

fn select(d: &mut Draft, x: Id) -> Option<Id> {
    let (tested, other) = (again(d, x), d.any_live());
    let (condition, zeros) = (by(d, "Greater", tested, 0.3)?, d.node("ZerosLike", &[other])?);
    let otherwise = d.pick(&[zeros, other]);
    d.node("SelectV2", &[condition, x, otherwise])
}

/// `x * gate * factor`, in any order.
fn gated(d: &mut Draft, x: Id, gate: Id, factor: f32) -> Option<Id> {
    let mut parts = [again(d, x), gate];
    d.rng.shuffle(&mut parts);
    if d.rng.bool() {
        parts[0] = by(d, "Mul", parts[0], factor)?;
        return d.node("Mul", &parts);
    }
    let product = d.node("Mul", &parts)?;
    by(d, "RealDiv", product, 1.0 / factor)
}

fn hard_swish(d: &mut Draft, x: Id) -> Option<Id> {
    let (shifted, op) = (by(d, "AddV2", x, 3.0)?, d.mostly("Relu6", &["Relu"]));
    let gate = d.node(op, &[shifted])?;
    gated(d, x, gate, 1.0 / 6.0)
}

fn gelu(d: &mut Draft, x: Id) -> Option<Id> {
    let (op, argument) = if d.rng.bool() {
        (d.mostly("Erf", &["Erfc", "Tanh"]), by(d, "Mul", x, FRAC_1_SQRT_2)?)
    } else {
        let square = d.node("Square", &[x])?;
        let cube = gated(d, x, square, 0.044715)?;
        let sum = d.node("AddV2", &[x, cube])?;
        (d.mostly("Tanh", &["Erf"]), by(d, "Mul", sum, FRAC_2_PI.sqrt())?)
    };
    let step = d.node(op, &[argument])?;
    let gate = by(d, "AddV2", step, 1.0)?;
    gated(d, x, gate, 0.5)
}

fn leaky(d: &mut Draft, x: Id) -> Option<Id> {
    let (other, slope) = (again(d, x), d.pick(&[0.2, -0.5, 1.5]));
    if d.rng.bool() {
        let scaled = by(d, "Mul", other, slope)?;
        return d.node("Maximum", &[scaled, x]);
    }
    let (negated, shape, op) = (by(d, "Mul", other, -1.0)?, thinned(d, x), d.pick(&["AddV2", "Sub"]));
    let (positive, negative, slopes) = (d.node("Relu", &[x])?, d.node("Relu", &[negated])?, d.weights(&shape));
    let scaled = d.node("Mul", &[slopes, negative])?;
    let operands = d.mostly([positive, scaled], &[[scaled, positive]]);
    d.node(op, &operands)
}

fn l2_normalize(d: &mut Draft, x: Id) -> Option<Id> {
    let (squares, axis, keep_dims, least) =
        (d.node("Square", &[x])?, d.mostly(-1, &[0]), d.mostly(true, &[false]), d.mostly(1e-12, &[0.5]));
    let sum = reduce_along(d, "Sum", squares, axis, keep_dims)?;
    let bounded = by(d, "Maximum", sum, least)?;
    let (inverse, x) = (d.node("Rsqrt", &[bounded])?, again(d, x));
    d.node("Mul", &[x, inverse])
}

fn layer_norm(d: &mut Draft, x: Id) -> Option<Id> {
    let (axis, shape) = (d.mostly(-1, &[0]), thinned(d, x));
    let (mean, scale, shift) = (reduce_along(d, "Mean", x, axis, true)?, d.weights(&shape), d.weights(&shape));
    let squares = d.node("SquaredDifference", &[x, mean])?;
    let variance = reduce_along(d, "Mean", squares, axis, true)?;
    let bounded = by(d, "AddV2", variance, 0.01)?;
    let inverse = d.node("Rsqrt", &[bounded])?;
    let k = d.node("Mul", &[inverse, scale])?;
    let (other_k, op, x) = (d.mostly(k, &[inverse]), d.mostly("Sub", &["AddV2"]), again(d, x));
    let (scaled, offset) = (d.node("Mul", &[x, k])?, d.node("Mul", &[mean, other_k])?);
    let operands = d.mostly([shift, offset], &[[offset, shift]]);
    let rest = d.node(op, &operands)?;
    let normalized = d.node("AddV2", &[scaled, rest])?;
    if d.rng.bool() { dense(d, normalized) } else { Some(normalized) }
}
