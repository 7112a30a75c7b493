//! Convolutions of one to three axes, in any layout.

use anyhow::{Result, ensure};

use super::pad::{self, Margins};
use super::windows::{Axis, STILL, geometry, list, margins};
use super::{Borrowed, lower_as, result_dtype};
use crate::ir::{Builder, Value, tfl};
use crate::kernels::{self, inverse_permutation, permutation};
use crate::legalize::{Attrs, TfOp};
use crate::tensor::{DType, Tensor};

struct Convolution {
    /// With the batch first and the channels last. A line is an image of height 1.
    axes: Vec<Axis>,
    is_line: bool,
    /// Where the input and the result have those axes.
    input_order: Vec<usize>,
    result_order: Vec<usize>,
    /// Where the filter has its taps, its inputs and its outputs.
    filter_order: Vec<usize>,
    /// The axes of taps that run backward.
    reversed: Vec<i64>,
    dtype: DType,
}

impl Convolution {
    fn read(attrs: &mut Attrs) -> Result<Self> {
        ensure!(attrs.get::<i64>("batch_group_count")? == 1, "a convolution in groups of the batch is not supported");
        let spatial = Axis::read_all(attrs, "lhs_dilation", "rhs_dilation")?;
        ensure!((1..=3).contains(&spatial.len()), "a convolution must have one, two or three spatial axes");
        let is_line = spatial.len() == 1;
        let reversals: Vec<i64> = attrs.get("window_reversal")?;
        let mut order = |names: [&'static str; 3]| {
            let axes = |name: &'static str| match name.ends_with("spatial_dimensions") {
                true => attrs.get::<Vec<i64>>(name),
                false => attrs.get(name).map(|axis| vec![axis]),
            };
            permutation(&names.into_iter().map(axes).collect::<Result<Vec<_>>>()?.concat(), spatial.len() + 2)
        };
        Ok(Self {
            input_order: order(["input_batch_dimension", "input_spatial_dimensions", "input_feature_dimension"])?,
            result_order: order(["output_batch_dimension", "output_spatial_dimensions", "output_feature_dimension"])?,
            filter_order: order([
                "kernel_spatial_dimensions",
                "kernel_input_feature_dimension",
                "kernel_output_feature_dimension",
            ])?,
            axes: [vec![STILL; 1 + usize::from(is_line)], spatial, vec![STILL]].concat(),
            is_line,
            reversed: (0..).zip(reversals).filter_map(|(axis, flag)| (flag != 0).then_some(axis)).collect(),
            dtype: result_dtype(attrs)?,
        })
    }

    fn eval(&self, [x, filter]: &[Tensor; 2]) -> Result<Tensor> {
        ensure!([x.rank(), filter.rank()] == [self.input_order.len(); 2], "the window does not suit {x}");
        let arranged = |x: &Tensor, order: &[usize]| kernels::transpose(&kernels::cast(x, self.dtype)?, order);
        let lift = |x: Tensor, axis| if self.is_line { kernels::expand_dims(&x, axis) } else { Ok(x) };
        let x = lift(arranged(x, &self.input_order)?, 1)?;
        let filter = lift(kernels::reverse(&arranged(filter, &self.filter_order)?, &self.reversed)?, 0)?;
        let padded = pad::eval(&x, &kernels::number(self.dtype, 0.0)?, &margins(&self.axes))?;
        let result = Borrowed::new("Conv", &geometry(&self.axes, "VALID"))?.eval(&[padded, filter])?;
        let result = if self.is_line { kernels::squeeze(&result, &[1])? } else { result };
        kernels::transpose(&result, &inverse_permutation(&self.result_order))
    }

    fn lower(&self, b: &mut Builder, [x, filter]: [Value; 2]) -> Result<Value> {
        let [x, filter] = [b.cast(x, self.dtype)?, b.cast(filter, self.dtype)?];
        let x = b.transpose(x, &self.input_order)?;
        let mut filter = b.transpose(filter, &self.filter_order)?;
        if !self.reversed.is_empty() {
            let axes = b.ints(self.reversed.iter().copied())?;
            filter = lower_as("ReverseV2", b, &[filter, axes])?;
        }
        let result = if self.is_line {
            let [x, filter] = [b.expand_dims(x, 1)?, b.expand_dims(filter, 0)?];
            self.lower_lifted(b, x, filter).and_then(|result| b.squeeze(result, &[1]))?
        } else {
            self.lower_lifted(b, x, filter)?
        };
        b.transpose(result, &inverse_permutation(&self.result_order))
    }

    fn lower_lifted(&self, b: &mut Builder, x: Value, filter: Value) -> Result<Value> {
        let rank = self.axes.len();
        ensure!(b[x].rank() == rank && b[filter].rank() == rank, "the window does not suit {}", b[x].ty);
        let taps: Vec<usize> = (0..rank - 2).map(|axis| b.required_size(filter, axis)).collect::<Result<_>>()?;
        if let Some(result) = self.lower_transposed(b, x, filter, &taps)? {
            return Ok(result);
        }
        let is_same = rank == 4 && (1..3).all(|axis| self.axes[axis].is_same(&b[x].shape[axis], taps[axis - 1]));
        let zero = b.number(x, 0.0)?;
        let x = if is_same { x } else { pad::lower(b, x, zero, &margins(&self.axes))? };
        Borrowed::new("Conv", &geometry(&self.axes, if is_same { "SAME" } else { "VALID" }))?.lower(b, &[x, filter])
    }

    /// A convolution of a dilated image is the gradient of a strided one, with the filter turned round.
    fn lower_transposed(&self, b: &mut Builder, x: Value, filter: Value, taps: &[usize]) -> Result<Option<Value>> {
        if taps.len() != 2
            || self.axes.iter().all(|axis| axis.margins.interior == 0)
            || b[x].shape[3] != b[filter].shape[2]
        {
            return Ok(None);
        }
        let (mut forward, mut edges, mut is_same) = (self.axes.clone(), vec![0; 8], true);
        let mut sizes = vec![b.size_of(x, &[0])?];
        for axis in 1..3 {
            let Axis { margins: Margins { low, high, interior }, slide } = self.axes[axis];
            let (reach, stride) = (slide.span(taps[axis - 1])? as i64 - 1, interior + 1);
            if slide.stride != 1 || low > reach || high - reach >= stride {
                return Ok(None);
            }
            let growth = low + high - reach - interior;
            is_same &= growth == 0 && reach - low == (reach - interior).max(0) / 2;
            forward[axis].slide.stride = stride as usize;
            edges[2 * axis..][..2].copy_from_slice(&[(reach - low) as usize, (reach - high).max(0) as usize]);
            sizes.push(b.formula([x], |[x]| x.size_of(&[axis]) * stride as f64 + growth as f64)?);
        }
        sizes.push(b.size_of(filter, &[3])?);
        let mut attrs = geometry(&forward, if is_same { "SAME" } else { "EXPLICIT" });
        attrs.push(("explicit_paddings", list(edges)));
        let turned = b.with_ints(tfl::ReverseV2 {}, filter, [0, 1])?;
        let operands = [b.concat(&sizes, 0)?, b.transpose(turned, &[0, 1, 3, 2])?, x];
        Borrowed::new("Conv2DBackpropInput", &attrs)?.lower(b, &operands).map(Some)
    }
}

pub fn ops() -> Vec<TfOp> {
    let row = TfOp::with("stablehlo.convolution", Convolution::read, Convolution::eval, Convolution::lower);
    // The filter's shape shows the groups.
    vec![row.ignoring(&["feature_group_count"])]
}
