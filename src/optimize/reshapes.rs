//! Reshapes: merged, made constant, and moved out of the way of fusions.

use super::matching::replacing;
use super::rewriter::{Rewriter, Site};
use crate::ir::pattern::{Expr, op, pattern, reshape};
use crate::ir::{Activation, Class, Op, Type, Value, tfl};

impl Rewriter<'_> {
    /// `x` in the shape of `ty`, if a constant can say that shape.
    pub fn reshaped(&mut self, x: Value, ty: &Type) -> Option<Value> {
        if self[x].shape == ty.shape {
            return Some(x);
        }
        let sizes = self.builder.ints(ty.reshape_sizes()?).ok()?;
        self.emit(tfl::Reshape::default(), [x, sizes])
    }

    /// The reshape at `site`, applied to `x` instead.
    fn reshaped_as(&mut self, x: Value, site: &Site) -> Option<Value> {
        self.reshaped(x, &self[site.output].ty.clone()).or_else(|| {
            matches!(site.op, Op::Reshape(_)).then(|| self.emit(site.op.clone(), replacing(site.inputs, 0, x)))?
        })
    }
}

/// reshape(reshape(x)) => reshape(x).
pub fn merge(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let [x] = pattern!(|x| reshape(reshape(x))).find(r, site)?;
    r.reshaped_as(x, site)
}

/// A reshape to a computed shape, a squeeze or an expansion => a reshape to a constant.
pub fn make_constant(r: &mut Rewriter, site: &Site) -> Option<Value> {
    if !site.op.is_reshape() {
        return None;
    }
    let ty = r[site.output].ty.clone();
    let is_already =
        matches!((site.op, site.inputs), (Op::Reshape(_), &[_, shape]) if r[shape].ints() == ty.reshape_sizes());
    (!is_already).then(|| r.reshaped(site.inputs[0], &ty))?
}

/// reshape(mean(x)) => mean(x) with the reduced axes kept, where that is the shape. Likewise a sum or a maximum.
pub fn absorb_into_reduction(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let reshaped = pattern!(|reduced, x, axes| reshape(op!(Mean | Sum | ReduceMax(x, axes)).sole().named(reduced)));
    let [reduced, x, axes] = reshaped.find(r, site)?;
    let keeping: Op = match r.producer(reduced)?.op {
        Op::Mean(_) => tfl::Mean { keep_dims: true }.into(),
        Op::Sum(_) => tfl::Sum { keep_dims: true }.into(),
        _ => tfl::ReduceMax { keep_dims: true }.into(),
    };
    r.emit(keeping, [x, axes]).filter(|&kept| r.same_shape(kept, site.output))
}

/// reshape(fully_connected(reshape(x))) => the same with one reshape or none, keeping the leading axes.
pub fn absorb_around_fully_connected(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let between = pattern!(|layer, x| reshape(op!(FullyConnected(reshape(x))).or_fused().sole().named(layer)));
    let [layer, x] = between.find(r, site)?;
    let layer = r.copy_of(layer)?;
    let Op::FullyConnected(options) = layer.op else { return None };
    let [units, depth] = r[layer.inputs[1]].dims().ok()?.clone();
    let mut target = r[site.output].ty.clone();
    let x = if r[x].rank() >= 2 && r[x].shape.last() == Some(&depth) {
        x
    } else {
        let last = target.shape.last_mut().filter(|last| **last == units && r.uses(layer.inputs[0]) <= 1)?;
        *last = depth;
        r.reshaped(x, Some(&target).filter(|target| target.rank() >= 2)?)?
    };
    let product =
        r.emit(tfl::FullyConnected { keep_num_dims: r[x].rank() > 2, ..options }, replacing(&layer.inputs, 0, x))?;
    r.reshaped_as(product, site)
}

/// op(reshape(layer), c) => reshape(op(layer, c)), where the layer then takes the op in.
pub fn sink_toward_weights(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let after_layer = pattern!(|reshaped, layer| {
        let has_room = |op: &Op| op.activation().is_some_and(|activation| activation != Activation::Relu6);
        let moved = reshape(Expr::operator(has_room, &[]).or_fused().sole().named(layer)).sole().named(reshaped);
        Expr::operator(|op| op.spec().class == Class::Elementwise, &[moved]).or_fused()
    });
    let [reshaped, layer] = after_layer.find(r, site)?;
    let reshape = r.copy_of(reshaped)?;
    let inputs = match site.inputs {
        [_] => vec![layer],
        &[_, constant] => {
            let values = r.channel_values(constant, reshaped, r[layer].shape.last()?.known()? as usize)?;
            vec![layer, r.builder.constant(crate::tensor::Tensor::vector(values))]
        }
        _ => return None,
    };
    let fused = r.emit(site.op.clone(), inputs)?;
    // Either the layer took it in, or it is the first half of a clamp.
    let taken_in = !r.producer(fused)?.inputs.contains(&layer) || matches!(site.op, Op::Maximum(_) | Op::Minimum(_));
    taken_in.then(|| r.emit(reshape.op, replacing(&reshape.inputs, 0, fused)))?
}
