//! Emits operators from ordinary arithmetic: `b.formula([x], |[x]| x / (x.abs() + 1.0))`.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use anyhow::Result;

use super::{Builder, Op, Value, tfl};
use crate::tensor::DType;

/// The builder while a formula is written, and the first error. Nothing is emitted after that.
struct Sheet {
    builder: Builder,
    error: Option<anyhow::Error>,
}

/// A value inside a formula.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    sheet: &'a RefCell<Sheet>,
    value: Value,
}

impl Builder {
    pub fn formula<const N: usize>(
        &mut self,
        inputs: [Value; N],
        write: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
    ) -> Result<Value> {
        self.formulas(inputs, |terms| [write(terms)]).map(|[result]| result)
    }

    pub fn formulas<const N: usize, const M: usize>(
        &mut self,
        inputs: [Value; N],
        write: impl for<'a> FnOnce([Term<'a>; N]) -> [Term<'a>; M],
    ) -> Result<[Value; M]> {
        let sheet = RefCell::new(Sheet { builder: std::mem::take(self), error: None });
        let results = write(inputs.map(|value| Term { sheet: &sheet, value })).map(|term| term.value);
        let Sheet { builder, error } = sheet.into_inner();
        *self = builder;
        error.map_or(Ok(results), Err)
    }
}

/// A term, or a number that takes the dtype of the term beside it.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, _: Term<'a>) -> Term<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.then(|b, like| b.number(like, self))
    }
}

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*) => {
        $(pub fn $unary(self) -> Self {
            self.apply(tfl::$unary_op {})
        })*
        $(pub fn $binary(self, other: impl Operand<'a>) -> Self {
            self.combine(tfl::$binary_op {}, other)
        })*
    };
}

impl<'a> Term<'a> {
    /// Any other step, written with the builder.
    pub fn then(self, step: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Self {
        let Sheet { builder, error } = &mut *self.sheet.borrow_mut();
        let value = match error {
            None => step(builder, self.value).map_err(|failure| *error = Some(failure)).ok(),
            Some(_) => None,
        };
        Self { value: value.unwrap_or(Value::ABSENT), ..self }
    }

    /// For use as a further operand inside [`Self::then`].
    pub fn value(self) -> Value {
        self.value
    }

    pub fn apply(self, op: impl Into<Op>) -> Self {
        self.then(|b, x| b.emit(op, [x]))
    }

    pub fn combine(self, op: impl Into<Op>, other: impl Operand<'a>) -> Self {
        let other = other.beside(self).value;
        self.then(|b, x| b.emit(op, [x, other]))
    }

    methods! {
        unary: abs Abs, sign Sign, square Square, sqrt Sqrt, rsqrt Rsqrt, exp Exp, log Log, sin Sin, cos Cos, tanh Tanh,
            floor Floor, ceil Ceil, round Round, relu Relu;
        binary: max Maximum, min Minimum, pow Pow, floor_div FloorDiv, floor_mod FloorMod, equals Equal,
            differs_from NotEqual, less Less, at_most LessEqual, greater Greater, at_least GreaterEqual
    }

    pub fn clamp(self, low: impl Operand<'a>, high: impl Operand<'a>) -> Self {
        self.min(high).max(low)
    }

    /// This term, but `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Operand<'a>) -> Self {
        let other = other.beside(self).value;
        self.then(|b, x| b.select(condition.value, other, x))
    }

    pub fn cast(self, to: DType) -> Self {
        self.then(|b, x| b.cast(x, to))
    }

    pub fn cast_like(self, other: Self) -> Self {
        self.then(|b, x| b.cast(x, b[other.value].dtype))
    }

    /// `op(self, an int32 vector)`, as reductions and gathers take.
    pub fn with_ints(self, op: impl Into<Op>, ints: &[i64]) -> Self {
        self.then(|b, x| b.with_ints(op, x, ints.iter().copied()))
    }

    /// One of the sizes may be -1.
    pub fn reshape(self, sizes: &[i64]) -> Self {
        self.then(|b, x| b.reshape(x, sizes))
    }

    pub fn expand_dims(self, axis: i64) -> Self {
        self.then(|b, x| b.expand_dims(x, axis))
    }

    /// The product of the sizes of some axes, as an int32 vector of one element.
    pub fn size_of(self, axes: &[usize]) -> Self {
        self.then(|b, x| b.size_of(x, axes))
    }

    /// The polynomial in this term whose coefficients run from the highest power down.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let leading = self * coefficients[0] + coefficients[1];
        coefficients[2..].iter().fold(leading, |sum, &coefficient| sum * self + coefficient)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> $operator<T> for Term<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.combine(<tfl::$op>::default(), other)
            }
        }

        impl<'a> $operator<Term<'a>> for f64 {
            type Output = Term<'a>;
            fn $method(self, other: Term<'a>) -> Term<'a> {
                self.beside(other).$method(other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand LogicalAnd, BitOr bitor LogicalOr);

impl Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.apply(tfl::Neg {})
    }
}

impl Not for Term<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.apply(tfl::LogicalNot {})
    }
}
