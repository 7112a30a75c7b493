//! The `tflite_convert` command. It hands over to the `tf2lite` beside it, since a wheel cannot hold a link.

use std::process::{Command, ExitCode};
use std::{env, io};

fn hand_over() -> io::Result<ExitCode> {
    let program = env::current_exe()?.canonicalize()?.with_file_name(format!("tf2lite{}", env::consts::EXE_SUFFIX));
    let mut command = Command::new(program);
    command.arg("tflite_convert").args(env::args_os().skip(1));
    #[cfg(unix)]
    return Err(std::os::unix::process::CommandExt::exec(&mut command));
    #[cfg(not(unix))]
    return Ok(ExitCode::from(command.status()?.code().map_or(2, |code| code as u8)));
}

fn main() -> ExitCode {
    hand_over().unwrap_or_else(|error| {
        eprintln!("error: cannot run the tf2lite that belongs beside tflite_convert: {error}");
        ExitCode::from(2)
    })
}
