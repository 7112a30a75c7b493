// Applies `formula`, which the host adds, to three strided operands, and writes to a strided result.
// params[1]: the offsets of a, b, c and the result. params[2]: the rank and two numbers for the formula.
// Then for each axis from the last: its size, and the four strides.

fn invoke(index: i32) {
    var at = params[1];
    var rest = index;
    let last = 2 * params[2].x + 1;
    for (var axis = 3; axis < last; axis += 2) {
        let above = rest / params[axis].x;
        at += (rest - above * params[axis].x) * params[axis + 1];
        rest = above;
    }
    at += rest * params[last + 1];
    out[at.w] = formula(in_a[at.x], in_b[at.y], in_c[at.z], bitcast<vec2f>(params[2].yz), index);
}

// The built-in forms of these lose precision near 0, or overflow.
fn exact_tanh(x: f32) -> f32 {
    let square = x * x;
    let series = x * (1.0 + square * (-1.0 / 3.0 + square * (2.0 / 15.0 - square * 17.0 / 315.0)));
    return select(sign(x) * (1.0 - 2.0 / (exp(2.0 * min(abs(x), 20.0)) + 1.0)), series, abs(x) < 0.2 || is_nan(x));
}

fn expm1(x: f32) -> f32 {
    return select(exp(x) - 1.0, x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x / 24.0))), abs(x) < 0.05);
}

// The normal distribution function, from formula 7.1.26 of Abramowitz and Stegun.
fn normal_below(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.23164189 * abs(x));
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-0.5 * x * x);
    return select(1.0 - tail, tail, x < 0.0);
}

// The built-in one is undefined for a base of 0 or less.
fn power(base: f32, exponent: f32) -> f32 {
    let size = select(exp2(exponent * log2(abs(base))), 1.0, exponent == 0.0 || abs(base) == 1.0);
    let signed = select(size, -size, floor(exponent / 2.0) * 2.0 != exponent);
    return select(size, select(nan(), signed, floor(exponent) == exponent), base < 0.0);
}

fn whole_power(base: i32, exponent: i32) -> i32 {
    var result = 1;
    var square = base;
    for (var bits = exponent; bits > 0; bits >>= 1u) {
        result *= select(1, square, (bits & 1) == 1);
        square *= square;
    }
    return result;
}

fn floor_quotient(a: i32, b: i32) -> i32 {
    return a / b - i32(a / b * b != a && (a < 0) != (b < 0));
}

// Rounds to the nearest float16, halves to even.
fn to_half(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    let normal = bitcast<f32>((bits + 0xfffu + ((bits >> 13u) & 1u)) & 0xffffe000u);
    let rounded = select(normal, round(x * 16777216.0) / 16777216.0, abs(x) < 6.103515625e-5);
    let infinity = bitcast<f32>((bits & 0x80000000u) | 0x7f800000u);
    return select(select(rounded, infinity, abs(x) >= 65520.0), x, is_nan(x));
}
