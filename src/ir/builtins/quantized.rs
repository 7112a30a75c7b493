//! How operators take quantized tensors, and the operators that convert them.

use anyhow::{Result, bail, ensure};

use super::{Op, Usage, float_type, semantics};
use crate::ir::{Facts, Type};
use crate::kernels;
use crate::tensor::DType;

/// How an integer kernel ties the scale and zero point of its output to those of its operands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scales {
    /// Each tensor has its own.
    Free,
    /// All share them, and each output element is one of the operands' elements, or zero.
    Picks,
    /// All share them, and each output element is a mean of the operand's elements.
    Averages,
    /// The output has these in int8. In int16 it spans -1 to 1.
    Fixed(f32, i64),
    /// The result depends on the order of the elements, or on the shape alone.
    Orders,
    /// Operand 1 is constant weights, with a scale for each position along this axis. The last operand is the bias.
    Weighted(usize),
    /// The fused LSTM's own scheme.
    Recurrent,
}

/// The operands of an operator whose rule is [`Scales::Weighted`].
#[derive(Clone, Copy)]
pub struct Weighted {
    pub input: usize,
    pub bias: usize,
    /// The axis of the weights that runs over the outputs.
    pub axis: usize,
}

impl Weighted {
    pub const WEIGHTS: usize = 1;
}

impl Op {
    pub fn weighted(&self) -> Option<Weighted> {
        let Scales::Weighted(axis) = self.spec().scales else { return None };
        let (input, bias) = if matches!(self, Op::TransposeConv(_)) { (2, 3) } else { (0, 2) };
        Some(Weighted { input, bias, axis })
    }

    /// The slots of the options that only choose among quantized kernels which compute the same.
    pub fn kernel_choice_slots(&self) -> &'static [u16] {
        match self {
            Op::Add(_) | Op::Sub(_) => &[1],
            Op::BatchMatMul(_) => &[2],
            Op::FullyConnected(_) => &[3, 4],
            Op::SequenceLstm(_) | Op::TransposeConv(_) => &[4],
            Op::Conv2D(_) => &[6],
            _ => &[],
        }
    }

    /// The one of those that this use sets, and its value.
    pub fn kernel_choice(&self, usage: &Usage) -> Option<(u16, u8)> {
        let value = match self {
            // The kernel for any scales, and not that for powers of two.
            Op::Add(_) | Op::Sub(_) if usage.is(0, DType::I16) => false,
            // The input is rounded to a range that fits it, and not to one that is symmetric.
            Op::FullyConnected(_) | Op::SequenceLstm(_) if usage.is_hybrid() => true,
            _ => return None,
        };
        Some((self.kernel_choice_slots()[0], value.into()))
    }
}

impl Usage<'_> {
    /// Whether the first operand is float and the weights are integers.
    pub fn is_hybrid(&self) -> bool {
        self.is(0, DType::F32) && self.inputs.get(1).is_some_and(|weights| weights.quantization.is_some())
    }

    pub(super) fn has_many_scales(&self, operand: usize) -> bool {
        self.inputs[operand].quantization.as_ref().is_some_and(|own| own.scales.len() > 1)
    }

    /// Whether the product of the operands' steps is a whole step of the output, or more.
    pub(super) fn magnifies(&self) -> bool {
        let scale = |facts: &Facts| facts.quantization.as_ref().map(|own| own.scales[0]);
        let product: Option<f32> = self.inputs.iter().map(|input| scale(input)).product();
        product
            .zip(self.outputs.first().and_then(|output| scale(output)))
            .is_some_and(|(product, output)| product >= output)
    }
}

impl Op {
    /// Whether a node works on integers that stand for real numbers, or converts to or from its stored form.
    pub fn is_quantized(&self, inputs: &[&Facts]) -> bool {
        match self {
            Op::Quantize(_) | Op::Dequantize(_) => true,
            Op::Shape(_) | Op::Rank(_) => false,
            _ => inputs.iter().any(|input| input.quantization.is_some()),
        }
    }

    /// The types of the outputs. Shape rules see real numbers, and a quantized node's results are then given the
    /// dtypes and scales of `chosen`. Without those, its own rule must give them.
    pub fn infer(&self, inputs: &[&Facts], chosen: Option<&[Type]>) -> Result<Vec<Type>> {
        self.check_operand_count(inputs.len())?;
        if !self.is_quantized(inputs) {
            return self.semantics().infer(inputs);
        }
        let real = |&input: &&Facts| if input.quantization.is_some() { input.of_reals().into() } else { input.clone() };
        let reals: Vec<Facts> = inputs.iter().map(real).collect();
        let types = self.semantics().infer(&Vec::from_iter(&reals))?;
        let with_scales = |(at, ty): (usize, Type)| match (chosen.and_then(|chosen| chosen.get(at)), self.spec().scales)
        {
            (Some(like), _) => Ok(like.with_shape(ty.shape)),
            _ if ty.dtype != DType::F32 || matches!(self, Op::Dequantize(_)) => Ok(ty),
            (None, Scales::Picks | Scales::Averages | Scales::Orders) => {
                let mut data = inputs.iter().enumerate().filter(|&(at, _)| self.spec().is_data(at)).map(|(_, x)| x);
                let first = inputs[self.spec().first_data()];
                let has_one_scale = first.quantization.as_ref().is_some_and(|own| own.scales.len() == 1);
                let is_shared = has_one_scale && data.all(|x| x.quantization == first.quantization);
                ensure!(is_shared, "the operands of {} must share one scale", self.name());
                Ok(first.with_shape(ty.shape))
            }
            _ => bail!("the result of {} must be given its scale", self.name()),
        };
        types.into_iter().enumerate().map(with_scales).collect()
    }
}

semantics! {
    Quantize(_, [x]) { infer: float_type(x)?, run: x.clone() }
    Dequantize(_, [x]) {
        infer: x.with_dtype(DType::F32),
        run: if x.dtype().is_float() { kernels::cast(x, DType::F32)? } else { bail!("the operand has no scale") },
    }
    FakeQuant(op, [x, spelled @ ..]) {
        infer: float_type(x)?,
        run: match spelled {
            [rounded] => rounded.clone(),
            _ => kernels::round_to_steps(x, op.step, op.least as f32, op.most as f32)?,
        },
    }
}
