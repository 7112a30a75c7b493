//! Attributes and tensors, from their protobuf form.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::NoUninit;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Attr;
use super::node_def::NodeDef;
use super::proto::{AttrValue, ListValue, REFERENCE_OFFSET, TensorProto, TensorShapeProto, data_type_name};
use crate::ir::Name;
use crate::tensor::{DType, StringId, Tensor, shape_from};

/// A short list of values repeats to fill its tensor, so a few bytes can ask for any amount of memory.
const MAX_EXPANSION: usize = 1 << 30;
/// The attributes of a function's nodes are copied for each call.
const MAX_REPEATED: usize = 512 << 20;

/// The type of the elements. Quantized types are the integers that they are stored as.
pub fn plain_dtype(code: i32) -> Option<DType> {
    match base_code(code) {
        11 => Some(DType::I8),
        12 => Some(DType::U8),
        13 => Some(DType::I32),
        15 => Some(DType::I16),
        16 => Some(DType::U16),
        base => DType::ALL.iter().copied().find(|dtype| dtype.tensorflow_code() == base),
    }
}

fn base_code(code: i32) -> i32 {
    if code > REFERENCE_OFFSET { code - REFERENCE_OFFSET } else { code }
}

/// The type of a tensor that holds data, unlike a handle.
pub fn data_dtype(code: i32) -> Result<DType> {
    let dtype = plain_dtype(code).filter(|dtype| !matches!(dtype, DType::Resource | DType::Variant));
    dtype.with_context(|| format!("tensors of type {} are not supported", data_type_name(base_code(code))))
}

/// Reads the attributes of one graph, and keeps count of how far its constants have expanded.
#[derive(Default)]
pub struct AttrReader {
    expanded: usize,
    /// The memory that the node at hand has taken, and that nodes have taken on being read again.
    copied: usize,
    repeated: usize,
    seen: FxHashSet<*const NodeDef>,
}

impl AttrReader {
    pub fn of_node(&mut self, node: &NodeDef) -> Result<Vec<(Name, Attr)>> {
        let entries: SmallVec<[_; 8]> = node.declared_attributes().collect::<Result<_>>()?;
        let mut attrs = Vec::with_capacity(entries.len());
        self.copied = entries.iter().map(|(key, _)| key.len() + size_of::<(Name, Attr)>()).sum();
        for (key, value) in entries {
            let (key, value) = (String::from_utf8_lossy(key), node.decode(value).and_then(|value| self.read(value)));
            attrs.push((Name::from(&*key), value.with_context(|| format!("the attribute `{key}` cannot be read"))?));
        }
        self.repeated += if self.seen.insert(node) { 0 } else { self.copied };
        let limit = MAX_REPEATED >> 20;
        ensure!(self.repeated <= MAX_REPEATED, "the attributes that calls repeat are past the limit of {limit} MiB");
        // Writers order a map as they like, and the last value of a repeated key counts.
        attrs.reverse();
        attrs.sort_by(|a, b| a.0.cmp(&b.0));
        attrs.dedup_by(|a, b| a.0 == b.0);
        Ok(attrs)
    }

    pub fn read(&mut self, value: AttrValue) -> Result<Attr> {
        Ok(match value {
            AttrValue { s: Some(text), .. } => Attr::Text(text),
            AttrValue { i: Some(value), .. } => Attr::Int(value),
            AttrValue { f: Some(value), .. } => Attr::Float(value),
            AttrValue { b: Some(value), .. } => Attr::Bool(value),
            AttrValue { r#type: Some(code), .. } => type_attr(code),
            AttrValue { shape: Some(shape), .. } => self.shape(&shape),
            AttrValue { tensor: Some(tensor), .. } => Attr::Tensor(self.tensor(*tensor)?),
            AttrValue { func: Some(function), .. } => Attr::Function(function.name.into()),
            AttrValue { placeholder: Some(name), .. } => bail!("it stands for `{name}` of a function template"),
            AttrValue { list, .. } => self.list(*list.unwrap_or_default())?,
        })
    }

    fn list(&mut self, list: ListValue) -> Result<Attr> {
        let mut items: Vec<Attr> =
            list.tensor.into_iter().map(|tensor| self.tensor(tensor).map(Attr::Tensor)).collect::<Result<_>>()?;
        items.extend(list.s.into_iter().map(Attr::Text));
        items.extend(list.i.into_iter().map(Attr::Int));
        items.extend(list.f.into_iter().map(Attr::Float));
        items.extend(list.b.into_iter().map(Attr::Bool));
        items.extend(list.r#type.into_iter().map(type_attr));
        items.extend(list.shape.iter().map(|shape| self.shape(shape)));
        items.extend(list.func.into_iter().map(|function| Attr::Function(function.name.into())));
        self.copied += size_of_val(&items[..]);
        Ok(Attr::List(items))
    }

    fn shape(&mut self, shape: &TensorShapeProto) -> Attr {
        self.copied += size_of_val(&shape.dim[..]);
        Attr::Shape(shape.sizes())
    }

    pub fn tensor(&mut self, proto: TensorProto) -> Result<Tensor> {
        let dtype = data_dtype(proto.dtype)?;
        let shape = shape_from(&proto.tensor_shape.unwrap_or_default().sizes().context("the tensor has no shape")?)?;
        let count: usize = shape.iter().product();
        if !proto.tensor_content.is_empty() {
            if dtype != DType::Str {
                return Tensor::from_bytes(dtype, &shape, proto.tensor_content);
            }
            self.copied += proto.tensor_content.len();
            let (lengths, text) = string_lengths(&proto.tensor_content, count)?;
            return string_tensor(&shape, &lengths, text);
        }
        let mut data = match dtype {
            DType::F32 => bytes_of(proto.float_val, |value| value),
            DType::F64 => bytes_of(proto.double_val, |value| value),
            DType::F16 | DType::BF16 => bytes_of(proto.half_val, |bits| bits as u16),
            DType::I8 | DType::U8 => bytes_of(proto.int_val, |value| value as u8),
            DType::I16 | DType::U16 => bytes_of(proto.int_val, |value| value as u16),
            DType::I32 => bytes_of(proto.int_val, |value| value),
            DType::I64 => bytes_of(proto.int64_val, |value| value),
            DType::U32 => bytes_of(proto.uint32_val, |value| value),
            DType::U64 => bytes_of(proto.uint64_val, |value| value),
            DType::Bool => bytes_of(proto.bool_val, |value| value),
            DType::C64 => bytes_of(proto.scomplex_val, |part| part),
            DType::C128 => bytes_of(proto.dcomplex_val, |part| part),
            DType::Str | DType::Resource | DType::Variant => bytes_of(proto.string_val, |text| StringId::new(&text)),
        };
        let (width, size) = (dtype.width(), count * dtype.width());
        self.copied += data.len();
        data.truncate(size.min(data.len() / width * width));
        self.expanded += size - data.len();
        ensure!(
            self.expanded <= MAX_EXPANSION,
            "with {dtype}{shape:?}, the constants that repeat a value are past the limit of {} GiB",
            MAX_EXPANSION >> 30
        );
        if data.iter().all(|&byte| byte == 0) {
            return Tensor::zeros(dtype, &shape);
        }
        let last = data.len() - width;
        data.try_reserve_exact(size - data.len())?;
        while data.len() < size {
            data.extend_from_within(last..data.len().min(last + size - data.len()));
        }
        Tensor::from_bytes(dtype, &shape, data)
    }
}

fn type_attr(code: i32) -> Attr {
    Attr::Type(plain_dtype(code), base_code(code))
}

fn bytes_of<T, E: NoUninit>(values: Vec<T>, element: impl Fn(T) -> E) -> Vec<u8> {
    bytemuck::cast_slice(&values.into_iter().map(element).collect::<Vec<E>>()).to_vec()
}

/// Splits packed strings into their `count` lengths and what follows those.
pub fn string_lengths(mut packed: &[u8], count: usize) -> Result<(Vec<u32>, &[u8])> {
    let length = |_| prost::encoding::decode_varint(&mut packed).ok()?.try_into().ok();
    let lengths: Option<Vec<u32>> = (0..count).map(length).collect();
    Ok((lengths.context("the lengths of its strings are damaged")?, packed))
}

pub fn string_tensor(shape: &[usize], lengths: &[u32], mut text: &[u8]) -> Result<Tensor> {
    let string = |&length: &u32| text.split_off(..length as usize).map(StringId::new);
    let strings: Option<Vec<StringId>> = lengths.iter().map(string).collect();
    Ok(Tensor::new(shape, strings.filter(|_| text.is_empty()).context("its strings do not have their stated lengths")?))
}

#[cfg(test)]
mod tests {
    use half::f16;
    use num_complex::Complex32;

    use super::*;

    fn tensor(dtype: &str, size: i64, values: &str) -> Result<Tensor> {
        let text = format!("dtype: {dtype} tensor_shape {{ dim {{ size: {size} }} }} {values}");
        AttrReader::default().tensor(crate::import::text::parse(text.as_bytes(), "test".as_ref())?)
    }

    #[test]
    fn a_list_of_values_fills_its_shape() -> Result<()> {
        assert_eq!(tensor("DT_INT32", 6, "int_val: [1, 2]")?, Tensor::vector(vec![1, 2, 2, 2, 2, 2]));
        assert_eq!(tensor("DT_INT32", 1, "int_val: [1, 2]")?, Tensor::vector(vec![1]));
        assert_eq!(tensor("DT_INT32", 0, "int_val: 1")?, Tensor::vector(Vec::<i32>::new()));
        assert_eq!(tensor("DT_FLOAT", 2, "")?, Tensor::vector(vec![0f32; 2]));
        assert_eq!(tensor("DT_QINT8", 2, "int_val: -3")?, Tensor::vector(vec![-3i8; 2]));
        assert_eq!(tensor("DT_HALF", 1, "half_val: 15360")?, Tensor::vector(vec![f16::ONE]));
        let pair = Complex32::new(1.0, 2.0);
        assert_eq!(tensor("DT_COMPLEX64", 2, "scomplex_val: [1, 2]")?, Tensor::vector(vec![pair; 2]));
        Ok(())
    }

    #[test]
    fn content_wins_and_must_fit() -> Result<()> {
        assert_eq!(tensor("DT_UINT8", 2, r"int_val: 9 tensor_content: '\1\2'")?, Tensor::vector(vec![1u8, 2]));
        assert!(tensor("DT_UINT8", 3, r"tensor_content: '\1\2'").is_err());
        let listed = tensor("DT_STRING", 2, "string_val: ['a', 'bc']")?;
        assert_eq!(tensor("DT_STRING", 2, r"tensor_content: '\1\2abc'")?, listed);
        assert!(tensor("DT_STRING", 2, r"tensor_content: '\1\7abc'").is_err());
        Ok(())
    }

    #[test]
    fn absurd_tensors_are_refused() {
        let refusal = |dtype, size| tensor(dtype, size, "float_val: 1").unwrap_err().to_string();
        assert!(refusal("DT_FLOAT", 1 << 30).contains("limit of 1 GiB"));
        assert!(refusal("DT_FLOAT", 1 << 62).contains("limit"));
        assert!(refusal("DT_FLOAT", -1).contains("negative"));
        assert!(refusal("DT_VARIANT", 1).contains("DT_VARIANT"));
    }
}
