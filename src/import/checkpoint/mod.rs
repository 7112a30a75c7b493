//! TensorFlow's checkpoints: an index of named tensors, and data files that are mapped as they are needed.

mod slices;
mod table;
#[cfg(test)]
pub mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
pub use table::MAGIC;

use super::attr::{data_dtype, string_lengths, string_tensor};
use super::misspelling::suggesting;
use super::proto::{BundleEntry, BundleHeader, decode};
use super::storage::{Storage, expect_sparse_reads};
use crate::diagnostic::Diagnostic;
use crate::tensor::{DType, Tensor, shape_from};

/// As many bytes as make a checksum worth sharing between threads.
const CHECKSUM_PIECE: usize = 8 << 20;

pub struct Checkpoint<'a> {
    storage: &'a Storage,
    prefix: PathBuf,
    table: table::Table,
    shard_count: i32,
    shards: Mutex<FxHashMap<i32, Bytes>>,
}

/// The prefix of the checkpoint that the user means by a prefix, one of its files or its folder.
pub fn prefix_of(path: &Path) -> PathBuf {
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    if path.is_file() && (matches!(&*extension, "index" | "meta") || extension.starts_with("data-")) {
        return path.with_extension("");
    }
    let files = [path.to_owned(), path.join("variables")].into_iter().flat_map(|folder| folder.read_dir()).flatten();
    let indexes: Vec<PathBuf> =
        files.flatten().map(|file| file.path()).filter(|file| file.extension().is_some_and(|e| e == "index")).collect();
    match &indexes[..] {
        [only] if !suffixed(path, ".index").exists() => only.with_extension(""),
        _ => path.to_owned(),
    }
}

fn suffixed(prefix: &Path, suffix: &str) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// A checksum as checkpoints store it.
fn masked(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

fn checksum(data: &[u8]) -> u32 {
    if data.len() <= CHECKSUM_PIECE {
        return crc32c::crc32c(data);
    }
    let pieces = data.par_chunks(CHECKSUM_PIECE).map(|piece| (crc32c::crc32c(piece), piece.len()));
    pieces.reduce_with(|a, b| (crc32c::crc32c_combine(a.0, b.0, b.1), a.1 + b.1)).map_or(0, |whole| whole.0)
}

fn bad_checkpoint(error: anyhow::Error, file: &Path) -> anyhow::Error {
    Diagnostic::from_error("bad-checkpoint", error).in_file(file).help("copy or save the checkpoint again").into()
}

impl<'a> Checkpoint<'a> {
    pub fn open(prefix: &Path, storage: &'a Storage) -> Result<Self> {
        let index = suffixed(prefix, ".index");
        if !storage.has(&index) {
            let error = Diagnostic::new("missing-checkpoint", "the checkpoint's index is missing").in_file(&index);
            bail!(error.help(if storage.has(prefix) {
                "a checkpoint in one file has the format of TensorFlow 0.x; restore it and save it again"
            } else {
                "copy the model with its variables, or give their prefix, as in `--checkpoint run/model.ckpt-1000`"
            }));
        }
        let read = || {
            let table = table::read(&storage.read(&index)?)?;
            let header: BundleHeader = decode(table.get(&b""[..]).context("the checkpoint's index has no header")?)?;
            ensure!(header.endianness == 0, "the checkpoint was written on a big-endian machine");
            Ok(Self { storage, prefix: prefix.into(), table, shard_count: header.num_shards, shards: Mutex::default() })
        };
        read().map_err(|error| bad_checkpoint(error, &index))
    }

    pub fn has(&self, key: &[u8]) -> bool {
        self.table.contains_key(key)
    }

    /// The tensor `key`, or the slice of it that `spec` names.
    pub fn tensor(&self, key: &[u8], spec: &str) -> Result<Tensor> {
        let (name, index) = (String::from_utf8_lossy(key), || suffixed(&self.prefix, ".index"));
        let Some(entry) = self.table.get(key) else {
            let error = Diagnostic::new("missing-variable", format!("the checkpoint has no tensor `{name}`"));
            let error = suggesting(error, &name, self.table.keys().filter_map(|key| str::from_utf8(key).ok()));
            bail!(error.in_file(&index()).help("check that the checkpoint was saved from this graph"));
        };
        let tensor = decode(entry).and_then(|entry| self.gather(key, &entry, spec));
        tensor.map_err(|error| {
            let error = Diagnostic::from_error("bad-checkpoint", error).note(format!("while reading `{name}`"));
            bad_checkpoint(error.into(), &index())
        })
    }

    fn gather(&self, key: &[u8], entry: &BundleEntry, spec: &str) -> Result<Tensor> {
        let (dtype, shape) = type_of(entry)?;
        let (wanted, mut parts) = (slices::requested(spec, &shape)?, Vec::new());
        if entry.slices.is_empty() {
            parts.push((slices::requested("", &shape)?, self.stored(entry)?));
        }
        let mut seen = FxHashSet::default();
        for slice in &entry.slices {
            let (key, region) = slices::stored(key, slice, &shape)?;
            if slices::overlap(&region, &wanted).is_some() && seen.insert(region.clone()) {
                let part = self.stored(&decode(self.table.get(&key).context("one of its slices is missing")?)?)?;
                let fits = part.dtype() == dtype && part.shape() == slices::shape_of(&region);
                ensure!(fits, "one of its slices has the wrong type, {part}");
                parts.push((region, part));
            }
        }
        slices::assemble(dtype, &wanted, &parts)
    }

    /// The data that one entry points to, checked and not copied.
    fn stored(&self, entry: &BundleEntry) -> Result<Tensor> {
        let (dtype, shape) = type_of(entry)?;
        let path = || suffixed(&self.prefix, &format!(".data-{:05}-of-{:05}", entry.shard_id, self.shard_count));
        let read = || {
            const DAMAGED: &str = "the checkpoint's data is damaged: a checksum does not match";
            let shard = self.shard(entry.shard_id, path)?;
            let data = shard.get(usize::try_from(entry.offset)?..).and_then(|rest| rest.get(..entry.size as usize));
            let data = data.context("the checkpoint's data is cut short")?;
            if dtype != DType::Str {
                ensure!(self.storage.skips_checksums || masked(checksum(data)) == entry.crc32c, DAMAGED);
                return Tensor::from_bytes(dtype, &shape, shard.slice_ref(data));
            }
            let (lengths, rest) = string_lengths(data, shape.iter().product())?;
            let crc = crc32c::crc32c_append(checksum(bytemuck::cast_slice(&lengths)), rest);
            ensure!(masked(crc) == entry.crc32c, DAMAGED);
            // The lengths have a checksum of their own, which the entry's has covered.
            string_tensor(&shape, &lengths, rest.get(size_of::<u32>()..).context(DAMAGED)?)
        };
        read().map_err(|error| bad_checkpoint(error, &path()))
    }

    fn shard(&self, id: i32, path: impl Fn() -> PathBuf) -> Result<Bytes> {
        let mut shards = self.shards.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(shard) = shards.get(&id) {
            return Ok(shard.clone());
        }
        ensure!(self.storage.has(&path()), "this shard of the checkpoint is missing");
        let shard = self.storage.read(&path())?;
        if self.storage.skips_checksums {
            expect_sparse_reads(&shard);
        }
        Ok(shards.entry(id).or_insert(shard).clone())
    }
}

fn type_of(entry: &BundleEntry) -> Result<(DType, Vec<usize>)> {
    let sizes = entry.shape.as_ref().map_or(Some(Vec::new()), |shape| shape.sizes());
    Ok((data_dtype(entry.dtype)?, shape_from(&sizes.context("the tensor has no shape")?)?))
}
