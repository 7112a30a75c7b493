//! Names for values. A name is used again once its value has been read for the last time, so no name counts the
//! operators before it, and a new layer leaves the lines after it as they were.

use std::collections::BTreeSet;

use crate::ir::{Graph, Value};

pub struct Registers(Vec<Option<usize>>);

impl Registers {
    pub fn of(graph: &Graph) -> Self {
        let (mut reads_left, mut held) = (graph.use_counts(), vec![None; graph.value_count()]);
        let (mut free, mut unused) = (BTreeSet::new(), 0..);
        graph.inputs.iter().for_each(|input| held[input.index()] = unused.next());
        for node in graph.nodes() {
            let mut released = BTreeSet::new();
            for input in &node.inputs {
                reads_left[input.index()] -= 1;
                released.extend(held[input.index()].filter(|_| reads_left[input.index()] == 0));
            }
            for output in &node.outputs {
                held[output.index()] = released.pop_first().or_else(|| free.pop_first()).or_else(|| unused.next());
            }
            let unread = node.outputs.iter().filter(|output| reads_left[output.index()] == 0);
            free.extend(released.into_iter().chain(unread.filter_map(|output| held[output.index()])));
        }
        Self(held)
    }

    /// `%a` to `%z`, then `%a1`. A constant has none.
    pub fn name(&self, value: Value) -> Option<String> {
        let number = self.0[value.index()]?;
        let letter = char::from(b'a' + (number % 26) as u8);
        Some(if number < 26 { format!("%{letter}") } else { format!("%{letter}{}", number / 26) })
    }
}
