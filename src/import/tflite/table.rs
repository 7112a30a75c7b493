//! Flatbuffer tables, with every offset checked as it is followed.

use anyhow::{Context, Result};
use bytemuck::Pod;

const CUT_SHORT: &str = "an offset points outside the file, which is cut short or damaged";

fn read<T: Pod>(file: &[u8], at: usize) -> Result<T> {
    file.get(at..).and_then(|rest| rest.get(..size_of::<T>())).map(bytemuck::pod_read_unaligned).context(CUT_SHORT)
}

fn follow(file: &[u8], at: usize) -> Result<usize> {
    Ok(at + read::<u32>(file, at)? as usize)
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    file: &'a [u8],
    at: usize,
    /// The offset of each slot's field within the table, or 0.
    slots: &'a [[u8; 2]],
}

impl<'a> Table<'a> {
    /// The table that the offset at `at` points to. The root's is at 0.
    pub fn behind(file: &'a [u8], at: usize) -> Result<Self> {
        let at = follow(file, at)?;
        let vtable = at.checked_add_signed(-(read::<i32>(file, at)? as isize)).context(CUT_SHORT)?;
        let slots = file.get(vtable + 4..vtable + usize::from(read::<u16>(file, vtable)?)).context(CUT_SHORT)?;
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
        self.field(slot).map_or(Ok(default), |at| read(self.file, at))
    }

    pub fn table(&self, slot: u16) -> Result<Option<Table<'a>>> {
        self.field(slot).map(|at| Self::behind(self.file, at)).transpose()
    }

    /// The position and the bytes of a vector whose items take `width` bytes. A missing one is empty.
    fn vector(&self, slot: u16, width: usize) -> Result<(usize, &'a [u8])> {
        let Some(field) = self.field(slot) else { return Ok((0, &self.file[..0])) };
        let at = follow(self.file, field)?;
        let bytes = self.file.get(at + 4..at + 4 + width * read::<u32>(self.file, at)? as usize);
        Ok((at + 4, bytes.context(CUT_SHORT)?))
    }

    pub fn bytes(&self, slot: u16) -> Result<&'a [u8]> {
        Ok(self.vector(slot, 1)?.1)
    }

    pub fn text(&self, slot: u16) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes(slot)?).into_owned())
    }

    pub fn scalars<T: Pod>(&self, slot: u16) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(self.vector(slot, size_of::<T>())?.1))
    }

    pub fn tables(&self, slot: u16) -> Result<Vec<Table<'a>>> {
        let (start, offsets) = self.vector(slot, 4)?;
        (start..start + offsets.len()).step_by(4).map(|at| Self::behind(self.file, at)).collect()
    }
}
