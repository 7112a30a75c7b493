//! What only a whole program may do: choose the allocator, handle signals and panics, and exit. No part of the library.

mod allocator;
mod signals;

pub use allocator::Allocator;
use tf2lite::cli;

/// Call it before any other thread exists.
pub fn prepare() {
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // Without a desktop, Mesa's layer for choosing the display's GPU prints an error of its own.
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    signals::install();
    std::panic::set_hook(Box::new(|panic| cli::report_panic(&panic.to_string())));
}
