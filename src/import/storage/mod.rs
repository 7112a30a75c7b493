//! Where a model's files are: on disk, or in an archive.

mod archive;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use archive::{Archive, Member};
use bytes::Bytes;
use indexmap::IndexSet;

use crate::diagnostic::Diagnostic;
use crate::tensor::files;

/// Reads files and remembers which. An archive's entries appear under its path, as if it were a folder.
#[derive(Default)]
pub struct Storage {
    pub skips_checksums: bool,
    archive: Option<Archive>,
    files_read: Mutex<IndexSet<PathBuf>>,
}

impl Storage {
    /// If `bytes` are an archive, makes its entries readable under `path`, and lists them.
    pub fn mount(&mut self, path: &Path, bytes: &Bytes) -> Result<Option<Vec<&Path>>> {
        self.archive = Archive::open(path, bytes)?;
        Ok(self.archive.as_ref().map(|archive| archive.members.keys().map(PathBuf::as_path).collect()))
    }

    fn entry(&self, path: &Path) -> Option<(&Archive, &Member)> {
        self.archive.as_ref().and_then(|archive| Some((archive, archive.members.get(path)?)))
    }

    pub fn has(&self, path: &Path) -> bool {
        self.entry(path).is_some() || path.is_file()
    }

    pub fn read(&self, path: &Path) -> Result<Bytes> {
        if let Some((archive, member)) = self.entry(path) {
            // Checkpoints carry checksums of their own, which are checked for just the tensors that are used.
            let checked = path.file_stem().is_some_and(|stem| stem != "variables");
            let unreadable = |error| Diagnostic::new("unreadable-file", format!("cannot unpack the file: {error:#}"));
            let contents = archive.read(member, checked).map_err(|error| unreadable(error).in_file(path))?;
            files::refuse_lfs_pointer(&contents).map_err(|error| Diagnostic::from_error("", error).in_file(path))?;
            return Ok(contents);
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
