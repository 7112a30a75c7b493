//! Works out, from the operators that read a graph's inputs, which values those inputs may take.

use crate::ir::{Class, Dim, Facts, Graph, Node, Op};

/// What a tensor's values should be. Where readers disagree, the later kind here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hint {
    Any,
    /// From 0 to 255: the graph scales or shifts them down itself.
    Pixels,
    /// Zeros and ones, mostly ones.
    Mask,
    /// Sizes, counts, steps, divisors, and what a root or logarithm is taken of.
    Positive,
    /// Indices from 0 up to this.
    Below(std::cmp::Reverse<i64>),
    /// 0, 1, 2 and so on: different axes, or sorted segments.
    Counting,
    /// -1 and then ones, which any tensor can be reshaped to.
    Flattening,
}

/// The least size that an open dimension is given.
pub const LEAST_OPEN_SIZE: i64 = 2;

fn below(dims: &[Dim]) -> Hint {
    let least = dims.iter().map(|dim| dim.known().unwrap_or(LEAST_OPEN_SIZE)).min();
    Hint::Below(std::cmp::Reverse(least.unwrap_or(1).max(1)))
}

/// What `node` asks of one operand, given what is asked of its outputs.
fn asked(graph: &Graph, node: &Node, operand: usize, of_outputs: Hint) -> Hint {
    let (spec, first) = (node.op.spec(), &graph[node.inputs[0]]);
    match (&node.op, operand) {
        (Op::Gather(op), 1) => below(
            first
                .shape
                .get(op.axis.rem_euclid(first.rank().max(1) as i32) as usize..)
                .map_or(&[], |rest| &rest[..rest.len().min(1)]),
        ),
        (Op::GatherNd(_), 1) => below(&first.shape),
        (Op::Reshape(_), 1) => Hint::Flattening,
        (Op::Transpose(_) | Op::ExpandDims(_) | Op::ArgMax(_) | Op::ArgMin(_) | Op::Cumsum(_), 1) => Hint::Counting,
        (Op::Split(_), 0) | (Op::SplitV(_), 2) | (Op::Slice(_) | Op::StridedSlice(_), 1) => below(&[]),
        (_, 1) if spec.class == Class::Reduces => Hint::Counting,
        (Op::Log(_) | Op::Sqrt(_) | Op::Rsqrt(_) | Op::Pow(_), 0) => Hint::Positive,
        (Op::Mul(_) | Op::Div(_) | Op::Add(_), 0) if first.rank() == 4 && shrinks_pixels(graph, node) => Hint::Pixels,
        (Op::Conv2D(_), 0) if is_faint(&graph[node.inputs[1]]) => Hint::Pixels,
        (Op::Div(_) | Op::FloorDiv(_) | Op::FloorMod(_) | Op::Pow(_), 1) => Hint::Positive,
        (Op::Cast(op), 0) if op.to.is_float() && first.dtype.is_integer() && is_mask_arithmetic(graph, node) => {
            Hint::Mask
        }
        (Op::Cast(_), 0) => of_outputs,
        (Op::Shape(_), _) => Hint::Any,
        _ if !spec.is_data(operand) && graph[node.inputs[operand]].dtype.is_integer() => Hint::Positive,
        _ if spec.class == Class::Moves => of_outputs,
        (Op::Add(_) | Op::Mul(_) | Op::Sum(_) | Op::Mean(_), _) if of_outputs == Hint::Positive => of_outputs,
        _ => Hint::Any,
    }
}

fn shrinks_pixels(graph: &Graph, node: &Node) -> bool {
    let constant = graph[node.inputs[1]].constant.as_ref().filter(|constant| (1..=4).contains(&constant.len()));
    let usual = match node.op {
        Op::Mul(_) => 1.0 / 256.0..=1.0 / 50.0,
        Op::Div(_) => 50.0..=256.0,
        _ => -256.0..=-50.0,
    };
    constant
        .and_then(|constant| constant.tensor().to_floats().ok())
        .is_some_and(|values| values.iter().all(|value| usual.contains(value)))
}

/// Whether a filter on colours shrinks them as much as one does that has a scaling of pixels folded in.
fn is_faint(filter: &Facts) -> bool {
    let &[outputs, _, _, 1..=4] = &filter.sizes()[..] else { return false };
    let squares = filter
        .tensor()
        .and_then(|weights| weights.to_floats().ok())
        .map(|all| all.iter().map(|value| value * value).sum::<f64>());
    squares.is_some_and(|squares| (squares / outputs as f64).sqrt() < 1.0 / 20.0)
}

/// Attention masks are wide integers that become floats; pixels are narrow ones.
fn is_mask_arithmetic(graph: &Graph, cast: &Node) -> bool {
    graph[cast.inputs[0]].dtype.width() >= 4 && graph[cast.inputs[0]].rank() >= 2
}

/// One hint for each input.
pub fn for_inputs(graph: &Graph) -> Vec<Hint> {
    let mut hints = vec![Hint::Any; graph.value_count()];
    for node in graph.nodes().iter().rev() {
        let of_outputs = node.outputs.iter().map(|output| hints[output.index()]).max().unwrap_or(Hint::Any);
        for (operand, input) in node.inputs.iter().enumerate() {
            hints[input.index()] = hints[input.index()].max(asked(graph, node, operand, of_outputs));
        }
    }
    graph.inputs.iter().map(|input| hints[input.index()]).collect()
}

/// For each output, whether the values of the inputs, and not only their shapes, flow into it.
pub fn outputs_fed_by_inputs(graph: &Graph) -> Vec<bool> {
    let mut fed = vec![false; graph.value_count()];
    graph.inputs.iter().for_each(|input| fed[input.index()] = true);
    for node in graph.nodes().iter().filter(|node| !matches!(node.op, Op::Shape(_))) {
        let any = node.inputs.iter().any(|input| fed[input.index()]);
        node.outputs.iter().for_each(|output| fed[output.index()] = any);
    }
    graph.outputs.iter().map(|output| fed[output.index()]).collect()
}
