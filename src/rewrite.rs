//! The driver of every pass that rewrites a graph in rounds until nothing changes.
//!
//! A build with debug assertions, as the tests use, turns what a release would get over into an error: a replacement of
//! another type, and a pass that does not settle.

use anyhow::{Result, bail, ensure};

use crate::diagnostic::Diagnostic;
use crate::ir::{Builder, Graph, Node, Value, Values};

/// Real models settle in three rounds. A graph computes the same after any number.
const MOST_ROUNDS: usize = 12;

/// The new outputs of a node.
pub enum Step {
    Kept(Values),
    Replaced(Values),
}

pub trait Pass {
    /// Looks at the graph that a round would start from, and says whether that round is needed.
    fn begin(&mut self, graph: &Graph) -> bool;

    /// Emits a node of `graph` on new operands.
    fn step(&mut self, b: &mut Builder, graph: &Graph, node: &Node, inputs: &[Value]) -> Result<Step>;
}

pub fn settle(mut graph: Graph, pass: &mut impl Pass) -> Result<Graph> {
    let mut last_replaced = None;
    for _ in 0..MOST_ROUNDS {
        last_replaced = None;
        if pass.begin(&graph) {
            graph = graph.rebuilt(&mut |b, node, inputs| match pass.step(b, &graph, node, inputs)? {
                Step::Kept(outputs) => Ok(outputs),
                Step::Replaced(outputs) => {
                    last_replaced = Some(node.origin.clone());
                    check_types(&graph, node, b, &outputs).map(|()| outputs)
                }
            })?;
        }
        if last_replaced.is_none() {
            break;
        }
    }
    match last_replaced.filter(|_| cfg!(debug_assertions)) {
        Some(origin) => {
            bail!(Diagnostic::internal(format!("rewrites go on after {MOST_ROUNDS} rounds")).at_node(&origin))
        }
        None => Ok(graph),
    }
}

fn check_types(graph: &Graph, node: &Node, b: &Builder, outputs: &[Value]) -> Result<()> {
    if cfg!(debug_assertions) {
        let agree = |(&old, &new): (&Value, &Value)| graph[old].unify(&b[new]).is_ok();
        let is_well_typed = node.outputs.len() == outputs.len() && node.outputs.iter().zip(outputs).all(agree);
        ensure!(is_well_typed, Diagnostic::internal(format!("what replaces {} has another type", node.op.name())));
    }
    Ok(())
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;
    use crate::ir::{Type, tfl};
    use crate::tensor::DType;

    /// Replaces every node with what the function makes of its first operand.
    struct Always(fn(&mut Builder, Value) -> Result<Value>);

    impl Pass for Always {
        fn begin(&mut self, _: &Graph) -> bool {
            true
        }

        fn step(&mut self, b: &mut Builder, _: &Graph, _: &Node, inputs: &[Value]) -> Result<Step> {
            Ok(Step::Replaced([self.0(b, inputs[0])?][..].into()))
        }
    }

    fn fault(mut pass: Always) -> String {
        let mut b = Builder::default();
        let x = b.input(Type::fixed(DType::F32, &[2]));
        let y = b.emit(tfl::Neg {}, [x]).unwrap();
        settle(b.finish(vec![y]), &mut pass).unwrap_err().to_string()
    }

    #[test]
    fn a_pass_that_never_settles_fails() {
        assert!(fault(Always(|b, x| b.emit(tfl::Neg {}, [x]))).contains("go on after 12 rounds"));
    }

    #[test]
    fn a_replacement_of_another_type_fails() {
        assert!(fault(Always(|b, x| b.cast(x, DType::I32))).contains("another type"));
    }
}
