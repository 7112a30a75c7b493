//! Ops that move blocks of an image into the batch or the channels, and back.

use anyhow::{Result, ensure};

use crate::ir::{self, Builder, Value, tfl};
use crate::kernels::{self, edge_pairs};
use crate::legalize::ops::nn::Format;
use crate::legalize::{Attrs, TfOp};
use crate::tensor::Tensor;

fn block_size(attrs: &mut Attrs) -> Result<i32> {
    let size = attrs.get("block_size")?;
    ensure!(size > 0, "the block size must be positive");
    Ok(size)
}

fn block_and_format(attrs: &mut Attrs) -> Result<(i32, Format)> {
    Ok((block_size(attrs)?, Format::read(attrs)?))
}

#[derive(Clone, Copy)]
enum Direction {
    ToBatch,
    ToSpace,
}

impl Direction {
    fn eval(self, x: &Tensor, blocks: &[usize], edges: &Tensor) -> Result<Tensor> {
        let edges = edge_pairs(edges, blocks.len())?;
        match self {
            Self::ToBatch => kernels::space_to_batch(x, blocks, &edges),
            Self::ToSpace => kernels::batch_to_space(x, blocks, &edges),
        }
    }

    /// The builtins take one or two axes of blocks, and exactly one axis after them.
    fn lower(self, b: &mut Builder, [x, blocks, edges]: [Value; 3]) -> Result<Value> {
        let (blocks, edges) = (b.as_int32(blocks)?, b.as_int32(edges)?);
        let (count, rank) = (b[blocks].elements()?.len(), b[x].rank());
        ensure!((1..rank).contains(&count), "{} cannot be cut into blocks along {count} axes", b[x].ty);
        if count > 2 {
            return self.one_axis_at_a_time(b, [x, blocks, edges], count);
        }
        let rest: Vec<usize> = (count + 1..rank).collect();
        let groups: Vec<Vec<usize>> = (0..=count).map(|axis| vec![axis]).chain([rest.clone()]).collect();
        let operator: ir::Op = match self {
            Self::ToBatch => tfl::SpaceToBatchNd {}.into(),
            Self::ToSpace => tfl::BatchToSpaceNd {}.into(),
        };
        let merged = b.merge_axes(x, &groups)?;
        let moved = b.emit(operator, [merged, blocks, edges])?;
        if rest.len() == 1 {
            return Ok(moved);
        }
        let axes = (0..=count).map(|axis| (moved, axis)).chain(rest.iter().map(|&axis| (x, axis)));
        let sizes: Vec<Value> = axes.map(|(of, axis)| b.size_of(of, &[axis])).collect::<Result<_>>()?;
        b.reshape_to(moved, &sizes)
    }

    /// The blocks of the first axis end up outermost in the batch.
    fn one_axis_at_a_time(self, b: &mut Builder, [mut x, blocks, edges]: [Value; 3], count: usize) -> Result<Value> {
        b[edges].dims::<2>()?[0].unify(&count.into())?;
        for step in 0..count {
            let at = if matches!(self, Self::ToBatch) { count - 1 - step } else { step };
            let mut order: Vec<usize> = (0..b[x].rank()).collect();
            order.swap(1, at + 1);
            let operands =
                [b.transpose(x, &order)?, b.narrow(blocks, 0, at as i64, 1)?, b.narrow(edges, 0, at as i64, 1)?];
            let moved = self.lower(b, operands)?;
            x = b.transpose(moved, &order)?;
        }
        Ok(x)
    }

    fn with_any_blocks(self, name: &'static str) -> TfOp {
        TfOp::with(
            name,
            move |_| Ok(self),
            |direction, [x, blocks, edges]| direction.eval(x, &blocks.to_shape()?, edges),
            |direction, b, inputs| direction.lower(b, inputs),
        )
    }

    fn with_square_blocks(self, name: &'static str) -> TfOp {
        TfOp::with(
            name,
            move |attrs| Ok((self, block_size(attrs)?)),
            |&(direction, size), [x, edges]| direction.eval(x, &[size as usize; 2], edges),
            |&(direction, size), b, [x, edges]| {
                b.ints([size; 2]).and_then(|blocks| direction.lower(b, [x, blocks, edges]))
            },
        )
    }
}

pub fn ops() -> Vec<TfOp> {
    vec![
        TfOp::with(
            "SpaceToDepth",
            block_and_format,
            |&(size, format), [x]| format.eval(x, |x| kernels::space_to_depth(x, size as usize)),
            |&(block_size, format), b, [x]| format.lower(b, x, |b, x| b.emit(tfl::SpaceToDepth { block_size }, [x])),
        ),
        TfOp::with(
            "DepthToSpace",
            block_and_format,
            |&(size, format), [x]| format.eval(x, |x| kernels::depth_to_space(x, size as usize)),
            |&(block_size, format), b, [x]| format.lower(b, x, |b, x| b.emit(tfl::DepthToSpace { block_size }, [x])),
        ),
        Direction::ToBatch.with_any_blocks("SpaceToBatchND"),
        Direction::ToSpace.with_any_blocks("BatchToSpaceND"),
        Direction::ToBatch.with_square_blocks("SpaceToBatch"),
        Direction::ToSpace.with_square_blocks("BatchToSpace"),
    ]
}
