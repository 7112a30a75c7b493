//! Replaces operators that have no integer kernel with ones that do.

use anyhow::Result;
use smallvec::smallvec;

use crate::ir::{Builder, Graph, Op, Value, tfl};
use crate::runtimes::Target;
use crate::tensor::DType;

pub fn for_integers(graph: &Graph, dtype: DType, target: &Target) -> Result<Graph> {
    graph.rebuilt(&mut |b, node, inputs| {
        let fits = |&output: &Value| {
            graph[output].dtype == DType::F32 && graph[output].rank() <= target.max_rank(&tfl::Mul::default().into())
        };
        let is_wanted = !target.takes_quantized(&node.op, dtype) && node.outputs.first().is_some_and(fits);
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
        _ => return Ok(None),
    }))
}
