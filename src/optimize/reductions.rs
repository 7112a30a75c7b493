//! Means and softmaxes, recognized where they are spelt out with sums and maxima.

use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{op, pattern};
use crate::ir::{Dim, Op, Value, tfl};
use crate::kernels::axis_mask;

/// sum(x) / count => MEAN.
pub fn recognize_mean(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let mean = pattern!(|total, x, axes, divisor| op!(Sum(x, axes)).sole().named(total) / divisor);
    let [total, x, axes, divisor] = mean.find(r, site)?;
    let Op::Sum(tfl::Sum { keep_dims }) = r.producer(total)?.op else { return None };
    let summed = axis_mask(&r[axes].ints()?, r[x].rank()).ok()?;
    let count = Dim::product(r[x].shape.iter().zip(summed).filter_map(|(size, is_summed)| is_summed.then_some(size)));
    let is_count = count.known().filter(|&count| count > 0)? as f64 == r[divisor].uniform()?;
    (is_count && r[x].dtype.is_float() && r.same_shape(total, site.output))
        .then(|| r.emit(tfl::Mean { keep_dims }, [x, axes]))?
}

/// average_pool(x) * count / count => average_pool(x). The product is how a sum over windows is written.
pub fn recognize_average_pool(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let mean =
        pattern!(|pooled, count, divisor| (op!(AveragePool2D()).or_fused().named(pooled) * count).sole() / divisor);
    let [pooled, count, divisor] = mean.find(r, site)?;
    let cancels = r[count].uniform().filter(|count| count.is_normal())? == r[divisor].uniform()?;
    (cancels && r.same_shape(pooled, site.output)).then_some(pooled)
}

/// With y = x - max(x) along the last axis: exp(y) / sum(exp(y)) => SOFTMAX, and y - log(sum(exp(y))) => LOG_SOFTMAX.
pub fn recognize_softmax(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let softmax = pattern!(|x, max_axis, sum_axis| {
        let shifted = x - op!(ReduceMax { keep_dims: true }(x, max_axis));
        let total = op!(Sum { keep_dims: true }(shifted.exp(), sum_axis));
        (shifted.exp() / total).or(shifted - total.log())
    });
    let [x, max_axis, sum_axis] = softmax.find(r, site)?;
    let op: Op = match site.op {
        Op::Div(_) => tfl::Softmax { beta: 1.0 }.into(),
        _ => tfl::LogSoftmax {}.into(),
    };
    (r.is_last_axis(max_axis, x) && r.is_last_axis(sum_axis, x) && r[x].rank() > 0).then(|| r.emit(op, [x]))?
}
