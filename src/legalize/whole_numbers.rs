//! Integers that pass through float64, as they do in TensorFlow's true division.
//!
//! The file computes float64 in float32, whose whole numbers end at 2^24. So what follows exactly from larger integers
//! is computed in integers, and a cast back to integers of anything else that follows from them is refused.

use anyhow::{Result, bail};

use crate::diagnostic::Diagnostic;
use crate::ir::{Builder, Class, Dim, Effect, Facts, Graph, Model, Node, Op, Term, Value, Values};
use crate::tensor::DType::{self, F64, I32, I64, U64};
use crate::tensor::Tensor;

const LAST_IN_FLOAT32: f64 = (1u64 << 24) as f64;
/// Integers are taken to be within this, since TensorFlow itself rounds larger ones.
const LAST_IN_FLOAT64: f64 = (1u64 << 53) as f64;
/// Units up to here leave room for integers that are far larger than is assumed.
const ROOMY: f64 = 4.0 * LAST_IN_FLOAT64;
const OVERFLOW: f64 = i64::MAX as f64;
/// A constant may be a multiple of 1/2, 1/4 and so on down to this many halvings.
const MOST_HALVINGS: i32 = 8;

/// A float64 tensor that follows from integers.
#[derive(Clone, Copy)]
struct Carrier {
    /// The greatest magnitude that it may have, or that of the operands which decide its rounding errors.
    reach: f64,
    exact: Option<Exact>,
}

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
    // Once large numbers enter a branch, a loop or a variable, any float64 that comes out of one may hold them.
    let mut escaped = false;
    loop {
        let before = escaped;
        let graphs = model.signatures.iter().map(|signature| rewrite(&signature.graph, false, &mut escaped));
        let graphs: Vec<Graph> = graphs.collect::<Result<_>>()?;
        if escaped == before {
            model.signatures.iter_mut().zip(graphs).for_each(|(signature, graph)| signature.graph = graph);
            return Ok(model);
        }
    }
}

fn rewrite(graph: &Graph, is_inner: bool, escaped: &mut bool) -> Result<Graph> {
    let unknown = escaped.then_some(Carrier { reach: OVERFLOW, exact: None });
    let mut pass = Pass { graph, carriers: vec![None; graph.value_count()], pasts: pasts(graph, is_inner) };
    if is_inner {
        pass.mark(&graph.inputs, unknown);
    }
    let mut rewritten = graph.rebuilt(&mut |b, node, inputs| {
        if node.op.effect() == Effect::Pure && node.op.subgraphs().next().is_none() {
            return pass.emit(b, node, inputs);
        }
        *escaped |= node.inputs.iter().any(|&input| pass.is_at_risk(input));
        pass.mark(&node.outputs, unknown);
        b.emit_all(node.op.clone(), inputs)
    })?;
    *escaped |= is_inner && graph.outputs.iter().any(|&output| pass.is_at_risk(output));
    rewritten.change_subgraphs(|inner, _| rewrite(inner, true, escaped))?;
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
    carriers: Vec<Option<Carrier>>,
    pasts: Vec<Past>,
}

impl Pass<'_> {
    fn mark(&mut self, values: &[Value], carrier: Option<Carrier>) {
        values.iter().filter(|&&at| self.graph[at].dtype == F64).for_each(|at| self.carriers[at.index()] = carrier);
    }

    fn is_at_risk(&self, value: Value) -> bool {
        self.pasts[value.index()].is_data && self.carriers[value.index()].is_some_and(|own| own.reach > LAST_IN_FLOAT32)
    }

    fn emit(&mut self, b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
        let mut outputs = b.emit_all(node.op.clone(), inputs)?;
        let better = match &node.op {
            op if starts_carrying(op) => {
                let reach = integer_reach(b, inputs[0]);
                let units = (b[inputs[0]].dtype != U64).then(|| b.cast(inputs[0], I64)).transpose()?;
                let exact =
                    units.map(|units| Fixed { units, scale: 1.0, most: reach.min(LAST_IN_FLOAT64), has_gaps: false });
                self.mark(&node.outputs, Some(Carrier { reach, exact: exact.map(Exact::Fixed) }));
                None
            }
            _ if node.inputs.iter().all(|input| self.carriers[input.index()].is_none()) => None,
            Op::Cast(cast) if cast.to.is_integer() => self.cast_back(b, node.inputs[0], cast.to)?,
            _ => self.carry_through(b, node, inputs)?,
        };
        outputs[0] = better.unwrap_or(outputs[0]);
        Ok(outputs)
    }

    /// `None` if floats serve.
    fn cast_back(&self, b: &mut Builder, x: Value, to: DType) -> Result<Option<Value>> {
        if !self.pasts[x.index()].is_rounded {
            return Ok(None);
        }
        let exact = self.carriers[x.index()].and_then(|own| own.exact);
        match exact.map(|exact| exact.rounded(b, |x, y| x / y)).transpose()?.flatten() {
            Some(whole) => (whole.most > LAST_IN_FLOAT32).then(|| b.cast(whole.units, to)).transpose(),
            // A narrower type holds only numbers that float32 does too.
            None if to.width() >= 4 && self.is_at_risk(x) => {
                let message = format!("integers above 2^24 would lose digits on their way through float64 to {to}");
                let remedy = "compute with integers, as in `n * 3 // 10`, or cast them to float32 if they are small";
                let why = "TFLite computes in float32, and this arithmetic has no exact form in integers";
                bail!(Diagnostic::new("lost-precision", message).note(why).help(remedy))
            }
            None => Ok(None),
        }
    }

    /// Notes what the outputs carry, and gives a better first output where float32 could spoil a small result.
    fn carry_through(&mut self, b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Option<Value>> {
        let data = (0..inputs.len()).filter(|&at| node.op.spec().is_data(at));
        let operands: Vec<Option<Carrier>> =
            data.map(|at| self.carriers[node.inputs[at].index()].or_else(|| constant(b, inputs[at]))).collect();
        let mut reach = self.reach(node, &operands);
        let operands: Option<Vec<Exact>> = operands.iter().map(|own| own.as_ref()?.exact).collect();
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
                if let (Op::FloorMod(_), Some(_), Exact::Fixed(divisor)) = (op, better, operands[operands.len() - 1]) {
                    reach = divisor.most / divisor.scale;
                }
                results.into_iter().map(Exact::Fixed).collect()
            }
        };
        if let (Op::Floor(_) | Op::Ceil(_) | Op::Round(_), &[Exact::Fixed(whole)]) = (&node.op, &results[..])
            && self.pasts[node.outputs[0].index()].is_data
        {
            better = whole.in_place_of_rounding(b, inputs[0])?;
        }
        for (at, &output) in node.outputs.iter().enumerate() {
            self.mark(&[output], Some(Carrier { reach, exact: results.get(at).copied() }));
        }
        Ok(better)
    }

    fn reach(&self, node: &Node, operands: &[Option<Carrier>]) -> f64 {
        let given = |at: usize| operands[at].map_or(1.0, |own| own.reach);
        let largest = node.inputs.iter().filter_map(|at| Some(self.carriers[at.index()]?.reach)).fold(0.0, f64::max);
        match node.op {
            Op::Add(_) | Op::Sub(_) => given(0) + given(1),
            Op::Mul(_) => given(0) * given(1),
            Op::Div(_) => given(0) / self.graph[node.inputs[1]].uniform().map_or(1.0, f64::abs),
            Op::Square(_) => largest * largest,
            Op::Sqrt(_) => largest.sqrt(),
            Op::Pow(_) | Op::Exp(_) | Op::ReduceProd(_) => OVERFLOW,
            Op::Sum(_) | Op::Cumsum(_) => largest * most_terms(&self.graph[node.inputs[0]]),
            Op::Log(_) | Op::Rsqrt(_) | Op::Tanh(_) | Op::Logistic(_) | Op::Softmax(_) | Op::Sign(_) => 1.0,
            _ => largest,
        }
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
        _ if compares(op) || keeps_magnitudes(op) => (first.scale, largest),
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
            _ if self.most <= LAST_IN_FLOAT32 || self.most > ROOMY => None,
            Op::FloorMod(_) if self.has_gaps => Some(b.formula([self.units, inputs[1]], |[x, divisor]| {
                (x.cast(F64) / self.scale).unless(divisor.equals(0.0), f64::NAN)
            })?),
            _ if self.has_gaps => None,
            _ if compares(op) => Some(self.units),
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
        if self.most <= LAST_IN_FLOAT32 {
            return Ok(None);
        }
        let whole = b.formula([self.units, x], |[units, x]| match self.has_gaps {
            true => (x * f64::INFINITY).unless(x.abs().less(AS_GOOD_AS_INFINITE), units.cast(F64)),
            false => units.cast(F64),
        });
        whole.map(Some)
    }
}

fn compares(op: &Op) -> bool {
    matches!(op, Op::Equal(_) | Op::NotEqual(_) | Op::Less(_) | Op::LessEqual(_) | Op::Greater(_) | Op::GreaterEqual(_))
}

/// Whether it can make a finite result of an infinite operand.
fn can_end_infinity(op: &Op) -> bool {
    let picks = matches!(op, Op::Maximum(_) | Op::Minimum(_) | Op::ReduceMax(_) | Op::ReduceMin(_));
    picks || compares(op) || matches!(op, Op::Relu(_) | Op::FloorMod(_))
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

fn constant(b: &mut Builder, x: Value) -> Option<Carrier> {
    let tensor = b[x].tensor()?.clone();
    let values = tensor.to_floats().ok()?;
    let reach = values.iter().fold(0.0, |most, value| value.abs().max(most));
    let mut scales = (0..=MOST_HALVINGS).map(|count| 2f64.powi(count)).filter(|scale| reach * scale < OVERFLOW);
    let exact = scales.find(|scale| values.iter().all(|value| (value * scale).fract() == 0.0)).map(|scale| {
        let units = Tensor::new(tensor.shape(), values.iter().map(|value| (value * scale) as i64).collect());
        Exact::Fixed(Fixed { units: b.constant(units), scale, most: reach * scale, has_gaps: false })
    });
    Some(Carrier { reach, exact })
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
