//! Simulated quantization, as float arithmetic. The steps keep TensorFlow's order, whose rounding decides ties.
//! Constant ranges are noted beside the arithmetic, for the quantizer.

use anyhow::{Context, Result, ensure};

use crate::ir::{Builder, Constant, Value, tfl};
use crate::kernels::{self, Reduction, clamp};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor, axis_index};

/// Changes each element by the range of its position along `axis`, or by one range for all.
fn eval_by_range<F: Fn(f32) -> f32>(
    [x, lows, highs]: [&Tensor; 3],
    axis: Option<i64>,
    for_range: impl Fn(f32, f32) -> F,
) -> Result<Tensor> {
    let axis = axis.map(|axis| axis_index(axis, x.rank())).transpose()?;
    let (_, count, inner) = axis.map_or((1, 1, x.len()), |axis| kernels::split_at_axis(x.shape(), axis));
    ensure!(lows.len() == count && highs.len() == count, "{x} needs {count} ranges, but they are {lows} and {highs}");
    let ranges = lows.to_floats()?.into_iter().zip(highs.to_floats()?);
    let changes: Vec<F> = ranges.map(|(low, high)| for_range(low as f32, high as f32)).collect();
    let mut values = kernels::cast(x, DType::F32)?.values::<f32>()?.into_owned();
    for (run, change) in values.chunks_exact_mut(inner.max(1)).zip(changes.iter().cycle()) {
        run.iter_mut().for_each(|value| *value = change(*value));
    }
    Ok(Tensor::new(x.shape(), values))
}

/// `x` and the ends of its ranges, shaped to broadcast with it.
fn with_ranges(b: &mut Builder, [x, lows, highs]: [Value; 3], axis: Option<i64>) -> Result<[Value; 3]> {
    let axis = axis.map(|axis| axis_index(axis, b[x].rank())).transpose()?;
    let mut shaped = |ends: Value| {
        b.require_floats(ends, "range")?;
        let Some(axis) = axis else { return b.reshape(ends, &[]) };
        b[ends].dims::<1>()?[0].unify(&b[x].shape[axis]).context("there must be one range for each channel")?;
        b.append_axes(ends, b[x].rank() - 1 - axis)
    };
    Ok([x, shaped(lows)?, shaped(highs)?])
}

/// For a range, the step and the least and greatest multiple of it.
type Levels<'a> = &'a dyn Fn(f32, f32) -> [f32; 3];

/// Weights, rounded at once. `None` unless all operands are constant.
fn rounded_weights(
    b: &mut Builder,
    inputs: [Value; 3],
    axis: Option<i64>,
    levels: Levels,
    eval: impl Fn(&[Tensor; 3]) -> Result<Tensor>,
) -> Option<Value> {
    let [x, lows, highs] = inputs.map(|input| b[input].tensor().filter(|tensor| tensor.dtype() == DType::F32));
    let tensors = [x?.clone(), lows?.clone(), highs?.clone()];
    let steps = eval_by_range(tensors.each_ref(), axis, |low, high| {
        let [step, ..] = levels(low, high);
        move |_| step
    });
    Some(b.constant(Constant::in_steps(eval(&tensors).ok()?, steps.ok()?)))
}

/// `rounded`, marked as `x` on integer levels if there is one constant range and 8 bits hold it.
fn marked(b: &mut Builder, [x, low, high]: [Value; 3], rounded: Value, levels: Levels) -> Result<Value> {
    let range = b[low].number().zip(b[high].number()).filter(|_| b[x].dtype == DType::F32);
    match range.map(|(low, high)| levels(low as f32, high as f32)) {
        Some([step, least, most]) if step.is_normal() && step > 0.0 && most - least < 256.0 => {
            b.emit(tfl::FakeQuant { step, least: least as i32, most: most as i32 }, [x, rounded])
        }
        _ => Ok(rounded),
    }
}

/// Here -1 means one range for all.
fn range_axis(attrs: &mut Attrs) -> Result<Option<i64>> {
    Ok(Some(attrs.or("axis", -1)?).filter(|&axis| axis != -1))
}

/// Rounds to even steps that are nudged so that one of them is zero.
struct FakeQuant {
    least: f32,
    most: f32,
    axis: Option<i64>,
}

impl FakeQuant {
    fn read(attrs: &mut Attrs, axis: Option<i64>) -> Result<Self> {
        let bits = attrs.or("num_bits", 8)?;
        ensure!((2..=16).contains(&bits), "`num_bits` must be from 2 to 16");
        Ok(Self { least: attrs.or("narrow_range", false)?.into(), most: ((1 << bits) - 1) as f32, axis })
    }

    /// The step, and the integer that stands for zero.
    fn nudged(&self, low: f32, high: f32) -> (f32, f32) {
        let step = (high - low) / (self.most - self.least);
        (step, clamp(self.least - low / step, self.least, self.most).round())
    }

    fn eval(&self, [x, lows, highs]: &[Tensor; 3]) -> Result<Tensor> {
        let Self { least, most, axis } = *self;
        let mut ranges = lows.to_floats()?.into_iter().zip(highs.to_floats()?);
        ensure!(ranges.all(|(low, high)| low <= high), "a range ends below its start");
        eval_by_range([x, lows, highs], axis, |low, high| {
            let ((step, zero), inverse) = (self.nudged(low, high), (most - least) / (high - low));
            let (bottom, top) = ((least - zero) * step, (most - zero) * step);
            move |x| match low == high {
                true => 0.0,
                false => ((clamp(x, bottom, top) - bottom) * inverse + (0.5 + least - zero)).floor() * step,
            }
        })
    }

    fn lower(&self, b: &mut Builder, inputs: [Value; 3]) -> Result<Value> {
        let levels = |low, high| {
            let (step, zero) = self.nudged(low, high);
            [step, self.least - zero, self.most - zero]
        };
        if let Some(weights) = rounded_weights(b, inputs, self.axis, &levels, |inputs| self.eval(inputs)) {
            return Ok(weights);
        }
        let (least, most, inputs) = (f64::from(self.least), f64::from(self.most), with_ranges(b, inputs, self.axis)?);
        let rounded = b.formula(inputs, |[x, low, high]| {
            let (step, width) = ((high - low) / (most - least), (high - low).unless(high.equals(low), 1.0));
            let zero = ((least - low / (width / (most - least))).clamp(least, most) + 0.5).floor();
            let (bottom, top) = ((least - zero) * step, (most - zero) * step);
            ((x.clamp(bottom, top) - bottom) * ((most - least) / width) + (0.5 + least - zero)).floor() * step
        })?;
        marked(b, inputs, rounded, &levels)
    }
}

fn fake_quant_with_args() -> TfOp {
    TfOp::with(
        "FakeQuantWithMinMaxArgs",
        |attrs| {
            let range = [attrs.or("min", -6f32)?, attrs.or("max", 6f32)?];
            ensure!(range[0] < range[1], "`min` must be less than `max`");
            Ok((FakeQuant::read(attrs, None)?, range.map(Tensor::scalar)))
        },
        |(op, [low, high]), [x]| op.eval(&[x.clone(), low.clone(), high.clone()]),
        |(op, range), b, [x]| {
            let [low, high] = range.clone().map(|end| b.constant(end));
            op.lower(b, [x, low, high])
        },
    )
}

/// Rounds to multiples of the finest step with which the integers cover the range.
#[derive(Clone, Copy)]
struct RoundTrip {
    bits: i64,
    signed: bool,
    narrow: bool,
    range_given: bool,
    halves_up: bool,
    axis: Option<i64>,
}

impl RoundTrip {
    fn read(attrs: &mut Attrs, range_given: bool) -> Result<Self> {
        Ok(Self {
            bits: attrs.or("num_bits", 8)?,
            signed: attrs.or("signed_input", true)?,
            narrow: attrs.or("narrow_range", false)?,
            range_given: attrs.or("range_given", range_given)?,
            halves_up: attrs.choice("round_mode", &[("HALF_TO_EVEN", false), ("HALF_UP", true)])?,
            axis: range_axis(attrs)?,
        })
    }

    /// The least and greatest integer.
    fn levels(&self) -> Result<[f32; 2]> {
        ensure!((1..62).contains(&self.bits), "`num_bits` must be from 1 to 61");
        let count = 1i64 << (self.bits - i64::from(self.signed));
        Ok([if self.signed { i64::from(self.narrow) - count } else { 0 } as f32, (count - 1) as f32])
    }

    /// The factor from reals to integers, the step, and the least and greatest result.
    fn fitted([least, most]: [f32; 2], low: f32, high: f32) -> [f32; 4] {
        let [below, above] =
            [(least, low), (most, high)].map(|(level, end)| if level * end > 0.0 { level / end } else { f32::MAX });
        let step = if below < above { low / least } else { high / most };
        if below < above { [below, step, low, most * step] } else { [above, step, least * step, high] }
    }

    /// The axes that one range spans.
    fn spanned(&self, rank: usize) -> Result<Vec<i64>> {
        let own = self.axis.map(|axis| axis_index(axis, rank)).transpose()?;
        Ok((0..rank).filter(|&axis| Some(axis) != own).map(|axis| axis as i64).collect())
    }

    fn eval(&self, [x, lows, highs]: &[Tensor; 3]) -> Result<Tensor> {
        let [least, most] = self.levels()?;
        let end = |given: &Tensor, extreme| match self.range_given {
            true => Ok(given.clone()),
            false => kernels::reduce(extreme, x, &self.spanned(x.rank())?, false),
        };
        let rounded =
            eval_by_range([x, &end(lows, Reduction::Min)?, &end(highs, Reduction::Max)?], self.axis, |low, high| {
                let [scale, step, bottom, top] = Self::fitted([least, most], low, high);
                move |x| {
                    let scaled = scale * if self.range_given { clamp(x, bottom, top) } else { x };
                    step * if self.halves_up { (scaled + 0.5).floor() } else { scaled.round_ties_even() }
                }
            });
        kernels::cast(&rounded?, x.dtype())
    }

    fn lower(&self, b: &mut Builder, inputs @ [x, ..]: [Value; 3]) -> Result<Value> {
        b.require_floats(x, "input")?;
        let (ends, spanned) = (self.levels()?, self.spanned(b[x].rank())?);
        let (levels, [least, most]) =
            (|low, high| [Self::fitted(ends, low, high)[1], ends[0], ends[1]], ends.map(f64::from));
        if self.range_given
            && let Some(weights) = rounded_weights(b, inputs, self.axis, &levels, |inputs| self.eval(inputs))
        {
            return Ok(weights);
        }
        let inputs = if self.range_given { with_ranges(b, inputs, self.axis)? } else { inputs };
        let rounded = b.formula(inputs, |[x, mut low, mut high]| {
            if !self.range_given {
                low = x.with_ints(tfl::ReduceMin { keep_dims: true }, &spanned);
                high = x.with_ints(tfl::ReduceMax { keep_dims: true }, &spanned);
            }
            let [below, above] = [(least, low), (most, high)]
                .map(|(level, end)| (level / end).unless((end * level).at_most(0.0), f64::from(f32::MAX)));
            let from_below = below.less(above);
            let step = (high / most).unless(from_below, low / least);
            let (bottom, top) = ((step * least).unless(from_below, low), high.unless(from_below, step * most));
            let scaled = if self.range_given { x.clamp(bottom, top) } else { x } * below.min(above);
            (if self.halves_up { (scaled + 0.5).floor() } else { scaled.round() }) * step
        })?;
        if self.range_given { marked(b, inputs, rounded, &levels) } else { Ok(rounded) }
    }
}

#[derive(Clone, Copy)]
enum Mode {
    MinCombined,
    MinFirst,
    Scaled,
}

struct Dequantize {
    mode: Mode,
    narrow: bool,
    axis: Option<i64>,
    dtype: DType,
}

fn levels(dtype: DType) -> Result<[f32; 2]> {
    let (least, most) = dtype.integer_range().with_context(|| format!("{dtype} is not a quantized type"))?;
    Ok([least as f32, most as f32])
}

impl Dequantize {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        let modes = [("MIN_COMBINED", Mode::MinCombined), ("MIN_FIRST", Mode::MinFirst), ("SCALED", Mode::Scaled)];
        Ok(Self {
            mode: attrs.choice("mode", &modes)?,
            narrow: attrs.or("narrow_range", false)?,
            axis: range_axis(attrs)?,
            dtype: attrs.or("dtype", DType::F32)?,
        })
    }

    fn eval(&self, [x, lows, highs]: &[Tensor; 3]) -> Result<Tensor> {
        let [least, most] = levels(x.dtype())?;
        let real = eval_by_range([x, lows, highs], self.axis, |low, high| {
            let step = (high - low) / (most - least);
            move |x| match self.mode {
                Mode::MinFirst if step != 0.0 => (x - least + (low / step).round()) * step,
                Mode::MinCombined | Mode::MinFirst => (x - least) * step + low,
                Mode::Scaled if least == 0.0 => x * (high / most),
                Mode::Scaled => x * (high / most).max(low / (least + f32::from(self.narrow))),
            }
        });
        kernels::cast(&real?, self.dtype)
    }

    fn lower(&self, b: &mut Builder, inputs: [Value; 3]) -> Result<Value> {
        let ([least, most], inputs) = (levels(b[inputs[0]].dtype)?.map(f64::from), with_ranges(b, inputs, self.axis)?);
        b.formula(inputs, |[x, low, high]| {
            let (x, step) = (x.cast(DType::F32), (high - low) / (most - least));
            let real = match self.mode {
                Mode::MinCombined => x * step + (low - step * least),
                Mode::MinFirst => {
                    let start = (((low / step).abs() + 0.5).floor() * low.sign() * step).unless(step.equals(0.0), low);
                    x * step + (start - step * least)
                }
                Mode::Scaled if least == 0.0 => x * (high / most),
                Mode::Scaled => x * (high / most).max(low / (least + f64::from(self.narrow))),
            };
            real.cast(self.dtype)
        })
    }
}

pub fn ops() -> Vec<TfOp> {
    let fake_quant =
        |name, axis| TfOp::with(name, move |attrs| FakeQuant::read(attrs, axis), FakeQuant::eval, FakeQuant::lower);
    let round_trip = |name| TfOp::with(name, |attrs| RoundTrip::read(attrs, false), RoundTrip::eval, RoundTrip::lower);
    vec![
        fake_quant_with_args(),
        fake_quant("FakeQuantWithMinMaxVars", None),
        fake_quant("FakeQuantWithMinMaxVarsPerChannel", Some(-1)),
        round_trip("QuantizeAndDequantizeV2"),
        round_trip("QuantizeAndDequantizeV4"),
        TfOp::with(
            "QuantizeAndDequantizeV3",
            |attrs| RoundTrip::read(attrs, true),
            |&op, [inputs @ .., bits]: &[Tensor; 4]| RoundTrip { bits: bits.to_int()?, ..op }.eval(inputs),
            |&op, b, [inputs @ .., bits]| {
                RoundTrip { bits: b.required_constant(bits, "number of bits")?.to_int()?, ..op }.lower(b, inputs)
            },
        ),
        TfOp::with("Dequantize", Dequantize::read, Dequantize::eval, Dequantize::lower),
    ]
}
