//! Each rewrite by itself, on the graphs in the `.txt` files here. An entry starts with one of these words, and goes
//! on over indented lines. `text.rs` explains how a graph is written.
//!
//! | `rule NAME..` | The rewrite under test, and any rules that it counts on |
//! | `given INPUTS` | The inputs of the graphs that follow |
//! | `subgraph NAME INPUTS; GRAPH` | A graph that options may name |
//! | `from GRAPH`, `to GRAPH` | The rewrite makes the one into the other, and both give the same answers |
//! | `keeps GRAPH` | A look-alike that it leaves alone |

mod text;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use text::{Inputs, Reader, arbitrary};

use super::{RULE_NAMES, RULES, expand, lstm, rewriter, trim};
use crate::engine::Device;
use crate::ir::{Graph, Subgraph};
use crate::tensor::Tensor;

type Pass = fn(&Graph) -> Result<Graph>;

/// The rewrites that are passes of their own.
const PASSES: &[(&str, Pass)] = &[
    ("trim::trim", trim::trim),
    ("lstm::fuse", lstm::fuse),
    ("expand::fake_quantization", |graph| expand::fake_quantization(graph.clone())),
    ("expand::internal_operators", |graph| expand::internal_operators(graph.clone())),
];

macro_rules! files {
    ($($name:ident),*) => {
        const FILES: &[&str] = &[$(include_str!(concat!(stringify!($name), ".txt"))),*];

        $(#[test]
        fn $name() {
            check(include_str!(concat!(stringify!($name), ".txt")));
        })*
    };
}

files!(activations, identities, layers, moves, passes, reductions);

/// Each entry's first word, and the rest.
fn entries(file: &str) -> Vec<(&str, &str)> {
    let starts = file.match_indices('\n').map(|(at, _)| at + 1).filter(|&at| !file[at..].starts_with(' '));
    let starts: Vec<usize> = [0].into_iter().chain(starts).collect();
    let entries = starts.windows(2).filter_map(|ends| file[ends[0]..ends[1]].split_once(' '));
    entries.filter(|&(word, _)| word != "#").map(|(word, rest)| (word, rest.trim())).collect()
}

fn rewritten(graph: &Graph, names: &str) -> Result<Graph> {
    if let Some((_, pass)) = PASSES.iter().find(|pass| pass.0 == names) {
        return pass(graph);
    }
    let rule = |name| Some(RULES[RULE_NAMES.iter().position(|&listed| listed == name)?]);
    let rules: Vec<_> = names.split(' ').map(rule).collect::<Option<_>>().context("the rule is not listed")?;
    rewriter::simplify(graph.clone(), &rules, crate::runtimes::Target::CPU, super::Weights::Kept)
}

fn answers(graph: &Graph) -> Result<Vec<f64>> {
    let inputs = (1..).zip(&graph.inputs).map(|(seed, &input)| arbitrary(&graph[input], seed));
    let outputs = Device::Cpu.engine()?.call(graph, &inputs.collect::<Result<Vec<_>>>()?, None)?;
    Ok(outputs.iter().map(Tensor::to_floats).collect::<Result<Vec<_>>>()?.concat())
}

#[derive(Default)]
struct Checker<'a> {
    rules: &'a str,
    inputs: Inputs<'a>,
    subgraphs: FxHashMap<&'a str, Subgraph>,
    before: Graph,
}

impl<'a> Checker<'a> {
    fn take(&mut self, word: &str, text: &'a str) -> Result<()> {
        let graph = || Reader::new(text).graph(&self.inputs, &self.subgraphs);
        match word {
            "rule" => self.rules = text,
            "given" => self.inputs = Reader::new(text).inputs()?,
            "subgraph" => {
                let (name, text) = text.split_once(' ').context("the subgraph has no name")?;
                let mut reader = Reader::new(text);
                let inputs = reader.inputs()?;
                self.subgraphs.insert(name, reader.graph(&inputs, &self.subgraphs)?.into());
            }
            "from" => self.before = graph()?,
            "to" => {
                let after = rewritten(&self.before, self.rules)?;
                ensure!(after.to_string() == graph()?.to_string(), "it gives\n{after}and not\n{}", graph()?);
                ensure!(after.to_string() != self.before.to_string(), "nothing changes");
                let want = answers(&self.before)?;
                let got = answers(&after)?;
                let is_close = |(want, got): (&f64, &f64)| (want - got).abs() <= 1e-5 * want.abs().max(1.0);
                ensure!(want.len() == got.len() && want.iter().zip(&got).all(is_close), "{want:?} became {got:?}");
            }
            "keeps" => {
                let after = rewritten(&graph()?, self.rules)?;
                ensure!(after.to_string() == graph()?.to_string(), "it gives\n{after}");
            }
            _ => bail!("no entry starts so"),
        }
        Ok(())
    }
}

fn check(file: &str) {
    let mut checker = Checker::default();
    let mut faults = String::new();
    for (word, text) in entries(file) {
        if let Err(error) = checker.take(word, text) {
            faults += &format!("\n{}: {word} {text}\n{error:#}\n", checker.rules);
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn every_rewrite_has_a_case_and_a_look_alike() {
    let mut tested = FxHashSet::default();
    let mut rule = None;
    for (word, text) in FILES.iter().flat_map(|file| entries(file)) {
        if word == "rule" {
            rule = text.split(' ').next();
        }
        tested.insert((rule, word));
    }
    let listed = RULE_NAMES.iter().chain(PASSES.iter().map(|(name, _)| name));
    let untested = listed.filter(|&&name| ["to", "keeps"].iter().any(|&word| !tested.contains(&(Some(name), word))));
    assert_eq!(Vec::from_iter(untested), [&""; 0], "give each a `from` and `to`, and a `keeps`");
}
