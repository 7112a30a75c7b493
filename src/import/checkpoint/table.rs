//! The sorted table of keys and values in a checkpoint's index file.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use prost::encoding::decode_varint;
use rustc_hash::FxHashMap;

use super::masked;

pub const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const FOOTER_SIZE: usize = 48;
/// Keys share prefixes, so a small file could spell a great deal of them.
const MAX_KEY_BYTES: usize = 256 << 20;
/// More than Snappy can achieve.
const MAX_COMPRESSION_RATIO: usize = 32;
const CUT_SHORT: &str = "the checkpoint's index is cut short or damaged";

pub type Table = FxHashMap<Vec<u8>, Bytes>;

pub fn read(file: &Bytes) -> Result<Table> {
    ensure!(file.len() >= FOOTER_SIZE && file.ends_with(&MAGIC), CUT_SHORT);
    let mut footer = &file[file.len() - FOOTER_SIZE..];
    let (_filters, index) = (place(&mut footer)?, place(&mut footer)?);
    let (mut table, mut key_bytes, mut previous_end) = (Table::default(), 0, 0);
    for_each_entry(&block(file, index)?, |_, value| {
        let (offset, size) = place(&mut &value[..])?;
        ensure!(offset >= previous_end, CUT_SHORT);
        previous_end = offset.saturating_add(size);
        for_each_entry(&block(file, (offset, size))?, |key, value| {
            key_bytes += key.len();
            ensure!(key_bytes <= MAX_KEY_BYTES, "the checkpoint's keys are past the limit of {MAX_KEY_BYTES} bytes");
            table.insert(key.to_vec(), value);
            Ok(())
        })
    })?;
    Ok(table)
}

fn number(bytes: &mut &[u8]) -> Result<usize> {
    decode_varint(bytes).ok().and_then(|value| value.try_into().ok()).context(CUT_SHORT)
}

/// A block's offset and size.
fn place(bytes: &mut &[u8]) -> Result<(usize, usize)> {
    Ok((number(bytes)?, number(bytes)?))
}

/// A block's contents, checked and decompressed.
fn block(file: &Bytes, (offset, size): (usize, usize)) -> Result<Bytes> {
    let (contents, after) = file.get(offset..).and_then(|rest| rest.split_at_checked(size)).context(CUT_SHORT)?;
    let &[compression, ref checksum @ ..] = after.first_chunk::<5>().context(CUT_SHORT)?;
    let actual = masked(crc32c::crc32c_append(crc32c::crc32c(contents), &[compression]));
    ensure!(actual == u32::from_le_bytes(*checksum), "the checkpoint's index is damaged: a checksum does not match");
    match compression {
        0 => Ok(file.slice_ref(contents)),
        1 => {
            ensure!(snap::raw::decompress_len(contents).is_ok_and(|n| n / MAX_COMPRESSION_RATIO <= size), CUT_SHORT);
            Ok(snap::raw::Decoder::new().decompress_vec(contents).context(CUT_SHORT)?.into())
        }
        _ => bail!("the checkpoint's index is compressed by an unknown method, number {compression}"),
    }
}

fn for_each_entry(block: &Bytes, mut visit: impl FnMut(&[u8], Bytes) -> Result<()>) -> Result<()> {
    let (rest, restarts) = block.split_last_chunk().context(CUT_SHORT)?;
    let end = rest.len().checked_sub((u32::from_le_bytes(*restarts) as usize).saturating_mul(4));
    let (mut entries, mut key) = (&rest[..end.context(CUT_SHORT)?], Vec::new());
    while !entries.is_empty() {
        let (shared, unshared, size) = (number(&mut entries)?, number(&mut entries)?, number(&mut entries)?);
        ensure!(shared <= key.len(), CUT_SHORT);
        key.truncate(shared);
        key.extend(entries.split_off(..unshared).context(CUT_SHORT)?);
        visit(&key, block.slice_ref(entries.split_off(..size).context(CUT_SHORT)?))?;
    }
    Ok(())
}
