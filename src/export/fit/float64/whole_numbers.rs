//! Integers that pass through float64, as they do in TensorFlow's true division.
//!
//! The file computes float64 in float32, whose whole numbers end at 2^24. So what follows exactly from larger integers
//! is computed in integers. The rest is left in float64, for [`super::losses`] to judge.

use anyhow::Result;

use super::digits::LAST_WHOLE;
use crate::ir::{Builder, Class, Dim, Effect, Facts, Graph, Model, Node, Op, Term, Value, Values};
use crate::tensor::DType::{self, F64, I32, I64, U64};
use crate::tensor::Tensor;

/// Integers are taken to be within this, since TensorFlow itself rounds larger ones.
const LAST_IN_FLOAT64: f64 = (1u64 << 53) as f64;
/// Units up to here leave room for integers that are far larger than is assumed.
const ROOMY: f64 = 4.0 * LAST_IN_FLOAT64;
const OVERFLOW: f64 = i64::MAX as f64;
/// A constant may be a multiple of 1/2, 1/4 and so on down to this many halvings.
const MOST_HALVINGS: i32 = 8;

/// A float64 tensor that follows exactly from integers.
#[derive(Clone, Copy)]
enum Exact {
    Fixed(Fixed),
    Quotient([Fixed; 2]),
}

/// An int64 tensor that counts steps of `1 / scale`, which is a power of two.
#[derive(Clone, Copy)]
struct Fixed {
    units: Value,
    scale: f64,
    /// The greatest magnitude of the units.
    most: f64,
    /// Whether a division by zero may have left any number where the model has an infinity or NaN.
    has_gaps: bool,
}

pub fn keep_exact(mut model: Model) -> Result<Model> {
    if !model.graphs().into_iter().flat_map(Graph::nodes).any(|node| starts_carrying(&node.op)) {
        return Ok(model);
    }
    for signature in &mut model.signatures {
        signature.graph = rewrite(&signature.graph, false)?;
    }
    Ok(model)
}

/// Nothing is followed into or out of a branch, a loop or a variable. The initializer only stores, and stays as it is.
fn rewrite(graph: &Graph, is_inner: bool) -> Result<Graph> {
    let mut pass = Pass { graph, exact: vec![None; graph.value_count()], pasts: pasts(graph, is_inner) };
    let mut rewritten = graph.rebuilt(&mut |b, node, inputs| {
        let is_plain = node.op.effect() == Effect::Pure && node.op.subgraphs().next().is_none();
        if is_plain { pass.emit(b, node, inputs) } else { b.emit_all(node.op.clone(), inputs) }
    })?;
    rewritten.change_subgraphs(|inner, _| rewrite(inner, true))?;
    Ok(rewritten)
}

#[derive(Clone, Copy, Default)]
struct Past {
    /// Whether it follows from more than constants, sizes and positions.
    is_data: bool,
    /// Whether it may have been in float32. Moves alone keep every bit.
    is_rounded: bool,
}

fn pasts(graph: &Graph, is_inner: bool) -> Vec<Past> {
    let mut pasts = vec![Past::default(); graph.value_count()];
    for &input in &graph.inputs {
        let holds_sizes = graph[input].elements().is_ok_and(|all| all.iter().all(Option::is_some));
        pasts[input.index()] = Past { is_data: !holds_sizes, is_rounded: is_inner };
    }
    for node in graph.nodes() {
        let (op, inputs) = (&node.op, || node.inputs.iter().map(|&input| (graph[input].dtype, pasts[input.index()])));
        let locates = matches!(op, Op::Shape(_) | Op::ArgMax(_) | Op::ArgMin(_) | Op::Where(_));
        let keeps_bits = op.spec().class == Class::Moves || starts_carrying(op);
        let past = Past {
            is_data: !locates && (op.effect() != Effect::Pure || inputs().any(|(_, own)| own.is_data)),
            is_rounded: !keeps_bits || inputs().any(|(dtype, own)| dtype == F64 && own.is_rounded),
        };
        node.outputs.iter().for_each(|output| pasts[output.index()] = past);
        if let (Op::TopKV2(_) | Op::Unique(_), [_, positions]) = (op, &node.outputs[..]) {
            pasts[positions.index()].is_data = false;
        }
    }
    pasts
}

/// Both lists are by the values of the old graph.
struct Pass<'a> {
    graph: &'a Graph,
    exact: Vec<Option<Exact>>,
    pasts: Vec<Past>,
}

impl Pass<'_> {
    fn note(&mut self, values: &[Value], forms: impl IntoIterator<Item = Exact>) {
        for (&value, form) in values.iter().zip(forms).filter(|(value, _)| self.graph[**value].dtype == F64) {
            self.exact[value.index()] = Some(form);
        }
    }

    fn emit(&mut self, b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
        let mut outputs = b.emit_all(node.op.clone(), inputs)?;
        let better = match &node.op {
            op if starts_carrying(op) => {
                let most = integer_reach(b, inputs[0]).min(LAST_IN_FLOAT64);
                let units = (b[inputs[0]].dtype != U64).then(|| b.cast(inputs[0], I64)).transpose()?;
                let whole = units.map(|units| Fixed { units, scale: 1.0, most, has_gaps: false });
                self.note(&node.outputs, whole.map(Exact::Fixed));
                None
            }
            _ if node.inputs.iter().all(|input| self.exact[input.index()].is_none()) => None,
            Op::Cast(cast) if cast.to.is_integer() => self.cast_back(b, node.inputs[0], cast.to)?,
            _ => self.carry_through(b, node, inputs)?,
        };
        outputs[0] = better.unwrap_or(outputs[0]);
        Ok(outputs)
    }

    /// `None` if floats serve, or if there is no exact form.
    fn cast_back(&self, b: &mut Builder, x: Value, to: DType) -> Result<Option<Value>> {
        let exact = self.exact[x.index()].filter(|_| self.pasts[x.index()].is_rounded);
        let whole = exact.map(|exact| exact.rounded(b, |x, y| x / y)).transpose()?.flatten();
        whole.filter(|whole| whole.most > LAST_WHOLE).map(|whole| b.cast(whole.units, to)).transpose()
    }

    /// Notes what the outputs carry, and gives a better first output where float32 could spoil a small result.
    fn carry_through(&mut self, b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Option<Value>> {
        let data = (0..inputs.len()).filter(|&at| node.op.spec().is_data(at));
        let operands: Option<Vec<Exact>> =
            data.map(|at| self.exact[node.inputs[at].index()].or_else(|| constant(b, inputs[at]))).collect();
        let fixed = |own: Option<Fixed>| Vec::from_iter(own.map(Exact::Fixed));
        let mut better = None;
        let results = match (&node.op, operands.as_deref()) {
            (_, None) => Vec::new(),
            (Op::Floor(_), Some([x])) => fixed(x.rounded(b, |x, y| x.floor_div(y))?),
            (Op::Ceil(_), Some([x])) => fixed(x.rounded(b, ceiling)?),
            (Op::Round(_), Some([x])) => fixed(x.rounded(b, nearest_even)?),
            (Op::Div(_), Some(&[Exact::Fixed(x), Exact::Fixed(y)])) => vec![Exact::Quotient([x, y])],
            (op, Some(operands)) => {
                let results = in_integers(b, op, inputs, operands)?;
                if let ([result], true) = (&results[..], self.pasts[node.outputs[0].index()].is_data) {
                    better = result.in_place_of(b, op, inputs)?;
                }
                results.into_iter().map(Exact::Fixed).collect()
            }
        };
        if let (Op::Floor(_) | Op::Ceil(_) | Op::Round(_), &[Exact::Fixed(whole)]) = (&node.op, &results[..])
            && self.pasts[node.outputs[0].index()].is_data
        {
            better = whole.in_place_of_rounding(b, inputs[0])?;
        }
        self.note(&node.outputs, results);
        Ok(better)
    }
}

fn starts_carrying(op: &Op) -> bool {
    matches!(op, Op::Cast(cast) if cast.to == F64 && cast.from.is_integer())
}

/// The results of `op` on the units of its data, or none if it would compute something else or could overflow.
fn in_integers(b: &mut Builder, op: &Op, inputs: &[Value], data: &[Exact]) -> Result<Vec<Fixed>> {
    let fixed = |own: &Exact| if let Exact::Fixed(fixed) = own { Some(*fixed) } else { None };
    let Some(mut parts) = data.iter().map(fixed).collect::<Option<Vec<_>>>() else { return Ok(Vec::new()) };
    if !matches!(op, Op::Mul(_)) {
        parts = on_one_scale(b, &parts)?;
    }
    let (first, largest) = (parts[0], parts.iter().map(|part| part.most).fold(0.0, f64::max));
    let (scale, most) = match op {
        Op::Add(_) | Op::Sub(_) => (first.scale, first.most + parts[1].most),
        Op::Mul(_) => (first.scale * parts[1].scale, largest.max(first.most * parts[1].most)),
        Op::Square(_) => (first.scale * first.scale, first.most * first.most),
        Op::Sum(_) | Op::Cumsum(_) => (first.scale, largest * most_terms(&b[first.units])),
        _ if op.is_comparison() || keeps_magnitudes(op) => (first.scale, largest),
        _ => return Ok(Vec::new()),
    };
    let mut has_gaps = parts.iter().any(|part| part.has_gaps);
    if most.max(scale) >= OVERFLOW || has_gaps && can_end_infinity(op) {
        return Ok(Vec::new());
    }
    if matches!(op, Op::FloorMod(_)) {
        has_gaps = may_be_zero(b, parts[1].units);
        parts[1].units = never_zero(b, parts[1].units)?;
    }
    let mut operands = inputs.to_vec();
    let places = operands.iter_mut().enumerate().filter(|(at, _)| op.spec().is_data(*at));
    places.zip(parts).for_each(|((_, operand), part)| *operand = part.units);
    Ok(b.emit_all(op.clone(), operands)?.into_iter().map(|units| Fixed { units, scale, most, has_gaps }).collect())
}

impl Fixed {
    /// This result of `op` as the model has it, if `op` can make a small result of large operands.
    fn in_place_of(self, b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
        Ok(match op {
            _ if self.most <= LAST_WHOLE || self.most > ROOMY => None,
            Op::FloorMod(_) if self.has_gaps => Some(b.formula([self.units, inputs[1]], |[x, divisor]| {
                (x.cast(F64) / self.scale).unless(divisor.equals(0.0), f64::NAN)
            })?),
            _ if self.has_gaps => None,
            _ if op.is_comparison() => Some(self.units),
            Op::Add(_) | Op::Sub(_) | Op::FloorMod(_) | Op::Sum(_) | Op::Cumsum(_) => {
                Some(b.formula([self.units], |[x]| x.cast(F64) / self.scale)?)
            }
            _ => None,
        })
    }

    /// This whole number as the model has it, if rounding `x` in float32 could give its neighbour.
    fn in_place_of_rounding(self, b: &mut Builder, x: Value) -> Result<Option<Value>> {
        /// Some kernels give the greatest float in place of infinity.
        const AS_GOOD_AS_INFINITE: f64 = 1e30;
        if self.most <= LAST_WHOLE {
            return Ok(None);
        }
        let whole = b.formula([self.units, x], |[units, x]| match self.has_gaps {
            true => (x * f64::INFINITY).unless(x.abs().less(AS_GOOD_AS_INFINITE), units.cast(F64)),
            false => units.cast(F64),
        });
        whole.map(Some)
    }
}

/// Whether it can make a finite result of an infinite operand.
fn can_end_infinity(op: &Op) -> bool {
    let picks = matches!(op, Op::Maximum(_) | Op::Minimum(_) | Op::ReduceMax(_) | Op::ReduceMin(_));
    picks || op.is_comparison() || matches!(op, Op::Relu(_) | Op::FloorMod(_))
}

fn keeps_magnitudes(op: &Op) -> bool {
    let picks = matches!(op, Op::Maximum(_) | Op::Minimum(_) | Op::ReduceMax(_) | Op::ReduceMin(_) | Op::SelectV2(_));
    picks || op.spec().class == Class::Moves || matches!(op, Op::Neg(_) | Op::Abs(_) | Op::Relu(_) | Op::FloorMod(_))
}

fn most_terms(x: &Facts) -> f64 {
    match x.element_count() {
        Dim::Known(count) => count as f64,
        Dim::Open(_) => i32::MAX.into(),
    }
}

/// Goes by the narrowest type that the integers have just had.
fn integer_reach(graph: &Graph, x: Value) -> f64 {
    let before = graph.producer(x).filter(|node| matches!(node.op, Op::Cast(_))).map(|node| node.inputs[0]);
    let ranges = [x].into_iter().chain(before).filter_map(|value| graph[value].dtype.integer_range());
    let reaches = ranges.map(|(least, most)| most.max(-least) as f64);
    // A negative number that is cast to an unsigned type becomes a large one.
    let is_signed = graph[x].dtype.integer_range().is_some_and(|range| range.0 < 0);
    reaches.take(1 + usize::from(is_signed)).fold(f64::INFINITY, f64::min)
}

fn constant(b: &mut Builder, x: Value) -> Option<Exact> {
    let tensor = b[x].tensor()?.clone();
    let values = tensor.to_floats().ok()?;
    let reach = values.iter().fold(0.0, |most, value| value.abs().max(most));
    let mut scales = (0..=MOST_HALVINGS).map(|count| 2f64.powi(count)).filter(|scale| reach * scale < OVERFLOW);
    scales.find(|scale| values.iter().all(|value| (value * scale).fract() == 0.0)).map(|scale| {
        let units = Tensor::new(tensor.shape(), values.iter().map(|value| (value * scale) as i64).collect());
        Exact::Fixed(Fixed { units: b.constant(units), scale, most: reach * scale, has_gaps: false })
    })
}

fn on_one_scale(b: &mut Builder, parts: &[Fixed]) -> Result<Vec<Fixed>> {
    let scale = parts.iter().map(|part| part.scale).fold(1.0, f64::max);
    let rescaled = |part: &Fixed| {
        let units = b.formula([part.units], |[units]| units * (scale / part.scale))?;
        Ok(Fixed { units, scale, most: part.most * scale / part.scale, ..*part })
    };
    parts.iter().map(rescaled).collect()
}

fn may_be_zero(graph: &Graph, x: Value) -> bool {
    graph[x].ints().is_none_or(|all| all.contains(&0))
}

/// Dividing a float by zero is no error, and a model may discard the result. Dividing an integer by zero is one.
fn never_zero(b: &mut Builder, divisor: Value) -> Result<Value> {
    b.formula([divisor], |[divisor]| divisor.unless(divisor.equals(0.0), 1.0))
}

fn ceiling<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    x.floor_div(y) + x.floor_mod(y).differs_from(0.0).cast_like(x)
}

fn nearest_even<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let (floor, rest) = (x.floor_div(y), x.floor_mod(y));
    let (below, above) = (rest.abs(), (y - rest).abs());
    floor + (below + floor.floor_mod(2.0)).greater(above).cast_like(x)
}

impl Exact {
    /// The whole number that `divide` makes of it, unless that could overflow.
    fn rounded(self, b: &mut Builder, divide: for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>) -> Result<Option<Fixed>> {
        let parts = match self {
            Self::Fixed(whole) if whole.scale == 1.0 => return Ok(Some(whole)),
            Self::Fixed(x) => [x, Fixed { units: b.number(x.units, 1.0)?, scale: 1.0, most: 1.0, has_gaps: false }],
            Self::Quotient(parts) => parts,
        };
        let was_int32 =
            b.producer(parts[0].units).is_some_and(|node| matches!(&node.op, Op::Cast(op) if op.from == I32));
        let parts = on_one_scale(b, &parts)?;
        let most = parts[0].most.max(parts[1].most);
        if most >= OVERFLOW || parts[1].has_gaps {
            return Ok(None);
        }
        // Only int32 has a division of its own. Its least value has no quotient by -1.
        let is_plain =
            b[parts[1].units].ints().is_some_and(|all| all.iter().all(|y| (1..=i32::MAX.into()).contains(y)));
        let is_narrow = most <= i32::MAX.into() || was_int32 && most <= -f64::from(i32::MIN);
        let dtype = if is_plain && is_narrow { I32 } else { I64 };
        let has_gaps = parts[0].has_gaps || may_be_zero(b, parts[1].units);
        let operands = [parts[0].units, never_zero(b, parts[1].units)?];
        let units = b.formula(operands, |[x, y]| divide(x.cast(dtype), y.cast(dtype)).cast(I64))?;
        Ok(Some(Fixed { units, scale: 1.0, most, has_gaps }))
    }
}
