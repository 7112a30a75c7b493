//! What patterns are made of.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use super::op;
use crate::ir::{Facts, Op};

/// Says what a value must be. A number stands for a constant that holds nothing else.
#[derive(Clone, Copy)]
pub struct Expr(pub(super) &'static Form);

#[derive(Clone, Copy)]
pub(super) enum Form {
    Any,
    Name(usize),
    Number(f64),
    About(f64),
    Holds(fn(&Facts) -> bool),
    Sole,
    Both(Expr, Expr),
    Either(Expr, Expr),
    Operator { is_kind: fn(&Op) -> bool, operands: &'static [Expr], may_be_fused: bool },
    Behind { start: Expr, step: Expr, most: usize },
    Product { coefficient: Expr, factors: &'static [Expr] },
    Sum([Expr; 2]),
    Polynomial(Expr, [f64; 4]),
    Commuted(Expr),
}

/// Each pattern is built once, and then lasts as long as the program.
impl From<Form> for Expr {
    fn from(form: Form) -> Self {
        Self(Box::leak(Box::new(form)))
    }
}

impl From<f64> for Expr {
    fn from(number: f64) -> Self {
        Form::Number(number).into()
    }
}

pub const ANY: Expr = Expr(&Form::Any);

/// A number that is written with five digits or more.
pub fn about(number: f64) -> Expr {
    Form::About(number).into()
}

/// A reshape, a squeeze or an expansion.
pub fn reshape(x: Expr) -> Expr {
    Expr::operator(Op::is_reshape, &[x])
}

/// A number times `factors`, however it is spelt with multiplications, divisions and negations that nothing else reads.
pub fn product(coefficient: impl Into<Expr>, factors: &[Expr]) -> Expr {
    Form::Product { coefficient: coefficient.into(), factors: factors.to_vec().leak() }.into()
}

/// A sum or a difference of two [`product`]s. The sign counts toward their coefficients.
pub fn sum(terms: [Expr; 2]) -> Expr {
    Form::Sum(terms).into()
}

/// Any spelling of a polynomial in `x`, which must be a name that came earlier. The constant term is first.
pub fn polynomial(x: Expr, coefficients: [f64; 4]) -> Expr {
    Form::Polynomial(x, coefficients).into()
}

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*) => {
        $(pub fn $unary(self) -> Self {
            op!($unary_op(self))
        })*
        $(pub fn $binary(self, other: impl Into<Expr>) -> Self {
            op!($binary_op(self, other.into()))
        })*
    };
}

impl Expr {
    /// An operator with no fused activation, whose first operands are `operands`.
    pub fn operator(is_kind: fn(&Op) -> bool, operands: &[Expr]) -> Self {
        Form::Operator { is_kind, operands: operands.to_vec().leak(), may_be_fused: false }.into()
    }

    /// This operator, with or without a fused activation.
    pub fn or_fused(self) -> Self {
        let Form::Operator { is_kind, operands, .. } = *self.0 else { panic!("only an operator can be fused") };
        Form::Operator { is_kind, operands, may_be_fused: true }.into()
    }

    /// This operator, product or sum, with its two operands in either order.
    pub fn either_way(self) -> Self {
        self.or(Form::Commuted(self))
    }

    pub fn or(self, other: impl Into<Expr>) -> Self {
        Form::Either(self, other.into()).into()
    }

    pub fn named(self, name: Expr) -> Self {
        Form::Both(self, name).into()
    }

    /// This, if nothing else reads it.
    pub fn sole(self) -> Self {
        Form::Both(self, Form::Sole.into()).into()
    }

    pub fn such_that(self, holds: fn(&Facts) -> bool) -> Self {
        Form::Both(self, Form::Holds(holds).into()).into()
    }

    pub fn constant(self) -> Self {
        self.such_that(|facts| facts.constant.is_some())
    }

    /// This, after up to `most` operators that each fit `step` and take the one before as their first operand.
    pub fn behind(self, step: Expr, most: usize) -> Self {
        Form::Behind { start: self, step, most }.into()
    }

    /// `yes` where this condition holds, and `no` elsewhere.
    pub fn select(self, yes: impl Into<Expr>, no: impl Into<Expr>) -> Self {
        op!(SelectV2(self, yes.into(), no.into()))
    }

    methods! {
        unary: abs Abs, rsqrt Rsqrt, exp Exp, log Log, tanh Tanh, logistic Logistic, relu Relu;
        binary: max Maximum, equals Equal, differs_from NotEqual, less Less, greater Greater, at_least GreaterEqual
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),*) => {$(
        impl<T: Into<Expr>> $operator<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                op!($op(self, other.into()))
            }
        }

        impl $operator<Expr> for f64 {
            type Output = Expr;
            fn $method(self, other: Expr) -> Expr {
                op!($op(self, other))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand LogicalAnd, BitOr bitor LogicalOr);

impl Neg for Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        op!(Neg(self))
    }
}
