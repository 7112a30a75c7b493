//! Outputs that are written to and never replaced: standard output, other open descriptors, pipes and devices.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use super::is_standard_stream;

pub enum Stream {
    StandardOutput,
    Open(File),
    #[cfg(unix)]
    Pipe(unix::NamedPipe),
}

impl Stream {
    /// `None` if `path` names a file or a folder, or nothing yet.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        if is_standard_stream(path) {
            return Ok(Some(Self::StandardOutput));
        }
        #[cfg(unix)]
        if let Some(number) = unix::descriptor_named_by(path) {
            return unix::inherited(number).map(Some);
        }
        Ok(match fs::metadata(path).map(|found| found.file_type()) {
            #[cfg(unix)]
            Ok(kind) if std::os::unix::fs::FileTypeExt::is_fifo(&kind) => Some(Self::Pipe(unix::NamedPipe::at(path))),
            Ok(kind) if !kind.is_file() && !kind.is_dir() => Some(Self::Open(File::options().write(true).open(path)?)),
            _ => None,
        })
    }

    pub fn is_terminal(&self) -> bool {
        match self {
            Self::StandardOutput => io::stdout().is_terminal(),
            Self::Open(file) => file.is_terminal(),
            #[cfg(unix)]
            Self::Pipe(_) => false,
        }
    }

    /// A reader that has gone away is no error.
    pub fn send(self, contents: &[u8]) -> io::Result<()> {
        let sent = match self {
            Self::StandardOutput => io::stdout().write_all(contents).and_then(|()| io::stdout().flush()),
            Self::Open(mut file) => file.write_all(contents),
            #[cfg(unix)]
            Self::Pipe(pipe) => pipe.open()?.write_all(contents),
        };
        sent.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
    }
}

#[cfg(unix)]
mod unix {
    use std::os::fd::{AsFd, BorrowedFd, RawFd};
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
    use std::path::PathBuf;

    use super::*;
    use crate::tensor::files::folder_of;

    /// The N of a path that is, or links to, `/dev/fd/N`.
    pub fn descriptor_named_by(path: &Path) -> Option<RawFd> {
        const MOST_LINKS: usize = 40;
        let target = |link: &PathBuf| Some(folder_of(link).join(link.read_link().ok()?));
        std::iter::successors(Some(path.to_owned()), target).take(MOST_LINKS).find_map(|step| {
            let number = step.file_name()?.to_str()?.parse().ok()?;
            (folder_of(&step).canonicalize().ok()? == fs::canonicalize("/dev/fd").ok()?).then_some(number)
        })
    }

    /// Opening the path afresh would lose the descriptor's position, and that it appends.
    pub fn inherited(number: RawFd) -> io::Result<Stream> {
        // SAFETY: this only asks. A descriptor of our own has FD_CLOEXEC, and one that is not open gives -1.
        if unsafe { libc::fcntl(number, libc::F_GETFD) } != 0 {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        let copy = |descriptor: BorrowedFd| descriptor.try_clone_to_owned().map(File::from);
        let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
        // SAFETY: it is open, and nothing closes a descriptor that the process inherited.
        let file = copy(unsafe { BorrowedFd::borrow_raw(number) })?;
        let is_standard = identity(&file)? == identity(&copy(io::stdout().as_fd())?)?;
        Ok(if is_standard { Stream::StandardOutput } else { Stream::Open(file) })
    }

    /// Opening one waits for a reader, who may first want to supply our input. So that is left to the end.
    pub struct NamedPipe {
        path: PathBuf,
        was_opened: bool,
    }

    impl NamedPipe {
        pub fn at(path: &Path) -> Self {
            Self { path: path.to_owned(), was_opened: false }
        }

        pub fn open(mut self) -> io::Result<File> {
            self.was_opened = true;
            File::options().write(true).open(&self.path)
        }
    }

    /// After a failure, a reader who is waiting gets an empty file.
    impl Drop for NamedPipe {
        fn drop(&mut self) {
            if !self.was_opened {
                drop(File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&self.path));
            }
        }
    }
}
