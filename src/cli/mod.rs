//! The command line: a file for each subcommand. It is public only for the `tf2lite` binary, and changes freely.

mod args;
mod bench;
mod convert;
mod depfile;
mod diff;
mod dump;
mod inspect;
mod outputs;
mod paint;
mod report;
mod run;
mod target;
mod tflite_convert;
mod verify;

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::converter::{Error, ErrorKind};
use crate::diagnostic::{Diagnostic, Diagnostics, counted};
use crate::engine::litert;
use crate::tensor::files;
pub use crate::tensor::files::{TemporaryName, before_first_temporary_name, with_temporary_names_removed};

#[derive(Parser)]
#[command(name = "tf2lite", version, about, arg_required_else_help = true)]
#[command(after_help = "Examples:
  tf2lite inspect saved_model
  tf2lite convert saved_model -o model.tflite
  tf2lite dump model.tflite -o model.golden
  tf2lite diff model.golden model.tflite
  tf2lite --saved_model_dir=saved_model --output_file=model.tflite    (the flags of tflite_convert)

Exit status: 0 success, 1 a check found a difference, 2 anything else.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Convert a TensorFlow model to .tflite, and verify the result
    Convert(convert::Args),
    /// Check that a .tflite file gives the same answers as a TensorFlow model
    Verify(verify::Args),
    /// Run a TensorFlow model or a .tflite file on arrays from an .npz or .npy file
    Run(run::Args),
    /// Measure the time and memory of a .tflite file in LiteRT, or of two side by side
    Bench(bench::Args),
    /// Show a model's signatures, operators and weights, and what would stop its conversion
    Inspect(inspect::Args),
    /// Write a .tflite file, or what a model converts to, as stable text or as a drawing
    Dump(dump::Args),
    /// Compare two .tflite files or dumps
    Diff(diff::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(tf2lite completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// How a command ended that has said all there is to say.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Success = 0,
    Differs = 1,
    Misused = FAILURE as isize,
}

pub const FAILURE: u8 = 2;

/// Runs a command, and gives its exit status. The first argument is the program's name.
pub fn run(arguments: Vec<OsString>) -> u8 {
    files::watch_inputs();
    match dispatch(arguments) {
        Ok(status) => status as u8,
        Err(error) => {
            let errors = Diagnostics::from_error("failed", files::check_inputs().err().unwrap_or(error));
            say(&errors);
            if errors.0.len() > 1 {
                say(format!("\n{}", counted(errors.0.len(), "error")));
            }
            FAILURE
        }
    }
}

/// An input that has changed can cause any fault, and is then the one to report.
pub fn report_panic(message: &str) {
    match files::check_inputs() {
        Err(cause) => say(cause),
        Ok(()) => say(Diagnostic::internal(message.replace('\n', " "))),
    }
}

/// What to say when a mapped page is gone.
pub fn lost_mapping() -> String {
    let error = files::check_inputs().err().unwrap_or_else(|| {
        let error = Diagnostic::new("input-changed", "a file was cut short or lost while it was being read");
        error.help("check the disk that holds the inputs, and run the command again").into()
    });
    format!("{error}\n")
}

/// Translates the converter's judgement of some checks.
fn status_of(judgement: Result<(), Error>) -> Result<Status> {
    match judgement {
        Ok(()) => Ok(Status::Success),
        Err(error) if error.kind == ErrorKind::Mismatch => {
            say(error);
            Ok(Status::Differs)
        }
        Err(error) => Err(Diagnostics(error.diagnostics).into()),
    }
}

fn dispatch(mut arguments: Vec<OsString>) -> Result<Status> {
    if let [_, flag, library] = &arguments[..]
        && flag == litert::WORKER_FLAG
    {
        return litert::serve(library.as_ref()).map(|()| Status::Success);
    }
    litert::serve_from_this_program();
    if let Some(flags) = tflite_convert::flags_in(&arguments) {
        arguments = match flags.iter().find(|&flag| flag == "-h" || flag == "--help" || flag == "--version") {
            Some(flag) if flag == "--version" => vec!["tf2lite".into(), flag.clone()],
            Some(_) => return print(&tflite_convert::help()).map(|()| Status::Success),
            None => tflite_convert::translate(flags)?,
        };
    }
    let command = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli.command,
        Err(usage) => {
            usage.print().unwrap_or_default();
            return Ok(if usage.use_stderr() { Status::Misused } else { Status::Success });
        }
    };
    // With this thread in the pool, a small job does not wait for another to wake.
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global()?;
    match command {
        Command::Convert(args) => convert::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Run(args) => run::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tf2lite", &mut script);
            print(&String::from_utf8(script)?).map(|()| Status::Success)
        }
    }
}

/// Writes a message to standard error. If that fails there is nowhere left to say so.
fn say(message: impl std::fmt::Display) {
    writeln!(io::stderr(), "{}", paint::for_stream(&io::stderr(), message.to_string())).unwrap_or_default();
}

/// Writes a result to standard output. A reader that has gone away is no error.
fn print(result: &str) -> Result<()> {
    match io::stdout().write_all(result.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
