mod process;

use std::process::ExitCode;

use tf2lite::cli;

#[global_allocator]
static ALLOCATOR: process::Allocator = process::Allocator;

fn main() -> ExitCode {
    process::prepare();
    ExitCode::from(std::panic::catch_unwind(|| cli::run(std::env::args_os().collect())).unwrap_or(cli::FAILURE))
}
