//! The command line: a file for each subcommand.

mod allocator;
mod args;
mod checking;
mod convert;
mod converted;
mod depfile;
mod diff;
mod dump;
mod inspect;
mod outputs;
mod paint;
mod quantize;
mod report;
mod run;
mod signals;
mod summary;
mod target;
mod tflite_convert;
mod verify;

use std::io::{self, Write};
use std::process::ExitCode;

pub use allocator::Allocator;
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::diagnostic::{Diagnostic, Diagnostics, counted};
use crate::tensor::files;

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

/// How a command that could do its work ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Success = 0,
    Differs = 1,
}

const FAILURE: u8 = 2;

pub fn main() -> ExitCode {
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // Without a desktop, Mesa's layer for choosing the display's GPU prints an error of its own.
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    signals::install();
    files::watch_inputs();
    // An input that has changed can cause any fault, and is then the one to report.
    std::panic::set_hook(Box::new(|panic| match files::check_inputs() {
        Err(cause) => say(cause),
        Ok(()) => say(Diagnostic::internal(panic.to_string().replace('\n', " "))),
    }));
    ExitCode::from(match std::panic::catch_unwind(dispatch) {
        Ok(Ok(status)) => status as u8,
        Ok(Err(error)) => {
            let errors = Diagnostics::from_error("failed", files::check_inputs().err().unwrap_or(error));
            say(&errors);
            if errors.0.len() > 1 {
                say(format!("\n{}", counted(errors.0.len(), "error")));
            }
            FAILURE
        }
        Err(_) => FAILURE,
    })
}

fn dispatch() -> Result<Status> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if let Some(flags) = tflite_convert::flags_in(&arguments) {
        arguments = match flags.iter().find(|&flag| flag == "-h" || flag == "--help" || flag == "--version") {
            Some(flag) if flag == "--version" => vec!["tf2lite".into(), flag.clone()],
            Some(_) => return print(&tflite_convert::help()).map(|()| Status::Success),
            None => tflite_convert::translate(flags)?,
        };
    }
    let command = Cli::parse_from(arguments).command;
    // With this thread in the pool, a small job does not wait for another to wake.
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global()?;
    match command {
        Command::Convert(args) => convert::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Run(args) => run::run(args),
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
