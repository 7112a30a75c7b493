//! The program's signal handlers.

use tf2lite::cli;

const INTERRUPTED: i32 = 130;

pub fn install() {
    cli::before_first_temporary_name(clean_up_when_interrupted);
    // SAFETY: see `report_lost_mapping`.
    #[cfg(unix)]
    unsafe {
        libc::signal(libc::SIGBUS, unix::report_lost_mapping as *const () as libc::sighandler_t)
    };
}

/// On SIGINT, SIGTERM and SIGHUP. One that the caller ignores, as `nohup` does SIGHUP, stays ignored.
fn clean_up_when_interrupted() {
    #[cfg(unix)]
    let ignored = Vec::from_iter([libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().filter(unix::is_ignored));
    ctrlc::set_handler(|| cli::with_temporary_names_removed(|| std::process::exit(INTERRUPTED))).unwrap_or_default();
    #[cfg(unix)]
    for signal in ignored {
        // SAFETY: this installs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

#[cfg(unix)]
mod unix {
    use libc::c_int;
    use tf2lite::cli;

    pub fn is_ignored(signal: &c_int) -> bool {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only asks.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(*signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
        }
    }

    /// SIGBUS comes from reading a mapped page that its file no longer has. The thread that gets it is therefore
    /// not inside the allocator or the lists of files, and may use them. It might be writing a message.
    pub extern "C" fn report_lost_mapping(_: c_int) {
        cli::with_temporary_names_removed(|| {
            let message = cli::lost_mapping();
            // SAFETY: the message outlives the call.
            unsafe {
                libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
                libc::_exit(cli::FAILURE.into())
            }
        });
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs::File;
    use std::path::Path;
    use std::process::{Command, Stdio};
    use std::time::Duration;

    use super::*;

    /// Linux seldom needs a name, so tests of the binary do not reach this. It runs itself as the process to stop.
    #[test]
    fn a_signal_removes_a_named_temporary_file_also_under_nohup() {
        const FOLDER: &str = "TF2LITE_TEST_FOLDER";
        if let Some(folder) = std::env::var_os(FOLDER) {
            install();
            let beside = Path::new(&folder).join("out");
            let _held = cli::TemporaryName::make(&beside, |name| File::create(name)).unwrap();
            assert!(unix::is_ignored(&libc::SIGHUP));
            Command::new("sh").args(["-c", "kill -TERM $PPID"]).status().unwrap();
            std::thread::sleep(Duration::from_secs(30));
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let mut child = Command::new("nohup");
        child.arg(std::env::current_exe().unwrap()).arg("a_signal_removes_a_named_temporary_file");
        child.env(FOLDER, folder.path()).stdin(Stdio::null()).stdout(Stdio::null());
        assert_eq!(child.status().unwrap().code(), Some(INTERRUPTED));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
