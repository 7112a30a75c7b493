//! A `.tflite` file as stable text, for golden files. Every later release must read what this one writes.

mod diff;
mod dot;
mod layout;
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
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use weights::Weight;

use crate::diagnostic::{Diagnostic, join};
use crate::tensor::{Tensor, files};
use crate::tflite;

const HEADER: &str = "tf2lite dump";
const VERSION: u32 = 1;
/// The last line, without which a dump that was cut short would pass for that of a smaller model.
const END: &str = "end";

pub struct Dump {
    entries: Vec<Entry>,
    /// Whether it was read from text. If not, its weights are at hand, and their lines still lack the statistics.
    is_parsed: bool,
}

/// One line, with the weights listed under it.
#[derive(Default)]
struct Entry {
    depth: usize,
    text: String,
    /// What comparisons take in place of the text, if it names a variable.
    renamed: Option<String>,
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
        let message =
            if bytes.is_empty() { "the file is empty" } else { "this is neither a .tflite file nor a dump in UTF-8" };
        let error = Diagnostic::new("not-a-dump", message).in_file(path);
        Err(error.help("make one with `tf2lite convert MODEL` or `tf2lite dump MODEL -o FILE`").into())
    }

    pub fn into_text(mut self) -> String {
        self.describe_weights(weights::statistics);
        let mut text = format!("{HEADER} {VERSION}\n");
        for entry in &self.entries {
            text.extend([&entry.to_string(), "\n"]);
            for weight in &entry.weights {
                text.extend([&indent(entry.depth + 2), &*weight.text, "\n"]);
            }
        }
        text + END + "\n"
    }

    /// Adds to the line of each weight that is at hand. One that many operators read is described once.
    fn describe_weights(&mut self, describe: fn(&Tensor) -> String) {
        let mut alike: FxHashMap<_, (&Tensor, Vec<&mut String>)> = FxHashMap::default();
        for Weight { text, contents } in self.entries.iter_mut().flat_map(|entry| &mut entry.weights) {
            if let Some(tensor) = &*contents {
                let place = (tensor.bytes().as_ptr(), tensor.len(), tensor.dtype());
                alike.entry(place).or_insert((tensor, Vec::new())).1.push(text);
            }
        }
        Vec::from_iter(alike.into_values()).into_par_iter().with_max_len(1).for_each(|(tensor, lines)| {
            let description = describe(tensor);
            lines.into_iter().for_each(|line| line.push_str(&description));
        });
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mark = if self.comment.is_empty() { "" } else { "  # " };
        write!(f, "{}{}{mark}{}", indent(self.depth), self.text, self.comment)
    }
}

fn indent(depth: usize) -> String {
    "  ".repeat(depth)
}

/// A node's name without the numbers that TensorFlow and Keras append, which shift when a layer is added.
fn uncounted(name: &str) -> String {
    fn stem(mut part: &str) -> &str {
        while let Some((rest, _)) = part.rsplit_once(['_', ':']).filter(|(_, end)| end.parse::<u32>().is_ok()) {
            part = rest;
        }
        part
    }
    join(name.split('/').map(stem), "/")
}

/// A name from a model as one word of ASCII, so that it cannot pass for anything else.
fn word(name: &str) -> String {
    let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_./:-".contains(c));
    if is_plain { name.into() } else { format!("\"{}\"", name.escape_default()) }
}
