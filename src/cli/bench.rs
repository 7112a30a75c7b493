//! `tf2lite bench`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::DecimalBytes;

use super::run::choose;
use super::{Status, print};
use crate::converter::{blame_data, summary};
use crate::diagnostic::{Diagnostic, join};
use crate::engine::litert::{Measures, Runner};
use crate::ir::Type;
use crate::progress::Progress;
use crate::tensor::npz::Arrays;
use crate::tensor::{Tensor, files};
use crate::tflite;
use crate::verify::InputMaker;

const OPERATORS_SHOWN: usize = 5;
/// The style of made inputs whose open batch is 1, and whose other open sizes are 224.
const ONE_IMAGE: usize = 6;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tf2lite bench model.tflite
  tf2lite bench model.tflite int8.tflite --data inputs.npz")]
pub struct Args {
    /// The file to measure
    #[arg(value_name = "FILE.tflite")]
    file: PathBuf,
    /// A file to set beside it
    #[arg(value_name = "OTHER.tflite")]
    other: Option<PathBuf>,
    /// The inputs, as arrays named like them, or a .npy for a single input [default: made to suit the graph]
    #[arg(long, value_name = "IN.npz")]
    data: Option<PathBuf>,
    /// The signature to call [default: the only one, or serving_default]
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
}

struct Measured<'a> {
    path: &'a Path,
    size: usize,
    inputs: Vec<Tensor>,
    note: Option<String>,
    /// Its times are sorted.
    plain: Measures,
    /// Profiling slows the calls, so it has a run of its own.
    profiled: Measures,
}

pub fn run(args: Args) -> Result<Status> {
    let progress = Progress::on_terminal();
    let mut results = Vec::new();
    for path in std::iter::once(&args.file).chain(&args.other) {
        let blame = |error| match Diagnostic::from_error("failed", blame_data(error, args.data.as_deref())) {
            error if error.file.is_none() && error.code != "no-litert" => error.in_file(path),
            error => error,
        };
        results.push(progress.stage("measuring", || measure(path, &args)).map_err(blame)?);
    }
    drop(progress);
    let mut lines = table(&results);
    lines.extend(results.iter().filter_map(|own| Some(format!("in {}, {}", own.path.display(), own.note.as_ref()?))));
    lines.extend(results.iter().flat_map(Measured::slowest_operators));
    print(&summary::lines(lines)).map(|()| Status::Success)
}

fn measure<'a>(path: &'a Path, args: &Args) -> Result<Measured<'a>> {
    let file = files::map(path)?;
    let model = tflite::load(path)?;
    let keys: Vec<&str> = model.signatures.iter().map(|signature| &*signature.key).collect();
    let signature = &model.signatures[choose(&keys, args.signature.as_slice())?];
    let graph = &signature.graph;
    let types: Vec<Type> = graph.inputs.iter().map(|&input| graph[input].ty.clone()).collect();
    let inputs = match &args.data {
        Some(data) => Arrays::open(data)?.for_call(&signature.inputs, &types)?,
        None => InputMaker::new(graph, &types).make(ONE_IMAGE)?,
    };
    let mut runner = Runner::new(&file, false)?;
    let mut plain = runner.measure(&signature.key, &inputs)?;
    let note = runner.note();
    drop(runner);
    plain.seconds.sort_by(f64::total_cmp);
    let profiled = Runner::new(&file, true)?.measure(&signature.key, &inputs)?;
    Ok(Measured { path, size: file.len(), inputs, note, plain, profiled })
}

fn time(seconds: f64) -> String {
    if seconds < 1e-3 { format!("{:.1} us", seconds * 1e6) } else { format!("{:.2} ms", seconds * 1e3) }
}

fn bytes(count: usize) -> String {
    DecimalBytes(count as u64).to_string()
}

impl Measured<'_> {
    fn median(&self) -> f64 {
        self.plain.seconds[self.plain.seconds.len() / 2]
    }

    /// Each row's label and text, with the number that two files are compared by.
    fn rows(&self) -> [(&'static str, String, Option<f64>); 7] {
        let Measures { seconds, bytes: memory, .. } = &self.plain;
        let input = |input: &Tensor| format!("{}[{}]", input.dtype().name(), join(input.shape(), ","));
        [
            ("", self.path.display().to_string(), None),
            ("inputs", join(self.inputs.iter().map(input), " "), None),
            ("calls", seconds.len().to_string(), None),
            ("median", time(self.median()), Some(self.median())),
            ("fastest", time(seconds[0]), Some(seconds[0])),
            ("memory", memory.map_or("unknown".into(), bytes), memory.map(|count| count as f64)),
            ("file", bytes(self.size), Some(self.size as f64)),
        ]
    }

    fn slowest_operators(&self) -> Vec<String> {
        let mut operators = self.profiled.operators.clone();
        operators.sort_by(|a, b| b.2.total_cmp(&a.2));
        operators.retain(|(_, _, seconds)| *seconds > 0.0);
        if operators.is_empty() {
            return vec![String::new(), format!("LiteRT timed no operator of {}", self.path.display())];
        }
        let calls = self.profiled.seconds.len() as f64;
        let total: f64 = operators.iter().map(|(_, _, seconds)| seconds).sum();
        let line = |(name, at, seconds): &(String, u64, f64)| {
            format!("{:>10} {:>5.1}%  {name} #{at}", time(seconds / calls), 100.0 * seconds / total)
        };
        let heading = [String::new(), format!("the slowest operators of {}", self.path.display())];
        heading.into_iter().chain(operators.iter().take(OPERATORS_SHOWN).map(line)).collect()
    }
}

fn table(results: &[Measured]) -> Vec<String> {
    let columns: Vec<_> = results.iter().map(Measured::rows).collect();
    let line = |row: usize| {
        let mut line = format!("{:7}", columns[0][row].0);
        for column in &columns {
            let width = column.iter().map(|(_, text, _)| text.chars().count()).max().unwrap_or(0);
            line += &format!("  {:width$}", column[row].1);
        }
        if let [first, second] = &columns[..]
            && let Some((first, second)) = first[row].2.filter(|&first| first > 0.0).zip(second[row].2)
        {
            line += &format!("  {:.2}x", second / first);
        }
        line.trim_end().to_owned()
    };
    (0..columns[0].len()).map(line).collect()
}
