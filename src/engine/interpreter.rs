//! Runs a graph's nodes in order, with its branches, loops, variables and tables, on any [`Backend`].

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Engine, Trips, Watcher, check_inputs, quantized};
use crate::diagnostic::Diagnostic;
use crate::ir::{Constant, Graph, Name, Node, Op, Subgraph, Value, tfl};
use crate::kernels::Table;
use crate::tensor::Tensor;

/// A device that holds tensors and runs the operators that have no subgraph and no state.
pub trait Backend: Send {
    /// A tensor on the device. It is cheap to clone and never changes.
    type Handle: Clone + Send;

    fn upload(&mut self, tensor: &Tensor) -> Result<Self::Handle>;

    /// Is called each time that a constant is read, so once a trip in a loop.
    fn constant(&mut self, constant: &Constant) -> Result<Self::Handle> {
        self.upload(constant.tensor())
    }

    fn download(&mut self, handle: &Self::Handle) -> Result<Tensor>;

    fn run(&mut self, graph: &Graph, node: &Node, operands: &[Self::Handle]) -> Result<Vec<Self::Handle>>;

    /// The same, where the backend may reuse the memory of an operand that nothing else holds.
    fn run_owned(&mut self, graph: &Graph, node: &Node, operands: Vec<Self::Handle>) -> Result<Vec<Self::Handle>> {
        self.run(graph, node, &operands)
    }

    /// Where the calls so far have run, for the summary.
    fn describe(&self) -> String;

    fn take_notes(&mut self) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Clone)]
enum Held<H> {
    Data(H),
    Variable(VariableName),
    Table(i32),
}

/// The container and the shared name.
type VariableName = (String, String);

impl<H> Held<H> {
    fn into_data(self) -> Result<H> {
        let Self::Data(handle) = self else { bail!("a resource stands where a tensor is needed") };
        Ok(handle)
    }
}

pub struct Interpreter<B: Backend> {
    backend: B,
    variables: FxHashMap<VariableName, B::Handle>,
    tables: FxHashMap<i32, Table>,
    /// The last output and cell of each LSTM that keeps them, by its name.
    lstm_states: FxHashMap<Name, Vec<Tensor>>,
    initialized: FxHashSet<Subgraph>,
    trips: Trips,
}

/// Whether an LSTM's state tensors are not written anew before it, as in the files of TensorFlow's converter.
fn keeps_state(graph: &Graph, lstm: &Node) -> bool {
    lstm.inputs[tfl::SequenceLstm::STATES]
        .iter()
        .any(|&state| state != Value::ABSENT && graph[state].constant.is_some())
}

type Helds<B> = Vec<Held<<B as Backend>::Handle>>;

impl<B: Backend> Engine for Interpreter<B> {
    fn call(&mut self, graph: &Graph, inputs: &[Tensor], watcher: Option<Watcher>) -> Result<Vec<Tensor>> {
        check_inputs(graph, inputs)?;
        self.trips = Trips::default();
        let inputs = inputs.iter().map(|input| self.backend.upload(input).map(Held::Data)).collect::<Result<_>>()?;
        self.run_graph(graph, inputs, watcher)?.iter().map(|output| self.tensor(output)).collect()
    }

    fn reset(&mut self) {
        (self.variables, self.tables, self.lstm_states, self.initialized) = Default::default();
    }

    fn describe(&self) -> String {
        self.backend.describe()
    }

    fn take_notes(&mut self) -> Vec<String> {
        self.backend.take_notes()
    }
}

impl<B: Backend> Interpreter<B> {
    pub fn new(backend: B) -> Self {
        let (variables, tables, lstm_states, initialized, trips) = Default::default();
        Self { backend, variables, tables, lstm_states, initialized, trips }
    }

    fn tensor(&mut self, held: &Held<B::Handle>) -> Result<Tensor> {
        self.backend.download(&held.clone().into_data()?)
    }

    /// The watcher sees the nodes of this graph alone.
    fn run_graph(&mut self, graph: &Graph, inputs: Helds<B>, mut watcher: Option<Watcher>) -> Result<Helds<B>> {
        ensure!(inputs.len() == graph.inputs.len(), "a subgraph is given the wrong number of operands");
        let (mut held, mut reads_left) = (vec![None; graph.value_count()], graph.use_counts());
        graph.inputs.iter().zip(inputs).for_each(|(input, given)| held[input.index()] = Some(given));
        let mut read = |backend: &mut B, held: &mut [Option<Held<B::Handle>>], values: &[Value]| -> Result<Helds<B>> {
            let one = |&value: &Value| {
                reads_left[value.index()] -= 1;
                let slot = &mut held[value.index()];
                match (if reads_left[value.index()] == 0 { slot.take() } else { slot.clone() }, &graph[value].constant)
                {
                    (Some(found), _) => Ok(found),
                    (None, Some(constant)) => backend.constant(constant).map(Held::Data),
                    (None, None) => bail!("a tensor is read before it is written"),
                }
            };
            values.iter().map(one).collect()
        };
        for node in graph.nodes() {
            let operands = read(&mut self.backend, &mut held, &node.inputs)?;
            let results = self.run_node(graph, node, operands);
            let results =
                results.map_err(|error| Diagnostic::from_error("operator-failed", error).at_node(&node.origin))?;
            for (&output, result) in node.outputs.iter().zip(results) {
                if let (Some(watch), Held::Data(handle)) = (&mut watcher, &result) {
                    watch(node, output, &self.backend.download(handle)?);
                }
                held[output.index()] = Some(result);
            }
        }
        read(&mut self.backend, &mut held, &graph.outputs)
    }

    fn holds(&mut self, condition: &Held<B::Handle>) -> Result<bool> {
        let [holds] = self.tensor(condition)?.values::<bool>()?[..] else { bail!("a condition must be one bool") };
        Ok(holds)
    }

    fn run_loop(&mut self, op: &tfl::While, mut carried: Helds<B>) -> Result<Helds<B>> {
        loop {
            let verdict = self.run_graph(&op.condition, carried.clone(), None)?;
            if !self.holds(verdict.first().context("a loop's condition gives nothing")?)? {
                return Ok(carried);
            }
            self.trips.count_one()?;
            carried = self.run_graph(&op.body, carried, None)?;
        }
    }

    fn table(&self, id: i32) -> Result<&Table> {
        self.tables.get(&id).context("a table is read before it is filled")
    }

    fn run_keeping_state(&mut self, op: &tfl::SequenceLstm, node: &Node, mut inputs: Vec<Tensor>) -> Result<Tensor> {
        let starts = &mut inputs[tfl::SequenceLstm::STATES];
        let kept = self.lstm_states.entry(node.origin.clone()).or_insert_with(|| starts.to_vec());
        starts.clone_from_slice(kept);
        op.run_with(&inputs, &mut |output, cell| {
            *kept = vec![output.clone(), cell.clone()];
            Ok(output.clone())
        })
    }

    fn run_node(&mut self, graph: &Graph, node: &Node, operands: Helds<B>) -> Result<Helds<B>> {
        let result = match (&node.op, &operands[..]) {
            (Op::If(op), [condition, rest @ ..]) => {
                let branch = if self.holds(condition)? { &op.then } else { &op.otherwise };
                return self.run_graph(branch, rest.to_vec(), None);
            }
            (Op::While(op), _) => return self.run_loop(op, operands),
            (Op::CallOnce(op), _) if self.initialized.insert(op.initializer.clone()) => {
                return self.run_graph(&op.initializer, operands, None);
            }
            (Op::CallOnce(_), _) => None,
            (Op::VarHandle(op), _) => Some(Held::Variable((op.container.clone(), op.shared_name.clone()))),
            (Op::ReadVariable(_), [Held::Variable(name)]) => {
                Some(Held::Data(self.variables.get(name).context("a variable is read before it is written")?.clone()))
            }
            (Op::AssignVariable(_), [Held::Variable(name), Held::Data(value)]) => {
                self.variables.insert(name.clone(), value.clone());
                None
            }
            (Op::Hashtable(op), _) => Some(Held::Table(op.id)),
            (Op::HashtableImport(_), [Held::Table(id), keys, values]) => {
                let table = Table::new(&self.tensor(keys)?, &self.tensor(values)?)?;
                self.tables.entry(*id).or_insert(table);
                None
            }
            (Op::HashtableFind(_), [Held::Table(id), keys, default]) => {
                let (keys, default) = (self.tensor(keys)?, self.tensor(default)?);
                let found = self.table(*id)?.find(&keys, &default)?;
                Some(Held::Data(self.backend.upload(&found)?))
            }
            (Op::HashtableSize(_), [Held::Table(id)]) => {
                let size = Tensor::vector(vec![self.table(*id)?.size() as i64]);
                Some(Held::Data(self.backend.upload(&size)?))
            }
            (Op::SequenceLstm(op), _) if keeps_state(graph, node) => {
                let inputs = operands.iter().map(|operand| self.tensor(operand)).collect::<Result<_>>()?;
                let result = self.run_keeping_state(op, node, inputs)?;
                Some(Held::Data(self.backend.upload(&result)?))
            }
            _ => {
                let operands: Vec<B::Handle> = operands.into_iter().map(Held::into_data).collect::<Result<_>>()?;
                let results = match quantized::applies_to(graph, node) {
                    true => quantized::run(&mut self.backend, graph, node, &operands)?,
                    false => self.backend.run_owned(graph, node, operands)?,
                };
                return Ok(results.into_iter().map(Held::Data).collect());
            }
        };
        Ok(result.into_iter().collect())
    }
}
