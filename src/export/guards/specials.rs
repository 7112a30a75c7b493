//! Guards for zeros, masks, infinities, NaNs and other values on which a kernel goes wrong.

use anyhow::Result;

use super::with_guarded_subgraphs;
use crate::export::fit::{copy, one};
use crate::ir::analysis::{Cause, Inputs, Range, Ranges, Watch, Watches};
use crate::ir::{Activation, Builder, Class, Graph, Node, Op, Term, Value, tfl};
use crate::runtimes::{Fault, Target};
use crate::tensor::{DType, Tensor};

const GREATEST: f64 = f32::MAX as f64;

/// A node, and what is known of its first operand and first result.
struct Site<'a> {
    graph: &'a Graph,
    node: &'a Node,
    target: &'a Target,
    ranges: &'a Ranges,
    operand: Range,
    result: Range,
    watch: Watch,
    inputs: Inputs,
}

impl Site<'_> {
    /// Whether an infinity from `cause` would be noticed.
    fn shows_infinity(&self, cause: Cause) -> bool {
        cause != Cause::None && self.watch.has(Watch::INFINITY)
            || cause == Cause::Constant && self.watch.has(Watch::OUTPUT)
    }

    fn meets_infinity(&self) -> bool {
        let cause = self.operand.infinities[1];
        cause == Cause::Constant || self.shows_infinity(cause)
    }

    /// Only the first layer that meets a NaN is guarded: the next ones would halve the speed of a network.
    fn shows_nan(&self) -> bool {
        let least = if self.node.op.is_layer() { Cause::Input } else { Cause::BeforeLayer };
        self.watch.has(Watch::NAN) && self.node.inputs.iter().any(|&x| self.ranges[x].nan >= least)
    }

    /// Whether the operand is a sum with an input, which the caller may fill with -1e30.
    fn may_add_given_mask(&self) -> bool {
        let sum = self.graph.producer(self.node.inputs[0]).filter(|node| matches!(node.op, Op::Add(_) | Op::Sub(_)));
        self.operand.infinity() == Cause::Input
            && sum.is_some_and(|node| node.inputs.iter().all(|&x| self.graph[x].constant.is_none()))
    }

    fn is_whole_constant(&self, at: usize) -> bool {
        self.graph[self.node.inputs[at]].number().is_some_and(|number| number.fract() == 0.0 && number.abs() < 1e4)
    }

    /// Whether the facts say that a kernel with `fault` could go wrong here.
    fn is_open_to(&self, fault: Fault) -> bool {
        let x = &self.operand;
        let first = &self.graph[self.node.inputs[0]];
        match fault {
            Fault::CutsIndices => x.low < i32::MIN.into() || x.high > i32::MAX.into(),
            _ if first.dtype != DType::F32 => false,
            Fault::NanAtZero => x.low < f32::MIN_POSITIVE.into() && self.inputs == Inputs::Any,
            Fault::NanAbove(most) => x.reach > most || x.infinity() > Cause::Input || self.may_add_given_mask(),
            Fault::WrongAbove(most) => x.high > most && x.reach > most || self.meets_infinity(),
            Fault::InexactFrom(least) => x.reach >= least,
            Fault::OverflowsEarly(least, limit) => (least..limit).contains(&x.high),
            Fault::ClampsInfinity => self.shows_infinity(self.result.infinity()),
            Fault::LosesNan => self.shows_nan(),
            Fault::NegativeZeros => self.watch.has(Watch::SIGN_OF_ZERO),
            Fault::Drifts => !(self.is_whole_constant(0) && self.is_whole_constant(2)),
            Fault::FixesGroups => {
                first.shape[3].known().is_none()
                    && self.graph[self.node.inputs[1]].fixed_shape().is_some_and(|own| own[0] > 1)
            }
            _ => false,
        }
    }

    fn suffers(&self, fault: Fault) -> bool {
        self.target.has_fault(&self.node.op, fault) && self.is_open_to(fault)
    }

    fn needs_guard(&self) -> bool {
        self.target.faults(&self.node.op).any(|fault| self.is_open_to(fault))
    }

    /// Emits the node on new operands, with its guards.
    fn guarded(&self, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
        let op = &self.node.op;
        let x = inputs[0];
        let emit = |b: &mut Builder, inputs: &[Value]| match self.suffers(Fault::FixesGroups) {
            true => with_open_groups(b, op, inputs),
            false => b.emit(op.clone(), inputs),
        };
        let result = match op {
            Op::Range(_) => multiplied_steps(b, inputs)?,
            Op::OneHot(_) => {
                let indices = b.formula([x], |[x]| x.clamp(-1.0, f64::from(i32::MAX)).cast(DType::I32))?;
                b.emit(op.clone(), [&[indices], &inputs[1..]].concat())?
            }
            Op::Rfft2D(_) => emit(b, inputs).and_then(|z| without_negative_zeros(b, z))?,
            Op::Logistic(_) if !self.watch.has(Watch::NAN) => {
                b.formula([x], |[x]| x.clamp(-200.0, 200.0).apply(op.clone()))?
            }
            Op::Rsqrt(_) if !self.meets_infinity() => b.formula([x], |[x]| inverse_root(x))?,
            Op::Sign(_) => b.formula([x], |[x]| x.sign().unless(is_nan(x), x))?,
            _ if inputs.len() == 1 && op.spec().class == Class::Elementwise => {
                at_rank(b, op, x, self.target.undelegated_rank(op))?
            }
            _ if self.suffers(Fault::LosesNan) => keeping_nan(b, op, inputs, emit)?,
            _ => emit(b, inputs)?,
        };
        let [below, above] = self.result.infinities;
        match self.suffers(Fault::ClampsInfinity) {
            // TensorFlow's starts from the least float.
            true if matches!(op, Op::MaxPool2D(_)) => with_infinities(b, op, inputs, result, [Cause::None, above]),
            true => with_infinities(b, op, inputs, result, [below, above]),
            false => Ok(result),
        }
    }
}

/// `None` if no guard is needed. `outputs` is what matters in the graph's outputs.
pub fn guard(graph: &Graph, target: &Target, ranges: &Ranges, outputs: Watch, inputs: Inputs) -> Result<Option<Graph>> {
    let watches = Watches::of(graph, ranges, outputs);
    let mut plans = Vec::with_capacity(graph.nodes().len());
    for node in graph.nodes() {
        let inside =
            |inner: &Graph| guard(inner, target, &ranges.inside(node, inner), watches.around(graph, node), inputs);
        let site = node.inputs.first().zip(node.outputs.first()).map(|(&operand, &result)| Site {
            graph,
            node,
            target,
            ranges,
            operand: ranges[operand],
            result: ranges[result],
            watch: watches[result],
            inputs,
        });
        plans.push(match with_guarded_subgraphs(node, inside)? {
            Some(op) => Some(Plan::Replace(op)),
            None => site.filter(Site::needs_guard).map(|site| Plan::Guard(Box::new(site))),
        });
    }
    if plans.iter().all(Option::is_none) {
        return Ok(None);
    }
    let mut plans = plans.into_iter();
    let guarded = graph.rebuilt(&mut |b, node, inputs| match plans.next().flatten() {
        Some(Plan::Replace(op)) => b.emit_all(op, inputs),
        Some(Plan::Guard(site)) => site.guarded(b, inputs).map(one),
        None => copy(b, node, inputs),
    });
    guarded.map(Some)
}

enum Plan<'a> {
    Replace(Op),
    Guard(Box<Site<'a>>),
}

/// A function of one operand, at a rank that keeps it from the delegates.
fn at_rank(b: &mut Builder, op: &Op, x: Value, rank: usize) -> Result<Value> {
    let mut sizes = vec![1; rank];
    sizes[rank - 1] = -1;
    let shape = b.shape_of(x)?;
    let result = b.formula([x], |[x]| x.reshape(&sizes).apply(op.clone()))?;
    b.reshape_to(result, &[shape])
}

/// Where DIV gives the greatest float, the square overflows. For any true inverse root it is the smaller.
fn inverse_root(x: Term) -> Term {
    let inverse = 1.0 / x.sqrt();
    inverse.max((inverse * 0.5f64.powi(63)).square())
}

/// RANGE still gives the count, so that it rounds as TensorFlow's does.
fn multiplied_steps(b: &mut Builder, bounds: &[Value]) -> Result<Value> {
    let drifting = b.emit(tfl::Range {}, bounds)?;
    let places = b.positions_along(drifting, 0)?;
    b.formula([places, bounds[0], bounds[2]], |[places, start, step]| places.cast_like(step) * step + start)
}

fn without_negative_zeros(b: &mut Builder, z: Value) -> Result<Value> {
    let pairs = b.bitcast(z, DType::F32)?;
    let pairs = b.formula([pairs], |[pairs]| pairs.unless(pairs.equals(0.0), 0.0))?;
    b.bitcast(pairs, DType::C64)
}

/// A result that is the greatest float was clamped, unless an operand is that very number, as a mask may be.
fn with_infinities(b: &mut Builder, op: &Op, inputs: &[Value], result: Value, causes: [Cause; 2]) -> Result<Value> {
    let mut is_mask = Vec::new();
    for &x in inputs {
        is_mask.push(b.formula([x], |[x]| x.abs().equals(GREATEST))?);
    }
    let has_mask = match is_mask[..] {
        [a, other] => b.emit(tfl::LogicalOr {}, [a, other])?,
        _ => any_in_window(b, op, is_mask[0], inputs)?,
    };
    let sides = [-1.0, 1.0].into_iter().zip(causes).filter(|(_, cause)| *cause != Cause::None);
    b.formula([result, has_mask], |[result, has_mask]| {
        sides.fold(result, |sofar, (sign, _)| {
            sofar.unless(result.equals(sign * GREATEST) & !has_mask, sign * f64::INFINITY)
        })
    })
}

fn is_nan(x: Term) -> Term {
    x.differs_from(x)
}

fn keeping_nan(
    b: &mut Builder,
    op: &Op,
    inputs: &[Value],
    emit: impl Fn(&mut Builder, &[Value]) -> Result<Value>,
) -> Result<Value> {
    let x = inputs[0];
    let is_missing = b.formula([x], |[x]| is_nan(x))?;
    let without_nan = |b: &mut Builder, filler: f64| {
        let known = b.formula([x, is_missing], |[x, is_missing]| x.unless(is_missing, filler))?;
        emit(b, &[&[known], &inputs[1..]].concat())
    };
    let (result, is_spoilt) = match op {
        Op::Maximum(_) | Op::Minimum(_) => {
            (emit(b, inputs)?, b.formula([x, inputs[1]], |[x, y]| is_nan(x) | is_nan(y))?)
        }
        &Op::ReduceMax(tfl::ReduceMax { keep_dims }) | &Op::ReduceMin(tfl::ReduceMin { keep_dims }) => {
            (emit(b, inputs)?, b.emit(tfl::ReduceAny { keep_dims }, [is_missing, inputs[1]])?)
        }
        // TensorFlow's skips a NaN.
        Op::MaxPool2D(_) => return without_nan(b, -GREATEST),
        _ => (without_nan(b, 0.0)?, any_in_window(b, op, is_missing, inputs)?),
    };
    b.formula([result, is_spoilt], |[result, is_spoilt]| result.unless(is_spoilt, f64::NAN))
}

/// For each result of a pool or convolution, whether it reads a place where `flags` holds.
fn any_in_window(b: &mut Builder, op: &Op, flags: Value, inputs: &[Value]) -> Result<Value> {
    let mut counting = op.clone();
    counting.activation_mut().into_iter().for_each(|activation| *activation = Activation::None);
    let mut operands = vec![b.cast(flags, DType::F32)?];
    for (&x, number) in inputs[1..].iter().zip([1.0, 0.0]) {
        operands.push(match b[x].fixed_shape() {
            Some(shape) => b.constant(Tensor::new(&shape[..], vec![number as f32; shape.iter().product()])),
            None => b.full_like(x, number)?,
        });
    }
    let is_grouped = matches!(op, Op::Conv2D(_)) && b[flags].shape[3].known().is_none();
    let counts = if is_grouped { with_open_groups(b, &counting, &operands)? } else { b.emit(counting, operands)? };
    b.with_number(tfl::Greater {}, counts, 0.0)
}

/// Each group of channels becomes an image of its own and meets every filter. A mask keeps the results of its own.
fn with_open_groups(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Value> {
    let x = inputs[0];
    let outputs = b.required_size(inputs[1], 0)?;
    let width = b.required_size(inputs[1], 3)?;
    let groups = b.formula([x], |[x]| x.size_of(&[3]).floor_div(width as f64))?;
    let sizes = [b.sizes_of(x, 0..3)?, groups, b.ints([width])?];
    let apart = b.reshape_to(x, &sizes)?;
    let apart = b.transpose(apart, &[3, 0, 1, 2, 4])?;
    let images = b.merge_axes(apart, &[&[0, 1][..], &[2], &[3], &[4]])?;
    let all = b.emit(op.clone(), [&[images], &inputs[1..]].concat())?;
    let sizes = [groups, b.sizes_of(x, 0..1)?, b.sizes_of(all, 1..4)?];
    let operands = [b.reshape_to(all, &sizes)?, b.ints(0..outputs)?, b.count_up_to(groups)?, groups];
    b.formula(operands, |[all, filters, group, groups]| {
        let is_own = (filters * groups).floor_div(outputs as f64).equals(group.expand_dims(1));
        (all * is_own.cast_like(all).reshape(&[-1, 1, 1, 1, outputs as i64])).with_ints(tfl::Sum::default(), &[0])
    })
}
