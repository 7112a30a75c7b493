//! Walks a module from `main`: inlines calls, makes bodies of branches and loops, and names the nodes.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::bytecode::{Operation, Region, Tables, ValueId};
use super::draft::{Draft, Site, outputs};
use super::{elementwise, reducers, tensors};
use crate::diagnostic::Diagnostic;
use crate::import::{Attr, Edge, Graph, Node};
use crate::ir::Name;

/// The most ops, operands and results that a graph's modules may have once their calls are inlined.
pub const MAX_WORK: usize = 4_000_000;
const MAX_DEPTH: usize = 64;
const MAX_NAME: usize = 200;

/// What each value of one run of a function stands for.
pub type Bindings = FxHashMap<ValueId, Edge>;

struct Walker<'a> {
    tables: &'a Tables<'a>,
    functions: FxHashMap<&'a str, &'a Region<'a>>,
    /// How often each name has been given.
    names: FxHashMap<String, usize>,
    budget: &'a mut usize,
    depth: usize,
}

/// The body of each function by name.
pub fn functions<'a>(
    tables: &'a Tables<'a>,
    module: &'a [Operation<'a>],
) -> Result<FxHashMap<&'a str, &'a Region<'a>>> {
    let function = |op: &'a Operation<'a>| {
        Ok((tables.attributes_of(op)?.text("sym_name")?, op.regions.first().context("a function has no body")?))
    };
    module.iter().filter(|op| op.dialect == "vhlo").map(function).collect()
}

pub fn main_graph<'a>(
    tables: &'a Tables<'a>,
    module: &'a [Operation<'a>],
    call: &Node,
    platform: Option<usize>,
    budget: &'a mut usize,
) -> Result<Graph> {
    let functions = functions(tables, module)?;
    let mut walker = Walker { tables, functions, names: FxHashMap::default(), budget, depth: 0 };
    let main = walker.function("main")?;
    let (mut draft, inputs) = Draft::new(&call.name, call.inputs.len());
    let mut arguments = Vec::new();
    if let (Some(platform), Some(&first)) = (platform, main.arguments.first()) {
        arguments.push(draft.number(tables.type_of(first)?.dtype, platform as f64)?);
    }
    let wanted = &main.arguments[arguments.len()..];
    ensure!(wanted.len() == inputs.len(), "the module takes {} arguments, not {}", wanted.len(), inputs.len());
    for (&argument, input) in wanted.iter().zip(inputs) {
        arguments.push(draft.with(
            "EnsureShape",
            &[input],
            [("shape", Attr::Shape(Some(tables.type_of(argument)?.sizes)))],
        ));
    }
    let results = walker.run(&mut draft, main, &arguments, Bindings::default(), &call.name)?;
    Ok(draft.finish(&results))
}

fn look_up(bound: &Bindings, values: &[ValueId]) -> Result<Vec<Edge>> {
    values
        .iter()
        .map(|value| bound.get(value).copied().context("an op uses a value from outside its function"))
        .collect()
}

/// The scopes and the primitive in a name such as `jit(f)/encoder/jit(relu)`, unless it may hold a file's path.
fn plain_name(location: &[u8]) -> Option<String> {
    let text = str::from_utf8(location).ok().filter(|text| text.len() <= MAX_NAME)?.split('[').next()?;
    if text.starts_with('/') || text.contains(['\\', ':']) || text.contains(".py") {
        return None;
    }
    let text = text.split_once('/').filter(|(first, _)| first.starts_with("jit(")).map_or(text, |(_, rest)| rest);
    let mut name = text.replace("jit(", "");
    name.retain(|c| c.is_alphanumeric() || "_-./".contains(c));
    Some(name).filter(|name| !name.is_empty())
}

impl<'a> Walker<'a> {
    fn function(&self, name: &str) -> Result<&'a Region<'a>> {
        self.functions.get(name).copied().with_context(|| format!("the module has no function `{name}`"))
    }

    fn spend(&mut self, work: usize) -> Result<()> {
        let error = || Diagnostic::new("too-large", format!("the module expands past {MAX_WORK} ops and operands"));
        *self.budget = self.budget.checked_sub(work).ok_or_else(error)?;
        Ok(())
    }

    fn name(&mut self, op: &Operation, scope: &str) -> Name {
        let own = self.tables.location_name(op.location).and_then(plain_name).unwrap_or_else(|| op.kind().into());
        let name = format!("{}/{own}", &scope[..scope.floor_char_boundary(MAX_NAME)]);
        let count = self.names.entry(name.clone()).or_default();
        *count += 1;
        if *count == 1 { name.into() } else { format!("{name}_{}", *count - 1).into() }
    }

    /// Adds the operations of a region, and gives what it returns.
    fn run(
        &mut self,
        draft: &mut Draft,
        region: &'a Region<'a>,
        arguments: &[Edge],
        mut bound: Bindings,
        scope: &str,
    ) -> Result<Vec<Edge>> {
        ensure!(self.depth < MAX_DEPTH, "calls and regions are recursive, or nested more than {MAX_DEPTH} deep");
        let (wanted, given) = (region.arguments.len(), arguments.len());
        ensure!(wanted == given, "a function or region takes {wanted} arguments, but is given {given}");
        let last = region.operations.split_last().filter(|(last, _)| last.kind() == "return");
        let (last, operations) = last.context("a function or region does not end in a return")?;
        bound.extend(region.arguments.iter().copied().zip(arguments.iter().copied()));
        self.depth += 1;
        for op in operations {
            self.spend(1 + op.operands.len() + op.results.len())?;
            let (name, start) = (self.name(op, scope), draft.nodes.len());
            draft.name = name.clone();
            let results = self.operation(draft, op, &bound, scope);
            let results = results.map_err(|error| Diagnostic::from_error("bad-module", error).at_node(&name))?;
            ensure!(results.len() == op.results.len(), "`{name}` has the wrong number of results");
            if let Some(result) = results.last().filter(|edge| edge.node >= start && op.kind() != "call") {
                draft.nodes[result.node].name = name;
            }
            bound.extend(op.results.iter().copied().zip(results));
        }
        self.depth -= 1;
        self.spend(last.operands.len())?;
        look_up(&bound, &last.operands)
    }

    fn operation(
        &mut self,
        draft: &mut Draft,
        op: &'a Operation<'a>,
        bound: &Bindings,
        scope: &str,
    ) -> Result<Vec<Edge>> {
        let (kind, inputs, tables) = (op.kind(), look_up(bound, &op.operands)?, self.tables);
        match (op.dialect, op.name) {
            ("vhlo", _) if is_known(kind) => {}
            ("builtin", "unrealized_conversion_cast") | ("sdy", "sharding_constraint" | "reshard") => {
                return Ok(inputs);
            }
            // It is reported later, with every other op that an output needs and TFLite lacks.
            (dialect, _) => {
                let name = format!("{}.{kind}", dialect.replace("vhlo", "stablehlo"));
                return Ok(outputs(draft.op(&name, &inputs), op.results.len()));
            }
        }
        let types = |values: &[ValueId]| values.iter().map(|&value| tables.type_of(value)).collect::<Result<_>>();
        let attrs = tables.attributes_of(op)?;
        let site = Site { kind, inputs, types: types(&op.operands)?, results: types(&op.results)?, attrs };
        match kind {
            "call" | "composite" => {
                let callee =
                    self.function(site.attrs.text(if kind == "call" { "callee" } else { "decomposition" })?)?;
                self.run(draft, callee, &site.inputs, Bindings::default(), &draft.name.clone())
            }
            "while" | "case" | "if" => self.with_bodies(draft, op, site.inputs, bound, scope),
            "optimization_barrier" => Ok(site.inputs),
            "custom_call" => tensors::custom_call(draft, &site),
            _ if reducers::KINDS.contains(&kind) => {
                let region = op.regions.first().context("the op has no region")?;
                self.spend(region.operations.len())?;
                let formulas = reducers::formulas(tables, region, |value| draft.scalar(*bound.get(&value)?));
                reducers::add(draft, &site, &formulas.unwrap_or_default())
            }
            _ if tensors::KINDS.contains(&kind) => Ok(vec![tensors::add(draft, &site)?]),
            _ => Ok(vec![elementwise::add(draft, &site)?]),
        }
    }

    /// TensorFlow's branches and loops take what their bodies use from outside as further inputs.
    fn with_bodies(
        &mut self,
        draft: &mut Draft,
        op: &'a Operation<'a>,
        inputs: Vec<Edge>,
        bound: &Bindings,
        scope: &str,
    ) -> Result<Vec<Edge>> {
        let (name, is_loop) = (draft.name.clone(), op.kind() == "while");
        let is_sound = if op.kind() == "case" { !op.regions.is_empty() } else { op.regions.len() == 2 };
        if !is_sound || inputs.len() != if is_loop { op.results.len() } else { 1 } {
            bail!("`stablehlo.{}` has the wrong number of regions or operands", op.kind());
        }
        let mut used: Vec<ValueId> = op.regions.iter().flat_map(Region::captures).collect();
        used.sort_unstable();
        used.dedup();
        let used = used.iter().copied().zip(look_up(bound, &used)?);
        // Scalars are copied in, where the idioms that depend on them can see them.
        let (scalars, captured): (Vec<_>, Vec<_>) = used.partition(|&(_, edge)| draft.scalar(edge).is_some());
        let (own, mut bodies) = (if is_loop { inputs.len() } else { 0 }, Vec::new());
        for (at, region) in op.regions.iter().enumerate() {
            self.spend(own + captured.len() + scalars.len())?;
            let (mut body, arguments) = Draft::new(&name, own + captured.len());
            let (own, passed) = arguments.split_at(own);
            let mut bound: Bindings = captured.iter().map(|&(value, _)| value).zip(passed.iter().copied()).collect();
            bound.extend(scalars.iter().map(|&(value, edge)| (value, body.push(draft.nodes[edge.node].clone()))));
            let mut results = self.run(&mut body, region, own, bound, scope)?;
            let wanted = if is_loop && at == 0 { 1 } else { op.results.len() };
            ensure!(results.len() == wanted, "a region gives {} results, not {wanted}", results.len());
            if is_loop && at == 1 {
                results.extend(passed);
            }
            bodies.push(Arc::new(body.finish(&results)));
        }
        let inputs = inputs.into_iter().chain(captured.iter().map(|&(_, edge)| edge)).collect();
        let kind = match op.kind() {
            "while" => "While",
            "case" => "Case",
            _ => "If",
        };
        Ok(outputs(draft.push(Node { bodies, ..Node::new(name, kind, inputs) }), op.results.len()))
    }
}

fn is_known(kind: &str) -> bool {
    matches!(kind, "call" | "composite" | "while" | "case" | "if" | "optimization_barrier" | "custom_call")
        || reducers::KINDS.contains(&kind)
        || tensors::KINDS.contains(&kind)
        || elementwise::is_known(kind)
}

#[cfg(test)]
mod tests {
    use super::plain_name;

    #[test]
    fn names_keep_scopes_and_lose_paths() {
        assert_eq!(plain_name(b"jit(<lambda>)/encoder/jit(relu)").as_deref(), Some("encoder/relu"));
        assert_eq!(plain_name(b"jit(f)/while[body=/home/me/model]").as_deref(), Some("while"));
        for path in ["/home/me/model", "src/model.py", r"C:\models"] {
            assert_eq!(plain_name(path.as_bytes()), None);
        }
    }
}
