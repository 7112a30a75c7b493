//! The matcher. A pattern is written like the formula that it looks for, and gives the values that it names:
//! `let [x] = pattern!(|x| 1.0 / ((-x).exp() + 1.0)).find(graph, value)?`.

mod algebra;
mod expr;
mod search;
#[cfg(test)]
mod tests;

pub use algebra::{coefficients, is_about, is_plain};
use expr::Form;
pub use expr::{ANY, Expr, about, polynomial, product, reshape, sum};
use search::{Found, MOST_NAMES, Search};

use super::{Graph, Op, Value};

/// A [`Pattern`], built on first use. A name stands for any value, and for the same one wherever it occurs.
macro_rules! pattern {
    (|$($name:ident),+| $body:expr) => {{
        use $crate::ir::pattern::Pattern;
        static PATTERN: std::sync::LazyLock<Pattern<{ [$(stringify!($name)),+].len() }>> =
            std::sync::LazyLock::new(|| Pattern::new(|[$($name),+]| $body));
        &*PATTERN
    }};
}
pub(crate) use pattern;

/// The [`Expr`] for an operator of some kinds, with some of its options and its first operands:
/// `op!(Sum { keep_dims: true } | Mean(x, axes))`.
macro_rules! op {
    ($($kind:ident $({ $($option:tt)+ })?)|+ ($($operand:expr),*)) => {
        $crate::ir::pattern::Expr::operator(
            |op| matches!(op, $($crate::ir::Op::$kind($crate::ir::tfl::$kind { $($($option)+,)? .. }))|+),
            &[$($crate::ir::pattern::Expr::from($operand)),*],
        )
    };
}
pub(crate) use op;

/// A graph that is searched.
pub trait Subject {
    fn graph(&self) -> &Graph;

    /// Whether `value` is the only output of its operator, and is known to have one reader at most.
    fn is_sole(&self, value: Value) -> bool;
}

impl Subject for Graph {
    fn graph(&self) -> &Graph {
        self
    }

    fn is_sole(&self, _: Value) -> bool {
        false
    }
}

/// Where a pattern is tried.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    value: Value,
    /// Stands in for the producer of the value.
    operator: Option<(&'a Op, &'a [Value])>,
    /// -1 for what a [`sum`] subtracts.
    sign: f64,
}

impl<'a> Place<'a> {
    /// An operator that is to be replaced, so that its own readers do not count.
    pub fn operator(op: &'a Op, inputs: &'a [Value], output: Value) -> Self {
        Self { operator: Some((op, inputs)), ..output.into() }
    }
}

impl From<Value> for Place<'_> {
    fn from(value: Value) -> Self {
        Self { value, operator: None, sign: 1.0 }
    }
}

/// It names `N` values. One that only an alternative which was not taken names is [`Value::ABSENT`].
pub struct Pattern<const N: usize>(Expr);

impl<const N: usize> Pattern<N> {
    pub fn new(write: impl FnOnce([Expr; N]) -> Expr) -> Self {
        const { assert!(N <= MOST_NAMES) };
        Self(write(std::array::from_fn(|slot| Form::Name(slot).into())))
    }

    /// The first way in which it fits.
    pub fn find<'a>(&self, subject: &dyn Subject, at: impl Into<Place<'a>>) -> Option<[Value; N]> {
        Search(subject).ways(self.0, at.into(), &Found::NOTHING).first().map(Found::values)
    }

    /// Each way in which it fits.
    pub fn ways<'a>(&self, subject: &dyn Subject, at: impl Into<Place<'a>>) -> std::vec::IntoIter<[Value; N]> {
        Vec::from_iter(Search(subject).ways(self.0, at.into(), &Found::NOTHING).iter().map(Found::values)).into_iter()
    }

    /// Each way, with the coefficient of the [`product`] that takes [`ANY`].
    pub fn scaled<'a>(&self, subject: &dyn Subject, at: impl Into<Place<'a>>) -> std::vec::IntoIter<(f64, [Value; N])> {
        let ways = Search(subject).ways(self.0, at.into(), &Found::NOTHING);
        Vec::from_iter(ways.iter().map(|found| (found.coefficient, found.values()))).into_iter()
    }
}
