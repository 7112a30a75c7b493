//! Symbolic sizes: polynomials in the sizes that are known only at run time.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, bail};
use smallvec::SmallVec;

/// Equal dimensions have the same value in every run that succeeds. Unequal open ones may, too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    Known(i64),
    Open(Arc<Polynomial>),
}

/// Terms in order of their symbols, none of them zero.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Polynomial(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Term {
    symbols: SmallVec<[Symbol; 2]>,
    factor: i64,
}

/// A size that is never negative. The order of symbols is arbitrary, so it must not reach an output file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Symbol {
    Named(u64),
    /// The result of broadcasting a set of dimensions together, by their sorted hashes.
    Broadcast(Arc<[u64]>),
}

/// Past this many terms, or symbols in a term, an expression becomes a symbol of its own.
const MAX_TERMS: usize = 16;

fn hash_of(item: impl Hash) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    item.hash(&mut hasher);
    hasher.finish()
}

impl Term {
    fn divided_by(&self, divisor: &Term) -> Option<Term> {
        let mut symbols = self.symbols.clone();
        for symbol in &divisor.symbols {
            symbols.remove(symbols.iter().position(|own| own == symbol)?);
        }
        (self.factor.checked_rem(divisor.factor)? == 0).then(|| Term { symbols, factor: self.factor / divisor.factor })
    }
}

impl Dim {
    pub const ONE: Dim = Dim::Known(1);

    /// A size related to no other.
    pub fn fresh() -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self::symbol(Symbol::Named(COUNT.fetch_add(1, Relaxed)))
    }

    /// A size that `recipe` determines: equal recipes give equal dimensions.
    pub fn derived(recipe: impl Hash) -> Self {
        Self::symbol(Symbol::Named(hash_of(recipe)))
    }

    /// As files spell it: a negative size is open.
    pub fn declared(size: i64) -> Self {
        if size < 0 { Self::fresh() } else { Self::Known(size) }
    }

    fn symbol(symbol: Symbol) -> Self {
        Self::Open(Arc::new(Polynomial(vec![Term { symbols: [symbol].into_iter().collect(), factor: 1 }])))
    }

    fn terms(&self) -> Vec<Term> {
        match self {
            Self::Known(0) => Vec::new(),
            Self::Known(value) => vec![Term { symbols: SmallVec::new(), factor: *value }],
            Self::Open(polynomial) => polynomial.0.clone(),
        }
    }

    fn from_terms(mut terms: Vec<Term>) -> Option<Self> {
        terms.iter_mut().for_each(|term| term.symbols.sort());
        terms.sort_by(|a, b| a.symbols.cmp(&b.symbols));
        let mut merged: Vec<Term> = Vec::with_capacity(terms.len());
        for term in terms {
            match merged.last_mut() {
                Some(last) if last.symbols == term.symbols => last.factor = last.factor.checked_add(term.factor)?,
                _ => merged.push(term),
            }
        }
        merged.retain(|term| term.factor != 0);
        match &merged[..] {
            [] => Some(Self::Known(0)),
            [only] if only.symbols.is_empty() => Some(Self::Known(only.factor)),
            _ if merged.len() > MAX_TERMS || merged.iter().any(|term| term.symbols.len() > MAX_TERMS) => None,
            _ => Some(Self::Open(Arc::new(Polynomial(merged)))),
        }
    }

    pub fn known(&self) -> Option<i64> {
        match self {
            Self::Known(value) => Some(*value),
            Self::Open(_) => None,
        }
    }

    pub fn is_never_negative(&self) -> bool {
        self.terms().iter().all(|term| term.factor >= 0)
    }

    /// Whether this is a small number, or sizes with small factors, which are taken to fit an int32.
    pub fn is_like_a_size(&self) -> bool {
        self.terms()
            .iter()
            .all(|term| term.factor.unsigned_abs() <= if term.symbols.is_empty() { 1 << 30 } else { 1 << 12 })
    }

    /// Whether this is provably no less than `other`.
    pub fn is_at_least(&self, other: &Dim) -> bool {
        self.checked_sub(other).is_some_and(|difference| difference.is_never_negative())
    }

    pub fn checked_add(&self, other: &Dim) -> Option<Dim> {
        match (self, other) {
            (Self::Known(a), Self::Known(b)) => a.checked_add(*b).map(Self::Known),
            _ => Self::from_terms([self.terms(), other.terms()].concat()),
        }
    }

    pub fn checked_sub(&self, other: &Dim) -> Option<Dim> {
        self.checked_add(&other.checked_mul(&Self::Known(-1))?)
    }

    pub fn checked_mul(&self, other: &Dim) -> Option<Dim> {
        if let (Self::Known(a), Self::Known(b)) = (self, other) {
            return a.checked_mul(*b).map(Self::Known);
        }
        let mut terms = Vec::new();
        for a in self.terms() {
            for b in other.terms() {
                let symbols = a.symbols.iter().chain(&b.symbols).cloned().collect();
                terms.push(Term { symbols, factor: a.factor.checked_mul(b.factor)? });
            }
        }
        Self::from_terms(terms)
    }

    fn exact_quotient(&self, divisor: &Dim) -> Option<Dim> {
        let (terms, divisor_terms) = (self.terms(), divisor.terms());
        let leading = divisor_terms.last()?;
        if divisor_terms.len() == 1 {
            return Self::from_terms(terms.iter().map(|term| term.divided_by(leading)).collect::<Option<_>>()?);
        }
        let mut candidates = terms.iter().filter_map(|term| Self::from_terms(vec![term.divided_by(leading)?]));
        candidates.find(|quotient| quotient.checked_mul(divisor).as_ref() == Some(self))
    }

    /// Rounds down. Unless the divisor is a known positive number, the quotient must not be negative.
    pub fn floor_div(&self, divisor: &Dim) -> Dim {
        let by_number = |divisor: i64| {
            let part = |split: fn(i64, i64) -> i64| {
                let terms = self.terms().into_iter().map(|term| Term { factor: split(term.factor, divisor), ..term });
                Self::from_terms(terms.collect())
            };
            match part(i64::rem_euclid)? {
                Self::Known(_) => part(i64::div_euclid),
                rest => part(i64::div_euclid)?.checked_add(&Self::derived(("quotient", rest, divisor))),
            }
        };
        let quotient = match (self, divisor) {
            (Self::Known(value), &Self::Known(divisor @ 1..)) => Some(Self::Known(value.div_euclid(divisor))),
            (_, &Self::Known(divisor @ 1..)) => by_number(divisor),
            _ => self.exact_quotient(divisor),
        };
        quotient.unwrap_or_else(|| Self::derived(("quotient", self, divisor)))
    }

    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Dim {
        dims.into_iter().fold(Self::ONE, |product, dim| &product * dim)
    }

    /// The better known of two dimensions that must be equal.
    pub fn unify(&self, other: &Dim) -> Result<Dim> {
        match (self, other) {
            (Self::Known(a), Self::Known(b)) if a != b => bail!("the sizes {a} and {b} must be equal"),
            (_, Self::Known(_)) => Ok(other.clone()),
            _ => Ok(self.clone()),
        }
    }

    /// `None` if the two can never broadcast.
    pub fn broadcast(&self, other: &Dim) -> Option<Dim> {
        match (self, other) {
            _ if self == other => Some(self.clone()),
            (Self::Known(1), dim) | (dim, Self::Known(1)) => Some(dim.clone()),
            (Self::Known(_), Self::Known(_)) => None,
            (known @ Self::Known(_), _) | (_, known @ Self::Known(_)) => Some(known.clone()),
            _ => {
                let mut members = [self.broadcast_members(), other.broadcast_members()].concat();
                members.sort_unstable();
                members.dedup();
                Some(match members.len() {
                    0..=MAX_TERMS => Self::symbol(Symbol::Broadcast(members.into())),
                    _ => Self::derived(members),
                })
            }
        }
    }

    fn broadcast_members(&self) -> Vec<u64> {
        if let [Term { symbols, factor: 1 }] = &self.terms()[..]
            && let [Symbol::Broadcast(members)] = &symbols[..]
        {
            return members.to_vec();
        }
        vec![hash_of(self)]
    }
}

/// Arithmetic on sizes, whose results must be sizes too. One that overflows is treated as open.
macro_rules! size_arithmetic {
    ($($operator:ident $method:ident $checked:ident),*) => {$(
        impl $operator<&Dim> for &Dim {
            type Output = Dim;
            fn $method(self, other: &Dim) -> Dim {
                self.$checked(other).unwrap_or_else(|| Dim::derived((stringify!($method), self, other)))
            }
        }

        impl $operator<i64> for &Dim {
            type Output = Dim;
            fn $method(self, other: i64) -> Dim {
                self.$method(&Dim::Known(other))
            }
        }
    )*};
}

size_arithmetic!(Add add checked_add, Sub sub checked_sub, Mul mul checked_mul);

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Known(size as i64)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Known(value) => write!(f, "{value}"),
            Self::Open(_) => f.write_str("?"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_cancel_in_any_order() {
        let (batch, length) = (Dim::fresh(), &Dim::fresh() - 1);
        let total = Dim::product([&batch, &length, &Dim::Known(768)]);
        assert_eq!(total.floor_div(&(&length * &batch)), Dim::Known(768));
        assert_eq!(total.floor_div(&(&batch * 768)), length);
    }

    #[test]
    fn rounding_is_kept() {
        let size = Dim::fresh();
        let half = size.floor_div(&Dim::Known(2));
        assert_ne!(&half * 2, size);
        assert_eq!((&size + 4).floor_div(&Dim::Known(2)), &half + 2);
        assert_ne!((&size + 1).floor_div(&Dim::Known(2)), half);
    }

    #[test]
    fn broadcasting_settles() {
        let (a, b) = (Dim::fresh(), Dim::fresh());
        let both = a.broadcast(&b).unwrap();
        assert!(both != a && both != b);
        assert_eq!(b.broadcast(&both), Some(both));
        assert_eq!(Dim::Known(2).broadcast(&Dim::Known(3)), None);
    }
}
