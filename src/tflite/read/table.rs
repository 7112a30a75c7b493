//! Flatbuffer tables, with every offset checked as it is followed.

use std::cell::Cell;

use anyhow::{Context, Result};
use bytemuck::Pod;

use crate::diagnostic::Diagnostic;

const CUT_SHORT: &str = "an offset points outside the file, which is cut short or damaged";

/// Any number of offsets may lead to one table or vector, so a small file could unfold to any size. It may unfold to
/// this many times its own, or to `FREE_EXPANSION` bytes if that is more.
const MAX_EXPANSION_RATIO: usize = 32;
const FREE_EXPANSION: usize = 64 << 20;
/// About as much memory as what is read from one table takes.
const TABLE_COST: usize = 64;

/// A flatbuffer, and how much more may be copied out of it.
pub struct File<'a> {
    bytes: &'a [u8],
    allowance: Cell<usize>,
}

impl<'a> File<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: Cell::new(Self::limit(bytes)) }
    }

    fn limit(bytes: &[u8]) -> usize {
        FREE_EXPANSION.max(bytes.len() * MAX_EXPANSION_RATIO)
    }

    pub fn root(&'a self) -> Result<Table<'a>> {
        Table::behind(self, 0)
    }

    pub fn spend(&self, size: usize) -> Result<()> {
        let left = self.allowance.get().checked_sub(size).ok_or_else(|| {
            let message = format!("the file unfolds past {} bytes, the limit for its size", Self::limit(self.bytes));
            Diagnostic::new("too-large", message)
        })?;
        self.allowance.set(left);
        Ok(())
    }
}

fn read<T: Pod>(file: &[u8], at: usize) -> Result<T> {
    file.get(at..).and_then(|rest| rest.get(..size_of::<T>())).map(bytemuck::pod_read_unaligned).context(CUT_SHORT)
}

fn follow(file: &[u8], at: usize) -> Result<usize> {
    Ok(at + read::<u32>(file, at)? as usize)
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    file: &'a File<'a>,
    at: usize,
    /// The offset of each slot's field within the table, or 0.
    slots: &'a [[u8; 2]],
}

impl<'a> Table<'a> {
    /// The table that the offset at `at` points to.
    fn behind(file: &'a File<'a>, at: usize) -> Result<Self> {
        file.spend(TABLE_COST)?;
        let (bytes, at) = (file.bytes, follow(file.bytes, at)?);
        let vtable = at.checked_add_signed(-(read::<i32>(bytes, at)? as isize)).context(CUT_SHORT)?;
        let slots = bytes.get(vtable + 4..vtable + usize::from(read::<u16>(bytes, vtable)?)).context(CUT_SHORT)?;
        Ok(Self { file, at, slots: slots.as_chunks().0 })
    }

    pub fn slot_count(&self) -> u16 {
        self.slots.len() as u16
    }

    fn field(&self, slot: u16) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.slots.get(usize::from(slot))?);
        (offset != 0).then(|| self.at + usize::from(offset))
    }

    pub fn has(&self, slot: u16) -> bool {
        self.field(slot).is_some()
    }

    pub fn scalar<T: Pod>(&self, slot: u16, default: T) -> Result<T> {
        self.field(slot).map_or(Ok(default), |at| read(self.file.bytes, at))
    }

    pub fn table(&self, slot: u16) -> Result<Option<Table<'a>>> {
        self.field(slot).map(|at| Self::behind(self.file, at)).transpose()
    }

    /// The position and the bytes of a vector whose items take `width` bytes. A missing one is empty.
    fn vector(&self, slot: u16, width: usize) -> Result<(usize, &'a [u8])> {
        let file = self.file.bytes;
        let Some(field) = self.field(slot) else { return Ok((0, &file[..0])) };
        let at = follow(file, field)?;
        let bytes = file.get(at + 4..at + 4 + width * read::<u32>(file, at)? as usize);
        Ok((at + 4, bytes.context(CUT_SHORT)?))
    }

    /// Unlike [`Self::scalars`], these stay in the file and cost nothing.
    pub fn bytes(&self, slot: u16) -> Result<&'a [u8]> {
        Ok(self.vector(slot, 1)?.1)
    }

    pub fn text(&self, slot: u16) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.scalars(slot)?).into_owned())
    }

    pub fn scalars<T: Pod>(&self, slot: u16) -> Result<Vec<T>> {
        let bytes = self.vector(slot, size_of::<T>())?.1;
        self.file.spend(bytes.len())?;
        Ok(bytemuck::pod_collect_to_vec(bytes))
    }

    pub fn tables(&self, slot: u16) -> Result<Vec<Table<'a>>> {
        let (start, offsets) = self.vector(slot, 4)?;
        (start..start + offsets.len()).step_by(4).map(|at| Self::behind(self.file, at)).collect()
    }
}
