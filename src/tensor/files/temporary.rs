//! Temporary files beside their destinations: with no name where the system allows, else with one that is removed.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};

use super::folder_of;

static PREPARATION: OnceLock<fn()> = OnceLock::new();

/// Lets a program start to watch for signals only once there is something to remove. Most runs never need to.
pub fn before_first_temporary_name(prepare: fn()) {
    PREPARATION.get_or_init(|| prepare);
}

/// For a program that is about to end without unwinding. No name is made while `end` runs.
pub fn with_temporary_names_removed(end: impl FnOnce()) {
    let names = TemporaryName::all();
    names.iter().for_each(|name| fs::remove_file(name).unwrap_or_default());
    end();
}

/// A name that is removed when it is dropped.
pub struct TemporaryName(pub(super) PathBuf);

impl TemporaryName {
    pub fn make<T>(beside: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        static PREPARED: Once = Once::new();
        if let Some(prepare) = PREPARATION.get() {
            PREPARED.call_once(prepare);
        }
        let mut names = Self::all();
        let (made, name) = tempfile::Builder::new().prefix(".tf2lite-").make_in(folder_of(beside), create)?.keep()?;
        Ok((made, Self(names.push_mut(name).clone())))
    }

    fn all() -> MutexGuard<'static, Vec<PathBuf>> {
        static NAMES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
        NAMES.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for TemporaryName {
    fn drop(&mut self) {
        fs::remove_file(&self.0).unwrap_or_default();
        Self::all().retain(|name| *name != self.0);
    }
}

#[cfg(target_os = "linux")]
pub mod unnamed {
    use std::fs::File;
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::*;

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }

    pub fn create(folder: &Path) -> Option<File> {
        let opened = rustix::fs::open(folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from(0o666));
        opened.ok().map(File::from).filter(|file| handle(file).exists())
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
pub mod unnamed {
    use std::fs::File;

    use super::*;

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
