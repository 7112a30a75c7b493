//! Short ways to emit common operators. Each works with open dimensions, and folds away where they are fixed.

use anyhow::{Context, Result};

use super::{Builder, Dim, Op, Value, tfl};
use crate::diagnostic::Diagnostic;
use crate::kernels::{self, Edges, Slide};
use crate::tensor::{DType, Tensor, axis_index};

macro_rules! operators {
    ($($method:ident $op:ident($($operand:ident),*);)*) => {$(
        pub fn $method(&mut self, $($operand: Value),*) -> Result<Value> {
            self.emit(<tfl::$op>::default(), [$($operand),*])
        }
    )*};
}

/// The order that swaps the last two of `rank` axes.
pub fn matrix_swap(rank: usize) -> Vec<usize> {
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}

impl Builder {
    operators! {
        add Add(a, b);
        sub Sub(a, b);
        mul Mul(a, b);
        div Div(a, b);
        maximum Maximum(a, b);
        minimum Minimum(a, b);
        select SelectV2(condition, yes, no);
    }

    /// An int32 scalar.
    pub fn int(&mut self, value: i64) -> Result<Value> {
        self.int_array(&[], [value])
    }

    /// An int32 vector.
    pub fn ints<T: TryInto<i32>>(&mut self, values: impl IntoIterator<Item = T>) -> Result<Value> {
        let values: Vec<T> = values.into_iter().collect();
        self.int_array(&[values.len()], values)
    }

    pub fn int_array<T: TryInto<i32>>(
        &mut self,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> Result<Value> {
        let values: Option<Vec<i32>> = values.into_iter().map(|value| value.try_into().ok()).collect();
        Ok(self.constant(Tensor::vector(values.context("a size or index does not fit an int32")?).reshaped(shape)?))
    }

    /// A scalar with the dtype of `like`.
    pub fn number(&mut self, like: Value, value: f64) -> Result<Value> {
        Ok(self.constant(kernels::number(self[like].dtype, value)?))
    }

    /// `op(x, number)`.
    pub fn with_number(&mut self, op: impl Into<Op>, x: Value, number: f64) -> Result<Value> {
        let number = self.number(x, number)?;
        self.emit(op, [x, number])
    }

    /// `op(x, an int32 vector)`.
    pub fn with_ints<T: TryInto<i32>>(
        &mut self,
        op: impl Into<Op>,
        x: Value,
        ints: impl IntoIterator<Item = T>,
    ) -> Result<Value> {
        let ints = self.ints(ints)?;
        self.emit(op, [x, ints])
    }

    /// The contents of an operand that must be constant. `role` names it in the error.
    pub fn required_constant(&self, value: Value, role: &str) -> Result<Tensor> {
        let error = || {
            Diagnostic::new(
                "not-constant",
                format!("TFLite needs a constant {role} here, but it is computed at run time"),
            )
            .help("make it a constant in the model, or fix the shapes that it comes from with --shape")
        };
        Ok(self[value].tensor().ok_or_else(error)?.clone())
    }

    /// A constant `axis` of `x`, counted from the front.
    pub fn required_axis(&self, axis: Value, x: Value) -> Result<usize> {
        axis_index(self.required_constant(axis, "axis")?.to_int()?, self[x].rank())
    }

    /// An `axis` of `x` as an int32, which is a scalar counted from the front if it is constant.
    pub fn as_axis(&mut self, axis: Value, x: Value) -> Result<Value> {
        let axis = self.as_int32(axis)?;
        if self[axis].constant.is_some() { self.int(self.required_axis(axis, x)? as i64) } else { Ok(axis) }
    }

    /// The size of an axis that must be fixed.
    pub fn required_size(&self, x: Value, axis: usize) -> Result<usize> {
        let error = || {
            Diagnostic::new(
                "open-dimension",
                format!("TFLite needs a fixed size here for axis {axis} of {}", self[x].ty),
            )
            .help("fix the input's shape with --shape")
        };
        Ok(self[x].shape.get(axis).and_then(Dim::known).ok_or_else(error)? as usize)
    }

    /// `role` names the operand in the error.
    pub fn require_floats(&self, x: Value, role: &str) -> Result<()> {
        anyhow::ensure!(self[x].dtype.is_float(), "the {role} must hold floats, but it is {}", self[x].ty);
        Ok(())
    }

    pub fn cast(&mut self, x: Value, to: DType) -> Result<Value> {
        if self[x].dtype == to { Ok(x) } else { self.emit(tfl::Cast { from: self[x].dtype, to }, [x]) }
    }

    /// The same bits as another dtype. A narrower one adds a last axis, and a wider one uses it up.
    pub fn bitcast(&mut self, x: Value, to: DType) -> Result<Value> {
        let x = self
            .producer(x)
            .filter(|node| matches!(node.op, Op::Bitcast(_)))
            .map(|node| node.inputs[0])
            .filter(|&source| self[source].dtype == to)
            .unwrap_or(x);
        if self[x].dtype == to { Ok(x) } else { self.emit(tfl::Bitcast { to }, [x]) }
    }

    /// Complex numbers from parts of one shape.
    pub fn complex(&mut self, real: Value, imaginary: Value) -> Result<Value> {
        let pairs = self.emit(tfl::Pack { count: 2, axis: self[real].rank() as i32 }, [real, imaginary])?;
        self.bitcast(pairs, if self[real].dtype == DType::F64 { DType::C128 } else { DType::C64 })
    }

    /// Sizes or axes as int32, which holds all that are valid. A constant that does not fit is refused.
    pub fn as_int32(&mut self, sizes: Value) -> Result<Value> {
        anyhow::ensure!(self[sizes].dtype.is_integer(), "expected integers, found {}", self[sizes].ty);
        match (self[sizes].dtype, self[sizes].ints(), self[sizes].fixed_shape()) {
            (DType::I32, ..) => Ok(sizes),
            (_, Some(values), Some(shape)) => self.int_array(&shape, values),
            _ => self.cast(sizes, DType::I32),
        }
    }

    /// The shape of `x`, as an int32 vector.
    pub fn shape_of(&mut self, x: Value) -> Result<Value> {
        self.emit(tfl::Shape { out_type: DType::I32 }, [x])
    }

    /// The sizes of some axes of `x`, as an int32 vector.
    pub fn sizes_of(&mut self, x: Value, axes: std::ops::Range<usize>) -> Result<Value> {
        let shape = self.shape_of(x)?;
        self.with_ints(tfl::Gather::default(), shape, axes)
    }

    /// The product of the sizes of some axes of `x`, as an int32 vector of one element.
    pub fn size_of(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let dims: Option<Vec<Dim>> = axes.iter().map(|&axis| self[x].shape.get(axis).cloned()).collect();
        let dims = dims.with_context(|| format!("{} has no axes {axes:?}", self[x].ty))?;
        if let Some(size) = Dim::product(&dims).known() {
            return self.ints([size]);
        }
        let shape = self.shape_of(x)?;
        let sizes = self.with_ints(tfl::Gather::default(), shape, axes.iter().copied())?;
        if axes.len() == 1 { Ok(sizes) } else { self.with_ints(tfl::ReduceProd { keep_dims: true }, sizes, [0]) }
    }

    /// The size of an axis, as an int32 scalar.
    pub fn length(&mut self, x: Value, axis: usize) -> Result<Value> {
        let size = self.size_of(x, &[axis])?;
        self.reshape(size, &[])
    }

    pub fn gather(&mut self, x: Value, indices: Value, axis: usize) -> Result<Value> {
        self.emit(tfl::Gather { axis: axis as i32, batch_dims: 0 }, [x, indices])
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        match parts {
            [only] => Ok(*only),
            _ => self.emit(tfl::Concatenation { axis: axis as i32, ..Default::default() }, parts),
        }
    }

    /// One of the sizes may be -1.
    pub fn reshape(&mut self, x: Value, sizes: &[i64]) -> Result<Value> {
        self.with_ints(tfl::Reshape::default(), x, sizes.iter().copied())
    }

    /// Reshapes to the sizes in some int32 vectors, laid end to end.
    pub fn reshape_to(&mut self, x: Value, sizes: &[Value]) -> Result<Value> {
        let shape = if sizes.is_empty() { self.ints([0; 0])? } else { self.concat(sizes, 0)? };
        self.emit(tfl::Reshape::default(), [x, shape])
    }

    /// Reshapes `x` to one axis for each group of the axes of `like`. An empty group makes an axis of size 1.
    pub fn regroup(&mut self, x: Value, like: Value, groups: &[impl AsRef<[usize]>]) -> Result<Value> {
        let sizes: Vec<Value> = groups.iter().map(|axes| self.size_of(like, axes.as_ref())).collect::<Result<_>>()?;
        self.reshape_to(x, &sizes)
    }

    /// Reshapes `x` to one axis for each group of its own axes, which are in order.
    pub fn merge_axes(&mut self, x: Value, groups: &[impl AsRef<[usize]>]) -> Result<Value> {
        if groups.iter().all(|axes| axes.as_ref().len() == 1) { Ok(x) } else { self.regroup(x, x, groups) }
    }

    /// Adds `count` axes of size 1 at the end.
    pub fn append_axes(&mut self, x: Value, count: usize) -> Result<Value> {
        (0..count).try_fold(x, |x, _| self.expand_dims(x, self[x].rank() as i64))
    }

    /// The int32 vector 0, 1, 2 and so on, as long as `axis` of `x`.
    pub fn positions_along(&mut self, x: Value, axis: usize) -> Result<Value> {
        let size = self.size_of(x, &[axis])?;
        self.count_up_to(size)
    }

    /// The int32 vector 0, 1, 2 and so on, below the only element of `limit`.
    pub fn count_up_to(&mut self, limit: Value) -> Result<Value> {
        let limit = self.as_int32(limit)?;
        let bounds = [self.int(0)?, self.reshape(limit, &[])?, self.int(1)?];
        self.emit(tfl::Range {}, bounds)
    }

    pub fn expand_dims(&mut self, x: Value, axis: i64) -> Result<Value> {
        let axis = self.int(axis)?;
        self.emit(tfl::ExpandDims {}, [x, axis])
    }

    /// Adds axes of size 1 in front until `x` has `rank`.
    pub fn expand_to_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        (self[x].rank()..rank).try_fold(x, |x, _| self.expand_dims(x, 0))
    }

    pub fn squeeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let axes: Vec<i32> = axes.iter().map(|&axis| axis as i32).collect();
        if axes.is_empty() { Ok(x) } else { self.emit(tfl::Squeeze { axes }, [x]) }
    }

    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let unchanged = order.iter().copied().eq(0..self[x].rank());
        if unchanged { Ok(x) } else { self.with_ints(tfl::Transpose {}, x, order.iter().copied()) }
    }

    /// Swaps the last two axes.
    pub fn transpose_matrices(&mut self, x: Value) -> Result<Value> {
        self.transpose(x, &matrix_swap(self[x].rank()))
    }

    /// Pads each axis with zeros, by the amounts before and after.
    pub fn pad(&mut self, x: Value, edges: &[[usize; 2]]) -> Result<Value> {
        if edges.iter().all(|&pair| pair == [0, 0]) {
            return Ok(x);
        }
        let edges = self.int_array(&[edges.len(), 2], edges.as_flattened().iter().copied())?;
        self.emit(tfl::Pad {}, [x, edges])
    }

    /// As [`Self::pad`], with `number` in place of zeros.
    pub fn pad_with(&mut self, x: Value, edges: &[[usize; 2]], number: f64) -> Result<Value> {
        if number == 0.0 || edges.iter().all(|&pair| pair == [0, 0]) {
            return self.pad(x, edges);
        }
        let edges = self.int_array(&[edges.len(), 2], edges.as_flattened().iter().copied())?;
        let number = self.number(x, number)?;
        self.emit(tfl::PadV2 {}, [x, edges, number])
    }

    /// Pads the axes from 1 on with `number`, as windows with these taps and slides would.
    pub fn pad_for_windows(&mut self, x: Value, windows: &[(usize, Slide)], number: f64) -> Result<Value> {
        let mut edges = vec![self.ints([0, 0])?; self[x].rank()];
        for (axis, &(taps, slide)) in (1..edges.len()).zip(windows) {
            edges[axis] = match (slide.edges, slide.span(taps)?) {
                (Edges::Explicit(before, after), _) => self.ints([before, after])?,
                (Edges::Same, 1) => continue,
                (Edges::Same, span) => {
                    let pair = self.formulas([x], |[x]| {
                        let last_stretch = (x.size_of(&[axis]) - 1.0).floor_mod(slide.stride as f64) + 1.0;
                        let total = (span as f64 - last_stretch).max(0.0);
                        [total.floor_div(2.0), total - total.floor_div(2.0)]
                    })?;
                    self.concat(&pair, 0)?
                }
            };
        }
        let edges = self.concat(&edges, 0)?;
        let operands = [x, self.reshape(edges, &[-1, 2])?, self.number(x, number)?];
        match self[edges].uniform() {
            Some(0.0) => Ok(x),
            _ if number == 0.0 => self.emit(tfl::Pad {}, &operands[..2]),
            _ => self.emit(tfl::PadV2 {}, operands),
        }
    }

    /// Keeps `size` positions along `axis` from `start` on. A size of -1 reaches to the end.
    pub fn narrow(&mut self, x: Value, axis: usize, start: i64, size: i64) -> Result<Value> {
        let rank = self[x].rank();
        let begin = self.ints((0..rank).map(|at| if at == axis { start } else { 0 }))?;
        let sizes = self.ints((0..rank).map(|at| if at == axis { size } else { -1 }))?;
        self.emit(tfl::Slice {}, [x, begin, sizes])
    }

    /// The row-major positions in `shape`, as an int32 vector, of the coordinates along the last axis of `indices`.
    pub fn flat_positions(&mut self, indices: Value, shape: Value) -> Result<Value> {
        let last = axis_index(-1, self[indices].rank())?;
        let depth = self.required_size(indices, last)?;
        let indices = self.as_int32(indices)?;
        let shape = self.as_int32(shape)?;
        if depth == 1 {
            return self.reshape(indices, &[-1]);
        }
        let mut strides = vec![self.ints([1])?];
        for axis in (1..depth).rev() {
            let size = self.narrow(shape, 0, axis as i64, 1)?;
            strides.insert(0, self.mul(strides[0], size)?);
        }
        let strides = self.concat(&strides, 0)?;
        let points = self.merge_axes(indices, &[Vec::from_iter(0..last), vec![last]])?;
        self.formula([points, strides], |[points, strides]| (points * strides).with_ints(tfl::Sum::default(), &[1]))
    }

    /// `x` stretched to the shape of `like`.
    pub fn broadcast_like(&mut self, x: Value, like: Value) -> Result<Value> {
        if self[x].shape == self[like].shape {
            return Ok(x);
        }
        let shape = self.shape_of(like)?;
        self.emit(tfl::BroadcastTo {}, [x, shape])
    }

    /// A tensor with the type of `like`, filled with `number`.
    pub fn full_like(&mut self, like: Value, number: f64) -> Result<Value> {
        let (shape, number) = (self.shape_of(like)?, self.number(like, number)?);
        self.emit(tfl::Fill {}, [shape, number])
    }
}
