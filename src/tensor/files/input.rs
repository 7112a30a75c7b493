//! Reads files and pipes, and notices a file that changes while it is in use.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::is_standard_stream;
use crate::diagnostic::Diagnostic;

/// What has been read since [`watch_inputs`].
#[derive(Default)]
struct Log {
    /// Each file as it was before it was mapped.
    mapped: Vec<(PathBuf, Metadata)>,
    /// A pipe gives its contents only once.
    piped: FxHashMap<PathBuf, Bytes>,
}

fn log() -> MutexGuard<'static, Option<Log>> {
    static LOG: Mutex<Option<Log>> = Mutex::new(None);
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a run. From here on a pipe may be read again, and [`check_inputs`] knows the files that were mapped.
pub fn watch_inputs() {
    *log() = Some(Log::default());
}

/// Fails if a file has been written to since it was mapped. Whatever was computed from it then means nothing.
pub fn check_inputs() -> Result<()> {
    let log = log();
    let mut mapped = log.iter().flat_map(|log| &log.mapped);
    let Some((path, _)) = mapped.find(|(path, then)| fs::metadata(path).is_ok_and(|now| was_written(then, &now)))
    else {
        return Ok(());
    };
    let error = Diagnostic::new("input-changed", "the file changed while it was being read").in_file(path);
    Err(error.help("wait for the program that writes it, and run the command again").into())
}

/// Another file that has taken the name leaves the mapped one as it was.
#[cfg(unix)]
fn was_written(then: &Metadata, now: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |file: &Metadata| (file.dev(), file.ino());
    let version = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec());
    identity(then) == identity(now) && version(then) != version(now)
}

#[cfg(not(unix))]
fn was_written(then: &Metadata, now: &Metadata) -> bool {
    then.len() != now.len() || then.modified().ok() != now.modified().ok()
}

/// The contents of a file: mapped, or read if it is a pipe or `-`.
pub fn map(path: &Path) -> Result<Bytes> {
    let unreadable = |error| Diagnostic::new("unreadable-file", format!("cannot read the file: {error}")).in_file(path);
    let contents = contents_of(path).map_err(unreadable)?;
    refuse_lfs_pointer(&contents).map_err(|error| Diagnostic::from_error("", error).in_file(path))?;
    Ok(contents)
}

fn contents_of(path: &Path) -> io::Result<Bytes> {
    if let Some(contents) = log().as_ref().and_then(|log| log.piped.get(path)) {
        return Ok(contents.clone());
    }
    if is_standard_stream(path) {
        return drain(io::stdin(), path);
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return drain(file, path);
    }
    if let Some(log) = log().as_mut() {
        log.mapped.push((path.to_owned(), metadata));
    }
    map_open(&file)
}

fn drain(mut pipe: impl Read, path: &Path) -> io::Result<Bytes> {
    let mut contents = Vec::new();
    pipe.read_to_end(&mut contents)?;
    let contents = Bytes::from(contents);
    if let Some(log) = log().as_mut() {
        log.piped.insert(path.to_owned(), contents.clone());
    }
    Ok(contents)
}

pub fn map_open(file: &File) -> io::Result<Bytes> {
    // SAFETY: the mapping is only read, and no result is kept if `check_inputs` finds that its file has changed.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(file)? }))
}

/// Refuses the small text file that Git leaves in place of one that it has not downloaded.
pub fn refuse_lfs_pointer(bytes: &[u8]) -> Result<()> {
    const LONGEST_POINTER: usize = 1024;
    let text = || bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    if bytes.len() <= LONGEST_POINTER && text().starts_with(b"version https://git-lfs") {
        let error = Diagnostic::new("lfs-pointer", "this is a Git LFS pointer, not the file itself");
        bail!(error.help("download it with `git lfs pull`"));
    }
    Ok(())
}
