//! The files in a zip, tar or gzipped tar archive, held to one set of limits.

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use flate2::bufread::GzDecoder;
use indexmap::IndexMap;
use zip::{CompressionMethod, ZipArchive};

use crate::diagnostic::Diagnostic;

/// An archive may expand to this many times its size, or to `FREE_EXPANSION` bytes if that is more.
const MAX_EXPANSION_RATIO: u64 = 100;
const FREE_EXPANSION: u64 = 256 << 20;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const TAR_BLOCK: u64 = 512;

pub struct Archive {
    /// The archive's own path, under which its members appear.
    root: PathBuf,
    bytes: Bytes,
    /// The sum of the sizes that the members state.
    expanded: u64,
    pub members: IndexMap<PathBuf, Member>,
}

#[derive(Clone)]
pub enum Member {
    Zipped(ZipArchive<Cursor<Bytes>>, usize),
    Unpacked(Bytes),
}

fn is_tar(bytes: &[u8]) -> bool {
    matches!(bytes.get(257..265), Some(b"ustar\x0000" | b"ustar  \0"))
}

fn is_gzipped_tar(bytes: &[u8]) -> bool {
    let mut header = [0; TAR_BLOCK as usize];
    bytes.starts_with(GZIP_MAGIC) && Gunzip::new(bytes).read_exact(&mut header).is_ok() && is_tar(&header)
}

impl Archive {
    /// `None` if `bytes` are not an archive.
    pub fn open(path: &Path, bytes: &Bytes) -> Result<Option<Self>> {
        let list = match bytes[..] {
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Self::list_zip,
            _ if is_tar(bytes) => Self::list_tar,
            _ if is_gzipped_tar(bytes) => Self::unpack_gzipped_tar,
            _ => return Ok(None),
        };
        let mut archive = Self { root: path.to_owned(), bytes: bytes.clone(), expanded: 0, members: IndexMap::new() };
        list(&mut archive).map_err(|error| match error.downcast::<Diagnostic>() {
            Ok(refusal) => refusal,
            Err(error) => Diagnostic::new("bad-model", format!("the archive is cut short or damaged: {error:#}"))
                .help("copy or download it again"),
        })?;
        Ok(Some(archive))
    }

    fn limit(&self) -> u64 {
        FREE_EXPANSION.max(self.bytes.len() as u64 * MAX_EXPANSION_RATIO)
    }

    fn check_expansion(&self, size: u64) -> Result<()> {
        let limit = self.limit();
        if size > limit {
            let message = format!("the archive expands to {size} bytes or more; the limit for its size is {limit}");
            bail!(Diagnostic::new("too-large", message).help("if you trust it, unpack it and convert the folder"));
        }
        Ok(())
    }

    /// The path of a member whose name and size are within the limits.
    fn admit(&mut self, name: &str, size: u64) -> Result<PathBuf> {
        let name = name.replace('\\', "/");
        if name.starts_with('/') || name.split('/').any(|part| part == ".." || part.ends_with(':')) {
            let error = Diagnostic::new("bad-model", format!("the archive names a path outside itself: `{name}`"));
            bail!(error.help("pack the model's folder by a relative path"));
        }
        self.expanded = self.expanded.saturating_add(size);
        self.check_expansion(self.expanded)?;
        Ok(self.root.join(name))
    }

    fn list_zip(&mut self) -> Result<()> {
        let mut zip = ZipArchive::new(Cursor::new(self.bytes.clone()))?;
        let shared = zip.clone();
        for at in 0..zip.len() {
            let entry = zip.by_index_raw(at)?;
            let path = self.admit(&entry.name()?, entry.size())?;
            if entry.is_file() {
                self.members.insert(path, Member::Zipped(shared.clone(), at));
            }
        }
        Ok(())
    }

    /// A member that is stored in one piece is not copied.
    fn list_tar(&mut self) -> Result<()> {
        let bytes = self.bytes.clone();
        for entry in tar::Archive::new(Cursor::new(&bytes)).entries_with_seek()? {
            self.add_from_tar(entry?, |entry| match entry.header().entry_type().is_gnu_sparse() {
                true => unpacked(entry.size(), entry),
                false => part_of(&bytes, entry.raw_file_position(), entry.size()),
            })?;
        }
        Ok(())
    }

    /// Gzip can only be read from its start, so every member is unpacked now.
    fn unpack_gzipped_tar(&mut self) -> Result<()> {
        let bytes = self.bytes.clone();
        // Headers and padding expand too, though no member counts them.
        let allowed = self.limit() + 1;
        let mut stream = Gunzip::new(&bytes).take(allowed);
        let mut unpack = || {
            for entry in tar::Archive::new(&mut stream).entries()? {
                self.add_from_tar(entry?, |entry| unpacked(entry.size(), entry))?;
            }
            // The checksum comes last.
            io::copy(&mut stream, &mut io::sink())?;
            Ok(())
        };
        let outcome = unpack();
        self.check_expansion(allowed - stream.limit()).and(outcome)
    }

    fn add_from_tar<R: Read>(
        &mut self,
        mut entry: tar::Entry<R>,
        contents: impl FnOnce(&mut tar::Entry<R>) -> Result<Bytes>,
    ) -> Result<()> {
        use tar::EntryType::{Continuous, GNUSparse, Link, Regular};
        let path = self.admit(&String::from_utf8_lossy(&entry.path_bytes()), entry.size())?;
        let member = match entry.header().entry_type() {
            Regular | Continuous | GNUSparse => Some(Member::Unpacked(contents(&mut entry)?)),
            Link => entry.link_name()?.and_then(|earlier| self.members.get(&self.root.join(earlier))).cloned(),
            _ => None,
        };
        self.members.extend(member.map(|member| (path, member)));
        Ok(())
    }

    /// A zip's stored member is not copied, and its checksum is checked only if asked.
    pub fn read(&self, member: &Member, checked: bool) -> Result<Bytes> {
        match member.clone() {
            Member::Unpacked(contents) => Ok(contents),
            Member::Zipped(mut zip, at) => {
                let mut entry = zip.by_index(at)?;
                let (CompressionMethod::Stored, Some(start)) = (entry.compression(), entry.data_start()) else {
                    return unpacked(entry.size(), entry);
                };
                if checked {
                    io::copy(&mut entry, &mut io::sink())?;
                }
                part_of(&self.bytes, start, entry.size())
            }
        }
    }
}

fn part_of(whole: &Bytes, start: u64, size: u64) -> Result<Bytes> {
    let size = usize::try_from(size)?;
    let part = whole.get(usize::try_from(start)?..).and_then(|rest| rest.get(..size));
    Ok(whole.slice_ref(part.context("a file ends early")?))
}

fn unpacked(size: u64, member: impl Read) -> Result<Bytes> {
    let mut contents = Vec::new();
    contents.try_reserve_exact(size.try_into()?)?;
    member.take(size + 1).read_to_end(&mut contents)?;
    ensure!(contents.len() as u64 == size, "a file does not have the size that the archive states");
    Ok(contents.into())
}

/// Reads gzip streams that follow one another. Unlike `MultiGzDecoder`, it allows the zeros that BSD's tar pads with.
struct Gunzip<'a>(GzDecoder<&'a [u8]>);

impl<'a> Gunzip<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self(GzDecoder::new(bytes))
    }
}

impl Read for Gunzip<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.0.read(buffer)?;
            let rest = *self.0.get_ref();
            if count > 0 || buffer.is_empty() || !rest.starts_with(GZIP_MAGIC) {
                return Ok(count);
            }
            *self = Self::new(rest);
        }
    }
}
