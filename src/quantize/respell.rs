//! Replaces operators that have no fit integer kernel with ones that do.

use anyhow::Result;
use smallvec::smallvec;

use super::{Options, fitness};
use crate::engine::shortcuts::sampling;
use crate::ir::{Builder, Graph, Op, Value, tfl};
use crate::runtimes::Target;
use crate::tensor::{DType, Tensor};

pub fn for_integers(graph: &Graph, dtype: DType, options: &Options, target: &Target) -> Result<Graph> {
    graph.rebuilt(&mut |b, node, inputs| {
        let fits = |&output: &Value| {
            graph[output].dtype == DType::F32 && graph[output].rank() <= target.max_rank(&tfl::Mul::default().into())
        };
        // Float is quicker and nearer than another spelling, where it is allowed.
        let is_unfit = options.has_integer_ends() && fitness::is_unfit(graph, node, &[], dtype, target);
        let is_wanted =
            (is_unfit || !target.takes_quantized(&node.op, dtype)) && node.outputs.first().is_some_and(fits);
        // What is constant was left unfolded for a reason.
        match is_wanted && inputs.iter().any(|&input| b[input].constant.is_none()) {
            true if let Some(output) = respelled(b, &node.op, inputs, target)? => Ok(smallvec![output]),
            _ => b.emit_as_is(node.op.clone(), inputs),
        }
    })
}

fn respelled(b: &mut Builder, op: &Op, inputs: &[Value], target: &Target) -> Result<Option<Value>> {
    let most_clamped = target.max_rank(&tfl::Maximum {}.into());
    let clamp = |b: &mut Builder, x, low| b.formula([x], |[x]| x.clamp(low, 1.0));
    Ok(Some(match (op, inputs) {
        (Op::Square(_), &[x]) => b.mul(x, x)?,
        (Op::Neg(_), &[x]) => b.with_number(tfl::Mul::default(), x, -1.0)?,
        (Op::AddN(_), [first, rest @ ..]) => rest.iter().try_fold(*first, |sum, &x| b.add(sum, x))?,
        (Op::Div(op), &[x, divisor]) if b[divisor].constant.is_some() => {
            let factor = b.formula([divisor], |[divisor]| 1.0 / divisor)?;
            b.emit(tfl::Mul { activation: op.activation }, [x, factor])?
        }
        (Op::SquaredDifference(_), &[x, y]) => b.formula([x, y], |[x, y]| (x - y) * (x - y))?,
        (Op::ReluN1To1(_), &[x]) if b[x].rank() <= most_clamped => clamp(b, x, -1.0)?,
        (Op::Relu0To1(_), &[x]) if b[x].rank() <= most_clamped => clamp(b, x, 0.0)?,
        (Op::HardSwish(_), &[x]) => {
            let three = b.number(x, 3.0)?;
            let gate = b.emit(tfl::Add { activation: crate::ir::Activation::Relu6 }, [x, three])?;
            b.formula([x, gate], |[x, gate]| x * (gate * (1.0 / 6.0)))?
        }
        (Op::ResizeBilinear(op), &[x, size]) => return resized(b, op, x, size),
        _ => return Ok(None),
    }))
}

/// Looks up the two neighbours of each column and blends them, and then those of each row. `None` for open sizes.
fn resized(b: &mut Builder, op: &tfl::ResizeBilinear, mut x: Value, size: Value) -> Result<Option<Value>> {
    let before = b[x].sizes();
    let Some(after) = b[size].ints().filter(|_| before[1] > 0 && before[2] > 0) else { return Ok(None) };
    for axis in [2, 1].into_iter().filter(|&axis| before[axis] != after[axis - 1]) {
        let neighbours = sampling(op).neighbours(before[axis] as usize, after[axis - 1] as usize);
        let mut side = |side: usize| {
            let picks = b.ints(neighbours.iter().map(|(pair, _)| pair[side]))?;
            b.gather(x, picks, axis)
        };
        let from = side(0)?;
        let to = side(1)?;
        let weights = neighbours.iter().map(|(_, weight)| *weight).collect();
        let weights = b.constant(Tensor::new(&[neighbours.len(), 1, 1][..4 - axis], weights));
        x = b.formula([from, to, weights], |[from, to, weights]| from + (to - from) * weights)?;
    }
    Ok(Some(x))
}
