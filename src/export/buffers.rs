//! The constants' bytes. They follow the flatbuffer, so each goes from its source to its place in one move.

use std::hash::{Hash, Hasher};
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::ir::Constant;
use crate::tensor::{DType, StringId, Tensor};

const ALIGNMENT: u64 = 16;
/// A piece of this size stays in cache between its transposition and its write.
const PIECE_BYTES: usize = 1 << 19;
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

/// Bytes to be written at one place.
enum Job<'a> {
    /// The flatbuffer, length prefixes and small constants, gathered.
    Ready(u64, Vec<u8>),
    Piece(u64, &'a Constant, Range<usize>),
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
    pub fn write_after(&self, mut head: Head, out: impl Write + Seek + Send) -> io::Result<u64> {
        let (outside, mut end) = (self.lie_outside(), head.bytes.len() as u64);
        let mut starts = Vec::new();
        for (size, &field) in self.sizes().zip(&head.position_fields) {
            // A vector's length stands just before its aligned data.
            let start = (end + 4).next_multiple_of(ALIGNMENT);
            match outside {
                true => head.bytes[field..][..8].copy_from_slice(&start.to_le_bytes()),
                false => head.bytes[field..][..4].copy_from_slice(&((start - 4 - field as u64) as u32).to_le_bytes()),
            }
            starts.push(start);
            end = start + size;
        }
        let jobs = self.jobs(head.bytes, &starts);
        let out = Mutex::new(out);
        // Taken in order, so that the file grows from its front.
        jobs.iter().par_bridge().try_for_each_init(Vec::new, |scratch, job| {
            let (position, bytes) = match job {
                Job::Ready(position, bytes) => (*position, &bytes[..]),
                Job::Piece(position, constant, range) => (*position, constant.piece(range.clone(), scratch)),
            };
            let mut out = out.lock().unwrap_or_else(PoisonError::into_inner);
            out.seek(SeekFrom::Start(position))?;
            out.write_all(bytes)
        })?;
        Ok(end + ALIGNMENT)
    }

    fn jobs(&self, head: Vec<u8>, starts: &[u64]) -> Vec<Job<'_>> {
        let (mut jobs, mut position, mut gathered) = (Vec::new(), 0, head);
        for (contents, &start) in self.0.iter().zip(starts) {
            gathered.resize((start - 4 - position) as usize, 0);
            gathered.extend((contents.size() as u32).to_le_bytes());
            let (constant, width) = (&contents.0, contents.0.dtype().width());
            if contents.size() < 1 << 14 {
                gathered.extend_from_slice(constant.tensor().bytes());
                continue;
            }
            jobs.push(Job::Ready(position, std::mem::take(&mut gathered)));
            let pieces = constant.pieces(PIECE_BYTES);
            jobs.extend(pieces.map(|range| Job::Piece(start + (range.start * width) as u64, constant, range)));
            position = start + contents.size();
        }
        // XNNPACK reads up to this far past the end of a tensor.
        gathered.extend([0; ALIGNMENT as usize]);
        jobs.push(Job::Ready(position, gathered));
        jobs
    }
}
