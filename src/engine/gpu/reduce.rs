//! Reductions, and the operators that are built from them.

use anyhow::{Result, ensure};

use super::call::Call;
use super::context::{Array, Context, Kernel, MOST_TURNS, stretches};
use super::map::Formula;
use super::movement;
use crate::ir::Op;
use crate::kernels::{self, Reduction, split_at_axis};
use crate::tensor::{DType, Tensor, axis_index};

/// Each invocation combines this many elements, and the partial results are combined in turn.
const STRETCH: usize = 256;

fn combining(file: &'static str, how: Reduction, x: &Array) -> Kernel {
    let text = match (how, x.dtype) {
        (Reduction::Sum | Reduction::Mean, _) => "a + b",
        (Reduction::Product, _) => "a * b",
        (Reduction::Max, DType::F32) => "greater_of(a, b)",
        (Reduction::Min, DType::F32) => "lesser_of(a, b)",
        (Reduction::Max, _) => "max(a, b)",
        (Reduction::Min, _) => "min(a, b)",
    };
    Kernel {
        file,
        functions: format!("fn combine(a: A, b: A) -> A {{ return {text}; }}"),
        types: [x.word(), "i32", "i32", x.word()],
    }
}

fn row(values: [usize; 4]) -> [i32; 4] {
    values.map(|value| value as i32)
}

impl Context {
    /// Keeps the reduced axes, with size 1.
    fn reduce(&mut self, how: Reduction, x: &Array, axes: &[i64]) -> Result<Array> {
        let (kernel, mut result) = (combining(include_str!("fold.wgsl"), how, x), x.clone());
        for (axis, _) in kernels::axis_mask(axes, x.shape.len())?.into_iter().enumerate().filter(|(_, named)| *named) {
            while let (_, size @ 2.., inner) = split_at_axis(&result.shape, axis) {
                let mut shape = result.shape.clone();
                shape[axis] = size.div_ceil(STRETCH);
                let out = self.zeros(x.dtype, &shape)?;
                self.dispatch(&kernel, &[row([size, inner, STRETCH, shape[axis]])], &[&result], &out, out.len());
                result = out;
            }
        }
        if how != Reduction::Mean {
            return Ok(result);
        }
        let count = self.upload(&kernels::number(x.dtype, (x.len() / result.len()) as f64)?)?;
        self.map("a / b", &[&result, &count])
    }

    /// The position of each element along `axis`, in a shape that broadcasts against `shape`.
    pub fn counting(&mut self, shape: &[usize], axis: usize) -> Result<Array> {
        let along: Vec<usize> = (0..shape.len()).map(|at| if at == axis { shape[at] } else { 1 }).collect();
        self.map_to("index", &[], DType::I32, &along)
    }
}

/// `None` if the operator is not one of this file's.
pub fn run(call: &mut Call) -> Result<Option<Vec<Array>>> {
    let out = match call.op {
        Op::Sum(_) => reduction(call, Reduction::Sum)?,
        Op::Mean(_) => reduction(call, Reduction::Mean)?,
        Op::ReduceProd(_) => reduction(call, Reduction::Product)?,
        Op::ReduceMax(_) | Op::ReduceAny(_) => reduction(call, Reduction::Max)?,
        Op::ReduceMin(_) | Op::ReduceAll(_) => reduction(call, Reduction::Min)?,
        Op::ArgMax(_) => position_of(call, Reduction::Max)?,
        Op::ArgMin(_) => position_of(call, Reduction::Min)?,
        Op::Softmax(op) => softmax(call, op.beta, false)?,
        Op::LogSoftmax(_) => softmax(call, 1.0, true)?,
        Op::L2Normalization(_) => {
            let x = call.array(0)?;
            let squares = call.gpu.map("a * a", &[&x])?;
            let sums = call.gpu.reduce(Reduction::Sum, &squares, &[-1])?;
            call.gpu.map("a / max(sqrt(b), 1e-6)", &[&x, &sums])?
        }
        Op::Cumsum(op) => running_sums(call, op.exclusive, op.reverse)?,
        Op::SegmentSum(_) | Op::UnsortedSegmentSum(_) => segments(call, Reduction::Sum)?,
        Op::UnsortedSegmentProd(_) => segments(call, Reduction::Product)?,
        Op::UnsortedSegmentMax(_) => segments(call, Reduction::Max)?,
        Op::UnsortedSegmentMin(_) => segments(call, Reduction::Min)?,
        Op::ScatterNd(_) => {
            let places = kernels::flat_positions(&call.tensor(0)?, call.shape())?;
            let (ids, updates) = (Tensor::vector(places.into_iter().map(|at| at as i32).collect()), call.array(1)?);
            combine_rows(call, Reduction::Sum, &updates, &ids)?
        }
        Op::TopKV2(_) => return top_k(call).map(Some),
        _ => return Ok(None),
    };
    Ok(Some(vec![out]))
}

fn reduction(call: &mut Call, how: Reduction) -> Result<Array> {
    let (x, axes) = (call.array(0)?, call.tensor(1)?.to_ints()?);
    Ok(call.gpu.reduce(how, &x, &axes)?.reshaped(call.shape()))
}

/// The least position at which an element equals the extreme.
fn position_of(call: &mut Call, extreme: Reduction) -> Result<Array> {
    let (x, axis) = (call.array(0)?, call.tensor(1)?.to_int()?);
    let (best, along) =
        (call.gpu.reduce(extreme, &x, &[axis])?, call.gpu.counting(&x.shape, axis_index(axis, x.shape.len())?)?);
    let places =
        call.gpu.map("select(0x7fffffff, a, b == c || bitcast<u32>(b) == bitcast<u32>(c))", &[&along, &x, &best])?;
    Ok(call.gpu.reduce(Reduction::Min, &places, &[axis])?.reshaped(call.shape()))
}

fn softmax(call: &mut Call, beta: f32, logarithm: bool) -> Result<Array> {
    let (x, gpu) = (call.array(0)?, &mut *call.gpu);
    let most = gpu.reduce(if beta < 0.0 { Reduction::Min } else { Reduction::Max }, &x, &[-1])?;
    let powers = gpu.map(Formula::with("exp((a - b) * k.x)", [beta, 0.0]), &[&x, &most])?;
    let sums = gpu.reduce(Reduction::Sum, &powers, &[-1])?;
    if logarithm { gpu.map("a - b - log(c)", &[&x, &most, &sums]) } else { gpu.map("a / b", &[&powers, &sums]) }
}

fn running_sums(call: &mut Call, exclusive: bool, reverse: bool) -> Result<Array> {
    let x = call.array(0)?;
    let (outer, size, inner) = split_at_axis(&x.shape, axis_index(call.tensor(1)?.to_int()?, x.shape.len())?);
    let kernel = Kernel { file: include_str!("scan.wgsl"), functions: String::new(), types: [x.word(); 4] };
    let out = call.gpu.zeros(x.dtype, &x.shape)?;
    for stretch in stretches(size, MOST_TURNS) {
        let params = [row([size, inner, stretch.start, stretch.end]), [exclusive.into(), reverse.into(), 0, 0]];
        call.gpu.dispatch(&kernel, &params, &[&x], &out, outer * inner);
    }
    Ok(out)
}

fn segments(call: &mut Call, how: Reduction) -> Result<Array> {
    let (x, ids) = (call.array(0)?, call.tensor(1)?);
    combine_rows(call, how, &x, &kernels::cast(&ids, DType::I32)?)
}

fn combine_rows(call: &mut Call, how: Reduction, x: &Array, ids: &Tensor) -> Result<Array> {
    ensure!(x.len().is_multiple_of(ids.len()), "the rows do not suit their indices");
    let neutral = match (how, x.dtype) {
        (Reduction::Sum | Reduction::Mean, _) => "0",
        (Reduction::Product, _) => "1",
        (Reduction::Max, DType::F32) => "-0x1.fffffep127f",
        (Reduction::Min, DType::F32) => "0x1.fffffep127f",
        (Reduction::Max, _) => "-0x80000000",
        (Reduction::Min, _) => "0x7fffffff",
    };
    let (shape, kernel) = (call.shape().to_vec(), combining(include_str!("segments.wgsl"), how, x));
    let (out, rows) = (call.gpu.map_to(neutral, &[], x.dtype, &shape)?, call.gpu.upload(ids)?);
    for stretch in stretches(ids.len(), MOST_TURNS) {
        call.gpu.dispatch(
            &kernel,
            &[row([x.len() / ids.len(), stretch.start, stretch.end, 0])],
            &[x, &rows],
            &out,
            out.len(),
        );
    }
    Ok(out)
}

/// The GPU ranks the elements and moves the winners; the host only turns ranks into positions.
fn top_k(call: &mut Call) -> Result<Vec<Array>> {
    let (x, shape) = (call.array(0)?, call.shape().to_vec());
    let (width, k) = (x.shape[shape.len() - 1], shape[shape.len() - 1]);
    ensure!(width <= MOST_TURNS, "ranking so long a line would take too long");
    let ranks = call.gpu.zeros(DType::I32, &x.shape)?;
    let kernel =
        Kernel { file: include_str!("rank.wgsl"), functions: String::new(), types: [x.word(), "i32", "i32", "i32"] };
    call.gpu.dispatch(&kernel, &[row([width, 0, width, 0])], &[&x], &ranks, x.len());
    let mut picks = vec![0; x.len() / width * k];
    for (at, rank) in call.gpu.download(&ranks)?.to_ints()?.into_iter().enumerate().filter(|(_, rank)| *rank < k as i64)
    {
        picks[at / width * k + rank as usize] = at as i32;
    }
    let indices = call.gpu.upload(&Tensor::new(&shape[..], picks.iter().map(|at| at % width as i32).collect()))?;
    let (values, picks) = (call.gpu.zeros(x.dtype, &shape)?, call.gpu.upload(&Tensor::vector(picks))?);
    movement::pick(call.gpu, &x, 0, 1, &picks, &values);
    Ok(vec![values, indices])
}
