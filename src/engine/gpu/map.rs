//! Elementwise formulas and strided copies, which share one kernel.

use anyhow::{Result, ensure};

use super::context::{Array, Context, Kernel, PARAM_ROWS, word};
use crate::ir::Op;
use crate::kernels::{View, broadcast_shapes};
use crate::tensor::DType::{self, Bool, F32, I32};

/// A WGSL expression in the operands `a`, `b` and `c`, the two numbers `k`, and the element's `index`.
pub struct Formula {
    text: String,
    numbers: [f32; 2],
}

impl<T: Into<String>> From<T> for Formula {
    fn from(text: T) -> Self {
        Self::with(text, [0.0; 2])
    }
}

impl Formula {
    pub fn with(text: impl Into<String>, numbers: [f32; 2]) -> Self {
        Self { text: text.into(), numbers }
    }

    /// The formula of an elementwise operator whose data has `dtype`.
    pub fn of(op: &Op, dtype: DType) -> Option<Self> {
        let text = match (op, dtype) {
            (Op::Abs(_), _) => "abs(a)",
            (Op::Neg(_), _) => "-a",
            (Op::Sign(_), _) => "sign(a)",
            (Op::Square(_), _) => "a * a",
            (Op::Sqrt(_), F32) => "sqrt(a)",
            (Op::Rsqrt(_), F32) => "1.0 / sqrt(a)",
            (Op::Exp(_), F32) => "exp(a)",
            (Op::Log(_), F32) => "log(a)",
            (Op::Sin(_), F32) => "sin(a)",
            (Op::Cos(_), F32) => "cos(a)",
            (Op::Tanh(_), F32) => "exact_tanh(a)",
            (Op::Logistic(_), F32) => "1.0 / (1.0 + exp(-a))",
            (Op::Floor(_), F32) => "floor(a)",
            (Op::Ceil(_), F32) => "ceil(a)",
            (Op::Round(_), F32) => "round(a)",
            (Op::Relu(_), F32) => return Some(Self::clamped("a", (0.0, f32::INFINITY))),
            (Op::Relu6(_), F32) => return Some(Self::clamped("a", (0.0, 6.0))),
            (Op::ReluN1To1(_), F32) => return Some(Self::clamped("a", (-1.0, 1.0))),
            (Op::Relu0To1(_), F32) => return Some(Self::clamped("a", (0.0, 1.0))),
            (Op::LeakyRelu(op), F32) => return Some(Self::with("select(a * k.x, a, a > 0.0)", [op.alpha, 0.0])),
            (Op::Elu(_), F32) => "select(expm1(a), a, a > 0.0)",
            (Op::Gelu(op), F32) if op.approximate => "a / (1.0 + exp(-1.5957691 * (a + 0.044715 * a * a * a)))",
            (Op::Gelu(_), F32) => "a * normal_below(a)",
            (Op::HardSwish(_), F32) => "a * clamp(a + 3.0, 0.0, 6.0) / 6.0",
            (Op::LogicalNot(_), Bool) => "1 - a",
            (Op::Cast(op), _) if op.to == Bool => "a != A()",
            (Op::Cast(_), _) => "a",
            (Op::Add(_), _) => "a + b",
            (Op::Sub(_), _) => "a - b",
            (Op::Mul(_), _) => "a * b",
            (Op::Div(_), _) => "a / b",
            (Op::FloorDiv(_), F32) => "floor(a / b)",
            (Op::FloorDiv(_), I32) => "floor_quotient(a, b)",
            (Op::FloorMod(_), F32) => "fma(-floor(a / b), b, a)",
            (Op::FloorMod(_), I32) => "a - floor_quotient(a, b) * b",
            (Op::Maximum(_), F32) => "greater_of(a, b)",
            (Op::Minimum(_), F32) => "lesser_of(a, b)",
            (Op::Maximum(_) | Op::LogicalOr(_), _) => "max(a, b)",
            (Op::Minimum(_) | Op::LogicalAnd(_), _) => "min(a, b)",
            (Op::Pow(_), F32) => "power(a, b)",
            (Op::Pow(_), I32) => "whole_power(a, b)",
            (Op::SquaredDifference(_), _) => "(a - b) * (a - b)",
            (Op::Prelu(_), F32) => "select(a * b, a, a >= 0.0)",
            (Op::Atan2(_), F32) => "select(atan2(a, b), a, a == 0.0 && b == 0.0)",
            (Op::Equal(_), F32) => "a == b && !is_nan(a)",
            (Op::NotEqual(_), F32) => "a != b || is_nan(a)",
            (Op::Equal(_), _) => "a == b",
            (Op::NotEqual(_), _) => "a != b",
            (Op::Less(_), _) => "b > a",
            (Op::LessEqual(_), _) => "b >= a",
            (Op::Greater(_), _) => "a > b",
            (Op::GreaterEqual(_), _) => "a >= b",
            (Op::BitwiseXor(_), I32) => "a ^ b",
            (Op::RightShift(_), I32) => "a >> u32(clamp(b, 0, 31))",
            (Op::SelectV2(_), _) => "select(c, b, a != 0)",
            _ => return None,
        };
        match op.activation().and_then(|activation| activation.bounds()) {
            Some(bounds) => (dtype == F32).then(|| Self::clamped(text, bounds)),
            None => Some(text.into()),
        }
    }

    fn clamped(text: &str, (low, high): (f32, f32)) -> Self {
        Self::with(format!("lesser_of(greater_of({text}, k.x), k.y)"), [low, high])
    }
}

/// Each axis from the last, with its size and the stride of each view. Axes merge where all the views allow it.
fn joint_axes(views: [Option<&View>; 4], shape: &[usize]) -> Vec<(usize, [isize; 4])> {
    let mut axes: Vec<(usize, [isize; 4])> = Vec::new();
    for (axis, &size) in shape.iter().enumerate().rev().filter(|axis| *axis.1 != 1) {
        let strides = views.map(|view| view.map_or(0, |view| view.axes[axis].1));
        match axes.last_mut() {
            Some((inner, steps)) if steps.map(|step| step * *inner as isize) == strides => *inner *= size,
            _ => axes.push((size, strides)),
        }
    }
    if axes.is_empty() { vec![(1, [0; 4])] } else { axes }
}

impl Context {
    /// Writes the formula's values to a view of `out`. All the views have one shape.
    fn map_views(&mut self, formula: Formula, operands: &[(&Array, View)], out: &Array, to: &View) -> Result<()> {
        let views = [0, 1, 2, 3].map(|at| if at == 3 { Some(to) } else { operands.get(at).map(|operand| &operand.1) });
        let axes = joint_axes(views, &to.shape());
        let [first, second] = formula.numbers.map(|number| number.to_bits() as i32);
        let mut params =
            vec![views.map(|view| view.map_or(0, |view| view.offset as i32)), [axes.len() as i32, first, second, 0]];
        params.extend(axes.iter().flat_map(|(size, strides)| [[*size as i32; 4], strides.map(|stride| stride as i32)]));
        ensure!(params.len() < PARAM_ROWS, "a tensor has too many axes for the GPU");
        let kernel = Kernel {
            file: include_str!("map.wgsl"),
            functions: format!(
                "fn formula(a: A, b: B, c: C, k: vec2f, index: i32) -> Out {{ return Out({}); }}",
                formula.text
            ),
            types: [0, 1, 2, 3].map(|at| {
                if at == 3 { out.word() } else { operands.get(at).map_or(word(I32), |operand| operand.0.word()) }
            }),
        };
        let arrays: Vec<&Array> = operands.iter().map(|operand| operand.0).collect();
        self.dispatch(&kernel, &params, &arrays, out, to.shape().iter().product());
        Ok(())
    }

    /// The formula over operands broadcast to `shape`.
    pub fn map_to(
        &mut self,
        formula: impl Into<Formula>,
        operands: &[&Array],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Array> {
        let views: Vec<(&Array, View)> =
            operands.iter().map(|&array| (array, View::broadcast(&array.shape, shape))).collect();
        let out = self.zeros(dtype, shape)?;
        self.map_views(formula.into(), &views, &out, &View::of(shape))?;
        Ok(out)
    }

    /// The formula over operands broadcast together, in the dtype of the first.
    pub fn map(&mut self, formula: impl Into<Formula>, operands: &[&Array]) -> Result<Array> {
        let shape = operands.iter().try_fold(Vec::new(), |shape, array| broadcast_shapes(&shape, &array.shape))?;
        self.map_to(formula, operands, operands[0].dtype, &shape)
    }

    /// Copies a view of `x` into a view of `out`.
    pub fn copy(&mut self, x: &Array, from: View, out: &Array, to: &View) -> Result<()> {
        self.map_views("a".into(), &[(&x.retyped(I32), from)], &out.retyped(I32), to)
    }

    /// The elements that a view picks, in its shape.
    pub fn collect(&mut self, x: &Array, view: View) -> Result<Array> {
        let shape = view.shape();
        if view.as_range() == Some(0..x.len()) {
            return Ok(x.reshaped(&shape));
        }
        let out = self.zeros(x.dtype, &shape)?;
        self.copy(x, view, &out, &View::of(&shape))?;
        Ok(out)
    }

    pub fn transpose(&mut self, x: &Array, order: &[usize]) -> Result<Array> {
        self.collect(x, View::of(&x.shape).permuted(order))
    }

    pub fn narrow(&mut self, x: &Array, axis: usize, start: usize, count: usize) -> Result<Array> {
        let mut view = View::of(&x.shape);
        view.narrow(axis, start as isize, count, 1);
        self.collect(x, view)
    }

    /// Copies `x` into `out`, from the first of each pair on and the second apart along each axis.
    pub fn place(&mut self, x: &Array, out: &Array, places: impl IntoIterator<Item = (usize, usize)>) -> Result<()> {
        let mut to = View::of(&out.shape);
        for (axis, (start, step)) in places.into_iter().enumerate() {
            to.narrow(axis, start as isize, x.shape[axis], step as isize);
        }
        self.copy(x, View::of(&x.shape), out, &to)
    }

    pub fn concat(&mut self, parts: &[Array], axis: usize) -> Result<Array> {
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let (out, mut start) = (self.zeros(parts[0].dtype, &shape)?, 0);
        for part in parts {
            self.place(part, &out, (0..shape.len()).map(|at| (if at == axis { start } else { 0 }, 1)))?;
            start += part.shape[axis];
        }
        Ok(out)
    }
}
