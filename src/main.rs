use std::process::ExitCode;

// Verification makes and drops many large tensors, which the system allocator would map afresh each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    tf2lite::cli::main()
}
