//! Where a model's files are: on disk, or in a zip archive.

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};
use zip::{CompressionMethod, ZipArchive};

use crate::diagnostic::Diagnostic;
use crate::tensor::files;

/// An archive may expand to this many times its size, or to `FREE_EXPANSION` bytes if that is more.
const MAX_EXPANSION_RATIO: u64 = 100;
const FREE_EXPANSION: u64 = 256 << 20;

/// Reads files and remembers which. An archive's entries appear under its path, as if it were a folder.
#[derive(Default)]
pub struct Storage {
    pub skips_checksums: bool,
    archive: Option<Archive>,
    files_read: Mutex<IndexSet<PathBuf>>,
}

struct Archive {
    bytes: Bytes,
    zip: ZipArchive<Cursor<Bytes>>,
    entries: IndexMap<PathBuf, usize>,
}

impl Storage {
    /// Makes the entries of the archive `bytes` readable under `path`, and lists them.
    pub fn mount(&mut self, path: &Path, bytes: Bytes) -> Result<Vec<&Path>> {
        let mut zip = ZipArchive::new(Cursor::new(bytes.clone())).context("the zip archive is cut short or damaged")?;
        let (mut entries, mut expanded) = (IndexMap::new(), 0u64);
        for at in 0..zip.len() {
            let entry = zip.by_index_raw(at).context("the zip archive is damaged")?;
            let name = entry.name()?.replace('\\', "/");
            let escapes = name.starts_with('/') || name.split('/').any(|part| part == ".." || part.ends_with(':'));
            ensure!(!escapes, "the zip archive names a path outside itself: `{name}`");
            expanded = expanded.saturating_add(entry.size());
            entries.insert(path.join(name), at);
        }
        let limit = FREE_EXPANSION.max(bytes.len() as u64 * MAX_EXPANSION_RATIO);
        if expanded > limit {
            let message = format!("the zip archive expands to {expanded} bytes; the limit for its size is {limit}");
            bail!(Diagnostic::new("too-large", message).help("if you trust it, unpack it and convert the folder"));
        }
        Ok(self.archive.insert(Archive { bytes, zip, entries }).entries.keys().map(PathBuf::as_path).collect())
    }

    fn entry(&self, path: &Path) -> Option<(&Archive, usize)> {
        self.archive.as_ref().and_then(|archive| Some((archive, *archive.entries.get(path)?)))
    }

    pub fn has(&self, path: &Path) -> bool {
        self.entry(path).is_some() || path.is_file()
    }

    pub fn read(&self, path: &Path) -> Result<Bytes> {
        if let Some((archive, at)) = self.entry(path) {
            // Checkpoints carry checksums of their own, which are checked for just the tensors that are used.
            let checked = path.file_stem().is_some_and(|stem| stem != "variables");
            let unreadable = |error| Diagnostic::new("unreadable-file", format!("cannot unpack the file: {error:#}"));
            return archive.read(at, checked).map_err(|error| unreadable(error).in_file(path).into());
        }
        let bytes = files::map(path)?;
        self.files_read.lock().unwrap_or_else(PoisonError::into_inner).insert(path.to_owned());
        Ok(bytes)
    }

    /// Reads a file that a model names. Neither the path nor a link may lead out of `folder`.
    pub fn read_inside(&self, folder: &Path, path: &Path) -> Result<Bytes> {
        let file = folder.join(path);
        let resolved = || Some((file.canonicalize().ok()?, folder.join(".").canonicalize().ok()?));
        let is_inside = match self.entry(&file) {
            Some(_) => file.starts_with(folder),
            None => resolved().is_some_and(|(file, folder)| file.starts_with(folder) && file.is_file()),
        };
        let message = format!("the model names `{}`, which is not a file inside its own folder", path.display());
        ensure!(
            is_inside,
            Diagnostic::new("bad-asset", message).help("export a SavedModel that has the file in `assets`")
        );
        self.read(&file)
    }

    pub fn files_read(&self) -> Vec<PathBuf> {
        self.files_read.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}

/// Tells the system that little of a mapped file will be read. It would otherwise read far ahead of each page.
pub fn expect_sparse_reads(file: &[u8]) {
    // SAFETY: this advice changes no contents.
    #[cfg(target_os = "linux")]
    let _ = unsafe { rustix::mm::madvise(file.as_ptr().cast_mut().cast(), file.len(), rustix::mm::Advice::Random) };
    #[cfg(not(target_os = "linux"))]
    let _ = file;
}

impl Archive {
    /// A stored entry is not copied, and its checksum is checked only if asked.
    fn read(&self, at: usize, checked: bool) -> Result<Bytes> {
        let mut zip = self.zip.clone();
        let mut entry = zip.by_index(at)?;
        let size = usize::try_from(entry.size())?;
        if let (CompressionMethod::Stored, Some(start)) = (entry.compression(), entry.data_start()) {
            if checked {
                io::copy(&mut entry, &mut io::sink())?;
            }
            let stored = self.bytes.get(usize::try_from(start)?..).and_then(|rest| rest.get(..size));
            return Ok(self.bytes.slice_ref(stored.context("it is cut short")?));
        }
        let mut contents = Vec::new();
        contents.try_reserve_exact(size)?;
        entry.take(size as u64 + 1).read_to_end(&mut contents)?;
        ensure!(contents.len() == size, "it does not have the size that the archive states");
        Ok(contents.into())
    }
}
