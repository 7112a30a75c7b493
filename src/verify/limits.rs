//! Holds a file's operators against the runtimes' tables. The engines here take any rank, and have no runtime's faults.

use indexmap::IndexSet;

use crate::ir::{Graph, Node};
use crate::runtimes::{Objection, Runtime, Target};

/// The tables list only the dtypes and operands that conversion uses, so another converter may rightly use more.
fn objections(graph: &Graph) -> impl Iterator<Item = (&Node, &'static Runtime, Objection)> {
    let nodes =
        graph.with_subgraphs().into_iter().flat_map(|graph| graph.nodes().iter().map(move |node| (graph, node)));
    nodes.filter_map(|(graph, node)| {
        let (runtime, objection) = Target::CPU.objection(graph, node)?;
        (matches!(objection, Objection::Rank(_)) || objection.is_wrong_answer()).then_some((node, runtime, objection))
    })
}

/// Why even the newest runtime cannot run the graph.
pub fn unrunnable(graph: &Graph) -> Option<String> {
    let newest = Target::CPU.interpreters[0].name;
    let (node, _, objection) = objections(graph).find(|(_, runtime, _)| runtime.name == newest)?;
    Some(format!("{newest} cannot run its {}: {}", node.op.name(), objection.of(newest)))
}

/// What an older runtime or a delegate would get wrong.
pub fn notes(graph: &Graph) -> IndexSet<String> {
    let note = |(node, runtime, objection): (&Node, &Runtime, Objection)| {
        format!("its {} may fail in {}: {}", node.op.name(), runtime.name, objection.of(runtime.name))
    };
    objections(graph).map(note).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Builder, Type, tfl};
    use crate::tensor::DType;

    fn comparison_of_rank(rank: usize) -> Graph {
        let mut b = Builder::default();
        let operands = [b.input(Type::fixed(DType::F32, &vec![2; rank])), b.input(Type::fixed(DType::F32, &[2]))];
        let less = b.emit(tfl::Less {}, operands).unwrap();
        b.finish(vec![less])
    }

    #[test]
    fn a_rank_that_only_an_older_runtime_refuses_is_noted() {
        assert!(notes(&comparison_of_rank(4)).is_empty());
        assert_eq!(unrunnable(&comparison_of_rank(5)), None);
        assert_eq!(
            notes(&comparison_of_rank(5))[0],
            "its LESS may fail in TensorFlow 2.21: a tensor has a rank above 4"
        );
        assert!(unrunnable(&comparison_of_rank(9)).unwrap().starts_with("LiteRT 2.3 cannot run its LESS"));
    }
}
