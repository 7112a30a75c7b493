//! Reads a dump back, as far as comparing needs. Line ends, blank lines, indentation and comments do not count.

use std::path::Path;

use anyhow::{Result, bail};

use super::weights::Weight;
use super::{Aspect, Dump, END, Entry, HEADER, VERSION};
use crate::diagnostic::{Diagnostic, join};

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub fn is_dump(bytes: &[u8]) -> bool {
    let mut lines = without_mark(bytes).split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with(b"#"));
    first.is_some_and(|line| line.starts_with(HEADER.as_bytes()))
}

pub fn parse(bytes: &[u8], path: &Path) -> Result<Dump> {
    const AGAIN: &str = "write it again with `tf2lite dump`";
    let whole = String::from_utf8_lossy(without_mark(bytes));
    let (mut entries, mut has_header, mut has_ended) = (Vec::<Entry>::new(), false, false);
    for (at, line) in whole.lines().flat_map(|line| line.split('\r')).enumerate() {
        let fault = |message: &str| {
            let file = Some(format!("{}:{}", path.display(), at + 1));
            Diagnostic { file, ..Diagnostic::new("bad-dump", message).excerpt(line.trim()) }
        };
        let (text, comment) = line.split_once('#').unwrap_or((line, ""));
        let (depth, text) = ((text.len() - text.trim_start().len()) / 2, text.trim().to_owned());
        match entries.last_mut() {
            _ if text.is_empty() => {}
            _ if has_ended => bail!(fault("the dump goes on after its end").help(AGAIN)),
            _ if !has_header => match text.strip_prefix(HEADER).and_then(|version| version.trim().parse().ok()) {
                Some(1..=VERSION) => has_header = true,
                _ => {
                    let error = fault(&format!("this release reads dumps of version {}", join(1..=VERSION, " or ")));
                    bail!(error.help(format!("upgrade tf2lite, or {AGAIN}")))
                }
            },
            _ if text == END => has_ended = true,
            Some(entry) if Weight::is_line(&text) => entry.weights.push(Weight { text, contents: None }),
            _ if Aspect::of(&text).is_some() => {
                entries.push(Entry { depth, text, comment: comment.trim().into(), ..Entry::default() });
            }
            _ => bail!(fault("this is not a line of a dump").help(AGAIN)),
        }
    }
    if !has_ended {
        bail!(Diagnostic::new("bad-dump", "the dump is cut short: it has no `end`").in_file(path).help(AGAIN));
    }
    Ok(Dump { entries, is_parsed: true })
}
