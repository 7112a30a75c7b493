//! Random numbers. Each call draws new ones, which have the distribution of a runtime's but not its values.

use std::f64::consts::TAU;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};

use super::from_floats;
use crate::tensor::{DType, Tensor, element_count};

fn generator() -> fastrand::Rng {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    fastrand::Rng::with_seed(CALLS.fetch_add(1, Relaxed))
}

/// Floats from 0 up to but not including 1.
pub fn random_uniform(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let (mut rng, step) = (generator(), dtype.epsilon().context("random numbers must be floats")?);
    from_floats(dtype, shape, (0..element_count(shape)?).map(|_| (rng.f64() / step).floor() * step).collect())
}

/// Standard normal floats. Any further than `limit` from 0 is drawn again.
pub fn random_normal(dtype: DType, shape: &[usize], limit: f64) -> Result<Tensor> {
    let mut rng = generator();
    let draws = std::iter::repeat_with(|| (-2.0 * libm::log(1.0 - rng.f64())).sqrt() * libm::cos(TAU * rng.f64()));
    from_floats(dtype, shape, draws.filter(|value| value.abs() <= limit).take(element_count(shape)?).collect())
}

/// For each row of `logits`, `count` int64 column numbers drawn by the softmax of the row.
pub fn random_classes(logits: &Tensor, count: i64) -> Result<Tensor> {
    let ([rows, classes], mut rng) = (logits.dims()?, generator());
    ensure!(classes > 0 && count >= 0, "cannot draw {count} samples from {logits}");
    let mut drawn = Vec::with_capacity(element_count(&[rows, count as usize])?);
    for row in logits.to_floats()?.chunks_exact(classes) {
        let (most, mut total) = (row.iter().copied().fold(f64::MIN, f64::max), 0.0);
        let mut running_total = |logit: &f64| {
            total += libm::exp(logit - most);
            total
        };
        let limits: Vec<f64> = row.iter().map(&mut running_total).collect();
        for point in (0..count).map(|_| rng.f64() * total) {
            drawn.push(limits.partition_point(|&limit| limit <= point).min(classes - 1) as i64);
        }
    }
    Ok(Tensor::new([rows, count as usize], drawn))
}
