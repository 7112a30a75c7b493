//! The operators. `table.rs` declares each once; the other files give their shape rules and CPU kernels by family.

mod custom;
mod custom_options;
mod declare;
mod elementwise;
mod flow;
mod index;
mod layout;
mod linear;
mod options;
mod quantized;
mod recurrent;
mod reduce;
mod scatter;
mod search;
mod shape;
mod signal;
mod spec;
#[cfg(test)]
mod stored_versions;
mod table;

use std::fmt;

use anyhow::{Result, ensure};
pub use options::{Activation, Field, FieldReader, Mirror, OptionValue, Padding, Setting};
pub use quantized::{Scales, Weighted};
pub use spec::{Class, Effect, Spec, Usage, Version};
pub use table::{Op, tfl};

use super::{Dim, Facts, Type};
use crate::diagnostic::join;
use crate::tensor::{DType, Tensor};

/// What an operator means. Callers have checked the number of operands, and nothing else.
pub trait Semantics {
    /// Checks the operands and gives the types of the outputs.
    fn infer(&self, inputs: &[&Facts]) -> Result<Vec<Type>>;

    /// Computes the outputs, for any dtype and rank that the maths allows.
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;
}

impl Op {
    pub fn name(&self) -> &'static str {
        self.spec().name
    }

    pub fn effect(&self) -> Effect {
        let own =
            if let Op::Custom(tfl::Custom { writes: true, .. }) = self { Effect::Writes } else { self.spec().effect };
        self.subgraphs().fold(own, |effect, subgraph| effect.max(subgraph.effect()))
    }

    /// Whether it gives the elements of its first operand, in order, in another shape.
    pub fn is_reshape(&self) -> bool {
        matches!(self, Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_))
    }

    pub fn check_operand_count(&self, count: usize) -> Result<()> {
        ensure!(self.spec().arity.contains(&count), "{} cannot take {count} operands", self.name());
        Ok(())
    }

    /// The option that a file may leave to the dtype of the output tensor. A reader sets it from there.
    pub fn output_dtype_mut(&mut self) -> Option<&mut DType> {
        match self {
            Op::Cast(tfl::Cast { to, .. }) | Op::Bitcast(tfl::Bitcast { to }) => Some(to),
            Op::Multinomial(tfl::Multinomial { dtype, .. }) => Some(dtype),
            _ => None,
        }
    }

    /// The fused activation, if this operator has a place for one.
    pub fn activation(&self) -> Option<Activation> {
        self.clone().activation_mut().copied()
    }

    pub fn activation_mut(&mut self) -> Option<&mut Activation> {
        match self {
            Op::Add(tfl::Add { activation })
            | Op::Sub(tfl::Sub { activation })
            | Op::Mul(tfl::Mul { activation })
            | Op::Div(tfl::Div { activation })
            | Op::Conv2D(tfl::Conv2D { activation, .. })
            | Op::DepthwiseConv2D(tfl::DepthwiseConv2D { activation, .. })
            | Op::TransposeConv(tfl::TransposeConv { activation, .. })
            | Op::Conv3D(tfl::Conv3D { activation, .. })
            | Op::Conv3DTranspose(tfl::Conv3DTranspose { activation, .. })
            | Op::FullyConnected(tfl::FullyConnected { activation, .. })
            | Op::AveragePool2D(tfl::AveragePool2D { activation, .. })
            | Op::MaxPool2D(tfl::MaxPool2D { activation, .. }) => Some(activation),
            _ => None,
        }
    }
}

impl Eq for Op {}

/// The name, and the options that are not at their defaults.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let settings = self.settings().into_iter().filter(|setting| !setting.is_default);
        match join(settings.map(|setting| format!("{}={}", setting.name, setting.value.text())), " ") {
            options if options.is_empty() => f.write_str(self.name()),
            options => write!(f, "{}{{{options}}}", self.name()),
        }
    }
}

/// Implements [`Semantics`] for operators with one output. `$op` is the options and `$inputs` a slice pattern.
macro_rules! semantics {
    ($($($name:ident)|+ ($op:pat, $inputs:pat) { infer: $infer:expr, run: $run:expr $(,)? })*) => {$(
        $crate::ir::builtins::semantics!(@each [$($name)+] ($op, $inputs) $infer, $run);
    )*};
    (@each [$($name:ident)+] ($op:pat, $inputs:pat) $infer:expr, $run:expr) => {$(
        #[allow(unused_variables, irrefutable_let_patterns, reason = "the two halves share one pattern")]
        impl $crate::ir::Semantics for $crate::ir::tfl::$name {
            fn infer(&self, inputs: &[&$crate::ir::Facts]) -> anyhow::Result<Vec<$crate::ir::Type>> {
                let ($op, $inputs) = (self, inputs) else { anyhow::bail!("the number of operands is wrong") };
                Ok(vec![$infer])
            }

            fn run(&self, inputs: &[$crate::tensor::Tensor]) -> anyhow::Result<Vec<$crate::tensor::Tensor>> {
                let ($op, $inputs) = (self, inputs) else { anyhow::bail!("the number of operands is wrong") };
                Ok(vec![$run])
            }
        }
    )+};
}
use semantics;

/// The type of `x`, which must be a float.
fn float_type(x: &Facts) -> Result<Type> {
    ensure!(x.dtype.is_float(), "expected floats, found {}", x.ty);
    Ok(x.ty.clone())
}

fn check_same_dtype(a: &Facts, b: &Facts) -> Result<()> {
    ensure!(a.dtype == b.dtype, "the operands {} and {} differ in dtype", a.ty, b.ty);
    Ok(())
}

fn check_integers(x: &Facts) -> Result<()> {
    ensure!(x.dtype.is_integer(), "expected integers, found {}", x.ty);
    Ok(())
}

/// A count or size from an operator's options.
fn positive(option: i32) -> Result<usize> {
    ensure!(option > 0, "a size, count or stride of {option} is not positive");
    Ok(option as usize)
}

/// The size that an operand with one element holds.
fn single_size(x: &Facts) -> Result<Dim> {
    let mut sizes = x.as_shape()?;
    ensure!(sizes.len() == 1, "expected one integer, found {}", x.ty);
    Ok(sizes.remove(0))
}
