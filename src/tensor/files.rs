//! Mapped input files, and output files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytes::Bytes;
use tempfile::NamedTempFile;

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

/// A temporary file beside its destination. Dropping it leaves the destination as it was.
pub struct PendingFile {
    temporary: NamedTempFile,
    destination: PathBuf,
}

impl PendingFile {
    pub fn create(path: &Path) -> Result<Self> {
        // Resolving a link keeps the link and replaces the file that it points to.
        let destination = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if destination.exists() && !destination.is_file() {
            let error = Diagnostic::new("unwritable-file", "the output is a folder or a device");
            return Err(error.in_file(path).help("give -o the name of a file").into());
        }
        let folder = destination.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Opened as any new file is, so that the result has ordinary permissions.
        let open = |name: &Path| File::options().read(true).write(true).create_new(true).open(name);
        let temporary = tempfile::Builder::new().prefix(".tf2lite-").make_in(folder, open);
        Ok(Self { temporary: temporary.map_err(|error| write_error(path, error))?, destination })
    }

    /// Runs `write` on the temporary file, naming the destination if it fails.
    pub fn write<T>(&self, write: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        write(self.temporary.as_file()).map_err(|error| write_error(&self.destination, error))
    }

    /// What has been written so far.
    pub fn contents(&self) -> Result<Bytes> {
        self.write(map_open)
    }

    pub fn keep(self) -> Result<()> {
        self.temporary.persist(&self.destination).map_err(|error| write_error(&self.destination, error.error))?;
        Ok(())
    }
}

fn write_error(path: &Path, error: io::Error) -> anyhow::Error {
    let error = Diagnostic::new("unwritable-file", format!("cannot write the file: {error}")).in_file(path);
    error.help("check that its folder exists, is writable and has room").into()
}
