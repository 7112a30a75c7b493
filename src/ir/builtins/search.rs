//! Operators that sort, search and suppress.

use anyhow::{Context, Result, ensure};

use super::{Semantics, check_integers, float_type, semantics, single_size, tfl};
use crate::ir::{Dim, Facts, Type};
use crate::kernels::{self, Suppression};
use crate::tensor::{DType, Tensor, axis_index};

semantics! {
    Where(_, [x]) { infer: Type::new(DType::I64, [Dim::fresh(), x.rank().into()]), run: kernels::nonzero(x)? }
    Bucketize(op, [x]) {
        infer: {
            ensure!(op.boundaries.is_sorted(), "the boundaries must be sorted");
            x.with_dtype(DType::I32)
        },
        run: kernels::bucketize(x, &op.boundaries)?,
    }
}

impl Semantics for tfl::TopKV2 {
    fn infer(&self, inputs: &[&Facts]) -> Result<Vec<Type>> {
        let (mut ty, k) = (inputs[0].ty.clone(), single_size(inputs[1])?);
        let last = axis_index(-1, ty.rank())?;
        ensure!(!k.is_at_least(&(&ty.shape[last] + 1)), "cannot pick {k} elements along the last axis of {ty}");
        ty.shape[last] = k;
        Ok(vec![ty.clone(), ty.with_dtype(DType::I32)])
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(kernels::top_k(&inputs[0], inputs[1].to_int()?)?.into())
    }
}

impl Semantics for tfl::Unique {
    fn infer(&self, inputs: &[&Facts]) -> Result<Vec<Type>> {
        let numbers = Type::new(self.index_type, inputs[0].dims::<1>()?.clone());
        check_integers(&numbers.clone().into())?;
        Ok(vec![inputs[0].with_shape([Dim::fresh()]), numbers])
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (distinct, numbers) = kernels::distinct_rows(&inputs[0])?;
        Ok(vec![distinct, kernels::from_ints(self.index_type, &[numbers.len()], numbers)?])
    }
}

/// The chosen positions, their scores if there is a sigma, and their count. The first two are padded with zeros.
fn suppression_types(inputs: &[&Facts]) -> Result<Vec<Type>> {
    let [count] = float_type(inputs[1])?.dims()?.clone();
    inputs[1].with_shape([count, Dim::Known(4)]).unify(inputs[0]).context("there must be one box for each score")?;
    inputs[2..].iter().try_for_each(|setting| setting.dims::<0>().map(drop))?;
    let chosen = Type::new(DType::I32, [single_size(inputs[2])?]);
    let scores = inputs.get(5).map(|_| chosen.with_dtype(inputs[1].dtype));
    Ok([Some(chosen), scores, Some(Type::fixed(DType::I32, &[]))].into_iter().flatten().collect())
}

/// Unlike TensorFlow, the runtime removes a box whose overlap equals the limit, and does so whatever the sigma.
fn suppress(inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let setting = |at: usize| inputs.get(at).map_or(Ok(0.0), |value| value.to_float().map(|value| value as f32));
    let (most_boxes, limit) = (crate::tensor::shape_from(&[inputs[2].to_int()?])?[0], setting(3)?);
    let rule = Suppression { most_boxes, least_score: setting(4)?, sigma: setting(5)?, removes: &|iou| iou >= limit };
    let (mut chosen, mut scores) = rule.select(&inputs[0], &inputs[1])?;
    let count = Tensor::scalar(chosen.len() as i32);
    chosen.resize(most_boxes, 0);
    scores.resize(most_boxes, 0.0);
    let scores = inputs.get(5).map(|_| kernels::cast(&Tensor::vector(scores), inputs[1].dtype())).transpose()?;
    Ok([Some(Tensor::vector(chosen)), scores, Some(count)].into_iter().flatten().collect())
}

macro_rules! suppressions {
    ($($name:ident),*) => {$(
        impl Semantics for tfl::$name {
            fn infer(&self, inputs: &[&Facts]) -> Result<Vec<Type>> {
                suppression_types(inputs)
            }

            fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
                suppress(inputs)
            }
        }
    )*};
}

suppressions!(NonMaxSuppressionV4, NonMaxSuppressionV5);
