//! Errors as data: what is wrong, where, and what to do. They travel inside `anyhow::Error`.

use std::fmt::{self, Display};
use std::path::Path;

/// One problem with the user's input.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diagnostic {
    pub code: &'static str,
    pub message: String,
    /// A file, with its line and column where those are known.
    pub file: Option<String>,
    pub node: Option<String>,
    /// The node or source line at fault.
    pub excerpt: Option<String>,
    pub notes: Vec<String>,
    pub help: Option<String>,
}

impl Diagnostic {
    pub(crate) fn new(code: &'static str, message: impl Display) -> Self {
        Self { code, message: message.to_string(), ..Self::default() }
    }

    /// A broken invariant.
    pub(crate) fn internal(message: impl Display) -> Self {
        Self::new("internal", message)
            .help("this is a bug in tf2lite; please report it with the command and, if you can, the model")
    }

    /// Keeps the diagnostic inside `error`, or makes one with `code` from its text.
    pub(crate) fn from_error(code: &'static str, error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::new(code, format!("{error:#}")))
    }

    /// Names the file, unless a more exact one is already named.
    pub(crate) fn in_file(mut self, file: &Path) -> Self {
        self.file.get_or_insert_with(|| file.display().to_string());
        self
    }

    /// Names the node, unless a more exact one is already named.
    pub(crate) fn at_node(mut self, node: &str) -> Self {
        self.node.get_or_insert_with(|| node.to_owned());
        self
    }

    pub(crate) fn excerpt(mut self, excerpt: impl Display) -> Self {
        self.excerpt = Some(excerpt.to_string());
        self
    }

    pub(crate) fn note(mut self, note: impl Display) -> Self {
        self.notes.push(note.to_string());
        self
    }

    /// Gives the remedy, unless a more exact one is already given.
    pub(crate) fn help(mut self, help: impl Display) -> Self {
        self.help.get_or_insert_with(|| help.to_string());
        self
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "error[{}]: {}", self.code, Printable(&self.message))?;
        let node = self.node.as_ref().map(|node| format!("node `{node}`"));
        let place: Vec<&str> = [&self.file, &node].into_iter().flatten().map(String::as_str).collect();
        if !place.is_empty() {
            write!(f, "\n  --> {}", Printable(&place.join(", ")))?;
        }
        if let Some(excerpt) = &self.excerpt {
            write!(f, "\n   | {}", Printable(excerpt))?;
        }
        for note in &self.notes {
            write!(f, "\n   = note: {}", Printable(note))?;
        }
        self.help.iter().try_for_each(|help| write!(f, "\n   = help: {}", Printable(help)))
    }
}

impl std::error::Error for Diagnostic {}

/// Every independent problem that one run found.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// The diagnostics inside `error`, or one made from its text.
    pub fn from_error(code: &'static str, error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self(vec![Diagnostic::from_error(code, error)]))
    }

    /// Adds those not yet listed: signatures that share a node would repeat its fault.
    pub fn absorb(&mut self, more: Diagnostics) {
        for next in more.0 {
            if !self.0.iter().any(|known| known.message == next.message && known.node == next.node) {
                self.0.push(next);
            }
        }
    }

    pub fn in_file(self, file: &Path) -> Self {
        Self(self.0.into_iter().map(|diagnostic| diagnostic.in_file(file)).collect())
    }

    /// Succeeds only if nothing was found.
    pub fn into_result(self) -> anyhow::Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(self.into()) }
    }
}

impl Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&join(&self.0, "\n\n"))
    }
}

impl std::error::Error for Diagnostics {}

/// Text from a model, with control characters escaped so that it cannot drive the terminal.
pub struct Printable<'a>(pub &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| if c.is_control() { c.escape_default().fmt(f) } else { write!(f, "{c}") })
    }
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The first few names in backticks, and how many more there are.
pub fn quoted_list<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut names = names.into_iter();
    let shown = join(names.by_ref().take(SHOWN).map(|name| format!("`{name}`")), ", ");
    match names.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// "1 node", "2 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The few candidates that `wanted` is most likely a misspelling of.
pub fn near_names<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let wanted = wanted.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let ending = if name.ends_with(&wanted) { 0.8 } else { 0.0 };
        strsim::normalized_damerau_levenshtein(&wanted, &name).max(ending)
    };
    let mut scored: Vec<_> = candidates.into_iter().map(|name| (likeness(name), name)).filter(|s| s.0 >= 0.6).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.into_iter().take(3).map(|(_, name)| name).collect()
}
