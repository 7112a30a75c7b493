//! The numbers and sections that MLIR bytecode is made of.

use anyhow::{Context, Result, ensure};

const CUT_SHORT: &str = "the bytecode ends too early";

#[derive(Clone, Copy, Default)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    /// The address of the module's first byte, which alignments count from.
    origin: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(module: &'a [u8]) -> Self {
        Self { rest: module, origin: module.as_ptr().addr() }
    }

    pub fn rest(self) -> &'a [u8] {
        self.rest
    }

    pub fn take(&mut self, length: usize) -> Result<Self> {
        Ok(Self { rest: self.rest.split_off(..length).context(CUT_SHORT)?, ..*self })
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.rest.split_off_first().copied().context(CUT_SHORT)
    }

    /// The trailing zeros of the first byte tell how many bytes follow it.
    pub fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.take(more as usize)?.rest.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        Ok(self.unsigned()?.try_into()?)
    }

    /// A number with a flag in its lowest bit. Without `has_flag` it is a plain number, and the flag is `otherwise`.
    pub fn flagged_if(&mut self, has_flag: bool, otherwise: bool) -> Result<(usize, bool)> {
        self.index().map(|both| if has_flag { (both >> 1, both & 1 == 1) } else { (both, otherwise) })
    }

    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.flagged_if(true, false)
    }

    /// A count, and that many items. Each takes at least a byte, so the file's size limits the list's.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.index()?;
        ensure!(count <= self.rest.len(), CUT_SHORT);
        (0..count).map(|_| item(self)).collect()
    }

    /// A length, and that many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        self.index().and_then(|length| self.take(length))
    }

    /// A section's number and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let (id, length) = (self.byte()?, self.index()?);
        if id & IS_ALIGNED != 0 {
            let alignment = self.index()?;
            ensure!(alignment.is_power_of_two(), "a section has an alignment of {alignment}");
            self.take((self.rest.as_ptr().addr() - self.origin).wrapping_neg() % alignment)?;
        }
        Ok((id & !IS_ALIGNED, self.take(length)?))
    }
}

/// The item that an index in the file stands for. `kind` names it in the error.
pub fn entry<'a, T>(table: &'a [T], index: usize, kind: &str) -> Result<&'a T> {
    table.get(index).with_context(|| format!("the bytecode refers to {kind} {index}, but has only {}", table.len()))
}
