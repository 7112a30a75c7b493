//! The tables of a `.tflite` file, by the slot numbers of the fields that we read or write.

pub const FILE_IDENTIFIER: &str = "TFL3";
pub const FILE_VERSION: u32 = 3;
/// The greatest opcode that the old one-byte field holds.
pub const MOST_SMALL_OPCODE: i32 = 127;

macro_rules! tables {
    ($($table:ident { $($field:ident $slot:literal),* })*) => {$(
        pub mod $table {
            $(pub const $field: u16 = $slot;)*
        }
    )*};
}

tables! {
    model { VERSION 0, OPERATOR_CODES 1, SUBGRAPHS 2, DESCRIPTION 3, BUFFERS 4, METADATA 6, SIGNATURES 7 }
    operator_code { SMALL_OPCODE 0, CUSTOM_CODE 1, VERSION 2, OPCODE 3 }
    subgraph { TENSORS 0, INPUTS 1, OUTPUTS 2, OPERATORS 3, NAME 4 }
    tensor { SHAPE 0, TYPE 1, BUFFER 2, NAME 3, QUANTIZATION 4, IS_VARIABLE 5, SPARSITY 6, SHAPE_SIGNATURE 7, HAS_RANK 8 }
    quantization { SCALE 2, ZERO_POINT 3, DETAILS_TAG 4, AXIS 6 }
    operator { CODE_INDEX 0, INPUTS 1, OUTPUTS 2, OPTIONS_TAG 3, OPTIONS 4, CUSTOM_OPTIONS 5, INTERMEDIATES 8 }
    buffer { DATA 0, OFFSET 1, SIZE 2 }
    metadata { NAME 0, BUFFER 1 }
    signature { INPUTS 0, OUTPUTS 1, KEY 2, SUBGRAPH 4 }
    port { NAME 0, TENSOR 1 }
}
