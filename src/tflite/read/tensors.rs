//! The type, contents and quantization of one tensor in a `.tflite` file.

use anyhow::{Context, Result, ensure};

use super::Reader;
use super::table::Table;
use crate::ir::{Constant, Facts, Type};
use crate::kernels::Quantization;
use crate::tensor::{DType, StringId, Tensor, element_count, shape_from};
use crate::tflite::schema::{quantization, tensor};

impl Reader<'_> {
    /// A variable tensor that no operator writes, `is_kept_state`, is given as the zeros that it starts with. Its LSTM
    /// then keeps it from call to call.
    pub(super) fn tensor(&self, table: &Table, is_kept_state: bool) -> Result<Facts> {
        let facts = with_quantization(self.unquantized(table)?, table)?;
        if !is_kept_state {
            return Ok(facts);
        }
        let shape = facts.fixed_shape().filter(|_| facts.dtype == DType::F32);
        let shape = shape.context("only float32 state of a fixed shape is supported")?;
        self.tables.spend(element_count(&shape)? * size_of::<f32>())?;
        Ok(Constant::from(Tensor::zeros(DType::F32, &shape)?).into())
    }

    fn unquantized(&self, table: &Table) -> Result<Facts> {
        let code = table.scalar(tensor::TYPE, 0u8)?;
        let dtype = DType::from_tflite_code(code).or(four_bit_dtype(code));
        let dtype = dtype.with_context(|| format!("its type, number {code}, is not supported"))?;
        ensure!(!table.has(tensor::SPARSITY), "sparse tensors are not supported");
        let sizes = |slot| table.scalars::<i32>(slot).map(|sizes| Vec::from_iter(sizes.into_iter().map(i64::from)));
        let (shape, signature) = (shape_from(&sizes(tensor::SHAPE)?)?, sizes(tensor::SHAPE_SIGNATURE)?);
        element_count(&Vec::from_iter(signature.iter().map(|&size| size.max(1) as usize)))?;
        let data = self.data(table.scalar(tensor::BUFFER, 0u32)?)?;
        if data.is_empty() && (!shape.contains(&0) || signature.contains(&-1)) {
            let ty = if signature.is_empty() { Type::fixed(dtype, &shape) } else { Type::declared(dtype, &signature) };
            return Ok(ty.into());
        }
        let is_packed = four_bit_dtype(code).is_some();
        if is_packed || matches!(dtype, DType::Str | DType::Bool) {
            self.tables.spend(data.len())?;
        }
        let contents = match dtype {
            DType::Str => strings(&data, &shape).context("its strings are damaged")?,
            _ if is_packed => Tensor::from_bytes(dtype, &shape, unpacked(&data, dtype, element_count(&shape)?))?,
            _ => Tensor::from_bytes(dtype, &shape, data)?,
        };
        Ok(Constant::from(contents).into())
    }
}

fn with_quantization(facts: Facts, described: &Table) -> Result<Facts> {
    let Some(table) = described.table(tensor::QUANTIZATION)? else { return Ok(facts) };
    ensure!(table.scalar(quantization::DETAILS_TAG, 0u8)? == 0, "custom and blockwise quantization are not supported");
    let (scales, mut zero_points) =
        (table.scalars::<f32>(quantization::SCALE)?, table.scalars(quantization::ZERO_POINT)?);
    // Old converters give other tensors a scale of zero.
    if scales.iter().all(|&scale| scale == 0.0) || !facts.dtype.is_integer() {
        return Ok(facts);
    }
    if zero_points.len() <= 1 {
        zero_points = vec![zero_points.first().copied().unwrap_or(0); scales.len()];
    }
    // They also give the bias of a depthwise convolution the axis of its filter.
    let axis =
        if facts.rank() == 1 || scales.len() == 1 { 0 } else { table.scalar(quantization::AXIS, 0u32)? as usize };
    let is_four_bit = four_bit_dtype(described.scalar(tensor::TYPE, 0u8)?).is_some();
    let quantization = Quantization { scales, zero_points, axis, is_four_bit };
    quantization.run_in(&Vec::from_iter(facts.sizes().iter().map(|size| size.unsigned_abs() as usize)))?;
    Ok(facts.quantized(quantization))
}

/// The dtype that holds the file's INT4 or UINT4.
fn four_bit_dtype(code: u8) -> Option<DType> {
    match code {
        17 => Some(DType::I8),
        20 => Some(DType::U8),
        _ => None,
    }
}

/// The low half of each byte comes first.
fn unpacked(data: &[u8], dtype: DType, count: usize) -> Vec<u8> {
    let widen = |high: u8| if dtype == DType::I8 { (high as i8 >> 4) as u8 } else { high >> 4 };
    data.iter().flat_map(|&byte| [byte << 4, byte].map(widen)).take(count).collect()
}

fn strings(data: &[u8], shape: &[usize]) -> Option<Tensor> {
    let count = element_count(shape).ok()?;
    let offsets: Vec<u32> =
        if count == 0 { Vec::new() } else { bytemuck::pod_collect_to_vec(data.get(4..4 * (count + 2))?) };
    let texts = offsets.windows(2).map(|pair| data.get(pair[0] as usize..pair[1] as usize).map(StringId::new));
    Some(Tensor::new(shape, texts.collect::<Option<_>>()?))
}
