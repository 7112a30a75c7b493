//! Compares two dumps, and tells changes of signature, structure and weights apart.

use std::fmt;
use std::hash::Hash;
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use super::{Aspect, Dump, Entry, uncounted, weights};
use crate::diagnostic::{Printable, counted, join};

/// After this long an alignment settles for more changed lines than the fewest.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Step<'a> {
    /// The same line on both sides. Its weights may differ.
    Kept(&'a Entry, &'a Entry),
    Removed(&'a Entry),
    Added(&'a Entry),
}

/// Pairs the entries whose keys are equal, and leaves each run of others to `rest`.
fn align<'a, K: Hash + Ord>(
    [old, new]: [&'a [Entry]; 2],
    key: impl Fn(&'a Entry) -> K,
    rest: impl Fn([&'a [Entry]; 2]) -> Vec<Step<'a>>,
) -> Vec<Step<'a>> {
    let [before, after] = [old, new].map(|side| side.iter().map(&key).collect::<Vec<_>>());
    let runs = capture_diff_slices_deadline(Algorithm::Myers, &before, &after, Some(Instant::now() + PATIENCE));
    let steps = runs.iter().flat_map(|run| match (run, &old[run.old_range()], &new[run.new_range()]) {
        (DiffOp::Equal { .. }, old, new) => old.iter().zip(new).map(|(old, new)| Step::Kept(old, new)).collect(),
        (_, old, new) => rest([old, new]),
    });
    steps.collect()
}

fn by_lines<'a>(sides: [&'a [Entry]; 2]) -> Vec<Step<'a>> {
    let unpaired =
        |[old, new]: [&'a [Entry]; 2]| old.iter().map(Step::Removed).chain(new.iter().map(Step::Added)).collect();
    align(sides, Entry::key, unpaired)
}

impl Entry {
    fn key(&self) -> &str {
        self.renamed.as_ref().unwrap_or(&self.text)
    }
}

/// A variable's name has TensorFlow's counters in it, and serves only to tell it from the file's others. So it is
/// compared without them, and by its place among those that then share a name.
fn rename_variables(entries: &mut [Entry]) {
    let mut namesakes: FxHashMap<String, IndexSet<&str>> = FxHashMap::default();
    for Entry { text, renamed, .. } in entries {
        if let Some((start, name)) = text.split_once(" shared_name=").filter(|_| text.contains(" = VAR_HANDLE()")) {
            let stem = uncounted(name);
            let place = namesakes.entry(stem.clone()).or_default().insert_full(name).0;
            *renamed = Some(format!("{start} shared_name={stem} {place}"));
        }
    }
}

fn weight_lines(entry: &Entry) -> Vec<&str> {
    entry.weights.iter().map(|weight| &*weight.text).collect()
}

/// The lines that differ, under what they are about.
#[derive(Default)]
pub struct Difference {
    signature: Section,
    structure: Section,
    weights: Section,
    runtime: Section,
}

#[derive(Default)]
struct Section {
    lines: Vec<String>,
    changes: usize,
    /// The last place that the lines name.
    place: String,
}

impl Section {
    fn add(&mut self, place: &str, line: String) {
        if self.place != place {
            self.place = place.into();
            self.lines.push(format!("@ {place}"));
        }
        self.lines.push(line);
        self.changes += 1;
    }
}

impl Difference {
    pub fn between(mut old: Dump, mut new: Dump) -> Self {
        // Between two files the hashes find each change, and the weights themselves measure it.
        let needs_statistics = old.is_parsed || new.is_parsed;
        for dump in [&mut old, &mut new] {
            rename_variables(&mut dump.entries);
            if needs_statistics {
                dump.describe_weights(weights::statistics);
            }
        }
        let sides = [&old.entries[..], &new.entries[..]];
        let mut steps = by_lines(sides);
        if steps.iter().any(|step| !matches!(step, Step::Kept(..))) {
            // Among layers that look alike, only the weights tell which one is new.
            let by_weights = align(sides, |entry| (entry.key(), weight_lines(entry)), by_lines);
            steps = std::cmp::min_by_key(by_weights, steps, Vec::len);
        }
        let (mut found, mut signature, mut line, mut after) = (Self::default(), "", 2, None);
        for step in steps {
            let (Step::Kept(_, entry) | Step::Removed(entry) | Step::Added(entry)) = step;
            if entry.text.starts_with("signature ") {
                signature = &entry.text;
            }
            let sign = if matches!(step, Step::Added(_)) { '+' } else { '-' };
            match (step, Aspect::of(&entry.text)) {
                (Step::Kept(old, new), _) => {
                    found.compare_weights(old, new, line);
                    after = Some((signature, line + new.weights.len()));
                }
                (_, Some(Aspect::Signature)) => found.signature.add(signature, format!("{sign} {entry}")),
                (_, Some(Aspect::Runtime)) => found.runtime.add("", format!("{sign} {entry}")),
                _ => {
                    let place = after.map(|(signature, line)| format!("{signature}, after line {line}"));
                    found.structure.add(&place.unwrap_or_default(), format!("{sign} {entry}"));
                }
            }
            if !matches!(step, Step::Removed(_)) {
                line += 1 + entry.weights.len();
            }
        }
        found
    }

    fn compare_weights(&mut self, old: &Entry, new: &Entry, line: usize) {
        for at in 0..old.weights.len().max(new.weights.len()) {
            let change = match (old.weights.get(at), new.weights.get(at)) {
                (Some(old), Some(new)) if old.text == new.text => continue,
                (Some(old), Some(new)) => format!("~   {}: {}", new.label(), old.change_to(new)),
                (Some(old), None) => format!("-   {}", old.text),
                (None, new) => format!("+   {}", new.map_or("", |new| &new.text)),
            };
            self.weights.add(&format!("line {line}: {}", new.to_string().trim_start()), change);
        }
    }

    /// Those with changes, each with its title and what it counts.
    fn sections(&self) -> impl Iterator<Item = (&str, &str, &Section)> {
        let all = [
            ("signature", "line", &self.signature),
            ("structure", "line", &self.structure),
            ("weights", "tensor", &self.weights),
            ("runtime needs", "line", &self.runtime),
        ];
        all.into_iter().filter(|(_, _, section)| section.changes > 0)
    }

    pub fn is_empty(&self) -> bool {
        self.sections().next().is_none()
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (title, _, section) in self.sections() {
            writeln!(f, "{title} changed")?;
            section.lines.iter().try_for_each(|line| writeln!(f, "{}", Printable(line)))?;
            writeln!(f)?;
        }
        let counts =
            self.sections().map(|(title, noun, section)| format!("{title} ({})", counted(section.changes, noun)));
        writeln!(f, "changed: {}", join(counts, ", "))
    }
}
