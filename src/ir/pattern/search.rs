//! Finds the ways in which an expression fits a graph. It looks no further back than the pattern reaches.

use smallvec::{SmallVec, smallvec};

use super::algebra::{Product, coefficients, is_about, is_plain};
use super::expr::{Expr, Form};
use super::{Place, Subject};
use crate::ir::{Op, Value};

pub const MOST_NAMES: usize = 6;

/// What has been named so far.
#[derive(Clone)]
pub struct Found {
    values: [Option<Value>; MOST_NAMES],
    pub coefficient: f64,
}

impl Found {
    pub const NOTHING: Found = Found { values: [None; MOST_NAMES], coefficient: 1.0 };

    pub fn values<const N: usize>(&self) -> [Value; N] {
        std::array::from_fn(|slot| self.values[slot].unwrap_or(Value::ABSENT))
    }
}

type Ways = SmallVec<[Found; 1]>;

fn only_if(holds: bool, found: &Found) -> Ways {
    if holds { smallvec![found.clone()] } else { Ways::new() }
}

/// A float32 constant can only be the rounded number.
fn admits(expr: Expr, number: f64) -> bool {
    match *expr.0 {
        Form::Number(wanted) => number == wanted || number == f64::from(wanted as f32),
        Form::About(wanted) => is_about(number, wanted),
        _ => false,
    }
}

pub struct Search<'a>(pub &'a dyn Subject);

impl<'a> Search<'a> {
    pub fn ways(&self, expr: Expr, at: Place<'a>, found: &Found) -> Ways {
        match *expr.0 {
            Form::Any => only_if(true, found),
            Form::Name(slot) => {
                let mut named = found.clone();
                only_if(*named.values[slot].get_or_insert(at.value) == at.value, &named)
            }
            Form::Number(_) | Form::About(_) => {
                only_if(self.0.graph()[at.value].uniform().is_some_and(|number| admits(expr, number)), found)
            }
            Form::Holds(holds) => only_if(holds(&self.0.graph()[at.value]), found),
            Form::Sole => only_if(self.0.is_sole(at.value), found),
            Form::Both(first, second) => self.then(self.ways(first, at, found), second, at),
            Form::Either(first, second) => {
                let mut ways = self.ways(first, at, found);
                ways.append(&mut self.ways(second, at, found));
                ways
            }
            Form::Behind { start, step, most } => self.behind(start, step, most, at, found),
            Form::Polynomial(x, wanted) => {
                let x = if let Form::Name(slot) = *x.0 { found.values[slot] } else { None };
                only_if(x.and_then(|x| coefficients(self.0.graph(), at.value, x)) == Some(wanted), found)
            }
            Form::Commuted(inner) => self.with_operands(inner, at, found, true).unwrap_or_default(),
            Form::Operator { .. } | Form::Product { .. } | Form::Sum(_) => {
                self.with_operands(expr, at, found, false).unwrap_or_default()
            }
        }
    }

    /// Goes on from each of `ways`.
    fn then(&self, ways: Ways, expr: Expr, at: Place<'a>) -> Ways {
        let mut all = Ways::new();
        ways.iter().for_each(|found| all.append(&mut self.ways(expr, at, found)));
        all
    }

    fn operator(&self, at: Place<'a>) -> Option<(&'a Op, &'a [Value])> {
        at.operator.or_else(|| self.0.graph().producer(at.value).map(|node| (&node.op, &node.inputs[..])))
    }

    fn behind(&self, start: Expr, step: Expr, most: usize, at: Place<'a>, found: &Found) -> Ways {
        let mut ways = self.ways(start, at, found);
        if most > 0
            && !self.ways(step, at, found).is_empty()
            && let Some((_, &[before, ..])) = self.operator(at)
        {
            ways.append(&mut self.behind(start, step, most - 1, before.into(), found));
        }
        ways
    }

    fn with_operands(&self, expr: Expr, at: Place<'a>, found: &Found, is_commuted: bool) -> Option<Ways> {
        let pair_up = |found: &Found, exprs: &[Expr], places: &[Value], last_sign: f64| {
            exprs.iter().enumerate().fold(only_if(true, found), |ways, (nth, &expr)| {
                let nth = if is_commuted { exprs.len() - 1 - nth } else { nth };
                self.then(ways, expr, Place { sign: if nth == 0 { 1.0 } else { last_sign }, ..places[nth].into() })
            })
        };
        match expr.0 {
            &Form::Operator { is_kind, operands, may_be_fused } => {
                let (op, inputs) = self.operator(at).filter(|(op, _)| is_kind(op))?;
                let fits = operands.len() <= inputs.len() && (may_be_fused || is_plain(op));
                fits.then(|| pair_up(found, operands, inputs, 1.0))
            }
            Form::Sum(terms) => {
                let (op, inputs) = self.operator(at).filter(|(op, _)| matches!(op, Op::Add(_) | Op::Sub(_)))?;
                is_plain(op).then(|| pair_up(found, terms, inputs, if matches!(op, Op::Sub(_)) { -1.0 } else { 1.0 }))
            }
            &Form::Product { coefficient, factors } => {
                let product = Product::at(self.0, at).filter(|product| product.factors.len() == factors.len())?;
                let found = match coefficient.0 {
                    Form::Any => &Found { coefficient: product.coefficient, ..found.clone() },
                    _ => admits(coefficient, product.coefficient).then_some(found)?,
                };
                Some(pair_up(found, factors, &product.factors, 1.0))
            }
            _ => None,
        }
    }
}
