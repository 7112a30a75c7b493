//! The bounds of each value, and how it could come to hold an infinity or a NaN.

use std::ops::Index;

use super::Inputs;
use crate::ir::{Class, Facts, Graph, Node, Op, Value, tfl};
use crate::tensor::DType;

const INFINITY: f64 = f64::INFINITY;
/// A larger constant holds weights, which are taken to be finite and are not read.
const MOST_READ: usize = 1 << 22;
const MOST_READ_OF_TABLE: usize = 1 << 14;
/// Smaller constants are ordinary scales. Their product over a deep network would say nothing.
const LEAST_REACH: f64 = 1e4;

/// Where an infinity or a NaN could come from, the likeliest last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    None,
    /// A NaN that a layer may have passed on.
    BeforeLayer,
    Input,
    /// An operand at which a function is not finite, or an overflow.
    Pole,
    /// The model holds one, as a mask.
    Constant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    /// Bounds of the elements that are not NaN. An infinite one means only that none is known.
    pub low: f64,
    pub high: f64,
    /// The magnitude that the model's own large constants can give an element, or 1.
    pub reach: f64,
    /// Of the negative infinity, and of the positive one.
    pub infinities: [Cause; 2],
    pub nan: Cause,
}

impl Range {
    const FINITE: Self = Self::between(-INFINITY, INFINITY);

    const fn between(low: f64, high: f64) -> Self {
        Self { low, high, reach: 1.0, infinities: [Cause::None; 2], nan: Cause::None }
    }

    fn of_numbers(numbers: impl Iterator<Item = f64>) -> Self {
        let mut range = Self::between(INFINITY, -INFINITY);
        for number in numbers {
            range.low = range.low.min(number);
            range.high = range.high.max(number);
            if number.is_nan() {
                range.nan = Cause::Constant;
            } else if number.is_infinite() {
                range.infinities[usize::from(number > 0.0)] = Cause::Constant;
            } else if number.abs() >= LEAST_REACH {
                range.reach = range.reach.max(number.abs());
            }
        }
        range
    }

    fn of_constant(facts: &Facts, most_read: usize) -> Self {
        let tensor = facts.constant.as_ref().filter(|constant| constant.len() <= most_read).map(|own| own.tensor());
        let numbers = tensor.and_then(|tensor| match tensor.values::<f32>() {
            Ok(values) => Some(Self::of_numbers(values.iter().map(|&value| value.into()))),
            Err(_) => tensor.to_floats().ok().map(|values| Self::of_numbers(values.into_iter())),
        });
        numbers.unwrap_or(Self::FINITE).within(facts.dtype)
    }

    pub fn infinity(&self) -> Cause {
        self.infinities[0].max(self.infinities[1])
    }

    fn holds_zero(&self) -> bool {
        self.low <= 0.0 && self.high >= 0.0
    }

    fn joined(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            reach: self.reach.max(other.reach),
            infinities: [0, 1].map(|side| self.infinities[side].max(other.infinities[side])),
            nan: self.nan.max(other.nan),
        }
    }

    /// A bound that came out as NaN is not known.
    fn bounded(self, low: f64, high: f64) -> Self {
        Self { low: low.max(-INFINITY), high: high.min(INFINITY), ..self }
    }

    fn unbounded(self) -> Self {
        self.bounded(-INFINITY, INFINITY)
    }

    fn rising(self, function: impl Fn(f64) -> f64) -> Self {
        self.bounded(function(self.low), function(self.high))
    }

    fn clamped(self, low: f64, high: f64) -> Self {
        self.rising(|bound| bound.clamp(low, high))
    }

    fn negated(self) -> Self {
        Self { infinities: [self.infinities[1], self.infinities[0]], ..self.bounded(-self.high, -self.low) }
    }

    fn absolute(self) -> Self {
        let either = self.joined(self.negated());
        either.bounded(self.low.max(-self.high).max(0.0), either.high)
    }

    /// For arithmetic in which an infinity may meet a zero, or its opposite.
    fn cancelling(self) -> Self {
        Self { nan: self.nan.max(self.infinity()), ..self }
    }

    fn plus(self, other: Self) -> Self {
        self.joined(other).cancelling().bounded(self.low + other.low, self.high + other.high)
    }

    fn times(self, other: Self) -> Self {
        let corner = |a: f64, b: f64| if a == 0.0 || b == 0.0 { 0.0 } else { a * b };
        let corners = [self.low, self.high].map(|a| [other.low, other.high].map(|b| corner(a, b)));
        let bounds = Self::of_numbers(corners.into_iter().flatten());
        let both = self.joined(other).cancelling().bounded(bounds.low, bounds.high);
        Self { reach: self.reach * other.reach, infinities: [both.infinity(); 2], ..both }
    }

    fn squared(self) -> Self {
        self.absolute().times(self.absolute())
    }

    /// Sums of any number of elements, or of none.
    fn summed(self) -> Self {
        self.cancelling()
            .bounded(if self.low < 0.0 { -INFINITY } else { 0.0 }, if self.high > 0.0 { INFINITY } else { 0.0 })
    }

    /// Drops what the bounds or the dtype rule out. Integers that leave their dtype wrap to anywhere in it.
    fn within(self, dtype: DType) -> Self {
        if let Some((least, most)) = dtype.integer_range() {
            let wraps = self.low < least as f64 || self.high > most as f64;
            let bounds = if wraps { [least as f64, most as f64] } else { [self.low.floor(), self.high.ceil()] };
            return Self { reach: self.reach, ..Self::between(bounds[0], bounds[1]) };
        }
        // Rounding keeps the order, so it takes the bounds along.
        let rounded = if dtype == DType::F32 { self.rising(|bound| f64::from(bound as f32)) } else { self };
        let is_open = [-self.low, self.high].map(|bound| bound > f32::MAX.into());
        Self {
            reach: self.reach.min(self.high.max(-self.low)).max(1.0),
            infinities: [0, 1].map(|side| if is_open[side] { self.infinities[side] } else { Cause::None }),
            ..rounded
        }
    }
}

/// Whether `greatest` is a maximum of which `x` is an operand, as where exponentials are kept from overflowing.
fn is_at_most(graph: &Graph, x: Value, greatest: Value) -> bool {
    graph.producer(greatest).is_some_and(|node| match node.op {
        Op::ReduceMax(tfl::ReduceMax { keep_dims: true }) => node.inputs[0] == x,
        Op::Maximum(_) => {
            let least = graph.producer(x).filter(|least| matches!(least.op, Op::Minimum(_)));
            node.inputs.contains(&x) || least.is_some_and(|least| least.inputs == node.inputs)
        }
        _ => false,
    })
}

pub struct Ranges {
    ranges: Vec<Option<Range>>,
    inputs: Inputs,
}

impl Index<Value> for Ranges {
    type Output = Range;

    /// A constant that no rule had to read has no bounds.
    fn index(&self, value: Value) -> &Range {
        self.ranges[value.index()].as_ref().unwrap_or(&Range::FINITE)
    }
}

impl Ranges {
    pub fn of_signature(graph: &Graph, inputs: Inputs) -> Self {
        let given = Self { ranges: Vec::new(), inputs }.anything(Cause::Input);
        Self::of(graph, graph.inputs.iter().map(|_| given), inputs)
    }

    /// For a branch, loop condition or loop body of `node`.
    pub fn inside(&self, node: &Node, inner: &Graph) -> Self {
        let arguments = if matches!(node.op, Op::While(_)) { &node.outputs[..] } else { &node.inputs[1..] };
        Self::of(inner, arguments.iter().map(|&argument| self[argument]), self.inputs)
    }

    fn of(graph: &Graph, arguments: impl Iterator<Item = Range>, inputs: Inputs) -> Self {
        let mut known = Self { ranges: vec![None; graph.value_count()], inputs };
        known.set(graph, &graph.inputs, arguments);
        for node in graph.nodes() {
            if let Some(layer) = node.op.weighted() {
                known.read_constants(graph, node.inputs.get(layer.bias..).unwrap_or_default(), MOST_READ);
            } else if !node.op.is_layer() {
                let is_lookup = matches!(node.op, Op::Gather(_) | Op::GatherNd(_));
                known.read_constants(graph, &node.inputs, if is_lookup { MOST_READ_OF_TABLE } else { MOST_READ });
            }
            match &node.op {
                Op::If(_) | Op::While(_) => known.set(graph, &node.outputs, known.of_flow(node).into_iter()),
                op => {
                    let first = known.of_operator(graph, node);
                    let rest = if op.spec().class == Class::Moves { first } else { first.unbounded() };
                    known.set(graph, &node.outputs, [first].into_iter().chain(std::iter::repeat(rest)));
                }
            }
        }
        known.read_constants(graph, &graph.outputs, MOST_READ);
        known
    }

    fn set(&mut self, graph: &Graph, values: &[Value], ranges: impl Iterator<Item = Range>) {
        for (&value, range) in values.iter().zip(ranges) {
            self.ranges[value.index()] = Some(range.within(graph[value].dtype));
        }
    }

    fn read_constants(&mut self, graph: &Graph, values: &[Value], most_read: usize) {
        for &value in values {
            self.ranges[value.index()].get_or_insert_with(|| Range::of_constant(&graph[value], most_read));
        }
    }

    fn anything(&self, cause: Cause) -> Range {
        match self.inputs {
            Inputs::Any => Range { infinities: [cause; 2], nan: cause, ..Range::FINITE },
            Inputs::Calibrated => Range::FINITE,
        }
    }

    /// `range`, with whatever a function gives outside its domain if the operand `may_leave` that.
    fn unless_outside(&self, may_leave: bool, range: Range) -> Range {
        if may_leave { range.joined(self.anything(Cause::Pole)).bounded(range.low, range.high) } else { range }
    }

    /// A loop's body is followed for one trip, with no bounds on what changes.
    fn of_flow(&self, node: &Node) -> Vec<Range> {
        let results = |inner: &Graph, known: Self| inner.outputs.iter().map(|&output| known[output]).collect();
        let [first, second]: [Vec<Range>; 2] = match &node.op {
            Op::If(op) => [&op.then, &op.otherwise].map(|branch| results(branch, self.inside(node, branch))),
            Op::While(op) => {
                let stays = op.body.inputs.iter().zip(&op.body.outputs).map(|(input, output)| input == output);
                let start = |(&x, stays): (&Value, bool)| if stays { self[x] } else { self[x].unbounded() };
                let starts: Vec<Range> = node.inputs.iter().zip(stays).map(start).collect();
                [results(&op.body, Self::of(&op.body, starts.iter().copied(), self.inputs)), starts]
            }
            _ => Default::default(),
        };
        first.into_iter().zip(second).map(|(first, second)| first.joined(second)).collect()
    }

    fn inverse(&self, x: Range) -> Range {
        let bounds = match x.holds_zero() {
            true => [if x.low == 0.0 { 0.0 } else { -INFINITY }, INFINITY],
            false => [1.0 / x.high, 1.0 / x.low],
        };
        self.unless_outside(x.holds_zero(), Range { nan: x.nan, ..Range::between(bounds[0], bounds[1]) })
    }

    /// The range of the first output.
    fn of_operator(&self, graph: &Graph, node: &Node) -> Range {
        let spec = node.op.spec();
        let data = node.inputs.iter().enumerate().filter(|&(at, _)| spec.is_data(at)).map(|(_, &value)| self[value]);
        let all = data.reduce(Range::joined).unwrap_or(Range::FINITE);
        let [x, y] = [0, 1].map(|at| node.inputs.get(at).map_or(Range::FINITE, |&value| self[value]));
        let root = || {
            let nan = self.unless_outside(x.low < 0.0, x).nan;
            Range { nan, reach: x.reach.sqrt(), ..x.rising(|bound| bound.max(0.0).sqrt()) }
        };
        let range = match &node.op {
            op if op.is_layer() => {
                let sums = Range { nan: all.cancelling().nan.min(Cause::BeforeLayer), ..Range::FINITE };
                let bias = op.weighted().and_then(|layer| node.inputs.get(layer.bias));
                bias.map_or(sums, |&bias| sums.joined(self[bias]))
            }
            Op::Add(_) => x.plus(y),
            Op::Sub(_) if is_at_most(graph, node.inputs[0], node.inputs[1]) => {
                x.plus(y.negated()).clamped(-INFINITY, 0.0)
            }
            Op::Sub(_) => x.plus(y.negated()),
            Op::Mul(_) if node.inputs[0] == node.inputs[1] => x.squared(),
            Op::Mul(_) => x.times(y),
            Op::Div(_) if graph[node.inputs[1]].constant.is_some() && !y.holds_zero() => {
                x.times(Range::of_numbers([1.0 / y.low, 1.0 / y.high].into_iter()))
            }
            Op::Div(_) => x.times(self.inverse(y)),
            Op::Square(_) => x.squared(),
            Op::SquaredDifference(_) => x.plus(y.negated()).squared(),
            Op::Maximum(_) => all.bounded(x.low.max(y.low), all.high),
            Op::Minimum(_) => all.bounded(all.low, x.high.min(y.high)),
            Op::Neg(_) => x.negated(),
            Op::Abs(_) | Op::ComplexAbs(_) => x.absolute(),
            Op::Sqrt(_) => root(),
            Op::Rsqrt(_) => self.inverse(root()),
            Op::Exp(_) if graph[node.inputs[0]].dtype.is_float() => {
                Range { reach: 1.0, ..self.unless_outside(x.high > f32::MAX.ln().into(), x.rising(f64::exp)) }
            }
            Op::Log(_) => {
                let logarithm = Range { reach: 1.0, ..x.rising(f64::ln) };
                let below = self.unless_outside(x.low <= 0.0, logarithm);
                Range { infinities: [below.infinities[0], x.infinities[1]], ..below }
            }
            Op::Pow(_) => {
                let is_even = y.low == y.high && y.low % 2.0 == 0.0;
                let low = if is_even || x.low >= 0.0 { 0.0 } else { -INFINITY };
                let is_plain = y.low == y.high && y.low >= 0.0 && (y.low.fract() == 0.0 || x.low >= 0.0);
                self.unless_outside(!is_plain, all.times(Range::FINITE).bounded(low, INFINITY))
            }
            Op::FloorMod(_) if y.low > 0.0 => all.cancelling().bounded(0.0, y.high),
            Op::Floor(_) | Op::Ceil(_) | Op::Round(_) => x.bounded(x.low.floor(), x.high.ceil()),
            Op::Relu(_) => x.clamped(0.0, INFINITY),
            Op::Relu6(_) => x.clamped(0.0, 6.0),
            Op::Relu0To1(_) => x.clamped(0.0, 1.0),
            Op::ReluN1To1(_) => x.clamped(-1.0, 1.0),
            Op::Elu(_) | Op::Gelu(_) | Op::HardSwish(_) => x.bounded(-1.0, x.high.max(0.0)),
            Op::Logistic(_) | Op::Softmax(_) => x.cancelling().bounded(0.0, 1.0),
            Op::Tanh(_) | Op::Sin(_) | Op::Cos(_) | Op::Sign(_) | Op::L2Normalization(_) => {
                x.cancelling().bounded(-1.0, 1.0)
            }
            Op::LogSoftmax(_) => x.cancelling().bounded(-INFINITY, 0.0),
            Op::Atan2(_) => all.bounded(-4.0, 4.0),
            Op::Sum(_) | Op::Cumsum(_) | Op::SegmentSum(_) | Op::UnsortedSegmentSum(_) | Op::ScatterNd(_) => {
                all.summed()
            }
            Op::Mean(_) | Op::AveragePool2D(_) | Op::ResizeBilinear(_) => x.cancelling(),
            Op::Cast(_) | Op::ReduceMax(_) | Op::ReduceMin(_) | Op::MaxPool2D(_) | Op::TopKV2(_) | Op::Unique(_) => x,
            Op::Select(_) | Op::SelectV2(_) => all,
            Op::Shape(_) | Op::Rank(_) | Op::ArgMax(_) | Op::ArgMin(_) | Op::Where(_) | Op::Multinomial(_) => {
                Range::between(0.0, i32::MAX.into())
            }
            Op::Range(_) => x.joined(y),
            Op::ZerosLike(_) => Range::between(0.0, 0.0),
            Op::RandomUniform(_) => Range::between(0.0, 1.0),
            Op::ReadVariable(_) | Op::Custom(_) => self.anything(Cause::Input),
            Op::Pad(_) | Op::SpaceToBatchNd(_) | Op::MatrixDiag(_) => all.joined(Range::between(0.0, 0.0)),
            _ if spec.class == Class::Moves => all,
            _ => all.times(Range::FINITE).unbounded(),
        };
        match node.op.activation().and_then(|activation| activation.bounds()) {
            Some((low, high)) => range.clamped(low.into(), high.into()),
            None => range,
        }
    }
}
