//! Walks a module from `main`: inlines calls, makes bodies of regions, and names the nodes.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::bytecode::{Operation, Region, Tables, ValueId};
use super::draft::{Draft, outputs};
use super::vhlo::{Attributes, TensorType};
use crate::diagnostic::Diagnostic;
use crate::import::{Attr, Edge, Graph, Node};
use crate::ir::Name;
use crate::kernels;

/// The most ops, operands and results that a graph's modules may have once their calls are inlined.
pub const MAX_WORK: usize = 4_000_000;
const MAX_DEPTH: usize = 64;
const MAX_NAME: usize = 200;

/// What each value of one run of a function stands for.
type Bindings = FxHashMap<ValueId, Edge>;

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
        let value = Attr::Tensor(kernels::number(tables.type_of(first)?.dtype, platform as f64)?);
        let node = Node::new(format!("{}/platform", call.name).into(), "Const", Vec::new());
        arguments.push(draft.push(Node { attrs: vec![("value".into(), value)], ..node }));
    }
    let wanted = &main.arguments[arguments.len()..];
    ensure!(wanted.len() == inputs.len(), "the module takes {} arguments, not {}", wanted.len(), inputs.len());
    for (&argument, input) in wanted.iter().zip(inputs) {
        let shape = Attr::Shape(Some(tables.type_of(argument)?.sizes));
        let node = Node::new(format!("{}/EnsureShape", call.name).into(), "EnsureShape", vec![input]);
        arguments.push(draft.push(Node { attrs: vec![("shape".into(), shape)], ..node }));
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
            let name = self.name(op, scope);
            let results = self.operation(draft, op, &name, &bound, scope);
            let results = results.map_err(|error| Diagnostic::from_error("bad-module", error).at_node(&name))?;
            ensure!(results.len() == op.results.len(), "`{name}` has the wrong number of results");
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
        name: &Name,
        bound: &Bindings,
        scope: &str,
    ) -> Result<Vec<Edge>> {
        let kind = op.kind();
        let inputs = look_up(bound, &op.operands)?;
        if let ("builtin", "unrealized_conversion_cast") | ("sdy", "sharding_constraint" | "reshard") =
            (op.dialect, op.name)
        {
            return Ok(inputs);
        }
        let dialect = if op.dialect == "vhlo" { "stablehlo" } else { op.dialect };
        let mut node = Node::new(name.clone(), &[dialect, kind].join("."), inputs);
        // Any other is reported later, with every op that an output needs and TFLite lacks.
        if op.is_known() {
            let attrs = self.tables.attributes_of(op)?;
            let results: Vec<TensorType> =
                op.results.iter().map(|&value| self.tables.type_of(value)).collect::<Result<_>>()?;
            match kind {
                "call" | "composite" => {
                    let callee =
                        self.function(attrs.text(if kind == "call" { "callee" } else { "decomposition" })?)?;
                    return self.run(draft, callee, &node.inputs, Bindings::default(), name);
                }
                "custom_call" => describe_custom_call(&mut node, &attrs)?,
                _ => node.attrs = attrs.of_node(kind)?,
            }
            let dtypes = results.iter().map(|ty| Attr::Type(Some(ty.dtype), ty.dtype.tensorflow_code()));
            node.attrs.push(("dtypes".into(), Attr::List(dtypes.collect())));
            node.attrs.push(("shape".into(), Attr::Shape(results.into_iter().next().map(|ty| ty.sizes))));
            match kind {
                "while" | "case" | "if" => self.add_bodies(&mut node, op, bound, scope)?,
                "reduce" | "reduce_window" | "scatter" | "sort" => self.add_bodies(&mut node, op, bound, name)?,
                _ => {}
            }
        }
        Ok(outputs(draft.push(node), op.results.len()))
    }

    /// What the regions use from outside becomes further inputs of the node, and further arguments of each body.
    fn add_bodies(&mut self, node: &mut Node, op: &'a Operation<'a>, bound: &Bindings, scope: &str) -> Result<()> {
        let operands = op.operands.len();
        let regions = op.regions.len();
        // For each region, how many arguments and results it has, where the op's row does not check that.
        let counts = |at: usize, region: &Region| match op.kind() {
            "while" => (operands, Some(if at == 0 { 1 } else { operands })),
            "case" | "if" => (0, Some(op.results.len())),
            _ => (region.arguments.len(), None),
        };
        let is_sound = match op.kind() {
            "while" => regions == 2 && operands == op.results.len(),
            "if" => regions == 2 && operands == 1,
            "case" => regions > 0 && operands == 1,
            _ => regions == 1,
        };
        ensure!(is_sound, "`{}` has the wrong number of regions or operands", node.op);
        let mut captured: Vec<ValueId> = op.regions.iter().flat_map(Region::captures).collect();
        captured.sort_unstable();
        captured.dedup();
        node.inputs.extend(look_up(bound, &captured)?);
        node.attrs.push(("captures".into(), Attr::Int(captured.len() as i64)));
        for (at, region) in op.regions.iter().enumerate() {
            let (own, wanted) = counts(at, region);
            self.spend(own + captured.len())?;
            let (mut body, arguments) = Draft::new(&node.name, own + captured.len());
            let (own, passed) = arguments.split_at(own);
            let bound = captured.iter().copied().zip(passed.iter().copied()).collect();
            let mut results = self.run(&mut body, region, own, bound, scope)?;
            ensure!(wanted.is_none_or(|count| count == results.len()), "a region gives the wrong number of results");
            // A loop carries them from trip to trip.
            if op.kind() == "while" && at == 1 {
                results.extend(passed);
            }
            node.bodies.push(Arc::new(body.finish(&results)));
        }
        Ok(())
    }
}

/// Each target is an op of its own.
fn describe_custom_call(node: &mut Node, attrs: &Attributes) -> Result<()> {
    // Like TensorFlow's assertions, a `shape_assertion` is not carried over. The others only guide a compiler.
    const HARMLESS: &[&str] = &["shape_assertion", "Sharding", "LayoutConstraint", "annotate_device_placement"];
    let target = attrs.text("call_target_name")?;
    if !HARMLESS.contains(&target) && attrs.int("has_side_effect")? != 0 {
        let error = Diagnostic::new("unsupported-op", format!("the custom call `{target}` has side effects"));
        bail!(error.help("export the model without callbacks and printing"));
    }
    if target == "mhlo.topk" {
        node.attrs = attrs.dictionary("mhlo.attributes")?.listed(["k", "largest"])?;
    }
    node.op = format!("{} @{target:.100}", node.op).into();
    Ok(())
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
