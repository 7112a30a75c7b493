use anyhow::Result;

use super::*;
use crate::ir::{Activation, Builder, Type, tfl};
use crate::tensor::DType;

fn two_inputs() -> (Builder, [Value; 2]) {
    let mut b = Builder::default();
    let inputs = [(); 2].map(|()| b.input(Type::fixed(DType::F32, &[3])));
    (b, inputs)
}

#[test]
fn a_name_stands_for_one_value_and_an_order_that_fails_is_taken_back() -> Result<()> {
    let (mut b, [x, y]) = two_inputs();
    let fitting = b.formula([x, y], |[x, y]| x * y + y)?;
    let other = b.formula([x, y], |[x, y]| x * x + y)?;
    let either = pattern!(|a, b| (a * b).either_way() + a);
    assert_eq!(either.find(&*b, fitting), Some([y, x]));
    assert_eq!(either.find(&*b, other), None);
    assert_eq!(pattern!(|a, b| a * b + a).find(&*b, fitting), None);
    Ok(())
}

#[test]
fn a_fused_activation_is_not_overlooked() -> Result<()> {
    let (mut b, [x, y]) = two_inputs();
    let fused = b.emit(tfl::Add { activation: Activation::Relu }, [x, y])?;
    assert_eq!(pattern!(|a, b| a + b).find(&*b, fused), None);
    assert_eq!(pattern!(|a, b| (a + b).or_fused()).find(&*b, fused), Some([x, y]));
    Ok(())
}

#[test]
fn every_way_is_given_and_an_unused_name_is_absent() -> Result<()> {
    let (mut b, [x, _]) = two_inputs();
    let once = b.formula([x], |[x]| x.exp())?;
    let twice = b.formula([once], |[x]| x.exp())?;
    let ways = pattern!(|a| a.behind(ANY.exp(), 1)).ways(&*b, twice);
    assert_eq!(Vec::from_iter(ways), [[twice], [once]]);
    assert_eq!(pattern!(|a, b| (a + b).or(a.exp())).find(&*b, once), Some([x, Value::ABSENT]));
    Ok(())
}
