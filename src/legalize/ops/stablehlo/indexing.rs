//! Gathers and scatters of windows. A gather moves a window until it fits; a scatter drops one that does not.

use anyhow::{Result, bail, ensure};

use super::lower_as;
use super::region::{Combiner, Region};
use crate::ir::{Builder, Dim, Value, tfl};
use crate::kernels::{self, inverse_permutation, pick_runs};
use crate::legalize::{Attrs, TfOp, operands};
use crate::tensor::{DType, Tensor, element_count};

/// How the axes of the operand, of the indices and of the windows correspond. The windows are a gather's result, or a
/// scatter's updates.
struct Indexing {
    /// The axes of the windows that run within one window. The others count the windows.
    window_axes: Vec<usize>,
    /// The operand's axes that the windows lack.
    collapsed: Vec<usize>,
    /// The operand's axes that run in step with `index_batch`, which are axes of the indices.
    operand_batch: Vec<usize>,
    index_batch: Vec<usize>,
    /// The operand's axis for each number of an index vector.
    indexed: Vec<usize>,
    vector_axis: usize,
}

/// What an axis of the windows runs along.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Label {
    /// An axis of the indices, counted without that of the vectors.
    Batch(usize),
    Operand(usize),
}

/// An element's position in the operand, and whether its window had to be moved.
type Place = (i64, bool);

impl Indexing {
    fn read(attrs: &mut Attrs, names: [&'static str; 5]) -> Result<Self> {
        let [window_axes, collapsed, operand_batch, index_batch, indexed] = names;
        Ok(Self {
            window_axes: attrs.get(window_axes)?,
            collapsed: attrs.get(collapsed)?,
            // The first version of the ops lacks these two.
            operand_batch: attrs.or(operand_batch, Vec::new())?,
            index_batch: attrs.or(index_batch, Vec::new())?,
            indexed: attrs.get(indexed)?,
            vector_axis: attrs.get("index_vector_dim")?,
        })
    }

    fn is_in_windows(&self, axis: usize) -> bool {
        !self.collapsed.contains(&axis) && !self.operand_batch.contains(&axis)
    }

    /// The order that puts the vectors' axis last, for indices that have one.
    fn vectors_last(&self, rank: usize) -> Result<Vec<usize>> {
        ensure!(self.vector_axis < rank, "`index_vector_dim` is not an axis of the indices");
        Ok((0..rank).filter(|&axis| axis != self.vector_axis).chain([self.vector_axis]).collect())
    }

    /// The axis of the batch that an axis of the operand runs in step with.
    fn batch_axis(&self, axis: usize) -> Option<usize> {
        let own = self.index_batch[self.operand_batch.iter().position(|&own| own == axis)?];
        Some(own - usize::from(own > self.vector_axis))
    }

    /// Checks the lists, and labels each axis of the windows.
    fn labels(&self, operand_rank: usize, batch_rank: usize) -> Result<Vec<Label>> {
        let distinct = |axes: &[usize], rank: usize| (0..rank).filter(|axis| axes.contains(axis)).count() == axes.len();
        let mut within = (0..operand_rank).filter(|&axis| self.is_in_windows(axis)).map(Label::Operand);
        let (mut batch, rank) = ((0..batch_rank).map(Label::Batch), batch_rank + within.clone().count());
        let is_sound = distinct(&[&self.indexed[..], &self.operand_batch].concat(), operand_rank)
            && distinct(&[&self.index_batch[..], &[self.vector_axis]].concat(), batch_rank + 1)
            && self.index_batch.len() == self.operand_batch.len()
            && !self.indexed.is_empty();
        let label = |axis| if self.window_axes.contains(&axis) { within.next() } else { batch.next() };
        match (0..rank).map(label).collect() {
            Some(labels) if is_sound => Ok(labels),
            _ => bail!("the dimension numbers do not suit the operands"),
        }
    }

    /// The batch's shape, and its vectors end to end.
    fn eval_vectors(&self, indices: &Tensor) -> Result<(Vec<usize>, Vec<i64>)> {
        let lifted = if self.vector_axis == indices.rank() { &kernels::expand_dims(indices, -1)? } else { indices };
        let vectors = kernels::transpose(lifted, &self.vectors_last(lifted.rank())?)?;
        let mut shape = vectors.shape().to_vec();
        ensure!(shape.pop() == Some(self.indexed.len()), "the index vectors of {indices} have the wrong length");
        Ok((shape, vectors.to_ints()?))
    }

    /// The shape of the windows, and the place of each of their elements.
    fn eval_places(&self, x: &Tensor, indices: &Tensor, sizes: &[usize]) -> Result<(Vec<usize>, Vec<Place>)> {
        let (batch, vectors) = self.eval_vectors(indices)?;
        let labels = self.labels(x.rank(), batch.len())?;
        let fits = |axis: usize| match self.batch_axis(axis) {
            Some(own) => batch[own] == x.shape()[axis],
            None => sizes[axis] <= x.shape()[axis] && (self.is_in_windows(axis) || sizes[axis] == 1),
        };
        ensure!(sizes.len() == x.rank() && (0..x.rank()).all(fits), "windows of {sizes:?} do not fit {x}");
        let size = |label: &Label| match *label {
            Label::Batch(axis) => batch[axis],
            Label::Operand(axis) => sizes[axis],
        };
        let shape: Vec<usize> = labels.iter().map(size).collect();
        let (mut in_batch, mut in_x) = (vec![0; batch.len()], vec![0; x.rank()]);
        let place = |mut element: usize| {
            in_x.fill(0);
            for (label, size) in labels.iter().zip(&shape).rev() {
                match *label {
                    Label::Batch(axis) => in_batch[axis] = element % size,
                    Label::Operand(axis) => in_x[axis] = element % size,
                }
                element /= size;
            }
            let (vector, mut is_moved) = (row_major(&in_batch, &batch) * self.indexed.len(), false);
            for (&axis, &start) in self.indexed.iter().zip(&vectors[vector..]) {
                let inside = start.clamp(0, (x.shape()[axis] - sizes[axis]) as i64);
                in_x[axis] += inside as usize;
                is_moved |= inside != start;
            }
            for &axis in &self.operand_batch {
                in_x[axis] = self.batch_axis(axis).map_or(0, |own| in_batch[own]);
            }
            (row_major(&in_x, x.shape()) as i64, is_moved)
        };
        let places = (0..element_count(&shape)?).map(place).collect();
        Ok((shape, places))
    }

    /// The size of a window along each axis of the operand, from the shape of the updates.
    fn window_sizes<T: Clone>(&self, rank: usize, updates: &[T], one: T) -> Result<Vec<T>> {
        let mut own = self.window_axes.iter().map(|&axis| updates.get(axis).cloned());
        let sizes = (0..rank).map(|axis| if self.is_in_windows(axis) { own.next()? } else { Some(one.clone()) });
        sizes.collect::<Option<_>>().ok_or_else(|| anyhow::anyhow!("the dimension numbers do not suit the updates"))
    }

    /// `sizes` holds an int32 vector of one element for each axis of `x`.
    fn plan(&self, b: &mut Builder, x: Value, indices: Value, sizes: &[Value]) -> Result<Plan> {
        let indices = b.append_axes(indices, usize::from(self.vector_axis == b[indices].rank()))?;
        let vectors = self.vectors_last(b[indices].rank()).and_then(|order| b.transpose(indices, &order))?;
        let (rank, batch_rank) = (b[x].rank(), b[vectors].rank() - 1);
        let labels = self.labels(rank, batch_rank)?;
        ensure!(sizes.len() == rank, "the windows do not suit {}", b[x].ty);
        b[vectors].shape[batch_rank].unify(&self.indexed.len().into())?;
        let vectors = match b[vectors].dtype {
            DType::I64 | DType::U32 => {
                b.formula([vectors], |[it]| it.cast(DType::I64).clamp(-1.0, f64::from(i32::MAX)))?
            }
            DType::U64 => bail!("indices of uint64 are not supported"),
            _ => vectors,
        };
        let vectors = b.cast(vectors, DType::I32)?;
        let is_whole =
            |axis: usize| b[sizes[axis]].elements().is_ok_and(|size| size == [Some(b[x].shape[axis].clone())]);
        let (kept, picked): (Vec<usize>, Vec<usize>) =
            (0..rank).partition(|&axis| self.is_in_windows(axis) && !self.indexed.contains(&axis) && is_whole(axis));
        let spanned: Vec<usize> = picked.iter().copied().filter(|&axis| self.is_in_windows(axis)).collect();
        let (mut rows, mut checks) = (None, Vec::new());
        for &axis in &picked {
            let (length, size) = (b.size_of(x, &[axis])?, sizes[axis]);
            let [length, size] = [b.reshape(length, &[])?, b.reshape(size, &[])?];
            let mut place = if let Some(at) = self.indexed.iter().position(|&own| own == axis) {
                let start =
                    if self.indexed.len() == 1 { vectors } else { b.narrow(vectors, batch_rank, at as i64, 1)? };
                let start = b.squeeze(start, &[batch_rank]).and_then(|start| b.append_axes(start, spanned.len()))?;
                let inside =
                    b.formula([start, length, size], |[start, length, size]| start.clamp(0.0, length - size))?;
                checks.push([start, inside]);
                inside
            } else if let Some(own) = self.batch_axis(axis) {
                b.positions_along(vectors, own)
                    .and_then(|it| b.append_axes(it, batch_rank - own - 1 + spanned.len()))?
            } else {
                b.int(0)?
            };
            if let Some(at) = spanned.iter().position(|&own| own == axis) {
                let offsets = b.count_up_to(size).and_then(|it| b.append_axes(it, spanned.len() - at - 1))?;
                place = b.add(place, offsets)?;
            }
            let next = |outer| b.formula([outer, length, place], |[outer, length, place]| outer * length + place);
            rows = Some(rows.map_or(Ok(place), next)?);
        }
        let Some(rows) = rows else { bail!("no axis is indexed") };
        let of_rows = (0..batch_rank).map(Label::Batch).chain(spanned.into_iter().map(Label::Operand)).collect();
        Ok(Plan { labels, picked, kept, rows, of_rows, checks })
    }
}

fn row_major(coordinates: &[usize], shape: &[usize]) -> usize {
    coordinates.iter().zip(shape).fold(0, |outer, (at, size)| outer * size + at)
}

/// The operand seen as rows: the `picked` axes are merged into one, and the `kept` ones are taken whole.
struct Plan {
    labels: Vec<Label>,
    picked: Vec<usize>,
    kept: Vec<usize>,
    /// The row for each place in each window, and the labels of its axes.
    rows: Value,
    of_rows: Vec<Label>,
    /// Each start as it is given, and as it is once its window is inside.
    checks: Vec<[Value; 2]>,
}

impl Plan {
    /// The operand with the picked axes first, and then with those merged.
    fn as_rows(&self, b: &mut Builder, x: Value) -> Result<[Value; 2]> {
        let (moved, count) = (b.transpose(x, &[&self.picked[..], &self.kept].concat())?, self.picked.len());
        let groups: Vec<Vec<usize>> =
            [(0..count).collect()].into_iter().chain((count..b[x].rank()).map(|it| vec![it])).collect();
        Ok([moved, b.merge_axes(moved, &groups)?])
    }

    /// The permutation that makes the windows from gathered rows that have `before` of the kept axes in front.
    fn to_windows(&self, before: usize) -> Vec<usize> {
        let kept: Vec<Label> = self.kept.iter().copied().map(Label::Operand).collect();
        let gathered = [&kept[..before], &self.of_rows, &kept[before..]].concat();
        self.labels.iter().filter_map(|label| gathered.iter().position(|own| own == label)).collect()
    }
}

fn eval_gather(indexing: &Indexing, x: &Tensor, indices: &Tensor, sizes: &[usize]) -> Result<Tensor> {
    let (shape, places) = indexing.eval_places(x, indices, sizes)?;
    let places = Tensor::new(shape, places.into_iter().map(|(place, _)| place).collect());
    kernels::gather(&x.reshaped(&[x.len()])?, &places, 0, 0)
}

fn lower_gather(indexing: &Indexing, b: &mut Builder, [x, indices, sizes]: [Value; 3]) -> Result<Value> {
    let (count, sizes) = (b[sizes].elements()?.len(), b.as_int32(sizes)?);
    let sizes: Vec<Value> =
        (0..count).map(|at| b.with_ints(tfl::Gather::default(), sizes, [at])).collect::<Result<_>>()?;
    let plan = indexing.plan(b, x, indices, &sizes)?;
    let (source, axis) = if let [axis] = plan.picked[..] { (x, axis) } else { (plan.as_rows(b, x)?[1], 0) };
    let gathered = b.gather(source, plan.rows, axis)?;
    b.transpose(gathered, &plan.to_windows(axis))
}

const SCATTER: &str = "stablehlo.scatter";

/// The region combines an element with its update.
type Scatter = (Indexing, Region);

fn read_scatter(attrs: &mut Attrs) -> Result<Scatter> {
    let names = [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ];
    Ok((Indexing::read(attrs, names)?, Region::read(attrs, SCATTER)?))
}

/// Each round applies the first update that is left for each element.
fn eval_scatter((indexing, region): &Scatter, inputs: &[Tensor]) -> Result<Tensor> {
    let [own, captured] = region.split(inputs)?;
    let [x, indices, updates] = operands(own)?;
    region.check_dtypes([x.dtype()].into_iter())?;
    let (shape, places) = indexing.eval_places(x, indices, &indexing.window_sizes(x.rank(), updates.shape(), 1)?)?;
    ensure!(shape == updates.shape(), "the updates {updates} do not suit the indices {indices}");
    let mut rounds: Vec<Vec<usize>> = Vec::new();
    let mut hits = vec![0; x.len()];
    for (update, &(place, _)) in places.iter().enumerate().filter(|(_, (_, is_moved))| !is_moved) {
        let round = hits[place as usize];
        hits[place as usize] += 1;
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push(update);
    }
    let width = x.dtype().width();
    let bytes_of = |update: usize| places[update].0 as usize * width..(places[update].0 as usize + 1) * width;
    let mut bytes = x.bytes().to_vec();
    for round in rounds {
        let old: Vec<u8> = round.iter().flat_map(|&update| &bytes[bytes_of(update)]).copied().collect();
        let old = Tensor::from_bytes(x.dtype(), &[round.len()], old)?;
        let new = region.eval_pair(old, pick_runs(updates, &[round.len()], 1, &|at| round[at])?, captured)?;
        for (&update, element) in round.iter().zip(new.bytes().chunks_exact(width)) {
            bytes[bytes_of(update)].copy_from_slice(element);
        }
    }
    Tensor::from_bytes(x.dtype(), x.shape(), bytes)
}

/// TensorFlow's op that updates rows as the region does elements.
fn scatter_of_rows(region: &Region, b: &Builder, dtype: DType, captured: &[Value]) -> Result<&'static str> {
    region.check_dtypes([dtype].into_iter())?;
    let lowered = region.lowered(b, &[dtype; 2], captured)?;
    Ok(match Combiner::of(&lowered) {
        _ if lowered.outputs == lowered.inputs[1..] => "TensorScatterUpdate",
        Some(Combiner::Add) => "TensorScatterAdd",
        Some(Combiner::Maximum) => "TensorScatterMax",
        Some(Combiner::Minimum) => "TensorScatterMin",
        _ => bail!(region.refusal()),
    })
}

/// The windows that do not fit go to a spare row, which is then cut off.
fn lower_scatter((indexing, region): &Scatter, b: &mut Builder, inputs: &[Value]) -> Result<Value> {
    let [&[x, indices, updates], captured] = region.split(inputs)? else { bail!(region.refusal()) };
    let op = scatter_of_rows(region, b, b[x].dtype, captured)?;
    let own: Vec<Value> = (0..b[updates].rank()).map(|axis| b.size_of(updates, &[axis])).collect::<Result<_>>()?;
    let sizes = indexing.window_sizes(b[x].rank(), &own, b.ints([1])?)?;
    let plan = indexing.plan(b, x, indices, &sizes)?;
    let [moved, rows] = plan.as_rows(b, x)?;
    let spare = b.length(rows, 0)?;
    let places = plan.checks.iter().try_fold(plan.rows, |places, &[start, inside]| {
        b.formula([places, start, inside, spare], |[places, start, inside, spare]| {
            places.unless(start.differs_from(inside), spare)
        })
    })?;
    let needs_spare =
        !matches!((b[places].ints(), &b[rows].shape[0]), (Some(all), Dim::Known(count)) if !all.contains(count));
    let edges: Vec<_> = (0..b[rows].rank()).map(|axis| [0, usize::from(needs_spare && axis == 0)]).collect();
    let order = inverse_permutation(&plan.to_windows(0));
    let operands = [b.pad(rows, &edges)?, b.append_axes(places, 1)?, b.transpose(updates, &order)?];
    let updated = lower_as(op, b, &operands)?;
    let operands = [updated, b.ints(vec![0; edges.len()])?, b.shape_of(rows)?];
    let (updated, shape) = (b.emit(tfl::Slice {}, operands)?, b.shape_of(moved)?);
    let updated = b.reshape_to(updated, &[shape])?;
    b.transpose(updated, &inverse_permutation(&[plan.picked, plan.kept].concat()))
}

pub fn ops() -> Vec<TfOp> {
    const GATHER: [&str; 5] = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];
    vec![
        TfOp::with(
            "stablehlo.gather",
            |attrs| Ok((Indexing::read(attrs, GATHER)?, attrs.get::<Vec<usize>>("slice_sizes")?)),
            |(indexing, sizes), [x, indices]| eval_gather(indexing, x, indices, sizes),
            |(indexing, sizes), b, [x, indices]| {
                b.ints(sizes.iter().copied()).and_then(|sizes| lower_gather(indexing, b, [x, indices, sizes]))
            },
        ),
        TfOp::with(
            "stablehlo.dynamic_gather",
            |attrs| Indexing::read(attrs, GATHER),
            |indexing, [x, indices, sizes]| eval_gather(indexing, x, indices, &sizes.to_shape()?),
            lower_gather,
        ),
        TfOp::variadic(SCATTER, read_scatter, eval_scatter, lower_scatter),
    ]
}
