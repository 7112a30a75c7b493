//! Mapped input files, and output files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use anyhow::Result;
use bytes::Bytes;

use crate::diagnostic::Diagnostic;

/// The contents of a file: mapped, or read if it is a pipe.
pub fn map(path: &Path) -> Result<Bytes> {
    File::open(path).and_then(|file| map_open(&file)).map_err(|error| {
        Diagnostic::new("unreadable-file", format!("cannot read the file: {error}")).in_file(path).into()
    })
}

pub fn map_open(mut file: &File) -> io::Result<Bytes> {
    if !file.metadata()?.is_file() {
        let mut contents = Vec::new();
        file.read_to_end(&mut contents)?;
        return Ok(contents.into());
    }
    // SAFETY: the mapping is only read. As with a compiler, inputs must not be rewritten during the run.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(file)? }))
}

/// Sets aside room for an empty file that will have `size` bytes. That halves the cost of writing them, and shows a
/// full disk at once.
pub fn reserve(file: &File, size: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if let Err(full @ rustix::io::Errno::NOSPC) =
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size)
    {
        return Err(full.into());
    }
    file.set_len(size)
}

/// Where a path leads, whether or not a file is there yet.
pub fn resolved(path: &Path) -> PathBuf {
    let by_folder = |_| {
        let whole = std::path::absolute(path)?;
        Ok(whole.parent().unwrap_or(&whole).canonicalize()?.join(whole.file_name().unwrap_or_default()))
    };
    path.canonicalize().or_else(by_folder).unwrap_or_else(|_: io::Error| path.to_owned())
}

/// A temporary file beside its destination. Dropping it, or an interruption, leaves the folder as it was.
pub struct PendingFile {
    file: File,
    /// Where the system allows, the file has no name until it is kept, so that not even SIGKILL leaves it behind.
    name: Option<TemporaryName>,
    destination: PathBuf,
}

impl PendingFile {
    pub fn create(path: &Path) -> Result<Self> {
        // Resolving a link keeps the link and replaces the file that it points to.
        let dangling = |_| fs::read_link(path).map(|target| folder_of(path).join(target));
        let destination = fs::canonicalize(path).or_else(dangling).unwrap_or_else(|_| path.to_owned());
        if destination.exists() && !destination.is_file() {
            let error = Diagnostic::new("unwritable-file", "the output is a folder or a device");
            return Err(error.in_file(path).help("give -o the name of a file").into());
        }
        if let Some(file) = unnamed::create(folder_of(&destination)) {
            return Ok(Self { file, name: None, destination });
        }
        // Opened as any new file is, so that the result has ordinary permissions.
        let open = |name: &Path| File::options().read(true).write(true).create_new(true).open(name);
        let (file, name) = TemporaryName::make(&destination, open).map_err(|error| write_error(path, error))?;
        Ok(Self { file, name: Some(name), destination })
    }

    pub fn holding(path: &Path, text: &str) -> Result<Self> {
        let pending = Self::create(path)?;
        pending.write(|mut out| out.write_all(text.as_bytes())).map(|()| pending)
    }

    /// One in the system's temporary folder, to be read back and not kept.
    pub fn scratch() -> Result<Self> {
        let destination = std::env::temp_dir();
        let file = tempfile::tempfile().map_err(|error| write_error(&destination, error))?;
        Ok(Self { file, name: None, destination })
    }

    /// Runs `write` on the temporary file, naming the destination if it fails.
    pub fn write<T>(&self, write: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        write(&self.file).map_err(|error| write_error(&self.destination, error))
    }

    /// What has been written so far.
    pub fn contents(&self) -> Result<Bytes> {
        self.write(map_open)
    }

    pub fn keep(self) -> Result<()> {
        let Self { file, name, destination } = self;
        if let Ok(earlier) = fs::metadata(&destination) {
            // Some file systems have no permissions to keep.
            file.set_permissions(earlier.permissions()).unwrap_or_default();
        }
        // A link cannot replace a file, so the way to the destination is by a name and a rename.
        let link = || Ok(TemporaryName::make(&destination, |name| unnamed::link(&file, name))?.1);
        let moved = name.map_or_else(link, Ok).and_then(|name: TemporaryName| fs::rename(&name.0, &destination));
        moved.map_err(|error| write_error(&destination, error))
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A name that is removed when it is dropped, and on SIGINT, SIGTERM and SIGHUP.
struct TemporaryName(PathBuf);

impl TemporaryName {
    fn make<T>(beside: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        const INTERRUPTED: i32 = 130;
        static WATCHING: Once = Once::new();
        let clean_up = || {
            let names = Self::all();
            names.iter().for_each(|name| fs::remove_file(name).unwrap_or_default());
            std::process::exit(INTERRUPTED);
        };
        // This fails if the caller handles or ignores those signals, which is then its business.
        WATCHING.call_once(|| ctrlc::try_set_handler(clean_up).unwrap_or_default());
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
mod unnamed {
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
mod unnamed {
    use super::*;

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn write_error(path: &Path, error: io::Error) -> anyhow::Error {
    let error = Diagnostic::new("unwritable-file", format!("cannot write the file: {error}")).in_file(path);
    error.help("check that its folder exists, is writable and has room").into()
}

#[cfg(all(test, unix))]
mod tests {
    use std::process::{Command, Stdio};
    use std::time::Duration;

    use super::*;

    /// Linux seldom needs a name, so tests of the binary do not reach this. It runs itself as the process to stop.
    #[test]
    fn a_signal_removes_a_named_temporary_file() {
        const FOLDER: &str = "TF2LITE_TEST_FOLDER";
        if let Some(folder) = std::env::var_os(FOLDER) {
            let _held = TemporaryName::make(&Path::new(&folder).join("out"), |name| File::create(name)).unwrap();
            Command::new("sh").args(["-c", "kill -TERM $PPID"]).status().unwrap();
            std::thread::sleep(Duration::from_secs(30));
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.arg("a_signal_removes_a_named_temporary_file").env(FOLDER, folder.path()).stdout(Stdio::null());
        assert_eq!(child.status().unwrap().code(), Some(130));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
