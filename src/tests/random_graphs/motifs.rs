//! The pieces that random graphs are made of: the patterns of our rewrites, and near misses of them.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::import::Attr;
use crate::tensor::{DType, Tensor};

use super::draft::{Draft, Id, dtype_attr, ints_attr};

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
    logistic,
    selected_leaky,
    softmax,
    mean,
    kept_axis,
    line_convolution,
    filled,
    power,
    stack,
    split,
    pick,
    scan,
    blocks,
    upsample,
    recurrent,
];

/// A constant that is perhaps changed, and perhaps in a shape that widens what it meets.
fn number(d: &mut Draft, number: f32) -> Id {
    let (number, shape) = (
        d.mostly(number, &[number, number * 1.05, -number, 0.0, 1.0]),
        d.mostly(&[][..], &[&[1], &[1, 1, 1, 1], &[2], &[3, 1]]),
    );
    d.constant(Tensor::new(shape, vec![number; shape.iter().product()]))
}

/// `op(x, about value)`, perhaps the other way round.
fn by(d: &mut Draft, op: &str, x: Id, value: f32) -> Option<Id> {
    let (constant, swap) = (number(d, value), op != "RealDiv" && d.rng.bool());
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
        "Relu",
        "Relu",
        "Relu6",
        "Tanh",
        "Sigmoid",
        "Neg",
        "Abs",
        "Square",
        "Identity",
        "Softmax",
        "Erf",
        "Erfc",
        "Elu",
        "LogSoftmax",
        "LeakyRelu",
        "LRN",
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
    let window = [("ksize", ints_attr([1, 2, 3, 1])), ("strides", ints_attr([1, stride, 1, 1])), padding];
    let pooled = d.node_with(op, &[x], &window)?;
    let steps = d.pick(&[&[][..], &[], &["Mul", "RealDiv"]]);
    steps.iter().try_fold(pooled, |x, op| by(d, op, x, 6.0))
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
    match d.mostly(None, &[Some("REFLECT"), Some("SYMMETRIC")]) {
        Some(mode) => d.node_with("MirrorPad", &[x, edges], &[("mode", Attr::Text(mode.into()))]),
        None => d.node("PadV2", &[x, edges, value]),
    }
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
    let settled = Tensor::new(d.pick(&[&[][..], &[1], &[1, 1]]), vec![d.rng.bool()]);
    let condition = if d.rng.u8(..4) == 0 { d.constant(settled) } else { condition };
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

fn logistic(d: &mut Draft, x: Id) -> Option<Id> {
    let op = d.mostly("Neg", &["Abs"]);
    let power = d.node(op, &[x]).and_then(|negated| d.node("Exp", &[negated]))?;
    let (sum, one) = (by(d, "AddV2", power, 1.0)?, number(d, 1.0));
    d.node("RealDiv", &[one, sum])
}

fn selected_leaky(d: &mut Draft, x: Id) -> Option<Id> {
    let (op, zero) = (d.pick(&["Greater", "GreaterEqual", "Greater", "Less"]), d.mostly(0.0, &[0.4]));
    let (tested, other, slope) = (again(d, x), again(d, x), d.pick(&[0.2, -0.5, 1.5]));
    let (condition, scaled) = (by(d, op, tested, zero)?, by(d, "Mul", other, slope)?);
    let [yes, no] = d.mostly([x, scaled], &[[scaled, x]]);
    d.node("SelectV2", &[condition, yes, no])
}

fn softmax(d: &mut Draft, x: Id) -> Option<Id> {
    let along = |d: &mut Draft, op: &str, x: Id| {
        let (op, axis, keep_dims) = (d.mostly(op, &[op, "Mean"]), d.mostly(-1, &[0]), d.mostly(true, &[true, false]));
        let x = again(d, x);
        reduce_along(d, op, x, axis, keep_dims)
    };
    let shifted = along(d, "Max", x).and_then(|most| d.node("Sub", &[x, most]))?;
    let powers = d.node("Exp", &[shifted])?;
    let sum = along(d, "Sum", powers)?;
    if d.rng.bool() {
        return d.node("RealDiv", &[powers, sum]);
    }
    let (log, shifted) = (d.node("Log", &[sum])?, d.mostly(shifted, &[x]));
    d.node("Sub", &[shifted, log])
}

fn mean(d: &mut Draft, x: Id) -> Option<Id> {
    let (shape, op, keep_dims) = (d.shape(x), d.mostly("Sum", &["Max"]), d.rng.bool());
    let axis = d.rng.choice(0..shape.len())?;
    let sum = reduce_along(d, op, x, axis as i64, keep_dims)?;
    by(d, "RealDiv", sum, shape[axis] as f32)
}

fn kept_axis(d: &mut Draft, x: Id) -> Option<Id> {
    let (op, dropped, other) = (d.pick(&["Sum", "Mean", "Max", "Min"]), axis(d, x)?, axis(d, x)?);
    let (reduced, added) = (reduce_along(d, op, x, dropped, false)?, d.mostly(dropped, &[other]));
    let added = d.ints(&[], [added]);
    d.node("ExpandDims", &[reduced, added])
}

/// A convolution along one axis, as TensorFlow spells it, which may be dilated.
fn line_convolution(d: &mut Draft, x: Id) -> Option<Id> {
    let [_, width, channels] = d.shape(x)[..] else { return None };
    let (front, crop, is_dilated) = (d.rng.i64(0..=2), d.rng.i64(0..=1), d.rng.bool());
    let (blocks, crops) = (d.sizes(&[2]), d.ints(&[1, 2], [0, crop]));
    let edges = d.ints(&[1, 2], [front, 2 + (front + width as i64) % 2]);
    let line = if is_dilated { d.node("SpaceToBatchND", &[x, blocks, edges])? } else { x };
    let (height, taps) = (d.mostly(1, &[2]), d.rng.usize(1..=2));
    let (axis, filter) = (d.ints(&[], [height as i64]), d.weights(&[1, taps, channels, 3]));
    let (image, window) = (d.node("ExpandDims", &[line, axis])?, [("strides", ints_attr([1; 4])), padding(d)]);
    let image = d.node_with("Conv2D", &[image, filter], &window)?;
    let line = d.node_with("Squeeze", &[image], &[("squeeze_dims", ints_attr([height]))])?;
    let line = if is_dilated { d.node("BatchToSpaceND", &[line, blocks, crops])? } else { line };
    d.pick(&[with_constant as Motif, clamp, unary])(d, line)
}

fn filled(d: &mut Draft, x: Id) -> Option<Id> {
    let (like, value) = (again(d, x), d.pick(&[0.0, 1.0, 0.7]));
    let (shape, value) = (d.node("Shape", &[like])?, d.constant(Tensor::scalar::<f32>(value)));
    let (full, op) = (d.node("Fill", &[shape, value])?, d.pick(&["AddV2", "Mul", "Sub", "Maximum"]));
    let mut operands = [x, if d.rng.bool() { by(d, "Mul", full, 2.0)? } else { full }];
    d.rng.shuffle(&mut operands);
    d.node(op, &operands)
}

fn power(d: &mut Draft, x: Id) -> Option<Id> {
    let (exponent, shape) = (d.pick(&[2f32, 2.0, 1.0, 3.0]), d.mostly(&[][..], &[&[2], &[1, 1, 1, 1]]));
    let exponent = d.constant(Tensor::new(shape, vec![exponent; shape.iter().product()]));
    d.node("Pow", &[x, exponent])
}

fn stack(d: &mut Draft, x: Id) -> Option<Id> {
    let (axis, shape, count) = (axis(d, x)?, d.shape(x), d.rng.usize(1..=3));
    let parts = [x, again(d, x), d.weights(&shape)];
    d.node_with("Pack", &parts[..count], &[("axis", Attr::Int(axis))])
}

fn split(d: &mut Draft, x: Id) -> Option<Id> {
    let shape = d.shape(x);
    let axis = d.rng.choice(0..shape.len())?;
    if d.rng.bool() {
        let attrs = [("num", Attr::Int(shape[axis] as i64)), ("axis", Attr::Int(axis as i64))];
        let output = d.rng.usize(..shape[axis]);
        return d.output_of("Unpack", &[x], &attrs, output);
    }
    let (sizes, axis, output) = (d.ints(&[2], [1, -1]), d.ints(&[], [axis as i64]), d.rng.usize(..2));
    d.output_of("SplitV", &[x, sizes, axis], &[("num_split", Attr::Int(2))], output)
}

fn pick(d: &mut Draft, x: Id) -> Option<Id> {
    let (axis, shape) = (axis(d, x)?, d.pick(&[&[][..], &[3], &[2, 1]]));
    if d.rng.bool() {
        let axes = d.ints(&[1], [axis]);
        return d.node("ReverseV2", &[x, axes]);
    }
    let places: Vec<i64> = (0..shape.iter().product()).map(|_: usize| d.rng.i64(0..2)).collect();
    let (places, axis) = (d.ints(shape, places), d.ints(&[], [axis]));
    d.node("GatherV2", &[x, places, axis])
}

fn scan(d: &mut Draft, x: Id) -> Option<Id> {
    let (axis, flags) = (axis(d, x)?, ["exclusive", "reverse"].map(|flag| (flag, Attr::Bool(d.rng.bool()))));
    let axis = d.ints(&[], [axis]);
    d.node_with("Cumsum", &[x, axis], &flags)
}

fn blocks(d: &mut Draft, x: Id) -> Option<Id> {
    let op = d.pick(&["SpaceToDepth", "DepthToSpace"]);
    d.node_with(op, &[x], &[("block_size", Attr::Int(2))])
}

fn upsample(d: &mut Draft, x: Id) -> Option<Id> {
    let [batch, height, width, channels] = d.shape(x)[..] else { return None };
    let (taps, cut) = (d.rng.usize(2..=3), d.rng.usize(0..=1));
    let (sizes, filter) = (d.sizes(&[batch, 2 * height, 2 * width - cut, 2]), d.weights(&[taps, 2, 2, channels]));
    let window = [("strides", ints_attr([1, 2, 2, 1])), ("padding", Attr::Text("SAME".into()))];
    let image = d.node_with("Conv2DBackpropInput", &[sizes, filter, x], &window)?;
    d.pick(&[with_constant as Motif, clamp])(d, image)
}

/// BlockLSTM becomes a loop, which is fused if it starts from zeros, runs through and is plain.
fn recurrent(d: &mut Draft, x: Id) -> Option<Id> {
    const UNITS: usize = 2;
    let [steps, batch, depth] = d.shape(x)[..] else { return None };
    let length = d.mostly(steps, &[steps - 1]) as i64;
    let starts = [(); 2].map(|()| Tensor::new([batch, UNITS], vec![d.mostly(0f32, &[0.5]); batch * UNITS]));
    let mut inputs = vec![d.constant(Tensor::scalar(length)), x];
    inputs.extend(starts.map(|start| d.constant(start)));
    inputs
        .extend([&[depth + UNITS, 4 * UNITS][..], &[UNITS], &[UNITS], &[UNITS], &[4 * UNITS]].map(|of| d.weights(of)));
    let attrs =
        [("cell_clip", Attr::Float(d.mostly(-1.0, &[0.5]))), ("use_peephole", Attr::Bool(d.mostly(false, &[true])))];
    let (op, hidden_or_other) = (d.pick(&["BlockLSTM", "BlockLSTMV2"]), d.mostly(6, &[1, 3]));
    d.output_of(op, &inputs, &attrs, hidden_or_other)
}
