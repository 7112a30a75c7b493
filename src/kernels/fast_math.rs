//! Branch-free float32 functions that the compiler can vectorize, accurate to a few units in the last place.
//! They use only basic arithmetic, so every processor gives the same bits.

/// Evaluates a polynomial whose coefficients run from the highest power down.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    coefficients[1..].iter().fold(coefficients[0], |sum, coefficient| sum * x + coefficient)
}

#[inline(always)]
pub fn exp(x: f32) -> f32 {
    /// Adding this leaves no bits for a fraction, which rounds to a whole number.
    const ROUNDER: f32 = (3 << 22) as f32;
    /// ln 2 in two parts; the first has few enough bits that its multiples are exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let x = x.clamp(-105.0, 89.0);
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let (whole, exponent) = (rounded - ROUNDER, (rounded.to_bits() as i32).wrapping_sub(ROUNDER.to_bits() as i32));
    let rest = x - whole * LN_2_HIGH - whole * LN_2_LOW;
    let series = polynomial(rest, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    // Two factors reach subnormal results and infinity, which one exponent field cannot.
    let power_of_two = |exponent: i32| f32::from_bits((exponent.wrapping_add(127) << 23) as u32);
    series * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1))
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let coefficients = [-1382.0 / 155925.0, 62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0];
    let near_zero = x * polynomial(x * x, coefficients);
    let elsewhere = (1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.35 { near_zero } else { elsewhere }
}

/// `erfc(x) = t * exp(p(t) - x * x)` with `t = 2 / (2 + |x|)`, where `p` is a least-squares fit.
#[inline(always)]
pub fn erfc(x: f32) -> f32 {
    const FIT: [f32; 10] = [
        0.1457287,
        -0.029436542,
        -0.26215076,
        0.10843847,
        0.27932382,
        -0.15763216,
        -0.37506276,
        0.1893657,
        1.3452854,
        -0.67179406,
    ];
    let t = 2.0 / (2.0 + x.abs());
    let tail = t * exp(polynomial(t - 0.5, FIT) - x * x);
    if x < 0.0 { 2.0 - tail } else { tail }
}

#[inline(always)]
pub fn erf(x: f32) -> f32 {
    let series = [1.0 / 9360.0, -1.0 / 1320.0, 1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0];
    let near_zero = std::f32::consts::FRAC_2_SQRT_PI * x * polynomial(x * x, series);
    let elsewhere = (1.0 - erfc(x.abs())).copysign(x);
    if x.abs() < 0.6 { near_zero } else { elsewhere }
}

#[cfg(test)]
mod tests {
    fn worst_relative_error(ours: fn(f32) -> f32, exact: fn(f64) -> f64) -> f64 {
        let points = (-80_000..80_000).map(|at| at as f32 * 0.001 + 0.0003);
        points.map(|x| (f64::from(ours(x)) / exact(x.into()) - 1.0).abs()).fold(0.0, f64::max)
    }

    #[test]
    fn functions_are_close_to_float64() {
        assert!(worst_relative_error(super::exp, f64::exp) < 2e-7);
        assert!(worst_relative_error(super::sigmoid, |x| 1.0 / (1.0 + (-x).exp())) < 3e-7);
        assert!(worst_relative_error(super::tanh, f64::tanh) < 5e-7);
        assert!(worst_relative_error(super::erf, libm::erf) < 3e-7);
        assert!(worst_relative_error(|x| super::erfc(x / 32.0), |x| libm::erfc(x / 32.0)) < 1e-6);
    }

    #[test]
    fn extremes_are_kept() {
        assert_eq!([f32::NEG_INFINITY, 0.0, 89.0].map(super::exp), [0.0, 1.0, f32::INFINITY]);
        assert_eq!([f32::NEG_INFINITY, f32::INFINITY].map(super::tanh), [-1.0, 1.0]);
        assert!(super::exp(f32::NAN).is_nan() && super::tanh(f32::NAN).is_nan());
    }
}
