//! Colour, for terminals that want it. `anstream` knows NO_COLOR and its relatives.

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

/// By how a line starts.
const STYLES: [(&str, Style); 5] = [
    ("error[", AnsiColor::Red.on_default().bold()),
    ("- ", AnsiColor::Red.on_default()),
    ("+ ", AnsiColor::Green.on_default()),
    ("~ ", AnsiColor::Yellow.on_default()),
    ("@ ", AnsiColor::Cyan.on_default()),
];

pub fn for_stream(stream: &impl RawStream, text: String) -> String {
    if AutoStream::choice(stream) == ColorChoice::Never {
        return text;
    }
    let painted = |line: &str| match STYLES.iter().find(|(start, _)| line.starts_with(start)) {
        Some((_, style)) => format!("{style}{line}{style:#}"),
        None => line.to_owned(),
    };
    crate::diagnostic::join(text.split('\n').map(painted), "\n")
}
