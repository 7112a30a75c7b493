//! Turns a float graph into one on integers, with conversions around the operators that stay float.

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::grid::Grid;
use super::plan::{Plan, activations};
use super::weights::Weights;
use super::{Mode, Options, Outcome, Reason, storage};
use crate::diagnostic::Diagnostic;
use crate::ir::{Activation, Facts, Graph, Name, Node, Op, Scales, Value, tfl};
use crate::kernels::Detection;
use crate::runtimes::{Fault, INTEGER_KERNELS};
use crate::tensor::{DType, Tensor};

pub const MOST_GAIN: f32 = INTEGER_KERNELS.gain.end;

/// A step that may leave a node in float.
pub type Attempt<T> = std::result::Result<T, Reason>;

/// The new graph starts with all the values of the old one, so a float that stays as it was keeps its number.
pub struct Converter<'a> {
    pub old: &'a Graph,
    pub plan: &'a Plan<'a>,
    pub weights: &'a mut Weights,
    pub graph: Graph,
    default_grid: Option<Grid>,
    /// For each old value, its forms in the new graph. The first is the one that its producer gives.
    forms: Vec<Vec<Value>>,
    origin: Name,
}

pub fn convert(
    old: &Graph,
    plan: &Plan,
    options: &Options,
    weights: &mut Weights,
    outcome: &mut Outcome,
) -> Result<Graph> {
    let default_grid = options.default_range.map(|range| Grid::spanning(range, plan.dtype));
    let (graph, forms, origin) = (old.without_nodes(), vec![Vec::new(); old.value_count()], Name::default());
    let mut c = Converter { old, plan, weights, graph, default_grid, forms, origin };
    c.graph.inputs = old.inputs.iter().map(|&input| c.input(input, options.input_type)).collect::<Result<_>>()?;
    let mut reasons = FxHashMap::default();
    for (node, obstacle) in old.nodes().iter().zip(&plan.obstacles) {
        c.origin = node.origin.clone();
        if let Err(reason) = obstacle.map_or_else(|| c.integer_node(node), Err) {
            c.float_node(node);
            reasons.insert(node.outputs.first().copied(), reason);
        }
    }
    c.graph.outputs = old.outputs.iter().map(|&output| c.output(output, options.output_type)).collect::<Result<_>>()?;
    let mut graph = c.graph;
    graph.drop_dead_nodes();
    for (depth, inner) in graph.with_subgraphs().into_iter().enumerate() {
        for node in inner.nodes().iter().filter(|node| handles_floats(inner, node) && !is_detection(node)) {
            let reason =
                if depth == 0 { reasons.get(&node.outputs.first().copied()) } else { Some(&Reason::InSubgraph) };
            reason.into_iter().for_each(|&reason| outcome.stays_float(node, reason));
        }
    }
    // Calibration does not see into branches and loops, but their weights need no ranges.
    let (dynamic, mut unlisted) = (Options { mode: Mode::Dynamic, ..options.clone() }, outcome.clone());
    graph.change_subgraphs(|inner, _| storage::shrink_weights(inner, &dynamic, plan.target, weights, &mut unlisted))?;
    Ok(graph)
}

/// An integer detector ends in this operator too, and its apps expect floats from it.
fn is_detection(node: &Node) -> bool {
    matches!(&node.op, Op::Custom(custom) if custom.name == Detection::NAME)
}

fn handles_floats(graph: &Graph, node: &Node) -> bool {
    node.inputs.iter().chain(&node.outputs).any(|&value| value != Value::ABSENT && graph[value].dtype == DType::F32)
}

impl Converter<'_> {
    fn produced_grid(&self, value: Value) -> Option<Grid> {
        Grid::of(&self.graph[*self.forms[value.index()].first()?])
    }

    /// The grid that a value has, or else the one that suits it.
    pub fn grid(&self, value: Value) -> Attempt<Grid> {
        let grid = match &self.old[value].constant {
            Some(constant) => Grid::of_constant(constant, self.plan.dtype),
            None => self.produced_grid(value).or(self.plan.grid(value)).or(self.default_grid),
        };
        grid.ok_or(Reason::NoRange)
    }

    fn converted(&mut self, source: Value, grid: Option<Grid>) -> Value {
        let (ty, origin) = (&self.graph[source].ty, &self.origin);
        match grid {
            Some(grid) => self.graph.add_operator(tfl::Quantize {}, &[source], grid.variable(ty), origin),
            None => self.graph.add_operator(tfl::Dequantize {}, &[source], ty.with_dtype(DType::F32).into(), origin),
        }
    }

    /// An old value on `grid`, or as it was if there is none.
    pub fn form(&mut self, value: Value, grid: Option<Grid>) -> Value {
        let forms = &mut self.forms[value.index()];
        forms.extend(forms.is_empty().then_some(value));
        if let Some(&found) = forms.iter().find(|&&form| Grid::of(&self.graph[form]) == grid) {
            return found;
        }
        let source = forms[0];
        let too_fine =
            grid.zip(Grid::of(&self.graph[source])).is_some_and(|(to, from)| from.scale > MOST_GAIN * to.scale);
        let made = match grid.zip(self.old[value].tensor()).and_then(|(grid, reals)| grid.constant(reals).ok()) {
            Some(facts) => self.add_like(value, facts),
            None => {
                let source = if too_fine { self.form(value, None) } else { source };
                self.converted(source, grid)
            }
        };
        self.forms[value.index()].push(made);
        made
    }

    /// A new value with the name of an old one.
    pub fn add_like(&mut self, old: Value, facts: Facts) -> Value {
        let new = self.graph.add_value(facts);
        self.old.name(old).inspect(|&name| self.graph.offer_name(new, || name.clone()));
        new
    }

    fn end_grid(&self, value: Value, side: &str) -> Result<Grid> {
        let Ok(grid) = self.grid(value) else {
            let name = self.old.name(value).map_or("", |name| name);
            let error = Diagnostic::new("no-ranges", format!("no finite range is known for the {side} `{name}`"));
            bail!(error.help(Reason::NoRange.help()));
        };
        Ok(grid)
    }

    fn input(&mut self, value: Value, dtype: Option<DType>) -> Result<Value> {
        self.origin = self.old.name(value).cloned().unwrap_or_default();
        let Some(dtype) = dtype.filter(|_| self.old[value].dtype == DType::F32) else { return Ok(value) };
        let grid = self.end_grid(value, "input")?;
        let input = self.add_like(value, grid.stored_as(dtype).variable(&self.old[value]));
        self.forms[value.index()] = vec![if dtype == grid.dtype { input } else { self.converted(input, Some(grid)) }];
        Ok(input)
    }

    fn output(&mut self, value: Value, dtype: Option<DType>) -> Result<Value> {
        self.origin = self.old.producer(value).map(|node| node.origin.clone()).unwrap_or_default();
        let is_detected = self.old.producer(value).is_some_and(is_detection);
        let Some(dtype) = dtype.filter(|_| self.old[value].dtype == DType::F32 && !is_detected) else {
            return Ok(self.form(value, None));
        };
        let grid = self.end_grid(value, "output")?;
        let integers = self.form(value, Some(grid));
        // Fake quantization that became nothing may have left an output with no tensor of its own.
        let is_own = matches!(self.graph.producer(integers), Some(node) if !matches!(node.op, Op::FakeQuant(_)))
            && self.old.outputs.iter().filter(|output| self.forms[output.index()].contains(&integers)).count() == 1;
        Ok(if is_own && dtype == grid.dtype { integers } else { self.converted(integers, Some(grid.stored_as(dtype))) })
    }

    fn float_node(&mut self, node: &Node) {
        let inputs = node.inputs.iter().map(|&input| self.form(input, None)).collect();
        self.graph.add_node(Node { inputs, ..node.clone() });
    }

    /// Adds `node`, whose operands are new values already, with its float outputs on `grid`.
    pub fn add_on(&mut self, mut node: Node, mut grid: Grid) {
        // A dead layer has so fine a grid that its range ends long before a bound of 1 or 6.
        while !self.plan.target.reaches_bounds(&node.op, grid.scale) {
            match node.op.activation_mut() {
                Some(activation @ Activation::Relu6) => *activation = Activation::Relu,
                Some(activation) => *activation = Activation::None,
                None => grid.scale *= 2.0,
            }
        }
        for output in node.outputs.iter_mut().filter(|output| self.old[**output].dtype == DType::F32) {
            let old = std::mem::replace(output, self.add_like(*output, grid.variable(&self.old[*output])));
            self.forms[old.index()] = vec![*output];
        }
        self.graph.add_node(node);
    }

    fn integer_node(&mut self, node: &Node) -> Attempt<()> {
        let (old, rule) = (self.old, node.op.spec().scales);
        match (&node.op, node.op.weighted()) {
            (Op::FakeQuant(op), _) => return self.fake_quant(node, op),
            (Op::SequenceLstm(_), _) => return self.lstm(node),
            (_, Some(layer)) => return self.layer(node, layer),
            _ => {}
        }
        let operands = activations(old, node);
        let is_table = matches!(node.op, Op::Gather(_) | Op::GatherNd(_)) && old[node.inputs[0]].constant.is_some();
        let meets_integers = operands.clone().any(|(_, input)| self.produced_grid(input).is_some());
        if !meets_integers && !is_table && !self.plan.starts_integers(old, node) {
            return Err(Reason::AmongFloats);
        }
        let own = |(at, input)| {
            self.grid(input).map(|grid| {
                if self.plan.target.has_fault(&node.op, Fault::IgnoresZeroPoint(at)) { grid.symmetric() } else { grid }
            })
        };
        let grids: Vec<Grid> = match rule {
            Scales::Picks => self.shared_grid(node).map(|grid| operands.clone().map(|_| grid).collect())?,
            _ => operands.clone().map(own).collect::<Attempt<_>>()?,
        };
        let output = match rule {
            Scales::Free => self.grid(node.outputs[0])?.at_least(least_scale(&node.op, &grids)),
            Scales::Fixed(..) if self.plan.dtype == DType::I16 => Grid::of_steps(1.0 / 32768.0, 0, DType::I16),
            Scales::Fixed(scale, zero) => Grid { dtype: self.plan.dtype, scale, zero },
            Scales::Orders
                if grids.len() == 2
                    && !INTEGER_KERNELS.compared_steps.contains(&grids[0].scale.max(grids[1].scale)) =>
            {
                return Err(Reason::Operands);
            }
            _ => grids[0],
        };
        let mut node = node.clone();
        operands.zip(grids).for_each(|((at, input), grid)| node.inputs[at] = self.form(input, Some(grid)));
        self.add_on(node, output);
        Ok(())
    }

    /// The operands' own grid if they agree on one that holds the result, since that spares a second rounding.
    fn shared_grid(&self, node: &Node) -> Attempt<Grid> {
        let operands = activations(self.old, node).map(|(_, input)| input);
        let (constants, computed): (Vec<Value>, Vec<Value>) = operands.partition(|&at| self.old[at].constant.is_some());
        let grids = |values: &[Value]| values.iter().map(|&value| self.grid(value)).collect::<Attempt<Vec<Grid>>>();
        let (output, given) = (node.outputs[0], grids(&computed).unwrap_or_default());
        let holds_result = |grid: Grid| match self.plan.seen(output).and_then(|seen| seen.range()) {
            Some(range) => grid.covers(range),
            None => grids(&constants).is_ok_and(|grids| grids.iter().all(|own| grid.covers(own.range()))),
        };
        match given[..] {
            [grid, ref others @ ..]
                if others.iter().all(|&other| other == grid) && (constants.is_empty() || holds_result(grid)) =>
            {
                Ok(grid)
            }
            [] if computed.is_empty() && constants.len() == 1 && !matches!(node.op, Op::Fill(_)) => {
                self.grid(constants[0])
            }
            _ => self.plan.grid(output).map(Ok).unwrap_or_else(|| {
                let ranges = grids(&[constants, computed].concat())?.into_iter().map(Grid::range);
                let whole = ranges.fold([0f32; 2], |[low, high], [least, most]| [low.min(least), high.max(most)]);
                Ok(Grid::spanning(whole, self.plan.dtype))
            }),
        }
    }

    /// Rounds to the trained grid, and cuts off the levels of the dtype that training did not have.
    fn fake_quant(&mut self, node: &Node, op: &tfl::FakeQuant) -> Attempt<()> {
        let grid = Grid::of_steps(op.step, op.most.into(), self.plan.dtype);
        let (mut result, ends) = (self.form(node.inputs[0], Some(grid)), grid.range());
        let cuts: [(Op, i32); 2] = [(tfl::Maximum {}.into(), op.least), (tfl::Minimum {}.into(), op.most)];
        for ((cut, level), end) in cuts.into_iter().zip(ends) {
            if level as f32 * op.step != end {
                let bound = grid.constant(&Tensor::scalar(level as f32 * op.step)).map_err(|_| Reason::Operands)?;
                let (bound, facts) = (self.graph.add_value(bound), grid.variable(&self.graph[result]));
                result = self.graph.add_operator(cut, &[result, bound], facts, &node.origin);
            }
        }
        self.forms[node.outputs[0].index()] = vec![result];
        Ok(())
    }
}

/// The finest scale that the kernel can give from operands on `grids`.
fn least_scale(op: &Op, grids: &[Grid]) -> f32 {
    let coarsest = grids.iter().map(|grid| grid.scale).fold(0.0, f32::max);
    match op {
        Op::Exp(_) | Op::Log(_) | Op::Rsqrt(_) | Op::Sqrt(_) => 0.0,
        Op::Mul(_) | Op::BatchMatMul(_) => grids.iter().map(|grid| grid.scale).product::<f32>() / MOST_GAIN,
        Op::SquaredDifference(_) => coarsest * coarsest / MOST_GAIN,
        _ => coarsest / MOST_GAIN,
    }
}
