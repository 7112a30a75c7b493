//! VHLO, the versioned form that StableHLO is stored in: its types, its attributes and the versions of its ops.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::bytecode::{Operation, Tables, ValueId, too_new};
use super::cursor::{Cursor, entry};
use crate::import::Attr;
use crate::ir::Name;
use crate::kernels;
use crate::tensor::{DType, MAX_RANK, Tensor, element_count, shape_from};

const VHLO: &str = "vhlo";
const BUILTIN: &str = "builtin";
const MAX_DICTIONARY: usize = 256;

const CONVOLUTION: &str = "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
    input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions \
    lhs_dilation output_batch_dimension output_feature_dimension output_spatial_dimensions padding precision_config \
    rhs_dilation window_reversal window_strides";

/// Precisions, accuracies and promises, which make no difference to what an op means.
const HINTS: &str = "accumulation_type allow_imprecise_accumulation indices_are_sorted is_stable \
    known_expanding_dimensions known_nonexpanding_dimensions lhs_component_count lhs_precision_type \
    num_primitive_operations precision_config result_accuracy rhs_component_count rhs_precision_type unique_indices";

const WITHOUT_ATTRIBUTES: &str = "abs add and atan2 bitcast_convert case ceil clamp complex convert divide dynamic_pad \
    dynamic_reshape dynamic_update_slice floor if imag is_finite maximum minimum multiply negate not \
    optimization_barrier or popcnt power real real_dynamic_slice remainder reshape round_nearest_afz \
    round_nearest_even select shift_left shift_right_arithmetic shift_right_logical sign subtract while xor";

fn words(list: &'static str) -> FxHashSet<&'static str> {
    list.split(' ').collect()
}

/// The attributes of each version of a known op, in alphabetical order. A `+` marks those that version 2 added.
fn declared(op: &str) -> Option<&'static str> {
    static BARE: LazyLock<FxHashSet<&str>> = LazyLock::new(|| words(WITHOUT_ATTRIBUTES));
    Some(match op {
        "batch_norm_inference" => "epsilon feature_index",
        "broadcast_in_dim" => "broadcast_dimensions",
        "call" => "callee",
        "cbrt"
        | "cosine"
        | "exponential"
        | "exponential_minus_one"
        | "log"
        | "log_plus_one"
        | "logistic"
        | "rsqrt"
        | "sine"
        | "sqrt"
        | "tan"
        | "tanh" => "+result_accuracy",
        "compare" => "compare_type comparison_direction",
        "composite" => "composite_attributes decomposition name version +",
        "concatenate" | "get_dimension_size" => "dimension",
        "constant" => "value",
        "convolution" => CONVOLUTION,
        "custom_call" => {
            "api_version backend_config call_target_name called_computations has_side_effect operand_layouts \
             output_operand_aliases result_layouts +result_tilings"
        }
        "dot_general" => {
            "+accumulation_type +allow_imprecise_accumulation lhs_batching_dimensions +lhs_component_count \
             lhs_contracting_dimensions +lhs_precision_type +num_primitive_operations precision_config \
             rhs_batching_dimensions +rhs_component_count rhs_contracting_dimensions +rhs_precision_type"
        }
        "dynamic_broadcast_in_dim" => "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
        "dynamic_gather" => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims +operand_batching_dims \
             start_index_map +start_indices_batching_dims"
        }
        "dynamic_iota" | "iota" => "iota_dimension",
        "dynamic_slice" => "slice_sizes",
        "fft" => "fft_length fft_type",
        "func" => "arg_attrs function_type res_attrs sym_name sym_visibility",
        "gather" => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims +operand_batching_dims slice_sizes \
             start_index_map +start_indices_batching_dims"
        }
        "pad" => "edge_padding_high edge_padding_low interior_padding",
        "reduce" | "reverse" => "dimensions",
        "reduce_window" => "base_dilations padding window_dilations window_dimensions window_strides",
        "scatter" => {
            "index_vector_dim indices_are_sorted +input_batching_dims inserted_window_dims \
             scatter_dims_to_operand_dims +scatter_indices_batching_dims unique_indices update_window_dims"
        }
        "slice" => "limit_indices start_indices strides",
        "sort" => "dimension is_stable",
        "transpose" => "permutation",
        _ => BARE.contains(op).then_some("")?,
    })
}

impl Operation<'_> {
    /// The name of a VHLO op without its version.
    pub fn kind(&self) -> &str {
        self.name.rsplit_once("_v").filter(|_| self.dialect == VHLO).map_or(self.name, |(kind, _)| kind)
    }

    pub fn is_known(&self) -> bool {
        self.dialect == VHLO && declared(self.kind()).is_some()
    }
}

pub struct TensorType {
    pub dtype: DType,
    /// An open size is -1.
    pub sizes: Vec<i64>,
}

/// An op's attributes by name, each as its number in the module's table.
pub struct Attributes<'a> {
    tables: &'a Tables<'a>,
    named: Vec<(&'a [u8], usize)>,
}

impl<'a> Tables<'a> {
    /// The dialect of an attribute, the code of its kind there, and its fields.
    fn attribute(&self, index: usize) -> Result<(&'a str, u64, Cursor<'a>)> {
        let mut found = *entry(&self.attributes, index, "attribute")?;
        Ok((found.dialect, found.encoding.unsigned()?, found.encoding))
    }

    fn vhlo_type(&self, index: usize) -> Result<(u64, Cursor<'a>)> {
        let mut found = *entry(&self.types, index, "type")?;
        ensure!(found.dialect == VHLO, "a type is not one of StableHLO's");
        Ok((found.encoding.unsigned()?, found.encoding))
    }

    fn dtype(&self, index: usize) -> Result<DType> {
        Ok(match self.vhlo_type(index)? {
            (0, _) => DType::Bool,
            (1, mut part) => match self.vhlo_type(part.index()?)?.0 {
                4 => DType::C64,
                5 => DType::C128,
                code => bail!("complex numbers of VHLO type {code} are not supported"),
            },
            (code @ 2..=5, _) => [DType::BF16, DType::F16, DType::F32, DType::F64][code as usize - 2],
            (9, _) => DType::I64,
            (code @ 11..=14, _) => [DType::I8, DType::I16, DType::I32, DType::I64][code as usize - 11],
            (code @ 16..=19, _) => [DType::U8, DType::U16, DType::U32, DType::U64][code as usize - 16],
            (24 | 30, _) => bail!("StableHLO's quantized types are not supported"),
            (code, _) => bail!("VHLO type {code} is not supported: it is narrower than those of TFLite, or unknown"),
        })
    }

    fn tensor_type(&self, index: usize) -> Result<TensorType> {
        let (code, mut fields) = self.vhlo_type(index)?;
        ensure!(code == 20, "VHLO type {code} is not supported: values must be plain tensors of a known rank");
        let sizes = fields.list(|fields| Ok(fields.signed()?.max(-1)))?;
        ensure!(sizes.len() <= MAX_RANK, "a tensor has rank {}; the limit is {MAX_RANK}", sizes.len());
        Ok(TensorType { sizes, dtype: self.dtype(fields.index()?)? })
    }

    pub fn type_of(&self, value: ValueId) -> Result<TensorType> {
        self.tensor_type(self.value_types[value])
    }

    fn text(&self, index: usize) -> Result<&'a [u8]> {
        match self.attribute(index)? {
            (VHLO, 14, mut fields) | (BUILTIN, 2, mut fields) => {
                entry(&self.strings, fields.index()?, "string").copied()
            }
            _ => bail!("it is not text"),
        }
    }

    /// The bits of a number that must be of `dtype`.
    fn number(&self, mut fields: Cursor, dtype: DType) -> Result<i64> {
        ensure!(self.dtype(fields.index()?)? == dtype, "it is not of type {dtype}");
        fields.signed()
    }

    /// The name that a location gives. The files and lines under it are never read.
    pub fn location_name(&self, index: usize) -> Option<&'a [u8]> {
        let (BUILTIN, 14, mut fields) = self.attribute(index).ok()? else { return None };
        self.text(fields.index().ok()?).ok()
    }

    fn dictionary(&'a self, index: usize) -> Result<Attributes<'a>> {
        let ((VHLO, 6, mut fields) | (BUILTIN, 1, mut fields)) = self.attribute(index)? else {
            bail!("it is not a dictionary")
        };
        let named = fields.list(|fields| Ok((self.text(fields.index()?)?, fields.index()?)))?;
        ensure!(named.len() <= MAX_DICTIONARY, "an op has more than {MAX_DICTIONARY} attributes");
        Ok(Attributes { tables: self, named })
    }

    /// Refuses a version of the op that is not known.
    pub fn attributes_of(&'a self, op: &Operation) -> Result<Attributes<'a>> {
        let kind = op.kind();
        let declared = declared(kind).unwrap_or_default();
        let version = &op.name[kind.len()..];
        if version != "_v1" && !(version == "_v2" && declared.contains('+')) {
            bail!(too_new(format!("version {} of `stablehlo.{kind}` is not supported", version.replace("_v", ""))));
        }
        let names = declared.split(' ').filter(|name| version == "_v2" || !name.starts_with('+'));
        let names = names.map(|name| name.trim_start_matches('+').as_bytes()).filter(|name| !name.is_empty());
        let mut all =
            op.dictionary.map_or(Ok(Attributes { tables: self, named: Vec::new() }), |at| self.dictionary(at))?;
        // A name with a dot is a hint for some compiler. A custom call has whatever its target takes.
        for (name, _) in all.named.iter().filter(|(name, _)| kind != "custom_call" && !name.contains(&b'.')) {
            let is_known = names.clone().any(|known| known == *name);
            ensure!(is_known, "the attribute `{}` of `stablehlo.{kind}` is not supported", name.escape_ascii());
        }
        if let Some(mut properties) = op.properties {
            for name in names {
                all.named.push((name, properties.index()?));
            }
            ensure!(properties.rest().is_empty(), "`stablehlo.{kind}` has attributes that are not supported");
        }
        Ok(all)
    }

    /// A tensor and its shape. One whose elements are all equal may be given as a scalar.
    fn tensor(&self, index: usize) -> Result<(Tensor, Vec<usize>)> {
        let (VHLO, 15, mut fields) = self.attribute(index)? else { bail!("it is not a tensor") };
        let (TensorType { dtype, sizes }, data) = (self.tensor_type(fields.index()?)?, fields.blob()?.rest());
        let shape = shape_from(&sizes)?;
        let count = element_count(&shape)?;
        let tensor = match (dtype, data) {
            _ if count == 0 => Tensor::zeros(dtype, &shape)?,
            (DType::Bool, [all @ (0 | 255)]) => Tensor::scalar(*all != 0),
            (DType::Bool, _) if data.len() == count.div_ceil(8) => {
                Tensor::new(&shape[..], (0..count).map(|at| data[at / 8] >> (at % 8) & 1 == 1).collect())
            }
            (DType::Bool, _) => Tensor::vector(data.iter().map(|&byte| byte != 0).collect()).reshaped(&shape)?,
            _ if data.len() == dtype.width() => Tensor::from_bytes(dtype, &[], self.bytes.slice_ref(data))?,
            _ => Tensor::from_bytes(dtype, &shape, self.bytes.slice_ref(data))?,
        };
        Ok((tensor, shape))
    }
}

impl<'a> Attributes<'a> {
    fn has(&self, name: &str) -> bool {
        self.named.iter().any(|(key, _)| *key == name.as_bytes())
    }

    fn get<T>(&self, name: &str, decode: impl FnOnce(usize) -> Result<T>) -> Result<T> {
        let found = self.named.iter().find(|(key, _)| *key == name.as_bytes());
        let &(_, index) = found.with_context(|| format!("the attribute `{name}` is missing"))?;
        decode(index).with_context(|| format!("the attribute `{name}` cannot be read"))
    }

    pub fn text(&self, name: &str) -> Result<&'a str> {
        self.get(name, |index| Ok(str::from_utf8(self.tables.text(index)?)?))
    }

    pub fn dictionary(&self, name: &str) -> Result<Self> {
        self.get(name, |index| self.tables.dictionary(index))
    }

    /// Those that bear on the meaning of the op `kind`, as a node holds them.
    pub fn of_node(&self, kind: &str) -> Result<Vec<(Name, Attr)>> {
        static IGNORED: LazyLock<FxHashSet<&str>> = LazyLock::new(|| words(HINTS));
        let names = declared(kind).unwrap_or_default().split(' ').map(|name| name.trim_start_matches('+'));
        self.listed(names.filter(|name| !IGNORED.contains(name)))
    }

    /// Those of `names` that are there.
    pub fn listed<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Result<Vec<(Name, Attr)>> {
        let attr = |name: &str| match self.get(name, |index| Ok(self.tables.attribute(index)?.1))? {
            _ if name == "value" => self.get(name, |index| Ok(Attr::Tensor(self.tables.tensor(index)?.0))),
            15 => Ok(Attr::List(self.ints(name)?.into_iter().map(Attr::Int).collect())),
            8 => self.float(name).map(Attr::Float),
            _ => self.int(name).map(Attr::Int),
        };
        names.into_iter().filter(|name| self.has(name)).map(|name| Ok((name.into(), attr(name)?))).collect()
    }

    /// A 64-bit integer, a bool, or the number of an enum's case.
    pub fn int(&self, name: &str) -> Result<i64> {
        self.get(name, |index| match self.tables.attribute(index)? {
            (VHLO, 2..=4 | 7, mut fields) => Ok(fields.unsigned()?.try_into()?),
            (VHLO, 9, fields) => self.tables.number(fields, DType::I64),
            _ => bail!("it is not an integer"),
        })
    }

    fn float(&self, name: &str) -> Result<f32> {
        self.get(name, |index| match self.tables.attribute(index)? {
            (VHLO, 8, fields) => Ok(f32::from_bits(self.tables.number(fields, DType::F32)? as u32)),
            _ => bail!("it is not a float"),
        })
    }

    /// One or two integers for each of some axes.
    fn ints(&self, name: &str) -> Result<Vec<i64>> {
        self.get(name, |index| {
            let (tensor, shape) = self.tables.tensor(index)?;
            ensure!(element_count(&shape)? <= 2 * MAX_RANK, "it is too long");
            let ints =
                if tensor.shape() == shape { tensor } else { kernels::broadcast_to(&tensor, &shape)? }.to_ints()?;
            ensure!(ints.iter().all(|&int| i32::try_from(int).is_ok()), "it does not fit an int32");
            Ok(ints)
        })
    }
}
