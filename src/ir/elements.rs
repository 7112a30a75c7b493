//! Follows the elements of small integer tensors through operators, so that shape arithmetic folds away.

use super::{Activation, Class, Dim, Elements, Facts, Op};
use crate::kernels::{self, View};
use crate::tensor::{DType, Tensor};

/// Records in `outputs` what follows about their elements.
pub fn track(op: &Op, inputs: &[&Facts], outputs: &mut [Facts]) {
    // Some sizes of a shape may be constant while the rest come from data.
    let joins_constant =
        matches!(op, Op::Concatenation(_) | Op::Pack(_)) && inputs.iter().any(|x| x.constant.is_some());
    let starts = matches!(op, Op::Shape(_)) || joins_constant || inputs.iter().any(|input| input.tracked.is_some());
    if !starts || outputs.is_empty() || outputs.iter().any(|output| output.tracked_len().is_none()) {
        return;
    }
    let found = match (op, op.spec().class) {
        (Op::Shape(_), _) => Some(vec![inputs[0].shape.iter().cloned().map(Some).collect()]),
        (Op::BroadcastArgs(_), _) => broadcast(inputs).map(|elements| vec![elements]),
        (_, Class::Moves) => moved(op, inputs),
        (_, Class::Elementwise) => computed(op, inputs, &outputs[0]).map(|elements| vec![elements]),
        (_, Class::Reduces) if outputs[0].tracked_len() == Some(1) => reduced(op, inputs[0]).map(|all| vec![vec![all]]),
        _ => None,
    };
    for (output, mut elements) in outputs.iter_mut().zip(found.unwrap_or_default()) {
        for element in &mut elements {
            element.take_if(|element| !holds(output.dtype, element));
        }
        output.tracked = elements.iter().any(Option::is_some).then_some(elements);
    }
}

fn broadcast(shapes: &[&Facts]) -> Option<Elements> {
    let shape = super::broadcast_shapes(&shapes[0].as_shape().ok()?, &shapes[1].as_shape().ok()?).ok()?;
    Some(shape.into_iter().map(Some).collect())
}

/// Sizes are taken to fit an int32, as they must in the runtime.
fn holds(dtype: DType, element: &Dim) -> bool {
    match (element.known(), dtype.integer_range()) {
        (Some(value), Some((least, most))) => (least..=most).contains(&value.into()),
        _ => matches!(dtype, DType::I32 | DType::I64),
    }
}

/// Runs the operator's kernel on the positions of the elements.
fn moved(op: &Op, inputs: &[&Facts]) -> Option<Vec<Elements>> {
    // Position 0 stands for the zeros that padding adds.
    let mut pool = vec![Some(Dim::Known(0))];
    let mut operands = Vec::new();
    for (at, input) in inputs.iter().enumerate() {
        operands.push(if op.spec().is_data(at) {
            let first = pool.len() as i32;
            pool.extend(input.elements().ok()?);
            Tensor::new(input.fixed_shape()?, (first..pool.len() as i32).collect())
        } else {
            input.tensor()?.clone()
        });
    }
    let pick =
        |positions: &Tensor| Some(positions.to_ints().ok()?.iter().map(|&at| pool[at as usize].clone()).collect());
    op.semantics().run(&operands).ok()?.iter().map(pick).collect()
}

fn computed(op: &Op, inputs: &[&Facts], output: &Facts) -> Option<Elements> {
    if op.activation().is_some_and(|activation| activation != Activation::None) {
        return None;
    }
    let shape = output.fixed_shape()?;
    let spread = |input: &&Facts| Some((input.elements().ok()?, View::broadcast(&input.fixed_shape()?, &shape)));
    let operands: Vec<(Elements, View)> = inputs.iter().map(spread).collect::<Option<_>>()?;
    let element = |at: usize| {
        let values: Option<Vec<Dim>> = operands.iter().map(|(all, view)| all[view.source_index(at)].clone()).collect();
        let values = values?;
        on_numbers(op, inputs, &values).or_else(|| on_symbols(op, &values))
    };
    Some((0..output.tracked_len()?).map(element).collect())
}

fn on_numbers(op: &Op, inputs: &[&Facts], values: &[Dim]) -> Option<Dim> {
    let scalar = |(input, value): (&&Facts, &Dim)| kernels::from_ints(input.dtype, &[], vec![value.known()?]).ok();
    let scalars: Vec<Tensor> = inputs.iter().zip(values).map(scalar).collect::<Option<_>>()?;
    op.semantics().run(&scalars).ok()?[0].to_int().ok().map(Dim::Known)
}

fn on_symbols(op: &Op, values: &[Dim]) -> Option<Dim> {
    let less = |a: &Dim, b: &Dim| match (b.is_at_least(&a.checked_add(&Dim::ONE)?), a.is_at_least(b)) {
        (false, false) => None,
        (less, _) => Some(less),
    };
    let equal = |a: &Dim, b: &Dim| {
        if a == b { Some(true) } else { [less(a, b), less(b, a)].contains(&Some(true)).then_some(false) }
    };
    let truth = |holds: bool| Dim::Known(holds.into());
    let sizes = values.iter().all(Dim::is_never_negative);
    match (op, values) {
        (Op::Cast(_), [a]) => Some(a.clone()),
        (Op::Neg(_), [a]) => Dim::Known(0).checked_sub(a),
        (Op::Add(_), [a, b]) => a.checked_add(b),
        (Op::Sub(_), [a, b]) => a.checked_sub(b),
        (Op::Mul(_), [a, b]) => a.checked_mul(b),
        (Op::FloorDiv(_), [a, b @ Dim::Known(1..)]) => Some(a.floor_div(b)),
        (Op::FloorDiv(_) | Op::Div(_), [a, b]) if sizes => Some(a.floor_div(b)),
        (Op::FloorMod(_), [a, b @ Dim::Known(1..)]) => a.checked_sub(&a.floor_div(b).checked_mul(b)?),
        (Op::Maximum(_), [a, b]) => [(a, b), (b, a)].iter().find(|(a, b)| a.is_at_least(b)).map(|pair| pair.0.clone()),
        (Op::Minimum(_), [a, b]) => [(a, b), (b, a)].iter().find(|(a, b)| a.is_at_least(b)).map(|pair| pair.1.clone()),
        (Op::Equal(_), [a, b]) => equal(a, b).map(truth),
        (Op::NotEqual(_), [a, b]) => equal(a, b).map(|equal| truth(!equal)),
        (Op::Less(_), [a, b]) | (Op::Greater(_), [b, a]) => less(a, b).map(truth),
        (Op::GreaterEqual(_), [a, b]) | (Op::LessEqual(_), [b, a]) => less(a, b).map(|less| truth(!less)),
        (Op::SelectV2(_), [Dim::Known(holds), yes, no]) => Some(if *holds != 0 { yes } else { no }.clone()),
        _ => None,
    }
}

fn reduced(op: &Op, input: &Facts) -> Option<Option<Dim>> {
    let mut elements = input.elements().ok()?.into_iter();
    match op {
        Op::ReduceProd(_) => Some(elements.try_fold(Dim::ONE, |product, next| product.checked_mul(&next?))),
        Op::Sum(_) => Some(elements.try_fold(Dim::Known(0), |sum, next| sum.checked_add(&next?))),
        _ => None,
    }
}
