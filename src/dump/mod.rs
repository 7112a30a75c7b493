//! A `.tflite` file as stable text, for golden files. Every later release must read what this one writes.

mod diff;
mod dot;
mod listing;
mod parse;
mod registers;
mod weights;

use std::fmt;
use std::path::Path;

use anyhow::Result;
pub use diff::Difference;
pub use dot::dot;
pub use parse::is_dump;
use weights::Weight;

use crate::diagnostic::Diagnostic;
use crate::import::tflite;
use crate::tensor::files;

const HEADER: &str = "tf2lite dump";
const VERSION: u32 = 1;
/// The last line, without which a dump that was cut short would pass for that of a smaller model.
const END: &str = "end";

pub struct Dump {
    entries: Vec<Entry>,
}

/// One line, with the weights listed under it.
struct Entry {
    depth: usize,
    text: String,
    /// Where in the model it comes from. Comparisons leave it out.
    comment: String,
    weights: Vec<Weight>,
}

/// What a line describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Aspect {
    Signature,
    Structure,
    /// What the file asks of the runtime, or tells it.
    Runtime,
}

impl Aspect {
    /// `None` if no line starts as `text` does.
    fn of(text: &str) -> Option<Self> {
        match text.split(' ').next()? {
            "signature" | "input" | "output" => Some(Self::Signature),
            "uses" | "metadata" => Some(Self::Runtime),
            "subgraph" | "takes" | "return" | "do" => Some(Self::Structure),
            word => word.starts_with('%').then_some(Self::Structure),
        }
    }
}

impl Dump {
    /// Reads a `.tflite` file or a dump.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = files::map(path)?;
        if is_dump(&bytes) {
            return parse::parse(&bytes, path);
        }
        if tflite::is_tflite(&bytes) {
            return Self::of(&bytes, &[]).map_err(|error| tflite::blame(error, path));
        }
        crate::import::refuse_lfs_pointer(&bytes).map_err(|error| Diagnostic::from_error("", error).in_file(path))?;
        let error = Diagnostic::new("not-a-dump", "this is neither a .tflite file nor a dump in UTF-8").in_file(path);
        Err(error.help("make one with `tf2lite convert MODEL` or `tf2lite dump MODEL -o FILE`").into())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mark = if self.comment.is_empty() { "" } else { "  # " };
        write!(f, "{:1$}{2}{mark}{3}", "", 2 * self.depth, self.text, self.comment)
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{HEADER} {VERSION}")?;
        for entry in &self.entries {
            writeln!(f, "{entry}")?;
            for weight in &entry.weights {
                writeln!(f, "{:1$}{2}", "", 2 * entry.depth + 4, weight.text)?;
            }
        }
        writeln!(f, "{END}")
    }
}

/// A name from a model as one word of ASCII, so that it cannot pass for anything else.
fn word(name: &str) -> String {
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_./:-".contains(c));
    if is_plain { name.into() } else { format!("\"{}\"", name.escape_default()) }
}
