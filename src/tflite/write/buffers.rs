//! The constants' bytes. They follow the flatbuffer, so each goes from its source to its place in one move.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::ir::Constant;
use crate::tensor::{DType, StringId, Tensor, files};

const ALIGNMENT: u64 = 16;
/// A vector's length stands just before its aligned data.
const LENGTH_BYTES: u64 = 4;
/// The system caches each aligned write in one piece, so long ones are quicker to make and to map. Longer ones than
/// this need whole stretches of free memory, which a virtual machine may first have to get back from its host.
const WRITE: usize = 256 << 10;
/// What one thread puts together at a time.
const BLOCK: u64 = 2 << 20;
/// A block grows up to this to hold several bands of a very wide matrix.
const LARGEST_BLOCK: u64 = 8 * BLOCK;
/// A flatbuffer ends at 2 GiB. This leaves room for its tables.
const MOST_BYTES_INSIDE: u64 = (1 << 31) - (1 << 27);

/// A constant's elements, whatever its shape.
struct Contents(Constant);

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        self.0.same_elements(&other.0)
    }
}

impl Eq for Contents {}

impl Hash for Contents {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.fingerprint().hash(state);
    }
}

impl Contents {
    fn size(&self) -> u64 {
        (self.0.len() * self.0.dtype().width()) as u64
    }
}

/// Buffers from number 1 on, each stored once.
#[derive(Default)]
pub struct Buffers(IndexSet<Contents, FxBuildHasher>);

/// A finished flatbuffer, and where it holds the position of each buffer.
pub struct Head {
    pub bytes: Vec<u8>,
    pub position_fields: Vec<usize>,
}

/// The count, then the offset of each string and of the end, then the text.
fn string_bytes(strings: &Tensor) -> Tensor {
    let texts: Vec<_> = strings.values::<StringId>().iter().flat_map(|ids| ids.iter()).map(|id| id.text()).collect();
    let mut words = vec![texts.len() as u32, 4 * (texts.len() as u32 + 2)];
    texts.iter().for_each(|text| words.push(words[words.len() - 1].wrapping_add(text.len() as u32)));
    Tensor::vector([bytemuck::cast_slice(&words), &texts.concat()[..]].concat())
}

impl Buffers {
    /// The number of the buffer that holds `constant`.
    pub fn add(&mut self, constant: &Constant) -> u32 {
        let stored =
            if constant.dtype() == DType::Str { string_bytes(constant.tensor()).into() } else { constant.clone() };
        self.0.insert_full(Contents(stored)).0 as u32 + 1
    }

    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(Contents::size)
    }

    /// Whether the buffers are too large to be vectors of the flatbuffer, and must be given by file offset.
    pub fn lie_outside(&self) -> bool {
        self.sizes().map(|size| size + 2 * ALIGNMENT).sum::<u64>() > MOST_BYTES_INSIDE
    }

    /// Tells `head` where each buffer lies and writes everything. Returns the file's size.
    pub fn write_after(&self, mut head: Head, out: &File) -> io::Result<u64> {
        let (outside, mut end) = (self.lie_outside(), head.bytes.len() as u64);
        let mut placed = Vec::new();
        for (contents, &field) in self.0.iter().zip(&head.position_fields) {
            let start = (end + LENGTH_BYTES).next_multiple_of(ALIGNMENT);
            match outside {
                true => head.bytes[field..][..8].copy_from_slice(&start.to_le_bytes()),
                false => {
                    let distance = (start - LENGTH_BYTES - field as u64) as u32;
                    head.bytes[field..][..4].copy_from_slice(&distance.to_le_bytes());
                }
            }
            end = start + contents.size();
            placed.push((start..end, &contents.0));
        }
        // XNNPACK reads up to this far past the end of a tensor.
        let layout = Layout { head: head.bytes, placed, size: end + ALIGNMENT };
        files::reserve(out, layout.size)?;
        let out = Mutex::new(out);
        let write = |bytes: &mut Vec<u8>, block: Range<u64>| {
            bytes.resize((block.end - block.start) as usize, 0);
            layout.fill(&block, bytes);
            let mut out = out.lock().unwrap_or_else(PoisonError::into_inner);
            out.seek(SeekFrom::Start(block.start))?;
            bytes.chunks(WRITE).try_for_each(|piece| out.write_all(piece))
        };
        match layout.size <= BLOCK {
            true => write(&mut Vec::new(), 0..layout.size)?,
            false => layout.blocks().par_bridge().try_for_each_init(Vec::new, write)?,
        }
        Ok(layout.size)
    }
}

/// The whole file: the flatbuffer, then each constant behind its length, with zeros between.
struct Layout<'a> {
    head: Vec<u8>,
    placed: Vec<(Range<u64>, &'a Constant)>,
    size: u64,
}

impl Layout<'_> {
    /// The constants that have some of their bytes, or their length, in `block`.
    fn within(&self, block: &Range<u64>) -> &[(Range<u64>, &Constant)] {
        let later = &self.placed[self.placed.partition_point(|(place, _)| place.end < block.start)..];
        &later[..later.partition_point(|(place, _)| place.start <= block.end)]
    }

    fn blocks(&self) -> impl Iterator<Item = Range<u64>> {
        let block_at = |start: u64| {
            let bands =
                self.within(&(start..start + BLOCK)).iter().map(|(_, own)| own.band_len() * own.dtype().width());
            let len = (4 * bands.max().unwrap_or(0) as u64).next_multiple_of(BLOCK).clamp(BLOCK, LARGEST_BLOCK);
            (start < self.size).then(|| start..self.size.min(start + len))
        };
        std::iter::successors(block_at(0), move |block| block_at(block.end))
    }

    /// Blocks and constants are both aligned, so no element and no length lies in two blocks.
    fn fill(&self, block: &Range<u64>, out: &mut [u8]) {
        let local = |position: u64| (position.clamp(block.start, block.end) - block.start) as usize;
        let mut filled = local(self.head.len() as u64);
        out[..filled].copy_from_slice(&self.head[self.head.len().min(block.start as usize)..][..filled]);
        for (place, constant) in self.within(block) {
            let (start, end) = (local(place.start), local(place.end));
            out[filled..start].fill(0);
            if let Some(length) = out[..start].last_chunk_mut() {
                *length = ((place.end - place.start) as u32).to_le_bytes();
            }
            let skipped = block.start.saturating_sub(place.start) as usize / constant.dtype().width();
            constant.copy_into(skipped, &mut out[start..end]);
            filled = end;
        }
        out[filled..].fill(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_are_whole_wherever_the_blocks_end() {
        let counting = |len: usize| Tensor::vector((0..len).map(|at| (at % 251 + 1) as u8).collect());
        let matrix = Tensor::new([700, 801], (0..700 * 801).map(|at| at as f32).collect());
        for short_of_a_block in [0, 4, 16, 20, 48] {
            let constants: [Constant; 4] = [
                counting(BLOCK as usize - 32 - short_of_a_block).into(),
                counting(0).into(),
                Constant::from(matrix.clone()).transposed(&[1, 0]),
                counting(5).into(),
            ];
            let (mut buffers, file) = (Buffers::default(), tempfile::tempfile().unwrap());
            constants.iter().for_each(|constant| _ = buffers.add(constant));
            let size = buffers.write_after(Head { bytes: vec![0; 16], position_fields: vec![0, 4, 8, 12] }, &file);
            let bytes = files::map_open(&file).unwrap();
            assert_eq!(size.unwrap(), bytes.len() as u64);
            let word = |at: usize| bytemuck::pod_read_unaligned::<u32>(&bytes[at..][..4]) as usize;
            let mut end = 16;
            for (field, constant) in (0..).step_by(4).zip(&constants) {
                let vector = field + word(field);
                assert!(bytes[end..vector].iter().all(|&byte| byte == 0));
                end = vector + 4 + word(vector);
                assert!(bytes[vector + 4..end] == constant.tensor().bytes()[..]);
            }
            assert_eq!(bytes[end..], [0; ALIGNMENT as usize]);
        }
    }
}
