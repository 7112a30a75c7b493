//! Functions that StableHLO lacks, found again in the ops that JAX spells them with.

use std::sync::LazyLock;

use super::draft::Draft;
use crate::import::Edge;

#[derive(Clone)]
enum Pattern {
    Argument,
    Number(f64),
    Op(&'static str, Vec<Pattern>),
}

use Pattern::{Argument, Number};

fn op<const N: usize>(name: &'static str, operands: [&Pattern; N]) -> Pattern {
    Pattern::Op(name, operands.into_iter().cloned().collect())
}

/// By Horner's rule, from the highest power down.
fn polynomial(x: &Pattern, coefficients: &[f64]) -> Pattern {
    let step = |sum: Pattern, &next: &f64| op("AddV2", [&op("Mul", [&sum, x]), &Number(next)]);
    coefficients[1..].iter().fold(Number(coefficients[0]), step)
}

/// The approximation for float32. An exact GELU fuses only once these sixty ops are one.
fn erfc() -> Pattern {
    const BELOW_ONE: [f64; 7] =
        [7.85386146e-5, -8.0101937e-4, 0.00518832775, -0.0268538129, 0.112835854, -0.37612626, 1.12837911];
    const BELOW_TWO: [f64; 9] = [
        0.0232682,
        -0.138703942,
        0.368742466,
        -0.582473278,
        0.621000468,
        -0.494451523,
        0.340488,
        -0.274112701,
        0.563825965,
    ];
    const BEYOND: [f64; 8] =
        [-10.477664, 12.9772, -7.49551868, 2.92101908, -1.01526523, 0.42184633, -0.282076746, 0.564189494];
    let below = |x: &Pattern, limit: f64, yes: &Pattern, no: &Pattern| {
        op("SelectV2", [&op("Less", [x, &Number(limit)]), yes, no])
    };
    let (x, one) = (&Argument, &Number(1.0));
    let (size, square) = (&op("Abs", [x]), &op("Mul", [x, x]));
    let (exponent, inverse) = (&op("Neg", [square]), &op("Div", [one, square]));
    let series = below(size, 2.0, &polynomial(inverse, &BELOW_TWO), &polynomial(inverse, &BEYOND));
    let decay = op("Mul", [&op("Exp", [exponent]), &op("Div", [one, size])]);
    let tail = below(exponent, -88.7228394, &Number(0.0), &op("Mul", [&decay, &series]));
    let near_zero = op("Sub", [one, &op("Mul", [x, &polynomial(square, &BELOW_ONE)])]);
    below(size, 1.0, &near_zero, &below(x, 0.0, &op("Sub", [&Number(2.0), &tail]), &tail))
}

fn elu() -> Pattern {
    let is_positive = &op("Greater", [&Argument, &Number(0.0)]);
    let below = op("Expm1", [&op("SelectV2", [is_positive, &Number(0.0), &Argument])]);
    op("SelectV2", [is_positive, &Argument, &op("Mul", [&Number(1.0), &below])])
}

fn fits(draft: &Draft, edge: Edge, pattern: &Pattern, argument: &mut Option<Edge>) -> bool {
    let node = &draft.nodes[edge.node];
    match pattern {
        Argument => *argument.get_or_insert(edge) == edge,
        Number(number) => draft.scalar(edge) == Some((*number as f32).into()),
        Pattern::Op(name, operands) => {
            *node.op == **name
                && node.inputs.len() == operands.len()
                && node.inputs.iter().zip(operands).all(|(&input, operand)| fits(draft, input, operand, argument))
        }
    }
}

/// TensorFlow's op that gives `result`, and its operand.
pub fn recognize(draft: &Draft, result: Edge) -> Option<(&'static str, Edge)> {
    static IDIOMS: LazyLock<[(&str, Pattern); 2]> = LazyLock::new(|| [("Erfc", erfc()), ("Elu", elu())]);
    IDIOMS.iter().find_map(|(name, pattern)| {
        let mut argument = None;
        fits(draft, result, pattern, &mut argument).then_some((*name, argument?))
    })
}
