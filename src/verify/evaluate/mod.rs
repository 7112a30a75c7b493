//! The verifier's TensorFlow side: each op's `eval`, with no lowering involved.

mod dataflow;
mod float64;
mod lists;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use lists::List;
use rustc_hash::FxHashMap;

use super::constant::reads_only_shapes;
use crate::diagnostic::Diagnostic;
use crate::engine::Trips;
use crate::import::{Edge, Graph, Node, Source, passes_on};
use crate::ir::{Effect, Name};
use crate::kernels::{self, Table};
use crate::legalize::{self, Lookup, Repeated, Structure, Variable};
use crate::tensor::{DType, Tensor, element_count};

/// What the way to a tensor says about how closely another engine can match it.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    /// The precision of the narrowest float type on the way.
    pub epsilon: f64,
    /// Whether a random op lies on the way.
    pub random: bool,
    /// Whether it is known only at run time.
    pub follows_inputs: bool,
    /// Whether its values follow from float64 ones that are known only at run time.
    pub has_float64: bool,
    /// Whether they follow from a comparison of such values.
    pub compares_float64: bool,
}

impl History {
    fn and(self, other: History) -> History {
        History {
            epsilon: self.epsilon.max(other.epsilon),
            random: self.random || other.random,
            follows_inputs: self.follows_inputs || other.follows_inputs,
            has_float64: self.has_float64 || other.has_float64,
            compares_float64: self.compares_float64 || other.compares_float64,
        }
    }

    /// That of a tensor of `dtype` at the end of this way.
    fn ending_in(self, dtype: DType) -> History {
        let has_float64 = self.follows_inputs && matches!(dtype, DType::F64 | DType::C128);
        self.and(History { epsilon: dtype.epsilon().unwrap_or(0.0), has_float64, ..History::default() })
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub tensor: Tensor,
    pub history: History,
}

#[derive(Clone)]
enum Datum {
    Tensor(Tensor),
    /// A broadcast, which is copied out only for an op that needs it so.
    Repeated(Repeated),
    List(Arc<List>),
    /// The handle of a TensorArray, whose elements change in place.
    Array(usize),
    Variable(Arc<Variable>),
    Table(Arc<Lookup>),
}

/// What an edge carries.
#[derive(Clone)]
struct Held {
    datum: Datum,
    history: History,
}

impl Held {
    fn plain(datum: Datum) -> Self {
        Self { datum, history: History::default() }
    }

    fn after(self, history: History) -> Self {
        Self { history: self.history.and(history), ..self }
    }

    /// Its tensor, broadcast to `shape` if there is one.
    fn stretched(self, shape: Option<&Vec<usize>>) -> Result<Self> {
        let (Datum::Tensor(elements), Some(shape)) = (&self.datum, shape) else { return Ok(self) };
        let repeated = Repeated { elements: elements.clone(), shape: shape.clone() };
        let has_copies = elements.len() != element_count(shape)?;
        Ok(Self {
            datum: if has_copies { Datum::Repeated(repeated) } else { Datum::Tensor(repeated.whole()?) },
            ..self
        })
    }
}

/// Is shown each tensor that a node outside all loops and branches computes, with its output number. It may put
/// another in its place.
pub type Watcher<'a> = &'a mut (dyn FnMut(&Node, usize, &mut Tensor) + Send);

fn lent<'a>(watcher: &'a mut Option<Watcher>) -> Option<Watcher<'a>> {
    watcher.as_mut().map(|watch| &mut **watch as Watcher)
}

/// Runs the graphs of one model. Variables keep their values from call to call.
#[derive(Clone)]
pub struct Evaluator<'a> {
    source: &'a Source,
    noise: Option<fastrand::Rng>,
    variables: FxHashMap<Name, Answer>,
    tables: FxHashMap<Name, Arc<Table>>,
    arrays: Vec<List>,
    trips: Trips,
    /// Whether a watcher also sees into loops and branches.
    pub(super) shows_bodies: bool,
    /// The first sign that float32 cannot stand for the model's float64.
    pub(super) doubt: Option<String>,
}

fn at_node(error: anyhow::Error, node: &Node) -> anyhow::Error {
    Diagnostic::from_error("op-failed", error).at_node(&node.name).into()
}

fn truth(x: &Tensor) -> Result<bool> {
    Ok(match x.dtype() {
        _ if x.rank() > 0 => !x.is_empty(),
        DType::Str => *x != Tensor::zeros(DType::Str, &[])?,
        _ => x.to_float()? != 0.0,
    })
}

impl<'a> Evaluator<'a> {
    pub fn new(source: &'a Source) -> Self {
        let (variables, tables, arrays, trips) = Default::default();
        Self { source, noise: None, variables, tables, arrays, trips, shows_bodies: false, doubt: None }
    }

    /// One that disturbs every float by a few roundings, which shows the results that hang on rounding.
    pub fn noisy(source: &'a Source, seed: u64) -> Self {
        Self { noise: Some(fastrand::Rng::with_seed(seed)), ..Self::new(source) }
    }

    pub fn call(&mut self, graph: &Graph, inputs: &[Tensor], mut watcher: Option<Watcher>) -> Result<Vec<Answer>> {
        let (wanted, given) = (graph.inputs.len(), inputs.len());
        ensure!(given == wanted, "the graph takes {wanted} inputs, not {given}");
        (self.arrays, self.trips) = Default::default();
        let mut arguments = Vec::new();
        for (node, input) in graph.nodes.iter().zip(inputs) {
            // Noise on an input would pass for what narrowed float64 loses of it.
            let spared = if self.source.narrows_float64 { std::slice::from_ref(input) } else { &[] };
            arguments.push(self.computed(
                input.clone(),
                spared,
                History { follows_inputs: true, ..History::default() },
            )?);
            watcher.iter_mut().for_each(|watch| watch(node, 0, &mut input.clone()));
        }
        self.run(graph, &arguments, watcher)?.iter().map(|output| self.read(output)).collect()
    }

    /// The tensor that an edge carries, or that a variable holds now.
    fn read(&self, held: &Held) -> Result<Answer> {
        let answer = match &held.datum {
            Datum::Tensor(tensor) => return Ok(Answer { tensor: tensor.clone(), history: held.history }),
            Datum::Repeated(repeated) => return Ok(Answer { tensor: repeated.whole()?, history: held.history }),
            Datum::Variable(variable) => self.variables.get(&variable.name).cloned().unwrap_or_else(|| Answer {
                tensor: variable.start.clone(),
                history: History::default().ending_in(variable.start.dtype()),
            }),
            _ => bail!("a list or a table stands where a tensor is needed"),
        };
        Ok(Answer { history: answer.history.and(held.history), ..answer })
    }

    fn run(&mut self, graph: &Graph, arguments: &[Held], mut watcher: Option<Watcher>) -> Result<Vec<Held>> {
        if graph.has_dataflow() {
            return self.run_dataflow(graph, arguments, watcher);
        }
        let mut last_reader: Vec<usize> = (0..graph.nodes.len()).collect();
        for (at, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|edge| last_reader[edge.node] = at);
        }
        graph.outputs.iter().for_each(|edge| last_reader[edge.node] = usize::MAX);

        let mut held: Vec<Vec<Held>> = arguments.iter().map(|argument| vec![argument.clone()]).collect();
        let read = |held: &[Vec<Held>], edges: &[Edge]| -> Result<Vec<Held>> {
            let missing = |edge: &Edge| format!("`{}` has no output {}", graph.nodes[edge.node].name, edge.output);
            edges.iter().map(|edge| held[edge.node].get(edge.output).cloned().with_context(|| missing(edge))).collect()
        };
        for (at, node) in graph.nodes.iter().enumerate().skip(arguments.len()) {
            let outputs = read(&held, &node.inputs).and_then(|inputs| self.run_node(node, &inputs, lent(&mut watcher)));
            held.push(outputs.map_err(|error| at_node(error, node))?);
            node.inputs.iter().filter(|edge| last_reader[edge.node] == at).for_each(|edge| held[edge.node].clear());
        }
        read(&held, &graph.outputs)
    }

    fn run_node(&mut self, node: &Node, inputs: &[Held], mut watcher: Option<Watcher>) -> Result<Vec<Held>> {
        let inner = lent(&mut watcher).filter(|_| self.shows_bodies);
        let mut outputs = if passes_on(&node.op) { inputs.to_vec() } else { self.evaluate(node, inputs, inner)? };
        if let Some(watch) = watcher {
            for (output, held) in outputs.iter_mut().enumerate() {
                if let Datum::Tensor(tensor) = &mut held.datum {
                    watch(node, output, tensor);
                }
            }
        }
        Ok(outputs)
    }

    fn evaluate(&mut self, node: &Node, inputs: &[Held], watcher: Option<Watcher>) -> Result<Vec<Held>> {
        let row = legalize::find(&node.op).with_context(|| format!("the op `{}` cannot be evaluated", node.op))?;
        let op = row.read_node(node, self.source)?;
        if let Some(structure) = op.structure() {
            return self.run_structure(node, structure, inputs, watcher);
        }
        let mut shape = None;
        let operand = |input: &Held| match &input.datum {
            Datum::Repeated(repeated) if row.broadcasts => {
                shape = Some(repeated.shape.clone());
                Ok(Answer { tensor: repeated.elements.clone(), history: input.history })
            }
            _ => self.read(input),
        };
        let operands: Vec<Answer> = inputs.iter().map(operand).collect::<Result<_>>()?;
        let own = History {
            random: row.effect == Effect::Varies,
            follows_inputs: row.effect != Effect::Pure,
            ..History::default()
        };
        let mut history = operands.iter().fold(own, |history, operand| history.and(operand.history));
        let takes_float64 = operands.iter().any(|operand| operand.tensor.dtype() == DType::F64);
        if takes_float64 {
            self.doubt_constants(node, &operands);
        }
        let operands: Vec<Tensor> = operands.into_iter().map(|operand| operand.tensor).collect();
        let failure = || format!("{} fails", node.op);
        let results = match op.eval_repeated(&operands).with_context(failure)? {
            Some(repeated) => {
                shape = Some(repeated.shape);
                vec![repeated.elements]
            }
            None => op.eval(&operands).with_context(failure)?,
        };
        history.compares_float64 |= takes_float64 && results.iter().any(|result| result.dtype() == DType::Bool);
        if history.has_float64 && reads_only_shapes(&node.op) {
            history = History { has_float64: false, compares_float64: false, ..history };
        }
        let results =
            results.into_iter().map(|tensor| self.computed(tensor, &operands, history)?.stretched(shape.as_ref()));
        let results: Vec<Held> = results.collect::<Result<_>>()?;
        if row.effect != Effect::Writes {
            return Ok(results);
        }
        for (target, result) in inputs.iter().zip(&results) {
            let (Datum::Variable(variable), value) = (&target.datum, self.read(result)?) else {
                bail!("the input is no variable")
            };
            let fits = !variable.has_fixed_shape || value.tensor.shape() == variable.start.shape();
            ensure!(fits, "the variable is {}, but is given {}", variable.start, value.tensor);
            self.variables.insert(variable.name.clone(), value);
        }
        Ok(inputs.iter().take(1).cloned().collect())
    }

    fn run_structure(
        &mut self,
        node: &Node,
        structure: &Structure,
        inputs: &[Held],
        watcher: Option<Watcher>,
    ) -> Result<Vec<Held>> {
        let data = match (structure, inputs, &node.bodies[..]) {
            (Structure::If | Structure::Case, [selector, arguments @ ..], [.., last]) => {
                let selector = self.read(selector)?;
                let index = match structure {
                    Structure::If => i64::from(!truth(&selector.tensor)?),
                    _ => selector.tensor.to_int()?,
                };
                let branch = usize::try_from(index).ok().and_then(|index| node.bodies.get(index)).unwrap_or(last);
                return Ok(self
                    .run(branch, arguments, watcher)?
                    .into_iter()
                    .map(|held| held.after(selector.history))
                    .collect());
            }
            (Structure::While, _, [condition, body]) => {
                return self.run_loop(node, condition, body, inputs.to_vec(), watcher);
            }
            (Structure::List(op), ..) => self.list_op(op, inputs)?,
            (Structure::Variable(variable), ..) => vec![Datum::Variable(variable.clone())],
            (Structure::Table(table), ..) => vec![Datum::Table(table.clone())],
            (Structure::Find, [table, keys, default], _) => {
                vec![Datum::Tensor(self.table(table)?.find(&self.read(keys)?.tensor, &self.read(default)?.tensor)?)]
            }
            (Structure::TableSize, [table], _) => vec![Datum::Tensor(Tensor::scalar(self.table(table)?.size() as i64))],
            _ => bail!("the node has the wrong inputs"),
        };
        let history = inputs.iter().fold(History::default(), |history, input| history.and(input.history));
        Ok(data.into_iter().map(|datum| Held { datum, history }).collect())
    }

    fn run_loop(
        &mut self,
        node: &Node,
        condition: &Graph,
        body: &Graph,
        mut carried: Vec<Held>,
        mut watcher: Option<Watcher>,
    ) -> Result<Vec<Held>> {
        loop {
            let verdict = self.run(condition, &carried, None)?;
            let verdict = self.read(verdict.first().context("a loop's condition gives nothing")?)?;
            self.doubt_loop(node, &verdict);
            carried = carried.into_iter().map(|held| held.after(verdict.history)).collect();
            if !truth(&verdict.tensor)? {
                return Ok(carried);
            }
            self.trips.count_one()?;
            carried = self.run(body, &carried, lent(&mut watcher))?;
        }
    }

    fn table(&mut self, held: &Held) -> Result<Arc<Table>> {
        let Datum::Table(lookup) = &held.datum else { bail!("the input is not a table") };
        if let Some(table) = self.tables.get(&lookup.name) {
            return Ok(table.clone());
        }
        let table = Arc::new(Table::new(&lookup.keys, &lookup.values)?);
        self.tables.insert(lookup.name.clone(), table.clone());
        Ok(table)
    }

    fn computed(&mut self, mut tensor: Tensor, operands: &[Tensor], history: History) -> Result<Held> {
        let is_passed_on = operands.iter().any(|operand| operand.bytes().as_ptr() == tensor.bytes().as_ptr());
        if let Some(rng) = self.noise.as_mut().filter(|_| tensor.dtype().is_float() && !is_passed_on) {
            tensor = disturbed(&tensor, rng)?;
        }
        Ok(Held { history: history.ending_in(tensor.dtype()), datum: Datum::Tensor(tensor) })
    }
}

fn disturbed(tensor: &Tensor, rng: &mut fastrand::Rng) -> Result<Tensor> {
    let mut values = tensor.to_floats()?;
    // Whole numbers, such as a floor's results, are exact on both sides. From 2^23 on, rounding makes any float32 one.
    let is_rounded = |value: &f64| tensor.dtype() == DType::F32 && value.abs() >= 1.0 / f64::from(f32::EPSILON);
    let are_whole = values.iter().all(|value| value.fract() == 0.0);
    let reach = 2.0 * tensor.dtype().epsilon().unwrap_or(0.0);
    values
        .iter_mut()
        .filter(|value| !are_whole || is_rounded(value))
        .for_each(|value| *value *= 1.0 + reach * (2.0 * rng.f64() - 1.0));
    kernels::from_floats(tensor.dtype(), tensor.shape(), values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_spares_whole_numbers_unless_rounding_made_them_so() {
        let moves = |value: f32| {
            let tensor = Tensor::vector(vec![value; 16]);
            disturbed(&tensor, &mut fastrand::Rng::with_seed(0)).unwrap() != tensor
        };
        assert_eq!([0.5, 3.0, 8_000_000.0, 9_000_000.0].map(moves), [true, false, false, true]);
        let masked = disturbed(&Tensor::vector(vec![2f32, -1e9]), &mut fastrand::Rng::with_seed(0)).unwrap();
        assert_eq!(masked.to_floats().unwrap()[0], 2.0);
    }
}
