//! The program's allocator. Where memory runs out it ends the run as any other failure does, and not with an abort.

use std::alloc::{GlobalAlloc, Layout};
use std::io::{self, Write};

use mimalloc::MiMalloc;

/// Verification makes and drops many large tensors, which the system's allocator would map afresh each time.
pub struct Allocator;

#[inline(always)]
fn granted(memory: *mut u8, size: usize) -> *mut u8 {
    if memory.is_null() { out_of_memory(size) } else { memory }
}

/// A diagnostic would need memory of its own. The lock is kept, so that other threads do not repeat the message.
#[cold]
fn out_of_memory(size: usize) -> ! {
    const HELP: &str = "allow the process more memory, or make the model's tensors smaller with --shape";
    let mut stderr = io::stderr().lock();
    writeln!(stderr, "error[out-of-memory]: cannot get {size} more bytes of memory\n   = help: {HELP}")
        .unwrap_or_default();
    std::process::exit(tf2lite::cli::FAILURE.into())
}

// SAFETY: every call is passed on as it came.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { MiMalloc.realloc(memory, layout, size) }, size)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(memory, layout) }
    }
}
