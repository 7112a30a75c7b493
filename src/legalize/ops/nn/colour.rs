//! Colour spaces, and adjustments of colours.

use anyhow::{Context, Result, ensure};

use crate::ir::{Builder, Term, Value, tfl};
use crate::kernels::{self, Binary, Reduction, binary};
use crate::legalize::TfOp;
use crate::tensor::{Tensor, axis_index};

fn eval_pixels(images: &Tensor, change: impl Fn([f64; 3]) -> [f64; 3]) -> Result<Tensor> {
    ensure!(images.dtype().is_float() && images.shape().last() == Some(&3), "{images} does not hold 3 float channels");
    let changed = images.to_floats()?.as_chunks().0.iter().flat_map(|&pixel| change(pixel)).collect();
    kernels::from_floats(images.dtype(), images.shape(), changed)
}

/// The hue from 0 to 1, and the least and greatest channel.
fn eval_hue([red, green, blue]: [f64; 3]) -> [f64; 3] {
    let (least, most) = (red.min(green).min(blue), red.max(green).max(blue));
    let sixths = match most - least {
        0.0 => 0.0,
        range if most == red => (green - blue) / range,
        range if most == green => (blue - red) / range + 2.0,
        range => (red - green) / range + 4.0,
    };
    [(sixths / 6.0).rem_euclid(1.0), least, most]
}

fn eval_rgb([hue, least, most]: [f64; 3]) -> [f64; 3] {
    let distance = |centre: f64| (hue * 6.0 - centre).abs();
    [distance(3.0) - 1.0, 2.0 - distance(2.0), 2.0 - distance(4.0)]
        .map(|share| least + (most - least) * share.clamp(0.0, 1.0))
}

fn eval_hsv(rgb: [f64; 3]) -> [f64; 3] {
    let [hue, least, most] = eval_hue(rgb);
    [hue, if most > 0.0 { (most - least) / most } else { 0.0 }, most]
}

fn eval_from_hsv([hue, saturation, value]: [f64; 3]) -> [f64; 3] {
    eval_rgb([hue, value * (1.0 - saturation), value])
}

/// `change` gets the three channels, and `amount`.
fn lower_pixels(
    b: &mut Builder,
    [images, amount]: [Value; 2],
    change: for<'a> fn([Term<'a>; 3], Term<'a>) -> [Term<'a>; 3],
) -> Result<Value> {
    b.require_floats(images, "image")?;
    let axis = axis_index(-1, b[images].rank())?;
    b[images].shape[axis].unify(&3.into()).context("an image must have 3 channels")?;
    let channels = b.formulas([images, amount], |[images, amount]| {
        change([0, 1, 2].map(|at| images.then(|b, images| b.narrow(images, axis, at, 1))), amount.cast_like(images))
    })?;
    b.concat(&channels, axis)
}

fn hue([red, green, blue]: [Term; 3]) -> [Term; 3] {
    let (least, most) = (red.min(green).min(blue), red.max(green).max(blue));
    let range = most - least;
    let rise = (red - green + range * 4.0)
        .unless(green.equals(most), blue - red + range * 2.0)
        .unless(red.equals(most), green - blue);
    let hue = (rise / (range * 6.0)).unless(range.equals(0.0), 0.0);
    [hue.unless(hue.less(0.0), hue + 1.0), least, most]
}

fn rgb([hue, least, most]: [Term; 3]) -> [Term; 3] {
    let distance = |centre: f64| (hue * 6.0 - centre).abs();
    [distance(3.0) - 1.0, 2.0 - distance(2.0), 2.0 - distance(4.0)]
        .map(|share| least + (most - least) * share.clamp(0.0, 1.0))
}

fn hsv(rgb: [Term; 3]) -> [Term; 3] {
    let [hue, least, most] = hue(rgb);
    [hue, ((most - least) / most).unless(most.at_most(0.0), 0.0), most]
}

fn from_hsv([hue, saturation, value]: [Term; 3]) -> [Term; 3] {
    rgb([hue, value * (1.0 - saturation), value])
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::plain(
            "RGBToHSV",
            |[x]| eval_pixels(x, eval_hsv),
            |b, [x]| lower_pixels(b, [x, x], |pixel, _| hsv(pixel)),
        ),
        TfOp::plain(
            "HSVToRGB",
            |[x]| eval_pixels(x, eval_from_hsv),
            |b, [x]| lower_pixels(b, [x, x], |pixel, _| from_hsv(pixel)),
        ),
        TfOp::plain(
            "AdjustHue",
            |[x, turn]| {
                let turn = turn.to_float()?;
                let turned = |[hue, least, most]: [f64; 3]| [(hue + turn).rem_euclid(1.0), least, most];
                eval_pixels(x, |pixel| eval_rgb(turned(eval_hue(pixel))))
            },
            |b, inputs| {
                lower_pixels(b, inputs, |pixel, turn| {
                    let [hue, least, most] = hue(pixel);
                    rgb([hue + turn - (hue + turn).floor(), least, most])
                })
            },
        ),
        TfOp::plain(
            "AdjustSaturation",
            |[x, factor]| {
                let factor = factor.to_float()?;
                let scaled = |[hue, saturation, value]: [f64; 3]| [hue, (saturation * factor).clamp(0.0, 1.0), value];
                eval_pixels(x, |pixel| eval_from_hsv(scaled(eval_hsv(pixel))))
            },
            |b, inputs| {
                lower_pixels(b, inputs, |pixel, factor| {
                    let [hue, saturation, value] = hsv(pixel);
                    from_hsv([hue, (saturation * factor).clamp(0.0, 1.0), value])
                })
            },
        ),
        TfOp::plain(
            "AdjustContrastv2",
            |[x, factor]| {
                let (mean, factor) =
                    (kernels::reduce(Reduction::Mean, x, &[-3, -2], true)?, kernels::cast(factor, x.dtype())?);
                binary(Binary::Add, &binary(Binary::Mul, &binary(Binary::Sub, x, &mean)?, &factor)?, &mean)
            },
            |b, [x, factor]| {
                let rows = axis_index(-3, b[x].rank())? as i64;
                b.formula([x, factor], |[x, factor]| {
                    let mean = x.with_ints(tfl::Mean { keep_dims: true }, &[rows, rows + 1]);
                    (x - mean) * factor.cast_like(x) + mean
                })
            },
        ),
    ]
}
