//! Builds graphs. Each operator is checked, typed, folded if it is constant, and merged with an equal one.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::constant::Arithmetic;
use super::{Activation, Constant, Dim, Effect, Elements, Facts, Graph, Name, Node, Op, Type, Value, Values, elements};
use crate::diagnostic::Diagnostic;
use crate::kernels::{self, Quantization};
use crate::tensor::{MAX_ELEMENTS, MAX_RANK, Tensor};

/// Folding may always make this many elements, and more only in proportion to its operands.
const FOLD_ALLOWANCE: usize = 1 << 14;
const FOLD_GROWTH: usize = 4;
/// Nor does it add more elements than this, or a chain of folds could grow a few bytes without bound.
const MOST_ADDED_BY_FOLD: usize = 1 << 24;

/// Emits a node of an old graph on new operands, and gives its new outputs.
type Emit<'a> = &'a mut dyn FnMut(&mut Builder, &Node, &[Value]) -> Result<Values>;

/// Reads like the graph built so far: `builder[value]` gives a value's [`Facts`].
#[derive(Clone, Default)]
pub struct Builder {
    graph: Graph,
    origin: Name,
    /// The quantized operator that is being replayed, and the types that were chosen for its results.
    replayed: Option<(Op, Vec<Type>)>,
    // These two grow with the graph. Entries kept in order are filled and freed without leaving the cache.
    constants: IndexMap<(Constant, Option<Arc<Quantization>>), Value, FxBuildHasher>,
    emitted: IndexMap<(Op, Values), Values, FxBuildHasher>,
    shape_tensors: FxHashMap<(Type, Elements), Value>,
    /// The last error that it gave, in a build with debug assertions.
    failure: Option<String>,
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Builder {
    /// Goes on from a finished graph, whose values stay valid. New operators are not merged with its old ones.
    pub fn resume(graph: Graph) -> Self {
        Self { graph, ..Self::default() }
    }

    pub fn input(&mut self, ty: Type) -> Value {
        self.input_like(&ty.into())
    }

    /// An input that always equals a value of another graph, whose type and known elements it keeps.
    pub fn input_like(&mut self, facts: &Facts) -> Value {
        let value = self.graph.add_value(Facts { constant: None, ..facts.clone() });
        self.graph.inputs.push(value);
        value
    }

    pub fn constant(&mut self, constant: impl Into<Constant>) -> Value {
        self.scaled_constant(constant.into(), None)
    }

    fn scaled_constant(&mut self, constant: Constant, quantization: Option<Arc<Quantization>>) -> Value {
        *self.constants.entry((constant, quantization)).or_insert_with_key(|(constant, quantization)| {
            let mut facts = Facts::from(constant.clone());
            facts.ty.quantization.clone_from(quantization);
            self.graph.add_value(facts)
        })
    }

    /// Names the TensorFlow node that the next operators come from.
    pub fn set_origin(&mut self, origin: Name) {
        self.origin = origin;
    }

    pub fn origin(&self) -> &Name {
        &self.origin
    }

    /// See [`Graph::offer_name`].
    pub fn offer_name(&mut self, value: Value, name: impl FnOnce() -> Name) {
        self.graph.offer_name(value, name);
    }

    /// Emits an operator and gives its first output.
    pub fn emit(&mut self, op: impl Into<Op>, inputs: impl AsRef<[Value]>) -> Result<Value> {
        Ok(self.emit_all(op, inputs)?[0])
    }

    pub fn emit_all(&mut self, op: impl Into<Op>, inputs: impl AsRef<[Value]>) -> Result<Values> {
        let key = (op.into(), Values::from_slice(inputs.as_ref()));
        // Folding would undo quantization, and equal operators may differ in the scales of their results.
        if key.0.effect() != Effect::Pure || key.0.is_quantized(&self.facts(&key.1)) {
            return self.emit_as_is(key.0, &key.1);
        }
        if let Some(outputs) = self.emitted.get(&key) {
            return Ok(outputs.clone());
        }
        let (op, inputs) = &key;
        let types = self
            .infer(op, inputs)
            .inspect_err(|error| self.failure = cfg!(debug_assertions).then(|| error.to_string()))?;
        let outputs = match self.fold(op, inputs, &types)? {
            Some(constants) => constants.into_iter().map(|constant| self.constant(constant)).collect(),
            None => self.add_tracking_elements(op, inputs, types)?,
        };
        self.emitted.insert(key, outputs.clone());
        Ok(outputs)
    }

    /// An error that a caller may have taken for an answer. Only a build with debug assertions keeps one.
    pub fn take_failure(&mut self) -> Option<String> {
        self.failure.take()
    }

    /// Emits an operator that is neither folded nor merged.
    pub fn emit_as_is(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Values> {
        let op = op.into();
        let types = self.infer(&op, inputs)?;
        Ok(self.add_node(op, inputs, types.into_iter().map(Facts::from)))
    }

    fn infer(&self, op: &Op, inputs: &[Value]) -> Result<Vec<Type>> {
        let chosen = self.replayed.as_ref().filter(|(replayed, _)| replayed == op).map(|(_, types)| &types[..]);
        let types = op.infer(&self.facts(inputs), chosen)?;
        for ty in &types {
            ensure!(ty.rank() <= MAX_RANK, "a tensor has rank {}; the limit is {MAX_RANK}", ty.rank());
            let mut known = ty.shape.iter().filter_map(Dim::known);
            ensure!(known.clone().all(|size| size >= 0), "the result {ty} has a negative size");
            let count = known.try_fold(1usize, |count, size| count.checked_mul(size.max(1) as usize));
            let fits = count.is_some_and(|count| count <= MAX_ELEMENTS);
            ensure!(fits, "the result {ty} is past the limit of {MAX_ELEMENTS} elements");
        }
        Ok(types)
    }

    fn fold(&self, op: &Op, inputs: &[Value], types: &[Type]) -> Result<Option<Vec<Constant>>> {
        if let [ty] = types
            && ty.shape.contains(&Dim::Known(0))
            && let Some(shape) = ty.fixed_shape()
        {
            return Ok(Some(vec![Tensor::zeros(ty.dtype, &shape)?.into()]));
        }
        let constants: Option<Vec<&Constant>> = inputs.iter().map(|&input| self[input].constant.as_ref()).collect();
        let Some(constants) = constants.filter(|_| op.subgraphs().next().is_none()) else { return Ok(None) };
        let known_count = |ty: &Type| ty.element_count().known().unwrap_or(0) as usize;
        let allowed = FOLD_ALLOWANCE.max(FOLD_GROWTH * constants.iter().map(|constant| constant.len()).sum::<usize>());
        let held = || FxHashSet::from_iter(inputs).into_iter().map(|&input| known_count(&self[input])).sum::<usize>();
        let made: usize = types.iter().map(known_count).sum();
        if made > allowed || made > MOST_ADDED_BY_FOLD && made - MOST_ADDED_BY_FOLD > held() {
            return Ok(None);
        }
        if let Some(constant) = deferred(op, &constants) {
            return Ok(Some(vec![constant]));
        }
        Ok(Some(match (op, types.first().and_then(Type::fixed_shape)) {
            (_, Some(shape)) if op.is_reshape() => vec![constants[0].reshaped(&shape)?],
            (Op::BroadcastTo(_), Some(shape)) => vec![constants[0].broadcast_to(&shape)],
            (Op::Transpose(_), Some(shape)) => {
                vec![constants[0].transposed(&kernels::permutation(&constants[1].tensor().to_ints()?, shape.len())?)]
            }
            _ => {
                let tensors: Vec<Tensor> = constants.iter().map(|constant| constant.tensor().clone()).collect();
                kernels::portably(|| op.semantics().run(&tensors))?.into_iter().map(Constant::from).collect()
            }
        }))
    }

    /// Adds a node, but gives a constant or an earlier value in place of an output whose elements are all known.
    fn add_tracking_elements(&mut self, op: &Op, inputs: &[Value], types: Vec<Type>) -> Result<Values> {
        let mut facts: Vec<Facts> = types.into_iter().map(Facts::from).collect();
        elements::track(op, &self.facts(inputs), &mut facts);
        let mut outputs = self.add_node(op.clone(), inputs, facts.into_iter());
        for output in &mut outputs {
            let Facts { ty, tracked: Some(elements), .. } = &self.graph[*output] else { continue };
            let numbers: Option<Vec<i64>> = elements.iter().map(|element| element.as_ref()?.known()).collect();
            if let (Some(numbers), Some(shape)) = (numbers, ty.fixed_shape()) {
                *output = self.constant(kernels::from_ints(ty.dtype, &shape, numbers)?);
            } else if elements.iter().all(Option::is_some) {
                *output = *self.shape_tensors.entry((ty.clone(), elements.clone())).or_insert(*output);
            }
        }
        Ok(outputs)
    }

    fn add_node(&mut self, op: Op, inputs: &[Value], outputs: impl Iterator<Item = Facts>) -> Values {
        let outputs: Values = outputs.map(|facts| self.graph.add_value(facts)).collect();
        let origin = self.origin.clone();
        self.graph.add_node(Node { op, inputs: inputs.into(), outputs: outputs.clone(), origin });
        outputs
    }

    pub fn finish(mut self, outputs: Vec<Value>) -> Graph {
        self.graph.outputs = outputs;
        self.graph.drop_dead_nodes();
        self.graph
    }

    /// Emits `graph` on `arguments`, a node at a time through `emit`, and gives its outputs. Every pass is this.
    pub fn replay(&mut self, graph: &Graph, arguments: &[Value], emit: Emit) -> Result<Vec<Value>> {
        let mut renamed = vec![Value::ABSENT; graph.value_count()];
        let bind = |builder: &mut Builder, renamed: &mut [Value], old: &[Value], new: &[Value]| {
            for (&old, &new) in old.iter().zip(new) {
                renamed[old.index()] = new;
                graph.name(old).inspect(|&name| builder.offer_name(new, || name.clone()));
            }
        };
        let look_up = |builder: &mut Builder, renamed: &mut [Value], values: &[Value]| -> Values {
            let mut found = smallvec![];
            for &old in values {
                if old != Value::ABSENT
                    && renamed[old.index()] == Value::ABSENT
                    && let Some(constant) = &graph[old].constant
                {
                    let new = builder.scaled_constant(constant.clone(), graph[old].quantization.clone());
                    bind(builder, renamed, &[old], &[new]);
                }
                found.push(renamed[old.index()]);
            }
            found
        };
        bind(self, &mut renamed, &graph.inputs, arguments);
        for node in graph.nodes() {
            let inputs = look_up(self, &mut renamed, &node.inputs);
            self.set_origin(node.origin.clone());
            self.replayed =
                node.op.is_quantized(&graph.facts(&node.inputs)).then(|| (node.op.clone(), graph.types(&node.outputs)));
            let outputs = emit(self, node, &inputs)
                .map_err(|error| Diagnostic::from_error("bad-operands", error).at_node(&node.origin))?;
            bind(self, &mut renamed, &node.outputs, &outputs);
        }
        Ok(look_up(self, &mut renamed, &graph.outputs).to_vec())
    }
}

/// Arithmetic on weights is only recorded. The builder keeps every constant, so a chain would hold a copy for each link.
fn deferred(op: &Op, operands: &[&Constant]) -> Option<Constant> {
    const LEAST_WEIGHTS: usize = 1 << 10;
    let how = match op {
        _ if op.activation() != Some(Activation::None) => return None,
        Op::Add(_) => Arithmetic::Add,
        Op::Sub(_) => Arithmetic::Sub,
        Op::Mul(_) => Arithmetic::Mul,
        Op::Div(_) => Arithmetic::Div,
        _ => return None,
    };
    match (operands, how) {
        ([x, y], Arithmetic::Add | Arithmetic::Mul) if x.len() < y.len() => deferred(op, &[y, x]),
        ([x, y], _) if x.len() >= LEAST_WEIGHTS => x.combined(how, y),
        _ => None,
    }
}

impl Graph {
    /// In a build with debug assertions, fails unless each tensor is written before it is read, and has the type that
    /// its operator gives.
    pub fn debug_check(&self) -> Result<()> {
        if !cfg!(debug_assertions) {
            return Ok(());
        }
        self.validate().map_err(Diagnostic::internal)?;
        for node in self.nodes() {
            let types = node.op.infer(&self.facts(&node.inputs), Some(&self.types(&node.outputs)));
            let agree = |types: Vec<Type>| {
                types.iter().zip(&node.outputs).try_for_each(|(ty, &x)| ty.unify(&self[x]).map(drop))
            };
            types.and_then(agree).map_err(|error| Diagnostic::internal(error).at_node(&node.origin))?;
        }
        Ok(())
    }

    /// A graph with the same inputs, made by [`Builder::replay`].
    pub fn rebuilt(&self, emit: Emit) -> Result<Graph> {
        let mut builder = Builder::default();
        builder.graph.reserve_like(self);
        builder.emitted.reserve(self.nodes().len());
        let inputs: Vec<Value> = self.inputs.iter().map(|&input| builder.input_like(&self[input])).collect();
        let outputs = builder.replay(self, &inputs, emit)?;
        let graph = builder.finish(outputs);
        graph.debug_check()?;
        Ok(graph)
    }
}
