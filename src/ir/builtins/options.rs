//! The values that operator options take, and their forms in a file.

use std::fmt;

use anyhow::{Context, Result, bail};

use crate::diagnostic::join;
use crate::ir::Subgraph;
use crate::kernels::{self, Edges, Unary};
use crate::tensor::{DType, Tensor};

/// An option as a flatbuffer holds it. Floats are kept as bits, so that options can be compared and hashed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Byte(u8),
    Word(u32),
    Long(i64),
    Words(Vec<u32>),
    Text(String),
    /// A file holds its number.
    Graph(Subgraph),
}

/// Gives the field in a slot of an options table. It has the form of the default, which stands in if it is missing.
pub type FieldReader<'a> = &'a mut dyn FnMut(u16, Field) -> Result<Field>;

/// One option of one operator.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub name: &'static str,
    pub slot: u16,
    pub value: &'a dyn OptionValue,
    /// Whether it has the value that readers assume when it is missing.
    pub is_default: bool,
}

pub trait OptionValue {
    fn to_field(&self) -> Field;
    fn from_field(field: Field) -> Result<Self>
    where
        Self: Sized;
    fn text(&self) -> String;
}

macro_rules! option_values {
    ($($ty:ty: $form:ident, |$value:ident| $to:expr, |$raw:ident| $from:expr, $text:expr;)*) => {$(
        impl OptionValue for $ty {
            fn to_field(&self) -> Field {
                let $value = self;
                Field::$form($to)
            }

            fn from_field(field: Field) -> Result<Self> {
                let Field::$form($raw) = field else { bail!("an option has the wrong form") };
                Ok($from)
            }

            fn text(&self) -> String {
                let $value = self;
                $text
            }
        }
    )*};
}

option_values! {
    bool: Byte, |value| (*value).into(), |raw| raw != 0, value.to_string();
    i32: Word, |value| *value as u32, |raw| raw as i32, value.to_string();
    i64: Long, |value| *value, |raw| raw, value.to_string();
    f32: Word, |value| value.to_bits(), |raw| f32::from_bits(raw), value.to_string();
    String: Text, |value| value.clone(), |raw| raw, format!("{value:?}");
    Vec<i32>: Words, |value| bytemuck::cast_slice(value).to_vec(), |raw| bytemuck::cast_vec(raw), format!("[{}]", join(value, ","));
    Vec<f32>: Words, |value| bytemuck::cast_slice(value).to_vec(), |raw| bytemuck::cast_vec(raw), format!("[{}]", join(value, ","));
    Subgraph: Graph, |value| value.clone(), |raw| raw, format!("(\n{})", join(value.to_string().lines().map(|line| format!("  {line}\n")), ""));
    Vec<u8>: Words, |value| value.iter().map(|&byte| byte.into()).collect(), |raw| raw.iter().map(|&word| word as u8).collect(), join(value.iter().map(|byte| format!("{byte:02x}")), "");
    DType: Byte, |value| value.tflite_code(), |raw| DType::from_tflite_code(raw).context("unknown dtype")?, value.to_string();
}

macro_rules! option_enum {
    ($(#[$doc:meta])* $name:ident { $first:ident $first_text:literal, $($variant:ident = $code:literal $text:literal),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name { #[default] $first = 0, $($variant = $code),* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self { Self::$first => $first_text, $(Self::$variant => $text),* })
            }
        }

        option_values! {
            $name: Byte, |value| *value as u8, |raw| match raw {
                0 => Self::$first,
                $($code => Self::$variant,)*
                _ => bail!("{raw} is not a known {}", stringify!($name)),
            }, value.to_string();
        }
    };
}

option_enum!(Padding { Same "SAME", Valid = 1 "VALID" });
option_enum!(Mirror { Reflect "REFLECT", Symmetric = 1 "SYMMETRIC" });
option_enum! {
    /// Only recurrent operators apply `Tanh`; the others ignore it.
    Activation { None "NONE", Relu = 1 "RELU", ReluN1To1 = 2 "RELU_N1_TO_1", Relu6 = 3 "RELU6", Tanh = 4 "TANH" }
}

impl Padding {
    pub fn edges(self) -> Edges {
        match self {
            Self::Same => Edges::Same,
            Self::Valid => Edges::VALID,
        }
    }
}

impl Activation {
    /// The range that it clamps to.
    pub fn bounds(self) -> Option<(f32, f32)> {
        match self {
            Self::None | Self::Tanh => None,
            Self::Relu => Some((0.0, f32::INFINITY)),
            Self::ReluN1To1 => Some((-1.0, 1.0)),
            Self::Relu6 => Some((0.0, 6.0)),
        }
    }

    pub fn apply(self, x: Tensor) -> Result<Tensor> {
        match self.bounds() {
            Some((low, high)) => kernels::unary(Unary::Clamp(low, high), &x),
            None => Ok(x),
        }
    }
}
