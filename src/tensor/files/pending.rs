//! Outputs that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread::{self, JoinHandle};

use anyhow::{Result, bail};
use bytes::Bytes;

use super::stream::Stream;
use super::temporary::{TemporaryName, unnamed};
use super::{folder_of, map_open};
use crate::diagnostic::Diagnostic;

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

/// A temporary file that stands for an output until it is kept. Dropping it leaves the destination as it was.
pub struct PendingFile {
    file: File,
    destination: PathBuf,
    route: Route,
    /// The thread that puts the data on the disk.
    syncing: OnceLock<JoinHandle<io::Result<()>>>,
}

/// How the file gets to its destination.
enum Route {
    /// It has no name until it is kept, so that not even SIGKILL leaves it behind.
    Link,
    Rename(TemporaryName),
    Copy(Stream),
    Nowhere,
}

impl PendingFile {
    /// `path` may also be `-`, a pipe or a device.
    pub fn create(path: &Path) -> Result<Self> {
        if let Some(stream) = Stream::at(path).map_err(|error| write_error(path, error))? {
            return Ok(Self { destination: path.to_owned(), route: Route::Copy(stream), ..Self::scratch()? });
        }
        // Resolving a link keeps the link and replaces the file that it points to.
        let dangling = |_| fs::read_link(path).map(|target| folder_of(path).join(target));
        let destination = fs::canonicalize(path).or_else(dangling).unwrap_or_else(|_| path.to_owned());
        if destination.is_dir() {
            let error = Diagnostic::new("unwritable-file", "the output is a folder");
            bail!(error.in_file(path).help("give -o the name of a file"));
        }
        if let Some(file) = unnamed::create(folder_of(&destination)) {
            return Ok(Self::new(file, destination, Route::Link));
        }
        // Opened as any new file is, so that the result has ordinary permissions.
        let open = |name: &Path| File::options().read(true).write(true).create_new(true).open(name);
        let (file, name) = TemporaryName::make(&destination, open).map_err(|error| write_error(path, error))?;
        Ok(Self::new(file, destination, Route::Rename(name)))
    }

    /// One in the system's temporary folder, to be read back and not kept.
    pub fn scratch() -> Result<Self> {
        let folder = std::env::temp_dir();
        let file = tempfile::tempfile().map_err(|error| write_error(&folder, error))?;
        Ok(Self::new(file, folder, Route::Nowhere))
    }

    fn new(file: File, destination: PathBuf, route: Route) -> Self {
        Self { file, destination, route, syncing: OnceLock::new() }
    }

    pub fn is_for_standard_output(&self) -> bool {
        matches!(self.route, Route::Copy(Stream::StandardOutput))
    }

    pub fn is_for_terminal(&self) -> bool {
        matches!(&self.route, Route::Copy(stream) if stream.is_terminal())
    }

    /// Runs `write` on the temporary file, naming the destination if it fails.
    pub fn write<T>(&self, write: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        write(&self.file).map_err(|error| write_error(&self.destination, error))
    }

    pub fn write_text(&self, text: &str) -> Result<()> {
        self.write(|mut out| out.write_all(text.as_bytes()))
    }

    /// What has been written so far.
    pub fn contents(&self) -> Result<Bytes> {
        self.write(map_open)
    }

    /// Says that all is written. If the file is to replace another, its data starts on its way to the disk.
    pub fn start_sync(&self) -> Result<()> {
        if matches!(self.route, Route::Link | Route::Rename(_)) && self.destination.exists() {
            let file = self.write(File::try_clone)?;
            let syncing = thread::Builder::new().spawn(move || file.sync_data())?;
            self.syncing.get_or_init(|| syncing);
        }
        Ok(())
    }

    pub fn keep(self) -> Result<()> {
        let destination = self.destination.clone();
        self.deliver().map_err(|error| write_error(&destination, error))
    }

    fn deliver(self) -> io::Result<()> {
        let Self { file, destination, route, syncing } = self;
        let name = match route {
            Route::Nowhere => return Ok(()),
            Route::Copy(stream) => return stream.send(&map_open(&file)?),
            Route::Rename(name) => Some(name),
            Route::Link => match unnamed::link(&file, &destination) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => None,
                linked => return linked,
            },
        };
        if let Ok(earlier) = fs::metadata(&destination) {
            // Some file systems have no permissions to keep.
            file.set_permissions(earlier.permissions()).unwrap_or_default();
            // A crash could otherwise leave the new name on the disk without its data, and so neither file.
            match syncing.into_inner() {
                Some(syncing) => syncing.join().expect("syncing does not panic")?,
                None => file.sync_data()?,
            }
        }
        // A link cannot replace a file, so the way to the destination is by a name and a rename.
        let name = match name {
            Some(name) => name,
            None => TemporaryName::make(&destination, |name| unnamed::link(&file, name))?.1,
        };
        fs::rename(&name.0, &destination)
    }
}

fn write_error(path: &Path, error: io::Error) -> anyhow::Error {
    let error = Diagnostic::new("unwritable-file", format!("cannot write the file: {error}")).in_file(path);
    error.help("check that its folder exists, is writable and has room").into()
}
