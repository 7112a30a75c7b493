//! Lowers a TensorFlow graph, node by node. A node that fails poisons its users, so one run finds every fault, and
//! a fault that no output depends on does no harm.

use anyhow::{Context, Result, bail};
use smallvec::{SmallVec, smallvec};

use super::faults::{Cause, Fault, Faults};
use super::flow::{self, Item, Resources, Scope};
use super::{Op, Structure, TfOp, find, foreign, gradients};
use crate::diagnostic::{Diagnostic, Diagnostics, join};
use crate::import::{Edge, Fallbacks, Graph, Node, Source, passes_on};
use crate::ir::{self, Builder, Effect, Type, Value, Values};
use crate::kernels::{self, Detection};
use crate::tensor::Tensor;

/// A loop's body is lowered several times, so deeply nested loops could take for ever.
const MAX_LOWERED_NODES: usize = 10_000_000;

/// Every variable starts out as a constant. The model is lowered again whenever that proves wrong for some.
pub fn lower_model(source: &Source) -> Result<ir::Model> {
    let mut lowering = Lowering::new(source, false);
    loop {
        let written = lowering.resources.written_count();
        let (mut model, mut found) = (ir::Model::default(), Diagnostics::default());
        for signature in &source.signatures {
            match lowering.entry_point(&signature.graph) {
                Ok(graph) => model.signatures.push(ir::Signature {
                    key: signature.key.clone(),
                    inputs: signature.inputs.clone(),
                    outputs: signature.outputs.clone(),
                    graph,
                }),
                Err(more) => found.absorb(more),
            }
        }
        if lowering.resources.written_count() == written {
            found.into_result()?;
            return lowering.resources.initialize(model);
        }
    }
}

/// The type of a graph's only output, if it can be worked out.
pub fn output_type(graph: &Graph) -> Option<Type> {
    let lowered = Lowering::new(&Source::default(), true).entry_point(graph).ok()?;
    Some(lowered[*lowered.outputs.first()?].ty.clone())
}

pub type Items = SmallVec<[Item; 1]>;

/// What the graphs of one model share while they are lowered.
pub struct Lowering<'a> {
    source: &'a Source,
    /// Whether a value of the right type may stand in for an op that has no lowering.
    types_only: bool,
    pub faults: Faults,
    pub resources: Resources,
    lowered_nodes: usize,
}

impl<'a> Lowering<'a> {
    fn new(source: &'a Source, types_only: bool) -> Self {
        Self { source, types_only, faults: Faults::default(), resources: Resources::default(), lowered_nodes: 0 }
    }

    fn entry_point(&mut self, graph: &Graph) -> Result<ir::Graph, Diagnostics> {
        let mut scope = Scope::default();
        let inputs: Vec<Item> = graph.inputs.iter().map(|ty| Item::Tensor(scope.builder.input(ty.clone()))).collect();
        let outputs = self.graph(&mut scope, graph, &inputs).and_then(|outputs| {
            let causes = outputs.iter().filter_map(Item::poison).chain(scope.failed_writes.clone());
            if let Some(cause) = self.faults.join(causes) {
                bail!(self.faults.report(cause));
            }
            outputs.iter().map(|output| self.resources.value(&mut scope, output)).collect()
        });
        Ok(scope.builder.finish(outputs.map_err(|error| Diagnostics::from_error("unknown-output", error))?))
    }

    /// Emits `graph` on `arguments`, and gives its outputs.
    pub fn graph(&mut self, scope: &mut Scope, graph: &Graph, arguments: &[Item]) -> Result<Vec<Item>> {
        self.lowered_nodes += graph.nodes.len();
        if self.lowered_nodes > MAX_LOWERED_NODES {
            bail!(Diagnostic::new("too-large", "the model's loops are nested too deeply").help("flatten some of them"));
        }
        let graph = &*gradients::with_known_ranks(graph);
        let recovered = graph.has_dataflow().then(|| flow::recover(graph)).transpose()?;
        let (graph, order) = match &recovered {
            Some((graph, order)) => (graph, order.clone()),
            None => (graph, (0..graph.nodes.len()).collect()),
        };
        let mut outcomes: Vec<Result<Items, Cause>> = vec![Ok(Items::new()); graph.nodes.len()];
        let item = |outcomes: &[Result<Items, Cause>], edge: &Edge| match &outcomes[edge.node] {
            Ok(outputs) => outputs.get(edge.output).cloned().with_context(|| {
                let Node { name, op, .. } = &graph.nodes[edge.node];
                format!("`{name}` ({op}) has no output {} that can be converted", edge.output)
            }),
            Err(cause) => Ok(Item::Poison(*cause)),
        };
        for at in order {
            let node = &graph.nodes[at];
            let inputs: Result<Vec<Item>> = node.inputs.iter().map(|edge| item(&outcomes, edge)).collect();
            outcomes[at] = match (arguments.get(at), inputs) {
                (Some(argument), _) => Ok(smallvec![argument.clone()]),
                (None, Ok(inputs)) => self
                    .node_or_fallback(scope, node, &inputs)
                    .map_err(|error| self.blame(scope, graph, node, &inputs, error)),
                (None, Err(error)) => Err(self.blame(scope, graph, node, &[], Failure::Error(error))),
            };
            for (output, item) in outcomes[at].iter().flatten().enumerate() {
                if let Item::Tensor(value) = item {
                    scope.builder.offer_name(*value, || node.tensor_name(output));
                }
            }
            scope.failed_writes.extend(outcomes[at].as_ref().err().filter(|_| node.writes));
        }
        graph.outputs.iter().map(|edge| item(&outcomes, edge)).collect()
    }

    fn node_or_fallback(&mut self, scope: &mut Scope, node: &Node, inputs: &[Item]) -> Result<Items, Failure> {
        let Fallbacks { custom, flex, detection } = self.source.fallbacks;
        let stays_custom =
            detection && &*node.op == Detection::NAME && inputs.iter().all(|input| input.poison().is_none());
        let lowered = if stays_custom { Err(Failure::Unsupported) } else { self.node(scope, node, inputs) };
        lowered.or_else(|failure| {
            // A custom operator is for an op that we lack. Flex also takes the forms of an op that we refuse.
            let custom = stays_custom || custom && matches!(failure, Failure::Unsupported);
            let allowed = Fallbacks { custom, flex, detection };
            if node.foreign.is_none() || inputs.iter().any(|input| input.poison().is_some()) {
                return Err(failure);
            }
            let values: Result<Values> = inputs.iter().map(|input| self.resources.value(scope, input)).collect();
            scope.builder.set_origin(node.name.clone());
            let outputs = values.ok().and_then(|values| foreign::emit(&mut scope.builder, node, &values, allowed));
            Ok(outputs.ok_or(failure)?.map_err(Failure::Error)?.into_iter().map(Item::Tensor).collect())
        })
    }

    fn node(&mut self, scope: &mut Scope, node: &Node, inputs: &[Item]) -> Result<Items, Failure> {
        if passes_on(&node.op) && !inputs.is_empty() {
            return Ok(inputs.into());
        }
        let row = find(&node.op).ok_or(Failure::Unsupported)?;
        let explain = |error| if row.lowers { Failure::Error(error) } else { Failure::Unsupported };
        let op = row.read_node(node, self.source).map_err(explain)?;
        // A branch or loop may not need all that it is given.
        let required = match op.structure() {
            Some(Structure::While) => 0,
            Some(Structure::If | Structure::Case) => 1,
            _ => inputs.len(),
        };
        if inputs.iter().take(required).any(|input| input.poison().is_some()) {
            return Err(if row.lowers { Failure::Poisoned } else { Failure::Unsupported });
        }
        scope.builder.set_origin(node.name.clone());
        match op.structure() {
            Some(structure) => flow::lower(self, scope, node, structure, inputs),
            None => self.function_of_tensors(scope, row, &*op, inputs),
        }
        .map_err(explain)
    }

    fn function_of_tensors(&mut self, scope: &mut Scope, row: &TfOp, op: &dyn Op, inputs: &[Item]) -> Result<Items> {
        let values: Values = inputs.iter().map(|input| self.resources.value(scope, input)).collect::<Result<_>>()?;
        let outputs = self.lower_or_fold(&mut scope.builder, row, op, &values)?;
        if row.effect != Effect::Writes {
            return Ok(outputs.into_iter().map(Item::Tensor).collect());
        }
        inputs.iter().zip(outputs).try_for_each(|(variable, value)| self.resources.assign(scope, variable, value))?;
        Ok(inputs.iter().take(1).cloned().collect())
    }

    fn lower_or_fold(&self, b: &mut Builder, row: &TfOp, op: &dyn Op, inputs: &[Value]) -> Result<Values> {
        op.lower(b, inputs).or_else(|error| {
            let constants: Option<Vec<Tensor>> = inputs.iter().map(|&input| b[input].tensor().cloned()).collect();
            let folded = constants
                .filter(|_| row.effect == Effect::Pure)
                .and_then(|all| kernels::portably(|| op.eval(&all)).ok());
            match folded {
                Some(outputs) => Ok(outputs.into_iter().map(|output| b.constant(output)).collect()),
                None if self.types_only && row.keeps_type && !inputs.is_empty() => {
                    Ok(Values::from_slice(&[b.input(b[inputs[0]].ty.clone())]))
                }
                None => Err(error),
            }
        })
    }

    fn blame(&mut self, scope: &Scope, graph: &Graph, node: &Node, inputs: &[Item], failure: Failure) -> Cause {
        let behind = inputs.iter().filter_map(Item::poison).collect();
        let error = match failure {
            Failure::Poisoned => return self.faults.add(None, behind),
            Failure::Unsupported => None,
            Failure::Error(error) => Some(error),
        };
        let input_name = |edge: &Edge| graph.nodes[edge.node].tensor_name(edge.output);
        let facts = |at: usize| match inputs.get(at) {
            Some(&Item::Tensor(value)) => Some(&scope.builder[value]),
            _ => None,
        };
        let operand = |(at, edge): (usize, &Edge)| match facts(at) {
            Some(facts) => format!("{}: {}", input_name(edge), facts.ty),
            None => input_name(edge).to_string(),
        };
        let operands = || node.inputs.iter().enumerate();
        let computed = operands().filter(|(at, _)| facts(*at).is_some_and(|facts| facts.constant.is_none()));
        let fault = Fault {
            excerpt: Some(format!("{} = {}({})", node.name, node.op, join(operands().take(8).map(operand), ", "))),
            cut_points: computed.map(|(_, edge)| input_name(edge)).collect(),
            ..Fault::new(node, error)
        };
        self.faults.add(Some(fault), behind)
    }
}

enum Failure {
    /// The op itself is what we lack.
    Unsupported,
    /// An input is missing because of a fault further up.
    Poisoned,
    Error(anyhow::Error),
}
