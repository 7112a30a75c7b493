//! Element types.

use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

macro_rules! dtypes {
    ($($variant:ident $name:literal $width:literal tensorflow $tensorflow:literal tflite $tflite:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType { $($variant),* }

        impl DType {
            pub const ALL: &[DType] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            /// Bytes that one element takes in memory. A string is held as a [`super::StringId`].
            pub fn width(self) -> usize {
                match self { $(Self::$variant => $width),* }
            }

            /// The value in TensorFlow's `DataType` enum.
            pub fn tensorflow_code(self) -> i32 {
                match self { $(Self::$variant => $tensorflow),* }
            }

            /// The value in TFLite's `TensorType` enum.
            pub fn tflite_code(self) -> u8 {
                match self { $(Self::$variant => $tflite),* }
            }
        }
    };
}

dtypes! {
    F16 "float16" 2 tensorflow 19 tflite 1,
    BF16 "bfloat16" 2 tensorflow 14 tflite 18,
    F32 "float32" 4 tensorflow 1 tflite 0,
    F64 "float64" 8 tensorflow 2 tflite 10,
    I8 "int8" 1 tensorflow 6 tflite 9,
    I16 "int16" 2 tensorflow 5 tflite 7,
    I32 "int32" 4 tensorflow 3 tflite 2,
    I64 "int64" 8 tensorflow 9 tflite 4,
    U8 "uint8" 1 tensorflow 4 tflite 3,
    U16 "uint16" 2 tensorflow 17 tflite 16,
    U32 "uint32" 4 tensorflow 22 tflite 15,
    U64 "uint64" 8 tensorflow 23 tflite 12,
    Bool "bool" 1 tensorflow 10 tflite 6,
    C64 "complex64" 8 tensorflow 8 tflite 8,
    C128 "complex128" 16 tensorflow 18 tflite 11,
    Str "string" 4 tensorflow 7 tflite 5,
    Resource "resource" 4 tensorflow 20 tflite 13,
    Variant "variant" 4 tensorflow 21 tflite 14,
}

impl DType {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    pub fn is_integer(self) -> bool {
        self != Self::Bool && self.integer_range().is_some()
    }

    /// Whether it is a float, complex, integer or bool type.
    pub fn is_number(self) -> bool {
        self.epsilon().is_some() || self.integer_range().is_some()
    }

    /// The least and greatest value of an integer or bool type.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        let bits = 8 * self.width() as u32;
        match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some((0, (1 << bits) - 1)),
            Self::Bool => Some((0, 1)),
            _ => None,
        }
    }

    /// The distance from 1 to the next value of a float or complex type.
    pub fn epsilon(self) -> Option<f64> {
        match self {
            Self::F16 => Some(f16::EPSILON.to_f64()),
            Self::BF16 => Some(bf16::EPSILON.to_f64()),
            Self::F32 | Self::C64 => Some(f32::EPSILON.into()),
            Self::F64 | Self::C128 => Some(f64::EPSILON),
            _ => None,
        }
    }

    pub fn from_tflite_code(code: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.tflite_code() == code)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust type that is the element of one [`DType`].
pub trait Element: NoUninit + CheckedBitPattern + Default + Send + Sync + 'static {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8,
    u16 => U16, u32 => U32, u64 => U64, bool => Bool, Complex32 => C64, Complex64 => C128, super::StringId => Str);

/// Evaluates `$body` with `$T` standing for the Rust type of a real-number dtype, or else `$other`.
macro_rules! with_real_type {
    ($dtype:expr, $T:ident => $body:expr, _ => $other:expr) => {
        $crate::tensor::with_real_type!(@arms $dtype, $T, $body, $other, F16 half::f16, BF16 half::bf16, F32 f32,
            F64 f64, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $other:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $($crate::tensor::DType::$variant => {
                type $T = $rust;
                $body
            })*
            _ => $other,
        }
    };
}
pub(crate) use with_real_type;
