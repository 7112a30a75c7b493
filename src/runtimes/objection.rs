//! Why a runtime does not run an operator, or runs it wrongly.

use std::fmt;

use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Objection {
    OpenDimension,
    Empty,
    /// The highest rank that the kernel takes.
    Rank(usize),
    DType(DType),
    /// The dtype of some sizes, axes or indices.
    Indices(DType),
    NoKernel,
    /// LiteRT's accelerator has a kernel, but the classic delegate has none.
    NoClassicKernel,
    /// The first release with the version that this use needs.
    Release([u8; 2]),
    /// What the kernel takes, and this use is not.
    Unless(&'static str),
    /// Likewise, but the runtime takes this use and gives wrong answers.
    WrongUnless(&'static str),
    /// The GPU would merge the pad before this operator into it, and give wrong answers.
    MergedPad,
}

impl Objection {
    pub fn is_wrong_answer(self) -> bool {
        matches!(self, Self::WrongUnless(_) | Self::MergedPad)
    }

    /// In words. `runtime` is the name of the one that objects.
    pub fn of(self, runtime: &str) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::OpenDimension => write!(f, "a dimension is open"),
            Self::Empty => write!(f, "a tensor is empty"),
            Self::Rank(most) => write!(f, "a tensor has a rank above {most}"),
            Self::DType(dtype) => write!(f, "{runtime}'s kernel takes no {dtype}"),
            Self::Indices(dtype) => write!(f, "{runtime}'s kernel takes no {dtype} indices"),
            Self::NoKernel => write!(f, "{runtime} has no kernel for it"),
            Self::NoClassicKernel => write!(f, "the classic delegate has no kernel for it"),
            Self::Release([major, minor]) => write!(f, "this use needs release {major}.{minor}"),
            Self::Unless(wanted) => write!(f, "{runtime}'s kernel takes only {wanted}"),
            Self::WrongUnless(wanted) => write!(f, "{runtime}'s kernel is right only for {wanted}"),
            Self::MergedPad => write!(f, "{runtime} loses the values that its operand is padded with"),
        })
    }
}
