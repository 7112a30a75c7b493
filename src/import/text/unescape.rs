//! Strings as TensorFlow prints them, decoded 64 bytes at a time. In weights plain bytes and escapes alternate at
//! random, which defeats branch prediction, so this works on masks with one bit for each byte.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask8x64, u8x64};

const BLOCK: usize = 64;
/// An escape that starts in a block may end this far past it.
const OVERHANG: usize = 3;

/// Appends the bytes that `text` spells, and tells how much of it that took. It stops at `quote`, a line end, a rare
/// escape, or a block short of the end of the text.
pub fn common_run(text: &[u8], quote: u8, out: &mut Vec<u8>) -> usize {
    dispatch!(Level::new(), simd => by_blocks(simd, text, quote, out))
}

#[inline(always)]
fn by_blocks<S: Simd>(simd: S, text: &[u8], quote: u8, out: &mut Vec<u8>) -> usize {
    // `carried` marks the bytes that end the last escape of the block before.
    let (mut at, mut carried) = (0, 0u64);
    while let Some(block) = text[at..].first_chunk::<{ BLOCK + OVERHANG }>() {
        let first = u8x64::from_slice(simd, &block[..BLOCK]);
        let letter = u8x64::from_slice(simd, &block[1..=BLOCK]);
        let high = letter ^ b'0';
        let middle = u8x64::from_slice(simd, &block[2..BLOCK + 2]) ^ b'0';
        let low = u8x64::from_slice(simd, &block[3..]) ^ b'0';

        // What would be meant if a character started at each byte.
        let is_backslash = first.simd_eq(b'\\');
        let is_octal = (high & !3 | (middle | low) & !7).simd_eq(0);
        let mut escaped = is_octal.select(high << 6 | middle << 3 | low, letter);
        let mut is_common = is_octal | letter.simd_eq(b'\\') | letter.simd_eq(b'"') | letter.simd_eq(b'\'');
        for (name, control) in [(b'n', b'\n'), (b'r', b'\r'), (b't', b'\t')] {
            escaped = letter.simd_eq(name).select(u8x64::splat(simd, control), escaped);
            is_common |= letter.simd_eq(name);
        }
        let would_stop = first.simd_eq(quote) | first.simd_eq(b'\n') | is_backslash & !is_common;

        let escapes = every_other(is_backslash.to_bitmask() & !carried);
        let octals = u128::from(escapes & is_octal.to_bitmask());
        let inside = u128::from(carried) | u128::from(escapes) << 1 | octals << 2 | octals << 3;
        let starts = !(inside as u64);
        let stops = starts & would_stop.to_bitmask();
        let kept = starts & !stops & stops.wrapping_sub(1);

        let bytes = is_backslash.select(escaped, first).compress(mask8x64::from_bitmask(simd, kept));
        let length = out.len() + kept.count_ones() as usize;
        out.extend_from_slice(bytes.as_slice());
        out.truncate(length);
        if stops != 0 {
            return at + stops.trailing_zeros() as usize;
        }
        (at, carried) = (at + BLOCK, (inside >> BLOCK) as u64);
    }
    at + carried.count_ones() as usize
}

/// The first, third and so on of each run of set bits: of a run of backslashes, those that start an escape.
#[inline(always)]
fn every_other(bits: u64) -> u64 {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    // Adding one at the start of a run clears it.
    let in_odd_runs = bits & bits.wrapping_add(bits & !(bits << 1) & EVEN);
    in_odd_runs & !EVEN | bits & !in_odd_runs & EVEN
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each spelling with its byte. Backslashes and digits abound, so that runs of them straddle the blocks.
    const SPELLINGS: [(&str, u8); 10] = [
        (r"\\", b'\\'),
        (r"\\", b'\\'),
        (r"\377", 0xff),
        (r"\012", 0o12),
        (r"\n", b'\n'),
        (r"\t", b'\t'),
        ("\\\"", b'"'),
        ("'", b'\''),
        ("1", b'1'),
        ("n", b'n'),
    ];

    #[test]
    fn every_processor_stops_at_the_same_place() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..400 {
            let (text, bytes): (String, Vec<u8>) = (0..length).map(|_| SPELLINGS[random.usize(..10)]).unzip();
            let stop = ["\"", "\n", r"\x41", r"\400", r"\1 "][length % 5];
            let padded = format!("{text}{stop}{}", "\"".repeat(BLOCK + OVERHANG));
            for level in [Level::new(), Level::baseline()] {
                let mut out = Vec::new();
                let used = dispatch!(level, simd => by_blocks(simd, padded.as_bytes(), b'"', &mut out));
                assert_eq!((used, &out), (text.len(), &bytes), "{text}");
            }
        }
    }
}
