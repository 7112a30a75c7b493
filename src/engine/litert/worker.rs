//! LiteRT runs in a process of its own, since it logs to standard error, and aborts on some files.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail};
use indexmap::IndexSet;
use memmap2::MmapMut;

use super::compiled::Compiled;
use super::library::{self, Api};
use super::wire::{self, Measures, Reply, Request};
use crate::diagnostic::{Diagnostic, join};
use crate::tensor::Tensor;

/// The first argument of a worker. The second is the library.
pub const WORKER_FLAG: &str = "--litert-worker";

static SERVES_ITSELF: AtomicBool = AtomicBool::new(false);

/// Says that this program takes [`WORKER_FLAG`]. One that only links the crate uses the `tf2lite` on its path.
pub fn serve_from_this_program() {
    SERVES_ITSELF.store(true, Ordering::Relaxed);
}

fn failed(error: anyhow::Error) -> (Reply, Vec<Tensor>) {
    (Reply::Failed(error.to_string()), Vec::new())
}

/// The worker's side: says whether the library loads, loads one file, and answers calls until its input ends.
pub fn serve(library: &Path) -> Result<()> {
    let mut requests = io::stdin().lock();
    let mut replies = BufWriter::new(io::stdout().lock());
    let mut answer = |(reply, tensors): (Reply, Vec<Tensor>)| wire::send(&mut replies, &reply, &tensors);
    let done = || (Reply::Done(Measures::default()), Vec::new());
    let resident = || memory_stats::memory_stats().map(|stats| stats.physical_mem);
    let api = match Api::load(library) {
        Ok(api) => api,
        Err(error) => return answer(failed(error.into())),
    };
    answer(done())?;
    let (Request::Load { is_profiled }, given) = wire::receive(&mut requests)? else { bail!("no file was given") };
    let given = given.first().context("no file was given")?.bytes();
    let before = resident();
    // A mapping is aligned as LiteRT needs.
    let mut file = MmapMut::map_anon(given.len())?;
    file.copy_from_slice(given);
    let mut compiled = match Compiled::load(&api, &file, is_profiled) {
        Ok(compiled) => compiled,
        Err(error) => return answer(failed(error)),
    };
    answer(done())?;
    while let Ok((Request::Call(call), inputs)) = wire::receive(&mut requests) {
        let mut result = compiled.call(&call, &inputs).unwrap_or_else(failed);
        if let (Reply::Done(measures), true) = (&mut result.0, call.is_timed) {
            measures.bytes = resident().zip(before).map(|(now, before)| now.saturating_sub(before));
        }
        answer(result)?;
    }
    Ok(())
}

pub struct Worker {
    child: Child,
    requests: BufWriter<ChildStdin>,
    replies: BufReader<ChildStdout>,
    log: File,
    /// Where the log of the last request starts.
    log_start: u64,
}

impl Worker {
    pub fn start(library: &Path) -> Result<Self> {
        let log = tempfile::tempfile()?;
        let program = if SERVES_ITSELF.load(Ordering::Relaxed) { std::env::current_exe()? } else { "tf2lite".into() };
        let mut command = Command::new(&program);
        command.arg(WORKER_FLAG).arg(library).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?);
        let mut child = command.spawn().map_err(|error| {
            Diagnostic::new(
                "no-litert",
                format!("`{}`, in which LiteRT runs, does not start: {error}", program.display()),
            )
            .help("install the tf2lite command")
        })?;
        let requests = BufWriter::new(child.stdin.take().context("the worker has no input")?);
        let replies = BufReader::new(child.stdout.take().context("the worker has no output")?);
        let mut worker = Self { child, requests, replies, log, log_start: 0 };
        match wire::receive(&mut worker.replies).unwrap_or_else(failed).0 {
            Reply::Failed(cause) => {
                bail!(library::missing("this does not load as LiteRT 2.1.6 or later").in_file(library).note(cause))
            }
            _ => Ok(worker),
        }
    }

    pub fn ask(&mut self, request: &Request, tensors: &[Tensor]) -> Result<(Reply, Vec<Tensor>)> {
        self.log_start = self.log.seek(SeekFrom::End(0))?;
        wire::send(&mut self.requests, request, tensors).and_then(|()| wire::receive(&mut self.replies)).or_else(|_| {
            self.child.kill()?;
            Ok((Reply::Crashed(self.child.wait()?.to_string()), Vec::new()))
        })
    }

    /// The errors that LiteRT logged about the last request, without their places in its source.
    pub fn complaints(&mut self) -> Result<String> {
        const MOST_LINES: usize = 3;
        let mut log = Vec::new();
        self.log.seek(SeekFrom::Start(self.log_start))?;
        self.log.read_to_end(&mut log)?;
        let log = String::from_utf8_lossy(&log);
        let place = regex_lite::Regex::new(r"^(ERROR: |└ |\[[^\]]*\] ?|\S+\.(cc|h):\d+ |\s)*")?;
        let errors =
            log.lines().filter(|line| !["INFO:", "WARNING:", "VERBOSE:"].iter().any(|tag| line.starts_with(tag)));
        let errors = errors.map(|line| place.replace(line, "").trim_end_matches([' ', '.']).to_owned());
        let errors: IndexSet<String> = errors.filter(|line| !line.is_empty()).collect();
        Ok(join(errors.iter().take(MOST_LINES), "; "))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait().map(drop)).unwrap_or_default();
    }
}
