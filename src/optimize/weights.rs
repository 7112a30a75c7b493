//! Layers with weights, and the scales and shifts that fold into them.

use super::Weights;
use super::layer_norm::normalized;
use super::matching::replacing;
use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{ANY, Expr, op, pattern, reshape};
use crate::ir::{Activation, Dim, Op, Value, matrix_swap, tfl};
use crate::tensor::Tensor;

/// Weights of more elements than this that several layers read are not copied for the sake of one operator.
const MOST_COPIED: usize = 1 << 14;
const WEIGHTS: usize = 1;

/// A [`Layer`] that has no activation, and that nothing else reads.
fn open_layer() -> Expr {
    op!(FullyConnected | Conv2D | DepthwiseConv2D | TransposeConv()).sole()
}

/// A convolution or fully connected layer, taken apart so that it can be changed and emitted again.
struct Layer {
    op: Op,
    inputs: Vec<Value>,
    bias_at: usize,
    /// The axis of the weights that runs over the outputs.
    output_axis: usize,
    outputs: usize,
}

impl Layer {
    fn of(r: &Rewriter, op: &Op, inputs: &[Value]) -> Option<Self> {
        let (bias_at, output_axis) = match op {
            Op::FullyConnected(_) | Op::Conv2D(_) => (2, 0),
            Op::DepthwiseConv2D(_) => (2, 3),
            Op::TransposeConv(_) => (3, 0),
            _ => return None,
        };
        let outputs = r[inputs[WEIGHTS]].shape[output_axis].known()? as usize;
        let mut inputs = inputs.to_vec();
        inputs.resize(bias_at + 1, Value::ABSENT);
        r[inputs[bias_at]].constant.as_ref()?;
        Some(Self { op: op.clone(), inputs, bias_at, output_axis, outputs })
    }

    fn giving(r: &Rewriter, value: Value) -> Option<Self> {
        let node = r.producer(value)?;
        Self::of(r, &node.op, &node.inputs)
    }

    fn may_change_weights(&self, r: &Rewriter) -> bool {
        let weights = self.inputs[WEIGHTS];
        r[weights].constant.as_ref().is_some_and(|constant| r.uses(weights) <= 1 || constant.len() <= MOST_COPIED)
    }

    fn scale_weights(&mut self, r: &mut Rewriter, axis: usize, factors: &[f32]) -> Option<()> {
        let scaled = r[self.inputs[WEIGHTS]]
            .constant
            .as_ref()
            .filter(|_| self.may_change_weights(r))?
            .scaled(axis, factors)
            .ok()?;
        self.inputs[WEIGHTS] = r.builder.constant(scaled);
        Some(())
    }

    /// Combines each element of the bias with its one of `values`, which may also be a single one.
    fn update_bias(&mut self, r: &mut Rewriter, values: &[f32], combine: fn(f32, f32) -> f32) -> Option<()> {
        let mut bias = r[self.inputs[self.bias_at]].tensor()?.values::<f32>().ok()?.into_owned();
        bias.resize(self.outputs, 0.0);
        bias.iter_mut().zip(values.iter().cycle()).for_each(|(bias, &value)| *bias = combine(*bias, value));
        self.inputs[self.bias_at] = r.builder.constant(Tensor::vector(bias));
        Some(())
    }

    fn emit(mut self, r: &mut Rewriter, activation: Activation) -> Option<Value> {
        *self.op.activation_mut()? = activation;
        r.emit(self.op, self.inputs)
    }
}

/// matmul(x, constant) => FULLY_CONNECTED.
pub fn use_fully_connected(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::BatchMatMul(op), &[x, matrix]) = (site.op, site.inputs) else { return None };
    let constant =
        r[matrix].constant.as_ref().filter(|constant| constant.dtype().is_float() && !constant.is_empty())?;
    let weights =
        constant.reshaped(constant.shape().last_chunk::<2>()?).ok().filter(|_| r[matrix].rank() <= r[x].rank())?;
    let weights = r.builder.constant(if op.adj_y { weights } else { weights.transposed(&[1, 0]) });
    r.expect_uses(weights, r.uses(matrix));
    let x = if op.adj_x { r.transposed(x, &matrix_swap(r[x].rank()))? } else { x };
    r.emit(tfl::FullyConnected { keep_num_dims: r[x].rank() > 2, ..Default::default() }, [x, weights, Value::ABSENT])
}

/// A convolution with one group for each channel => DEPTHWISE_CONV_2D.
pub fn use_depthwise(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::Conv2D(op), &[x, filter, bias]) = (site.op, site.inputs) else { return None };
    let channels = r[x].shape[3].known().filter(|&channels| channels > 1 && r[filter].shape[3] == Dim::ONE)?;
    let tfl::Conv2D { padding, stride_w, stride_h, activation, dilation_w, dilation_h } = *op;
    let depth_multiplier = (r[filter].shape[0].known()? / channels) as i32;
    let filter = r.transposed(filter, &[3, 1, 2, 0])?;
    r.emit(
        tfl::DepthwiseConv2D { padding, stride_w, stride_h, depth_multiplier, activation, dilation_w, dilation_h },
        [x, filter, bias],
    )
}

/// layer(x) + c => layer(x), with c in the bias.
pub fn fold_following_shift(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let [y, shift] = pattern!(|y, shift| (open_layer().named(y) + shift).or_fused()).find(r, site)?;
    let mut layer = Layer::giving(r, y)?;
    layer.update_bias(r, &r.channel_values(shift, y, layer.outputs)?, |bias, shift| bias + shift)?;
    layer.emit(r, site.op.activation()?)
}

/// The factors by which `op` scales the last `channels` elements of its first operand.
fn factors(r: &Rewriter, op: &Op, inputs: &[Value], channels: usize) -> Option<Vec<f32>> {
    let values = matches!(op, Op::Mul(_) | Op::Div(_)).then(|| r.channel_values(inputs[1], inputs[0], channels))??;
    let factors: Vec<f32> =
        values.into_iter().map(|value| if matches!(op, Op::Div(_)) { 1.0 / value } else { value }).collect();
    // An extreme factor could take the weights out of float32's range, though the results are within it.
    factors.iter().all(|factor| *factor == 0.0 || (1e-20..1e20).contains(&factor.abs())).then_some(factors)
}

/// layer(x) * c => layer(x), with c in the weights and the bias.
pub fn fold_following_scale(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let [y] = pattern!(|y| op!(Mul | Div(open_layer().named(y))).or_fused()).find(r, site)?;
    let mut layer = Layer::giving(r, y)?;
    let factors = factors(r, site.op, site.inputs, layer.outputs)?;
    layer.scale_weights(r, layer.output_axis, &factors)?;
    if layer.inputs[layer.bias_at] != Value::ABSENT {
        layer.update_bias(r, &factors, |bias, factor| bias * factor)?;
    }
    layer.emit(r, site.op.activation()?)
}

/// The site as a layer, and the number of its input's channels, if each output reads them all and only such layers do.
fn dense_layer(r: &Rewriter, site: &Site) -> Option<(Layer, usize)> {
    let layer = Layer::of(r, site.op, site.inputs).filter(|_| r.only_dense_layers_read(site.inputs[0]))?;
    let channels = r[site.inputs[0]].shape.last()?.known()?;
    (r[site.inputs[WEIGHTS]].shape.last()?.known()? == channels && layer.may_change_weights(r))
        .then_some((layer, channels as usize))
}

fn are_uneven(factors: &[f32]) -> bool {
    const MOST_RATIO: f32 = 4.0;
    let largest = factors.iter().fold(0f32, |largest, factor| largest.max(factor.abs()));
    factors.iter().any(|factor| factor.abs() * MOST_RATIO < largest)
}

/// layer(x * c) => layer(x), with c in the weights.
pub fn fold_preceding_scale(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let after_scale = pattern!(|x, scaled| op!(FullyConnected | Conv2D(op!(Mul | Div(x)).named(scaled))).or_fused());
    let [x, scaled] = after_scale.find(r, site)?;
    let (mut layer, channels) = dense_layer(r, site)?;
    let scaling = r.producer(scaled)?;
    let factors = factors(r, &scaling.op, &scaling.inputs, channels)?;
    // Uneven factors are there to even out x. Without them, rounding x and the weights would lose the small ones.
    let after_norm = pattern!(|x| op!(FullyConnected | Conv2D(op!(Mul | Div(normalized().named(x))))).or_fused());
    if r.weights == Weights::Rounded && are_uneven(&factors) && after_norm.find(r, site).is_none() {
        return None;
    }
    layer.inputs[0] = x;
    layer.scale_weights(r, r[site.inputs[WEIGHTS]].rank() - 1, &factors)?;
    layer.emit(r, site.op.activation()?)
}

/// layer(x + c) => layer(x), with the layer's answer to c in the bias. Only after a normalization is x known to be
/// of a size that c does not drown.
pub fn fold_preceding_shift(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let after_shift = pattern!(|x, shift| {
        op!(FullyConnected(normalized().or(normalized() * ANY.constant()).named(x) + shift)).or_fused()
    });
    let [x, shift] = after_shift.find(r, site)?;
    let (mut layer, channels) = dense_layer(r, site)?;
    let shifts: Vec<f32> = r.channel_values(shift, x, channels)?.into_iter().cycle().take(channels).collect();
    let answer = r[site.inputs[WEIGHTS]].constant.as_ref()?.times_vector(&shifts).ok()?;
    layer.update_bias(r, &answer, |bias, shift| bias + shift)?;
    layer.inputs[0] = x;
    layer.emit(r, site.op.activation()?)
}

/// matmul(layer(x), y) * c => matmul(layer(x) * c, y) for a single c, as in attention.
pub fn move_scale_before_product(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let scaled_product = pattern!(|product, operand, layer| {
        let moved = reshape(ANY).or(op!(Transpose())).sole();
        let from_layer = open_layer().named(layer).behind(moved, 3).named(operand);
        op!(Mul | Div(op!(BatchMatMul(from_layer, ANY)).either_way().sole().named(product), ANY))
    });
    let may_change = |layer: Value| Layer::giving(r, layer).is_some_and(|layer| layer.may_change_weights(r));
    let [product, operand, _] = scaled_product.ways(r, site).find(|&[.., layer]| may_change(layer))?;
    factors(r, site.op, site.inputs, 1).filter(|_| r[site.inputs[1]].rank() == 0)?;
    let product = r.copy_of(product)?;
    let at = product.inputs.iter().position(|&input| input == operand)?;
    let scaled = r.emit(site.op.clone(), replacing(site.inputs, 0, operand))?;
    r.emit(product.op, replacing(&product.inputs, at, scaled))
}
