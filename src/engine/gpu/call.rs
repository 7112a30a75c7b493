//! One operator on the GPU: its operands, the shapes of its results, and the choice of kernels.

use anyhow::{Context as _, Result, ensure};
use rustc_hash::FxHashMap;

use super::context::{Array, Context, is_supported};
use super::held::Held;
use super::map::Formula;
use super::{movement, product, reduce, split, window};
use crate::engine::Precision;
use crate::ir::{Class, Constant, Facts, Op, Type};
use crate::kernels;
use crate::tensor::{DType, Tensor, axis_index};

/// Uploaded constants, by the address and length of their bytes. Holding the tensor keeps the address taken.
pub type Weights = FxHashMap<(usize, usize), (Tensor, Array)>;

pub struct Call<'a> {
    pub gpu: &'a mut Context,
    pub weights: &'a mut Weights,
    pub precision: Precision,
    pub op: &'a Op,
    pub operands: &'a [Held],
    /// For each operand, whether it is a constant, and so worth keeping on the GPU.
    pub constant: &'a [bool],
    pub results: Vec<(DType, Vec<usize>)>,
}

impl Call<'_> {
    /// The shape of the first result.
    pub fn shape(&self) -> &[usize] {
        &self.results[0].1
    }

    pub fn tensor(&mut self, at: usize) -> Result<Tensor> {
        self.operands[at].tensor(self.gpu)
    }

    pub fn array(&mut self, at: usize) -> Result<Array> {
        self.array_of(&self.operands[at].clone(), self.constant[at])
    }

    pub fn arrays(&mut self) -> Result<Vec<Array>> {
        (0..self.operands.len()).map(|at| self.array(at)).collect()
    }

    pub fn optional_array(&mut self, at: usize) -> Result<Option<Array>> {
        self.operands.get(at).filter(|operand| operand.len() > 0).map(|_| self.array(at)).transpose()
    }

    pub fn array_of(&mut self, held: &Held, is_constant: bool) -> Result<Array> {
        ensure!(is_supported(held.dtype()), "the GPU has no {}", held.dtype());
        held.array(|tensor| {
            let key = (tensor.bytes().as_ptr() as usize, tensor.bytes().len());
            if let Some((_, array)) = self.weights.get(&key).filter(|(kept, _)| kept.dtype() == tensor.dtype()) {
                return Ok(array.reshaped(tensor.shape()));
            }
            let array = self.gpu.upload(tensor).and_then(|array| self.rounded(array))?;
            if is_constant {
                self.weights.insert(key, (tensor.clone(), array.clone()));
            }
            Ok(array)
        })
    }

    fn rounded(&mut self, array: Array) -> Result<Array> {
        if self.precision == Precision::F16 && array.dtype == DType::F32 {
            self.gpu.map("to_half(a)", &[&array])
        } else {
            Ok(array)
        }
    }

    /// Fails where there is no kernel, and where the operands are wrong; the CPU then has the last word.
    pub fn run(mut self) -> Result<Vec<Held>> {
        self.results = self.infer()?;
        if let Op::Shape(_) | Op::Rank(_) = self.op {
            // Only the shape counts, and that is known on the host.
            let sizes = self.operands[0].shape().iter().map(|&size| size as i64).collect::<Vec<_>>();
            let values = if self.shape().is_empty() { vec![sizes.len() as i64] } else { sizes };
            return Ok(vec![kernels::from_ints(self.results[0].0, self.shape(), values)?.into()]);
        }
        let lens = self.results.iter().map(|(_, shape)| shape.iter().product::<usize>());
        let narrowed = |dtype: DType| dtype == DType::I64 && matches!(self.op, Op::ArgMax(_) | Op::ArgMin(_));
        ensure!(
            self.results.iter().all(|&(dtype, _)| is_supported(dtype) || narrowed(dtype)),
            "the GPU lacks the dtype"
        );
        let first = self.operands.get(self.op.spec().first_data()).filter(|_| !matches!(self.op, Op::Concatenation(_)));
        ensure!(lens.clone().all(|len| len > 0) && first.is_none_or(|first| first.len() > 0), "a tensor is empty");
        let whole_operands = self.operands.iter().skip(matches!(self.op, Op::Gather(_)).into());
        if lens.chain(whole_operands.map(Held::len)).any(|len| len > self.gpu.capacity) {
            return split::in_halves(self).map(|result| vec![result]);
        }
        let mut results = Vec::new();
        for (at, array) in self.dispatch()?.into_iter().enumerate() {
            results.push(match self.results[at].0 {
                DType::I64 => kernels::cast(&self.gpu.download(&array)?, DType::I64)?.into(),
                _ if self.op.spec().class == Class::Moves => array.into(),
                _ => self.rounded(array)?.into(),
            });
        }
        Ok(results)
    }

    /// Applies the operator's shape rule, which also checks the operands, to the actual sizes.
    fn infer(&mut self) -> Result<Vec<(DType, Vec<usize>)>> {
        let (spec, mut facts) = (self.op.spec(), Vec::new());
        for (at, operand) in self.operands.iter().enumerate() {
            let decides_shape = matches!(self.op, Op::Range(_))
                || !spec.is_data(at) && spec.class != Class::Elementwise && operand.dtype().is_integer();
            facts.push(match decides_shape {
                true => Facts::from(Constant::from(operand.tensor(self.gpu)?)),
                false => Type::fixed(operand.dtype(), operand.shape()).into(),
            });
        }
        let types = self.op.semantics().infer(&facts.iter().collect::<Vec<_>>())?;
        let fixed: Option<Vec<_>> = types.iter().map(|ty| Some((ty.dtype, ty.fixed_shape()?))).collect();
        let fixed =
            fixed.filter(|results| !results.is_empty()).context("the size of the result depends on the data")?;
        fixed.iter().try_for_each(|(_, shape)| crate::tensor::element_count(shape).map(drop))?;
        Ok(fixed)
    }

    fn dispatch(&mut self) -> Result<Vec<Array>> {
        if let Some(result) = self.by_formula()? {
            return Ok(vec![result]);
        }
        if let Some(results) = reduce::run(self)? {
            return Ok(results);
        }
        if self.op.spec().class == Class::Moves {
            return movement::run(self);
        }
        if let Some(result) = product::run(self)? {
            return Ok(vec![result]);
        }
        Ok(vec![window::run(self)?.context("there is no kernel")?])
    }

    fn by_formula(&mut self) -> Result<Option<Array>> {
        let (dtype, shape) = self.results[0].clone();
        let data = self.operands.get(self.op.spec().first_data()).map_or(dtype, Held::dtype);
        let (formula, operands): (Formula, Vec<Array>) = match self.op {
            op if let Some(formula) = Formula::of(op, data) => (formula, self.arrays()?),
            Op::ZerosLike(_) => return self.gpu.zeros(dtype, &shape).map(Some),
            Op::Range(_) => {
                ("a + A(index) * c".into(), self.arrays()?.iter().map(|bound| bound.reshaped(&[])).collect())
            }
            Op::AddN(_) => {
                let parts = self.arrays()?;
                return parts[1..]
                    .iter()
                    .try_fold(parts[0].clone(), |sum, part| self.gpu.map("a + b", &[&sum, part]))
                    .map(Some);
            }
            Op::Select(_) => {
                // A condition of lower rank runs along the first axis.
                let mut operands = self.arrays()?;
                operands[0].shape.resize(shape.len(), 1);
                ("select(c, b, a != 0)".into(), operands)
            }
            Op::Bucketize(op) => {
                let (x, mut counts) = (self.array(0)?, self.gpu.zeros(dtype, &shape)?);
                for &boundary in &op.boundaries {
                    counts =
                        self.gpu.map(Formula::with("a + i32(!(f32(b) < k.x))", [boundary, 0.0]), &[&counts, &x])?;
                }
                return Ok(Some(counts));
            }
            Op::OneHot(op) => {
                let (axis, mut indices) =
                    (axis_index(op.axis.into(), shape.len())?, kernels::cast(&self.tensor(0)?, DType::I32)?);
                ensure!(indices.to_ints()? == self.tensor(0)?.to_ints()?, "an index does not fit the GPU");
                indices = kernels::expand_dims(&indices, axis as i64)?;
                let (indices, along) = (self.gpu.upload(&indices)?, self.gpu.counting(&shape, axis)?);
                let hot = self.gpu.map("a == b", &[&indices, &along])?;
                ("select(c, b, a != 0)".into(), vec![hot, self.array(2)?.reshaped(&[]), self.array(3)?.reshaped(&[])])
            }
            _ => return Ok(None),
        };
        self.gpu.map_to(formula, &operands.iter().collect::<Vec<_>>(), dtype, &shape).map(Some)
    }
}
