//! Ops that sample an image at computed positions: crops of boxes, and projective transforms.

use anyhow::{Context, Result, ensure};

use crate::ir::{Builder, Term, Value, tfl};
use crate::kernels;
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor, element_count};

#[derive(Clone, Copy)]
enum Interpolation {
    Nearest,
    Bilinear,
}

impl Interpolation {
    /// The value at a row and column, from the values that `pixel` gives at whole ones.
    fn eval(self, [y, x]: [f32; 2], pixel: impl Fn(f32, f32) -> f32) -> f32 {
        let between = |at: f32, value: &dyn Fn(f32) -> f32| {
            let first = value(at.floor());
            first + (value(at.ceil()) - first) * (at - at.floor())
        };
        match self {
            Self::Nearest => pixel(y.round(), x.round()),
            Self::Bilinear => between(y, &|y| between(x, &|x| pixel(y, x))),
        }
    }

    /// Positions are `[images, rows, columns]` or broadcast to that. `pixel` adds the channels.
    fn lower<'a>(self, [y, x]: [Term<'a>; 2], pixel: impl Fn(Term<'a>, Term<'a>) -> Term<'a>) -> Term<'a> {
        let between = |at: Term<'a>, value: &dyn Fn(Term<'a>) -> Term<'a>| {
            let first = value(at.floor());
            first + (value(at.ceil()) - first) * (at - at.floor()).expand_dims(3)
        };
        let rounded = |at: Term<'a>| (at.abs() + 0.5).floor() * at.sign();
        match self {
            Self::Nearest => pixel(rounded(y), rounded(x)),
            Self::Bilinear => between(y, &|y| between(x, &|x| pixel(y, x))),
        }
    }
}

/// Float32 images, for reading pixel by pixel.
struct Pixels {
    values: Vec<f32>,
    shape: [usize; 4],
}

impl Pixels {
    fn new(images: &Tensor) -> Result<Self> {
        Ok(Self { values: kernels::cast(images, DType::F32)?.values()?.into_owned(), shape: images.dims()? })
    }

    /// The last row and the last column.
    fn last(&self) -> [f32; 2] {
        [1, 2].map(|axis| self.shape[axis] as f32 - 1.0)
    }

    fn contains(&self, position: [f32; 2]) -> bool {
        position.iter().zip(self.last()).all(|(at, last)| (0.0..=last).contains(at))
    }

    fn get(&self, image: usize, [y, x]: [f32; 2], channel: usize) -> Option<f32> {
        let [_, height, width, channels] = self.shape;
        let place = || ((image * height + y as usize) * width + x as usize) * channels + channel;
        self.contains([y, x]).then(place).and_then(|at| self.values.get(at).copied())
    }

    /// `count` images of `size`, from a function of the image, the row and column, and the channel.
    fn draw(&self, count: usize, size: &Tensor, value: impl Fn(usize, [f32; 2], usize) -> f32) -> Result<Tensor> {
        let ([height, width], channels) = (new_size(size)?, self.shape[3]);
        let shape = [count, height, width, channels];
        let element = |at: usize| {
            let (row, column) = (at / channels / width, at / channels % width);
            value(row / height, [(row % height) as f32, column as f32], at % channels)
        };
        Ok(Tensor::new(shape, (0..element_count(&shape)?).map(element).collect()))
    }
}

fn new_size(size: &Tensor) -> Result<[usize; 2]> {
    let size = size.to_shape()?.try_into().ok().filter(|size: &[usize; 2]| !size.contains(&0));
    size.context("the new size must be a positive height and width")
}

/// The last row or column of `images`, as a float.
fn last_along(images: Term, axis: usize) -> Term {
    (images.size_of(&[axis]) - 1.0).cast(DType::F32)
}

fn is_inside<'a>(images: Term<'a>, [y, x]: [Term<'a>; 2]) -> Term<'a> {
    let inside = |at: Term<'a>, axis| at.at_least(0.0) & at.at_most(last_along(images, axis));
    (inside(y, 1) & inside(x, 2)).expand_dims(3)
}

/// The pixels of the images numbered `which`, at whole positions. One outside gives the nearest inside.
fn gather_pixels<'a>(images: Term<'a>, which: Term<'a>, [y, x]: [Term<'a>; 2]) -> Term<'a> {
    let index = |at: Term<'a>, axis| at.cast(DType::I32).clamp(0.0, images.size_of(&[axis]) - 1.0);
    let places = (which.reshape(&[-1, 1, 1]) * images.size_of(&[1]) + index(y, 1)) * images.size_of(&[2]) + index(x, 2);
    images.then(|b, images| b.merge_axes(images, &[&[0, 1, 2][..], &[3]])).combine(tfl::Gather::default(), places)
}

/// Column `at` of a matrix with a row for each image, shaped to broadcast with positions.
fn column(matrix: Term, at: i64) -> Term {
    matrix.then(|b, matrix| b.narrow(matrix, 1, at, 1)).expand_dims(2)
}

/// The float row numbers and column numbers of an image of `size`, shaped to broadcast with positions.
fn grid(b: &mut Builder, size: Value) -> Result<[Value; 2]> {
    let size = b.as_int32(size)?;
    ensure!(b[size].sizes() == [2], "the new size must be a height and a width");
    let mut numbers = |axis: i64, shape: [i64; 3]| {
        let count = b.narrow(size, 0, axis, 1)?;
        let numbers = b.count_up_to(count)?;
        b.formula([numbers], |[numbers]| numbers.cast(DType::F32).reshape(&shape))
    };
    Ok([numbers(0, [1, -1, 1])?, numbers(1, [1, 1, -1])?])
}

struct Crop {
    interpolation: Interpolation,
    filler: f32,
}

impl Crop {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        let methods = [("bilinear", Interpolation::Bilinear), ("nearest", Interpolation::Nearest)];
        Ok(Self { interpolation: attrs.choice("method", &methods)?, filler: attrs.or("extrapolation_value", 0.0)? })
    }

    fn eval(&self, [images, boxes, which, size]: &[Tensor; 4]) -> Result<Tensor> {
        let (pixels, counts, corners, which) =
            (Pixels::new(images)?, new_size(size)?, boxes.values::<f32>()?, which.to_ints()?);
        ensure!(boxes.shape() == [which.len(), 4], "{boxes} does not hold {} boxes", which.len());
        ensure!(
            which.iter().all(|&image| (0..pixels.shape[0] as i64).contains(&image)),
            "a box names an image outside {images}"
        );
        pixels.draw(which.len(), size, |at, place, channel| {
            let position = [0, 1].map(|axis| {
                let (from, to, last) = (corners[4 * at + axis], corners[4 * at + axis + 2], pixels.last()[axis]);
                match counts[axis] {
                    1 => 0.5 * (from + to) * last,
                    count => from * last + place[axis] * ((to - from) * last / (count - 1) as f32),
                }
            });
            let pixel = |y, x| pixels.get(which[at] as usize, [y, x], channel).unwrap_or_default();
            if pixels.contains(position) { self.interpolation.eval(position, pixel) } else { self.filler }
        })
    }

    fn lower(&self, b: &mut Builder, [images, boxes, which, size]: [Value; 4]) -> Result<Value> {
        b[images].dims::<4>()?;
        b[boxes].dims::<2>()?[1].unify(&4.into())?;
        let (counts, [rows, columns]) = (new_size(&b.required_constant(size, "crop size")?)?, grid(b, size)?);
        b.formula([images, boxes, which, rows, columns], |[images, boxes, which, rows, columns]| {
            let position = [(0, rows), (1, columns)].map(|(axis, places)| {
                let (from, to) = (column(boxes, axis as i64), column(boxes, axis as i64 + 2));
                let last = last_along(images, axis + 1);
                match counts[axis] {
                    1 => (from + to) * 0.5 * last,
                    count => from * last + places * ((to - from) * last / (count - 1) as f64),
                }
            });
            let sampled =
                self.interpolation.lower(position, |y, x| gather_pixels(images, which, [y, x]).cast(DType::F32));
            sampled.unless(!is_inside(images, position), f64::from(self.filler))
        })
    }
}

/// What lies outside the image.
#[derive(Clone, Copy)]
enum Outside {
    Filler,
    Border,
    Mirror,
    Repeat,
}

impl Outside {
    fn eval(self, at: f32, last: f32) -> f32 {
        let size = last + 1.0;
        let moved = match self {
            Self::Filler => return at,
            Self::Mirror if !(0.0..=last).contains(&at) => {
                let folded = if at < 0.0 { -at % (2.0 * size) } else { at % (2.0 * size) };
                match at < 0.0 {
                    true if folded > size => 2.0 * size - folded,
                    true => folded - 1.0,
                    false if folded >= size => 2.0 * size - folded - 1.0,
                    false => folded,
                }
            }
            Self::Repeat if at < 0.0 => at + size * ((-at / last.max(1.0)).trunc() + 1.0),
            Self::Repeat if at > last => at - size * (at / last.max(1.0)).trunc(),
            _ => at,
        };
        kernels::clamp(moved, 0.0, last)
    }

    fn lower<'a>(self, at: Term<'a>, last: Term<'a>) -> Term<'a> {
        let size = last + 1.0;
        let moved = match self {
            Self::Filler => return at,
            Self::Border => at,
            Self::Mirror => {
                let folded = at.abs().floor_mod(size * 2.0);
                let back = size * 2.0 - folded;
                folded
                    .unless(folded.at_least(size), back - 1.0)
                    .unless(at.less(0.0), (folded - 1.0).unless(folded.greater(size), back))
            }
            Self::Repeat => {
                let turns = (at.abs() / last.max(1.0)).floor();
                at.unless(at.greater(last), at - size * turns).unless(at.less(0.0), at + size * (turns + 1.0))
            }
        };
        moved.clamp(0.0, last)
    }
}

struct Projection {
    interpolation: Interpolation,
    outside: Outside,
}

impl Projection {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        let methods = [("NEAREST", Interpolation::Nearest), ("BILINEAR", Interpolation::Bilinear)];
        let modes = [
            ("CONSTANT", Outside::Filler),
            ("NEAREST", Outside::Border),
            ("REFLECT", Outside::Mirror),
            ("WRAP", Outside::Repeat),
        ];
        Ok(Self {
            interpolation: attrs.choice("interpolation", &methods)?,
            outside: attrs.choice("fill_mode", &modes)?,
        })
    }

    fn eval(&self, [images, transforms, size]: &[Tensor; 3], filler: &Tensor) -> Result<Tensor> {
        let (pixels, [count, entries], all) = (Pixels::new(images)?, transforms.dims()?, transforms.values::<f32>()?);
        ensure!(
            entries == 8 && [1, pixels.shape[0]].contains(&count),
            "{transforms} does not hold transforms for {images}"
        );
        let filler = kernels::cast(filler, images.dtype())?.to_float()? as f32;
        let drawn = pixels.draw(pixels.shape[0], size, |image, [y, x], channel| {
            let t = &all[image % count * 8..];
            let depth = t[6] * x + t[7] * y + 1.0;
            let position = [(0, &t[3..]), (1, t)]
                .map(|(axis, t)| self.outside.eval((t[0] * x + t[1] * y + t[2]) / depth, pixels.last()[axis]));
            let pixel = |y, x| pixels.get(image, [y, x], channel).unwrap_or(filler);
            if depth == 0.0 { filler } else { self.interpolation.eval(position, pixel) }
        });
        kernels::cast(&drawn?, images.dtype())
    }

    fn lower(&self, b: &mut Builder, [images, transforms, size]: [Value; 3], filler: Value) -> Result<Value> {
        b[images].dims::<4>()?;
        b[transforms].dims::<2>()?[1].unify(&8.into())?;
        let ([rows, columns], which) = (grid(b, size)?, b.positions_along(images, 0)?);
        b.formula([images, transforms, filler, rows, columns, which], |[images, transforms, filler, y, x, which]| {
            let filler = filler.cast_like(images).cast(DType::F32);
            let plane = |first: i64| column(transforms, first) * x + column(transforms, first + 1) * y;
            let depth = plane(6) + 1.0;
            let position = [(1, 3), (2, 0)].map(|(axis, first)| {
                self.outside.lower((plane(first) + column(transforms, first + 2)) / depth, last_along(images, axis))
            });
            let pixel = |y, x| {
                let nearest = gather_pixels(images, which, [y, x]).cast(DType::F32);
                if matches!(self.outside, Outside::Filler) {
                    nearest.unless(!is_inside(images, [y, x]), filler)
                } else {
                    nearest
                }
            };
            self.interpolation.lower(position, pixel).unless(depth.equals(0.0).expand_dims(3), filler).cast_like(images)
        })
    }
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with("CropAndResize", Crop::read, Crop::eval, Crop::lower),
        TfOp::with(
            "ImageProjectiveTransformV2",
            Projection::read,
            |projection, inputs| projection.eval(inputs, &Tensor::scalar(0f32)),
            |projection, b, inputs| {
                let zero = b.constant(Tensor::scalar(0f32));
                projection.lower(b, inputs, zero)
            },
        ),
        TfOp::with(
            "ImageProjectiveTransformV3",
            Projection::read,
            |projection, [inputs @ .., filler]: &[Tensor; 4]| projection.eval(inputs, filler),
            |projection, b, [inputs @ .., filler]| projection.lower(b, inputs, filler),
        ),
    ]
}
