//! The stages of a run: shown on a terminal once the work has taken a second, and timed.

use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

const QUIET_TIME: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

/// The default shows nothing.
#[derive(Default)]
pub struct Progress {
    spinner: Option<(mpsc::Sender<String>, JoinHandle<()>)>,
    timings: Mutex<Vec<(&'static str, Duration)>>,
}

impl Progress {
    pub fn on_terminal() -> Self {
        let spinner = std::io::stderr().is_terminal().then(|| {
            let (sender, stages) = mpsc::channel();
            (sender, thread::spawn(move || spin(&stages)))
        });
        Self { spinner, timings: Mutex::default() }
    }

    /// Says how far the stage has come.
    pub fn show(&self, text: String) {
        if let Some((sender, _)) = &self.spinner {
            sender.send(text).unwrap_or_default();
        }
    }

    pub fn stage<T>(&self, name: &'static str, work: impl FnOnce() -> T) -> T {
        self.show(name.into());
        let (start, result) = (Instant::now(), work());
        self.timings.lock().unwrap_or_else(PoisonError::into_inner).push((name, start.elapsed()));
        result
    }

    /// Clears the spinner, and gives the time that each stage took.
    pub fn finish(mut self) -> Vec<(&'static str, Duration)> {
        std::mem::take(self.timings.get_mut().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.spinner.take() {
            drop(sender);
            thread.join().unwrap_or_default();
        }
    }
}

fn spin(stages: &mpsc::Receiver<String>) {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("the template is valid");
    let (bar, mut stage) = (ProgressBar::new_spinner().with_style(style), String::new());
    loop {
        match stages.recv_timeout(TICK) {
            Ok(next) => stage = next,
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return bar.finish_and_clear(),
        }
        if bar.elapsed() > QUIET_TIME {
            bar.set_message(stage.clone());
            bar.tick();
        }
    }
}
