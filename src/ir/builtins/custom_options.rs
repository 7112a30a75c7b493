//! Reads the numbers in a custom operator's options, which are a FlexBuffer map. The library's reader panics on a
//! damaged one.

use std::ffi::CStr;

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const MAP: u8 = 9;
const BOOL: u8 = 26;

/// The option `name`, unless it is missing, damaged or no number.
pub fn number(options: &[u8], name: &str) -> Option<f64> {
    let &[.., root_type, root_width] = options else { return None };
    let unsigned = |at: usize, width: usize| {
        let bytes = options.get(at..)?.get(..width).filter(|_| matches!(width, 1 | 2 | 4 | 8))?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    let size = |at: usize, width: usize| usize::try_from(unsigned(at, width)?).ok();
    let target = |at: usize, width: usize| at.checked_sub(size(at, width)?);
    let root = options.len().checked_sub(2 + usize::from(root_width)).filter(|_| root_type >> 2 == MAP)?;
    let values = target(root, root_width.into())?;
    let width = 1 << (root_type & 3);
    // Before the values stand where the keys are, how wide each is, and their count. After them stand their types.
    let keys = target(values.checked_sub(3 * width)?, width)?;
    let key_width = size(values - 2 * width, width).filter(|&width| width <= 8)?;
    let count = size(values - width, width).filter(|&count| count <= options.len())?;
    let key = |nth: usize| CStr::from_bytes_until_nul(&options[target(keys + nth * key_width, key_width)?..]).ok();
    let nth = (0..count).find(|&nth| key(nth).is_some_and(|key| key.to_bytes() == name.as_bytes()))?;
    let bits = unsigned(values + nth * width, width)?;
    let spare = 64 - 8 * width;
    match (options.get(values + count * width + nth)? >> 2, width) {
        (INT, _) => Some(((bits << spare) as i64 >> spare) as f64),
        (UINT | BOOL, _) => Some(bits as f64),
        (FLOAT, 4) => Some(f32::from_bits(bits as u32).into()),
        (FLOAT, 8) => Some(f64::from_bits(bits)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::number;

    #[test]
    fn reads_what_the_library_writes_and_survives_any_damaged_byte() {
        for wide in [0.5, 0.1] {
            let mut builder = flexbuffers::Builder::default();
            let mut map = builder.start_map();
            map.push("int", -3);
            map.push("bool", true);
            map.push("float", wide);
            map.push("text", "1");
            map.end_map();
            let read = |options: &[u8]| ["int", "bool", "float", "text", "other"].map(|name| number(options, name));
            assert_eq!(read(builder.view()), [Some(-3.0), Some(1.0), Some(wide), None, None]);
            for at in 0..builder.view().len() {
                let mut damaged = builder.view().to_vec();
                for byte in 0..=255 {
                    damaged[at] = byte;
                    read(&damaged);
                }
            }
        }
    }
}
