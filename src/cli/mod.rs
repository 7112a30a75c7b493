//! The command line: a file for each subcommand.

mod args;
mod convert;
mod report;
mod run;
mod summary;
mod verify;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::diagnostic::{Diagnostic, Diagnostics, counted};

#[derive(Parser)]
#[command(name = "tf2lite", version, about, arg_required_else_help = true)]
#[command(after_help = "Exit status: 0 success, 1 a check found a difference, 2 anything else.")]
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
    /// Run a TensorFlow model or a .tflite file on arrays from an .npz file
    Run(run::Args),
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
    std::panic::set_hook(Box::new(|panic| {
        let bug = Diagnostic::new("internal", panic.to_string().replace('\n', " "));
        say(bug.help("this is a bug in tf2lite; please report it with the command and, if you can, the model"));
    }));
    let outcome = std::panic::catch_unwind(|| match Cli::parse().command {
        Command::Convert(args) => convert::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Run(args) => run::run(args),
    });
    ExitCode::from(match outcome {
        Ok(Ok(status)) => status as u8,
        Ok(Err(error)) => {
            let errors = Diagnostics::from_error("failed", error);
            say(&errors);
            if errors.0.len() > 1 {
                say(format!("\n{}", counted(errors.0.len(), "error")));
            }
            FAILURE
        }
        Err(_) => FAILURE,
    })
}

/// Writes a message to standard error. If that fails there is nowhere left to say so.
fn say(message: impl std::fmt::Display) {
    writeln!(io::stderr(), "{message}").unwrap_or_default();
}

/// Writes a result to standard output. A reader that has gone away is no error.
fn print(result: &str) -> Result<()> {
    match io::stdout().write_all(result.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
