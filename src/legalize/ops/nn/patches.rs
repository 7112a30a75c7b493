//! Ops built on what a sliding window sees: patches, morphological dilation, and pooling that tells where.

use anyhow::{Result, ensure};

use super::window::{Format, Geometry, check_volume, listed_span};
use crate::ir::{Builder, Type, Value, tfl};
use crate::kernels::{self, Binary, Reduction, Slide};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor, element_count};

type Windows = Vec<(usize, Slide)>;

/// What padding holds where it must never be the greatest.
const LOWEST: f64 = f32::MIN as f64;

fn windows<const N: usize>(geometry: &Geometry, name: &'static str, attrs: &mut Attrs) -> Result<Windows> {
    let sizes = Format::ChannelsLast.per_axis(name, &attrs.get::<Vec<usize>>(name)?, N + 2)?;
    ensure!(sizes[0] == 1 && sizes[N + 1] == 1, "a window cannot span the batch or the channels");
    element_count(&sizes)?;
    Ok(sizes[1..].iter().copied().zip(geometry.spatial::<N>()?).collect())
}

/// As [`kernels::patches`]. One GATHER for each axis serves a window of any size.
fn emit_patches(b: &mut Builder, x: Value, windows: &[(usize, Slide)], filler: f64) -> Result<Value> {
    let count = windows.len();
    ensure!(b[x].rank() == count + 2, "expected a tensor of rank {}, found {}", count + 2, b[x].ty);
    check_volume(&b[x], windows)?;
    let mut seen = b.pad_for_windows(x, windows, filler)?;
    for (at, &(taps, slide)) in windows.iter().enumerate().rev() {
        let (span, offsets) = (listed_span(slide, taps)? as f64, b.ints((0..taps).map(|tap| tap * slide.dilation))?);
        let limit = b.formula([seen], |[seen]| (seen.size_of(&[at + 1]) - (span - 1.0)).max(0.0).reshape(&[]))?;
        let bounds = [b.int(0)?, limit, b.int(slide.stride as i64)?];
        let starts = b.emit(tfl::Range {}, bounds)?;
        let places = b.formula([starts, offsets], |[starts, offsets]| starts.expand_dims(1) + offsets)?;
        seen = b.gather(seen, places, at + 1)?;
    }
    let (places, taps) = ((0..count).map(|at| 1 + 2 * at), (0..count).map(|at| 2 + 2 * at));
    let seen =
        b.transpose(seen, &[0].into_iter().chain(places).chain(taps).chain([1 + 2 * count]).collect::<Vec<_>>())?;
    let groups = (0..=count).map(|axis| vec![axis]).chain([(count + 1..=2 * count).collect(), vec![2 * count + 1]]);
    b.merge_axes(seen, &groups.collect::<Vec<_>>())
}

fn extraction(name: &'static str, read: fn(&mut Attrs) -> Result<Windows>) -> TfOp {
    TfOp::with(
        name,
        read,
        |windows, [x]| {
            check_volume(&Type::fixed(x.dtype(), x.shape()), windows)?;
            let seen = kernels::patches(x, windows, 0.0)?;
            let (places, patch) = seen.shape().split_at(x.rank() - 1);
            seen.reshaped(&[places, &[patch[0] * patch[1]]].concat())
        },
        |windows, b, [x]| {
            let (seen, last) = (emit_patches(b, x, windows, 0.0)?, windows.len() + 1);
            b.merge_axes(seen, &(0..last).map(|axis| vec![axis]).chain([vec![last, last + 1]]).collect::<Vec<_>>())
        },
    )
}

fn eval_dilation(geometry: &Geometry, [x, filter]: &[Tensor; 2]) -> Result<Tensor> {
    let ([height, width, channels], [down, across]) = (filter.dims()?, geometry.spatial()?);
    ensure!(x.dtype().is_float() && x.dims::<4>()?[3] == channels, "the filter {filter} does not fit the image {x}");
    let seen = kernels::patches(x, &[(height, down), (width, across)], LOWEST)?;
    let raised = kernels::binary(Binary::Add, &seen, &filter.reshaped(&[height * width, channels])?)?;
    kernels::reduce(Reduction::Max, &raised, &[3], false)
}

fn lower_dilation(geometry: &Geometry, b: &mut Builder, [x, filter]: [Value; 2]) -> Result<Value> {
    b.require_floats(x, "image")?;
    b[filter].dims::<3>()?[2].unify(&b[x].dims::<4>()?[3])?;
    let [down, across] = geometry.spatial()?;
    let seen =
        emit_patches(b, x, &[(b.required_size(filter, 0)?, down), (b.required_size(filter, 1)?, across)], LOWEST)?;
    let heights = b.merge_axes(filter, &[&[0, 1][..], &[2]])?;
    b.formula([seen, heights], |[seen, heights]| (seen + heights).with_ints(tfl::ReduceMax::default(), &[3]))
}

struct PoolWithPositions {
    windows: Windows,
    /// Whether positions count on through the batch.
    across_batch: bool,
    index_type: DType,
}

impl PoolWithPositions {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        Ok(Self {
            windows: windows::<2>(&Geometry::read(attrs)?, "ksize", attrs)?,
            across_batch: attrs.or("include_batch_in_index", false)?,
            index_type: attrs.or("Targmax", DType::I64)?,
        })
    }

    fn eval(&self, [x]: &[Tensor; 1]) -> Result<[Tensor; 2]> {
        let period = if self.across_batch { x.len() } else { x.len() / x.dims::<4>()?[0].max(1) };
        let positions =
            kernels::from_ints(self.index_type, x.shape(), (0..x.len()).map(|at| (at % period) as i64).collect())?;
        let seen = kernels::patches(x, &self.windows, f64::NEG_INFINITY)?;
        let positions = kernels::transpose(&kernels::patches(&positions, &self.windows, 0.0)?, &[0, 1, 2, 4, 3])?;
        let best = kernels::arg_extreme(&seen, 3, true, DType::I32)?;
        Ok([kernels::reduce(Reduction::Max, &seen, &[3], false)?, kernels::gather(&positions, &best, 4, 4)?])
    }

    /// Of the positions that hold a window's maximum, the least is the first.
    fn lower(&self, b: &mut Builder, [x]: [Value; 1]) -> Result<[Value; 2]> {
        const NOWHERE: f64 = i32::MAX as f64;
        b.require_floats(x, "image")?;
        let groups: [&[usize]; 4] = [if self.across_batch { &[0] } else { &[] }, &[1], &[2], &[3]];
        let count = b.size_of(x, &groups.concat())?;
        let positions = b.count_up_to(count)?;
        let positions = b.regroup(positions, x, &groups)?;
        let seen = [
            emit_patches(b, x, &self.windows, f64::NEG_INFINITY)?,
            emit_patches(b, positions, &self.windows, NOWHERE)?,
        ];
        b.formulas(seen, |[values, positions]| {
            let most = values.with_ints(tfl::ReduceMax::default(), &[3]);
            let candidates = positions.unless(values.less(most.expand_dims(3)), NOWHERE);
            [most, candidates.with_ints(tfl::ReduceMin::default(), &[3]).cast(self.index_type)]
        })
    }
}

pub fn ops() -> Vec<TfOp> {
    vec![
        extraction("ExtractImagePatches", |attrs| windows::<2>(&Geometry::read_with_rates(attrs)?, "ksizes", attrs)),
        extraction("ExtractVolumePatches", |attrs| windows::<3>(&Geometry::read(attrs)?, "ksizes", attrs)),
        TfOp::with("Dilation2D", Geometry::read_with_rates, eval_dilation, lower_dilation),
        TfOp::with("MaxPoolWithArgmax", PoolWithPositions::read, PoolWithPositions::eval, PoolWithPositions::lower)
            .outputs(&["output", "argmax"]),
    ]
}
