//! How a TensorFlow op is declared: its attributes, its meaning and its lowering, side by side.

use std::sync::Arc;

use anyhow::{Context, Result};
use smallvec::smallvec;

use super::{Attrs, Structure};
use crate::ir::{self, Builder, Effect, Term, Value, Values};
use crate::kernels::{self, Binary, Unary};
use crate::tensor::Tensor;

/// One node's op, with its attributes read. Outputs that have no meaning may be left off the end.
pub trait Op: Send + Sync {
    /// TensorFlow's meaning on concrete tensors. It never goes through `lower` or the IR's operators.
    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// What `eval` gives, without the copies, if the op does nothing but repeat elements.
    fn eval_repeated(&self, _inputs: &[Tensor]) -> Result<Option<Repeated>> {
        Ok(None)
    }

    /// Emits operators with that meaning. If it fails on constant inputs, `eval` gives the result.
    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Values>;

    /// Set if the op is more than a function of tensors. No method above then applies.
    fn structure(&self) -> Option<&Structure> {
        None
    }
}

/// A tensor of `shape`, held as `elements` that broadcast to it.
#[derive(Clone)]
pub struct Repeated {
    pub elements: Tensor,
    pub shape: Vec<usize>,
}

impl Repeated {
    pub fn whole(&self) -> Result<Tensor> {
        kernels::broadcast_to(&self.elements, &self.shape)
    }
}

/// The inputs as an array, to be taken apart by a pattern.
pub fn operands<T, const N: usize>(inputs: &[T]) -> Result<&[T; N]> {
    inputs.try_into().ok().with_context(|| format!("the op takes {N} inputs, but the node has {}", inputs.len()))
}

fn float_operands<const N: usize>(b: &Builder, inputs: &[Value]) -> Result<[Value; N]> {
    inputs.iter().try_for_each(|&input| b.require_floats(input, "operand"))?;
    operands(inputs).copied()
}

type Reader = Box<dyn Fn(&mut Attrs) -> Result<Box<dyn Op>> + Send + Sync>;

/// A row of the op table.
pub struct TfOp {
    pub name: &'static str,
    pub(super) read: Reader,
    /// Attributes that make no difference to the result. Type attributes need no mention.
    pub ignored: &'static [&'static str],
    /// The names of the outputs, where TensorFlow declares more than one.
    pub outputs: &'static [&'static str],
    pub effect: Effect,
    /// Whether there is a lowering. Without one the op converts only where its inputs are constant.
    pub lowers: bool,
    /// Whether output 0 has the type of input 0, which tells the type of a graph cut after an op with no lowering.
    pub keeps_type: bool,
    /// Whether it works element by element on operands of one shape, and `eval` may be given their repeated elements.
    pub broadcasts: bool,
}

/// One output, or several.
pub trait Outputs<T> {
    fn into_vec(self) -> Vec<T>;
}

macro_rules! outputs {
    ($($item:ty),*) => {$(
        impl Outputs<$item> for $item {
            fn into_vec(self) -> Vec<$item> {
                vec![self]
            }
        }

        impl Outputs<$item> for Vec<$item> {
            fn into_vec(self) -> Vec<$item> {
                self
            }
        }

        impl<const N: usize> Outputs<$item> for [$item; N] {
            fn into_vec(self) -> Vec<$item> {
                self.into()
            }
        }
    )*};
}

outputs!(Tensor, Value);

impl Outputs<Value> for Values {
    fn into_vec(self) -> Vec<Value> {
        self.to_vec()
    }
}

type Eval<A> = dyn Fn(&A, &[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;
type Lower<A> = dyn Fn(&A, &mut Builder, &[Value]) -> Result<Values> + Send + Sync;

/// An op given as functions of its attributes.
struct Functions<A> {
    attrs: A,
    eval: Arc<Eval<A>>,
    lower: Arc<Lower<A>>,
}

impl<A: Send + Sync> Op for Functions<A> {
    fn eval(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        (self.eval)(&self.attrs, inputs)
    }

    fn lower(&self, b: &mut Builder, inputs: &[Value]) -> Result<Values> {
        (self.lower)(&self.attrs, b, inputs)
    }
}

impl TfOp {
    fn new(name: &'static str, read: Reader) -> Self {
        Self {
            name,
            read,
            ignored: &[],
            outputs: &[],
            effect: Effect::Pure,
            lowers: true,
            keeps_type: false,
            broadcasts: false,
        }
    }

    fn from_functions<A: Send + Sync + 'static>(
        name: &'static str,
        read: impl Fn(&mut Attrs) -> Result<A> + Send + Sync + 'static,
        eval: Arc<Eval<A>>,
        lower: Arc<Lower<A>>,
    ) -> Self {
        let bind = move |attrs| Box::new(Functions { attrs, eval: eval.clone(), lower: lower.clone() }) as Box<dyn Op>;
        Self::new(name, Box::new(move |attrs| read(attrs).map(&bind)))
    }

    /// An op with a type of its own. Here as below, `read` parses attributes and does nothing else.
    pub fn of<T: Op + 'static>(
        name: &'static str,
        read: impl Fn(&mut Attrs) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, Box::new(move |attrs| Ok(Box::new(read(attrs)?))))
    }

    /// An op with any number of inputs.
    pub fn variadic<A: Send + Sync + 'static, E: Outputs<Tensor> + 'static, L: Outputs<Value> + 'static>(
        name: &'static str,
        read: impl Fn(&mut Attrs) -> Result<A> + Send + Sync + 'static,
        eval: fn(&A, &[Tensor]) -> Result<E>,
        lower: fn(&A, &mut Builder, &[Value]) -> Result<L>,
    ) -> Self {
        let eval = move |attrs: &A, inputs: &[Tensor]| Ok(eval(attrs, inputs)?.into_vec());
        let lower = move |attrs: &A, b: &mut Builder, inputs: &[Value]| Ok(lower(attrs, b, inputs)?.into_vec().into());
        Self::from_functions(name, read, Arc::new(eval), Arc::new(lower))
    }

    /// An op with attributes and `N` inputs.
    pub fn with<A: Send + Sync + 'static, const N: usize, E: Outputs<Tensor> + 'static, L: Outputs<Value> + 'static>(
        name: &'static str,
        read: impl Fn(&mut Attrs) -> Result<A> + Send + Sync + 'static,
        eval: fn(&A, &[Tensor; N]) -> Result<E>,
        lower: fn(&A, &mut Builder, [Value; N]) -> Result<L>,
    ) -> Self {
        let eval = move |attrs: &A, inputs: &[Tensor]| Ok(eval(attrs, operands(inputs)?)?.into_vec());
        let lower = move |attrs: &A, b: &mut Builder, inputs: &[Value]| {
            Ok(lower(attrs, b, *operands(inputs)?)?.into_vec().into())
        };
        Self::from_functions(name, read, Arc::new(eval), Arc::new(lower))
    }

    /// An op with no attributes and `N` inputs.
    pub fn plain<const N: usize, E: Outputs<Tensor> + 'static, L: Outputs<Value> + 'static>(
        name: &'static str,
        eval: fn(&[Tensor; N]) -> Result<E>,
        lower: fn(&mut Builder, [Value; N]) -> Result<L>,
    ) -> Self {
        let eval = move |_: &(), inputs: &[Tensor]| Ok(eval(operands(inputs)?)?.into_vec());
        let lower =
            move |_: &(), b: &mut Builder, inputs: &[Value]| Ok(lower(b, *operands(inputs)?)?.into_vec().into());
        Self::from_functions(name, no_attrs, Arc::new(eval), Arc::new(lower))
    }

    /// An op with no attributes that becomes one operator on the same inputs.
    pub fn direct(
        name: &'static str,
        eval: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
        operator: impl Into<ir::Op>,
    ) -> Self {
        let operator = operator.into();
        let lower = move |_: &(), b: &mut Builder, inputs: &[Value]| Ok(smallvec![b.emit(operator.clone(), inputs)?]);
        Self::from_functions(name, no_attrs, Arc::new(move |_, inputs| Ok(vec![eval(inputs)?])), Arc::new(lower))
    }

    pub fn unary(name: &'static str, meaning: Unary, operator: impl Into<ir::Op>) -> Self {
        Self::direct(name, move |inputs| operands(inputs).and_then(|[x]| kernels::unary(meaning, x)), operator)
    }

    pub fn binary(name: &'static str, meaning: Binary, operator: impl Into<ir::Op>) -> Self {
        Self::direct(name, move |inputs| operands(inputs).and_then(|[a, b]| kernels::binary(meaning, a, b)), operator)
    }

    /// A function of one float, given in float64 and as a formula.
    pub fn float_function(name: &'static str, meaning: fn(f64) -> f64, formula: fn(Term) -> Term) -> Self {
        let eval =
            move |_: &(), inputs: &[Tensor]| Ok(vec![kernels::map_floats(&operands::<_, 1>(inputs)?[0], &meaning)?]);
        let lower = move |_: &(), b: &mut Builder, inputs: &[Value]| {
            Ok(smallvec![b.formula(float_operands(b, inputs)?, |[x]| formula(x))?])
        };
        Self::from_functions(name, no_attrs, Arc::new(eval), Arc::new(lower))
    }

    /// A function of two floats that broadcast together.
    pub fn float_function_of_two(
        name: &'static str,
        meaning: fn(f64, f64) -> f64,
        formula: for<'a> fn(Term<'a>, Term<'a>) -> Term<'a>,
    ) -> Self {
        let eval = move |_: &(), inputs: &[Tensor]| {
            operands(inputs).and_then(|[x, y]| Ok(vec![kernels::zip_floats(x, y, &meaning)?]))
        };
        let lower = move |_: &(), b: &mut Builder, inputs: &[Value]| {
            Ok(smallvec![b.formula(float_operands(b, inputs)?, |[x, y]| formula(x, y))?])
        };
        Self::from_functions(name, no_attrs, Arc::new(eval), Arc::new(lower))
    }

    /// An op with no builtin form, which converts only where its inputs are constant.
    pub fn constant_only<A: Send + Sync + 'static, const N: usize, E: Outputs<Tensor> + 'static>(
        name: &'static str,
        read: impl Fn(&mut Attrs) -> Result<A> + Send + Sync + 'static,
        eval: fn(&A, &[Tensor; N]) -> Result<E>,
    ) -> Self {
        let refuse =
            |_: &A, _: &mut Builder, _: [Value; N]| -> Result<Value> { anyhow::bail!("TFLite has no builtin for it") };
        Self { lowers: false, ..Self::with(name, read, eval, refuse) }
    }

    pub fn ignoring(self, ignored: &'static [&'static str]) -> Self {
        Self { ignored, ..self }
    }

    pub fn outputs(self, outputs: &'static [&'static str]) -> Self {
        Self { outputs, ..self }
    }

    pub fn effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    pub fn keeps_type(self) -> Self {
        Self { keeps_type: true, ..self }
    }
}

/// The reader for an op that has no attributes.
pub fn no_attrs(_: &mut Attrs) -> Result<()> {
    Ok(())
}
