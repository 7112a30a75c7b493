//! The parts of TensorFlow's protobuf messages that we read. Other fields are skipped.
//!
//! A field held as `Bytes as Message` stays undecoded until something needs it.

use anyhow::Result;
use bytes::Bytes;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::diagnostic::Diagnostic;

/// How the text format spells a field's value.
#[derive(Clone, Copy)]
pub enum Kind {
    /// With the least and greatest value.
    Int(i128, i128),
    Float,
    Double,
    Bool,
    Text,
    Enum(fn(&str) -> Option<i32>),
    Message(fn() -> Schema),
}

pub struct Field {
    pub name: &'static str,
    pub number: u32,
    pub kind: Kind,
    pub repeated: bool,
}

pub type Schema = &'static [Field];

/// A Rust type that a field can have.
pub trait Described {
    const KIND: Kind;
    const REPEATED: bool = false;
}

macro_rules! described {
    ($($ty:ty => $kind:expr),*) => {$(
        impl Described for $ty {
            const KIND: Kind = $kind;
        }
    )*};
    ($($int:ty),*) => { described!($($int => Kind::Int(<$int>::MIN as i128, <$int>::MAX as i128)),*); };
}

described!(i32, i64, u32, u64);
described!(f32 => Kind::Float, f64 => Kind::Double, bool => Kind::Bool, String => Kind::Text, Bytes => Kind::Text,
    DataType => Kind::Enum(data_type_code));

impl<T: Described> Described for Option<T> {
    const KIND: Kind = T::KIND;
}

impl<T: Described> Described for Box<T> {
    const KIND: Kind = T::KIND;
}

impl<T: Described> Described for Vec<T> {
    const KIND: Kind = T::KIND;
    const REPEATED: bool = true;
}

/// Stands for TensorFlow's `DataType` enum, whose values are held as `i32`.
struct DataType;

/// What a reference type adds to the code of its base type.
pub const REFERENCE_OFFSET: i32 = 100;

/// The names of the `DataType` values in order, without `DT_`.
const DATA_TYPES: &str = "INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 \
    BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN \
    FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN";

fn data_type_code(name: &str) -> Option<i32> {
    let name = name.strip_prefix("DT_")?;
    let (base, offset) = name.strip_suffix("_REF").map_or((name, 0), |base| (base, REFERENCE_OFFSET));
    DATA_TYPES.split_ascii_whitespace().position(|known| known == base).map(|code| code as i32 + offset)
}

pub fn data_type_name(code: i32) -> String {
    let name = usize::try_from(code).ok().and_then(|code| DATA_TYPES.split_ascii_whitespace().nth(code));
    name.map_or_else(|| format!("number {code}"), |name| format!("DT_{name}"))
}

pub fn damaged() -> anyhow::Error {
    Diagnostic::new("bad-model", "the file is cut short or damaged").help("copy or export the model again").into()
}

/// Decodes a message without copying its `Bytes` fields.
pub fn decode<M: Message + Default>(bytes: &Bytes) -> Result<M> {
    M::decode(bytes.clone()).map_err(|_| damaged())
}

/// The fields of an encoded message: each one's number, and its contents if it is text or a message.
#[derive(Clone)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    fn read(&mut self) -> Option<(u32, Option<&'a [u8]>)> {
        let (number, wire_type) = decode_key(&mut self.0).ok()?;
        if wire_type != WireType::LengthDelimited {
            return skip_field(wire_type, number, &mut self.0, DecodeContext::default()).ok().map(|()| (number, None));
        }
        let length = usize::try_from(decode_varint(&mut self.0).ok()?).ok()?;
        Some((number, Some(self.0.split_off(..length)?)))
    }

    /// The contents of each field with the number `wanted`.
    pub fn numbered(self, wanted: u32) -> impl Iterator<Item = Result<&'a [u8]>> {
        let own = self.filter(move |field| !matches!(field, Ok((number, _)) if *number != wanted));
        own.map(|field| field?.1.ok_or_else(damaged))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, Option<&'a [u8]>)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| self.read().ok_or_else(damaged).inspect_err(|_| self.0 = &[]))
    }
}

/// Yields each message's prost struct and its schema for the text format.
macro_rules! messages {
    ($($(#[$doc:meta])* $message:ident {
        $($number:tt $field:ident: $ty:ty $(as $spelt:ty)? = ($($encoding:tt)*),)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, Message)]
        pub struct $message {
            $(#[prost($($encoding)*, tag = $number)] pub $field: $ty,)*
        }

        impl $message {
            pub fn schema() -> Schema {
                const FIELDS: Schema = &[$(Field {
                    name: unraw(stringify!($field)),
                    number: $number,
                    kind: [$(<$spelt>::KIND,)? <$ty>::KIND][0],
                    repeated: <$ty>::REPEATED,
                }),*];
                FIELDS
            }
        }

        described!($message => Kind::Message($message::schema));
    )*};
}

const fn unraw(name: &'static str) -> &'static str {
    if let [b'r', b'#', ..] = name.as_bytes() { name.split_at(2).1 } else { name }
}

messages! {
    SavedModel {
        1 saved_model_schema_version: i64 = (int64),
        2 meta_graphs: Vec<MetaGraphDef> = (message, repeated),
    }
    MetaGraphDef {
        1 meta_info_def: Option<MetaInfoDef> = (message, optional),
        2 graph_def: Bytes as GraphDef = (bytes = "bytes"),
        3 saver_def: Option<SaverDef> = (message, optional),
        4 collection_def: Vec<CollectionEntry> = (message, repeated),
        5 signature_def: Vec<SignatureEntry> = (message, repeated),
        6 asset_file_def: Vec<AssetFileDef> = (message, repeated),
        7 object_graph_def: Bytes as SavedObjectGraph = (bytes = "bytes"),
    }
    MetaInfoDef {
        2 stripped_op_list: Bytes as OpList = (bytes = "bytes"),
        4 tags: Vec<String> = (string, repeated),
    }
    SaverDef {
        3 restore_op_name: String = (string),
    }
    CollectionEntry {
        1 key: String = (string),
        2 value: Option<CollectionDef> = (message, optional),
    }
    CollectionDef {
        1 node_list: Option<NodeList> = (message, optional),
        5 any_list: Option<AnyList> = (message, optional),
    }
    AnyList {
        1 value: Vec<Any> = (message, repeated),
    }
    Any {
        2 value: Bytes = (bytes = "bytes"),
    }
    AssetFileDef {
        1 tensor_info: Option<TensorInfo> = (message, optional),
        2 filename: String = (string),
    }
    NodeList {
        1 value: Vec<String> = (string, repeated),
    }
    SignatureEntry {
        1 key: String = (string),
        2 value: Option<SignatureDef> = (message, optional),
    }
    SignatureDef {
        1 inputs: Vec<TensorInfoEntry> = (message, repeated),
        2 outputs: Vec<TensorInfoEntry> = (message, repeated),
    }
    TensorInfoEntry {
        1 key: String = (string),
        2 value: Option<TensorInfo> = (message, optional),
    }
    TensorInfo {
        1 name: String = (string),
        2 dtype: i32 as DataType = (int32),
        3 tensor_shape: Option<TensorShapeProto> = (message, optional),
    }
    SavedObjectGraph {
        1 nodes: Vec<Bytes> as SavedObject = (bytes = "bytes", repeated),
        2 concrete_functions: Vec<ConcreteFunctionEntry> = (message, repeated),
    }
    ConcreteFunctionEntry {
        1 key: String = (string),
        2 value: Option<SavedConcreteFunction> = (message, optional),
    }
    SavedConcreteFunction {
        2 bound_inputs: Vec<i32> = (int32, repeated),
        3 canonicalized_input_signature: Bytes as StructuredValue = (bytes = "bytes"),
        4 output_signature: Bytes as StructuredValue = (bytes = "bytes"),
    }
    SavedObject {
        1 children: Vec<ObjectReference> = (message, repeated),
        4 user_object: Option<SavedUserObject> = (message, optional),
        6 function: Option<SavedFunction> = (message, optional),
        8 bare_concrete_function: Option<SavedBareConcreteFunction> = (message, optional),
    }
    ObjectReference {
        1 node_id: i32 = (int32),
        2 local_name: String = (string),
    }
    SavedUserObject {
        3 metadata: Bytes = (bytes = "bytes"),
    }
    SavedFunction {
        1 concrete_functions: Vec<String> = (string, repeated),
    }
    SavedBareConcreteFunction {
        1 concrete_function_name: String = (string),
    }
    StructuredValue {
        33 tensor_spec_value: Option<Named> = (message, optional),
        51 list_value: Option<StructuredList> = (message, optional),
        52 tuple_value: Option<StructuredList> = (message, optional),
        53 dict_value: Option<DictValue> = (message, optional),
        54 named_tuple_value: Option<NamedTupleValue> = (message, optional),
    }
    StructuredList {
        1 values: Vec<StructuredValue> = (message, repeated),
    }
    DictValue {
        1 fields: Vec<StructuredEntry> = (message, repeated),
    }
    NamedTupleValue {
        2 values: Vec<StructuredEntry> = (message, repeated),
    }
    StructuredEntry {
        1 key: String = (string),
        2 value: Option<StructuredValue> = (message, optional),
    }

    GraphDef {
        1 node: Vec<Bytes> as WholeNodeDef = (bytes = "bytes", repeated),
        2 library: Option<FunctionDefLibrary> = (message, optional),
        4 versions: Option<VersionDef> = (message, optional),
    }
    VersionDef {
        1 producer: i32 = (int32),
    }
    /// For text and for writing. [`super::node_def::NodeDef`] reads one.
    WholeNodeDef {
        1 name: String = (string),
        2 op: String = (string),
        3 input: Vec<String> = (string, repeated),
        5 attr: Vec<AttrEntry> = (message, repeated),
    }
    AttrEntry {
        1 key: Bytes = (bytes = "bytes"),
        2 value: Bytes as AttrValue = (bytes = "bytes"),
    }
    AttrValue {
        1 list: Option<Box<ListValue>> = (message, optional, boxed),
        2 s: Option<Bytes> = (bytes = "bytes", optional),
        3 i: Option<i64> = (int64, optional),
        4 f: Option<f32> = (float, optional),
        5 b: Option<bool> = (bool, optional),
        6 r#type: Option<i32> as DataType = (int32, optional),
        7 shape: Option<TensorShapeProto> = (message, optional),
        8 tensor: Option<Box<TensorProto>> = (message, optional, boxed),
        9 placeholder: Option<String> = (string, optional),
        10 func: Option<NameAttrList> = (message, optional),
    }
    ListValue {
        2 s: Vec<Bytes> = (bytes = "bytes", repeated),
        3 i: Vec<i64> = (int64, repeated),
        4 f: Vec<f32> = (float, repeated),
        5 b: Vec<bool> = (bool, repeated),
        6 r#type: Vec<i32> as DataType = (int32, repeated),
        7 shape: Vec<TensorShapeProto> = (message, repeated),
        8 tensor: Vec<TensorProto> = (message, repeated),
        9 func: Vec<NameAttrList> = (message, repeated),
    }
    NameAttrList {
        1 name: String = (string),
        2 attr: Vec<AttrEntry> = (message, repeated),
    }
    /// Any message of which only the name matters.
    Named {
        1 name: String = (string),
    }
    TensorShapeProto {
        2 dim: Vec<ShapeDim> = (message, repeated),
        3 unknown_rank: bool = (bool),
    }
    ShapeDim {
        1 size: i64 = (int64),
    }
    TensorProto {
        1 dtype: i32 as DataType = (int32),
        2 tensor_shape: Option<TensorShapeProto> = (message, optional),
        4 tensor_content: Bytes = (bytes = "bytes"),
        5 float_val: Vec<f32> = (float, repeated),
        6 double_val: Vec<f64> = (double, repeated),
        7 int_val: Vec<i32> = (int32, repeated),
        8 string_val: Vec<Bytes> = (bytes = "bytes", repeated),
        9 scomplex_val: Vec<f32> = (float, repeated),
        10 int64_val: Vec<i64> = (int64, repeated),
        11 bool_val: Vec<bool> = (bool, repeated),
        12 dcomplex_val: Vec<f64> = (double, repeated),
        13 half_val: Vec<i32> = (int32, repeated),
        16 uint32_val: Vec<u32> = (uint32, repeated),
        17 uint64_val: Vec<u64> = (uint64, repeated),
    }

    FunctionDefLibrary {
        1 function: Vec<Bytes> as FunctionDef = (bytes = "bytes", repeated),
    }
    FunctionDef {
        1 signature: Option<OpDef> = (message, optional),
        3 node_def: Vec<Bytes> as WholeNodeDef = (bytes = "bytes", repeated),
        4 ret: Vec<TextEntry> = (message, repeated),
        5 attr: Vec<AttrEntry> = (message, repeated),
        6 control_ret: Vec<Bytes> as TextEntry = (bytes = "bytes", repeated),
    }
    TextEntry {
        1 key: String = (string),
        2 value: String = (string),
    }
    OpList {
        1 op: Vec<OpDef> = (message, repeated),
    }
    OpDef {
        1 name: String = (string),
        2 input_arg: Vec<Named> = (message, repeated),
        3 output_arg: Vec<ArgDef> = (message, repeated),
        4 attr: Vec<AttrDef> = (message, repeated),
        17 is_stateful: bool = (bool),
    }
    ArgDef {
        1 name: String = (string),
        3 r#type: i32 as DataType = (int32),
        4 type_attr: String = (string),
        5 number_attr: String = (string),
        6 type_list_attr: String = (string),
    }
    AttrDef {
        1 name: String = (string),
        3 default_value: Option<Bytes> as AttrValue = (bytes = "bytes", optional),
    }

    BundleHeader {
        1 num_shards: i32 = (int32),
        2 endianness: i32 = (int32),
    }
    BundleEntry {
        1 dtype: i32 = (int32),
        2 shape: Option<TensorShapeProto> = (message, optional),
        3 shard_id: i32 = (int32),
        4 offset: u64 = (uint64),
        5 size: u64 = (uint64),
        6 crc32c: u32 = (fixed32),
        7 slices: Vec<TensorSliceProto> = (message, repeated),
    }
    TensorSliceProto {
        1 extent: Vec<Extent> = (message, repeated),
    }
    Extent {
        1 start: i64 = (int64),
        2 length: Option<i64> = (int64, optional),
    }
    TrackableObjectGraph {
        1 nodes: Vec<TrackableObject> = (message, repeated),
    }
    TrackableObject {
        2 attributes: Vec<SerializedTensor> = (message, repeated),
    }
    SerializedTensor {
        1 name: String = (string),
        3 checkpoint_key: String = (string),
    }

    /// Enough of an ONNX model to recognize one.
    OnnxModel {
        1 ir_version: i64 = (int64),
        7 graph: Bytes = (bytes = "bytes"),
        8 opset_import: Vec<Bytes> = (bytes = "bytes", repeated),
    }
}

impl TensorShapeProto {
    /// `None` if the rank is unknown. An open size is -1.
    pub fn sizes(&self) -> Option<Vec<i64>> {
        (!self.unknown_rank).then(|| self.dim.iter().map(|dim| dim.size).collect())
    }
}
