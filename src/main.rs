use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // SAFETY: no other thread has been started.
    unsafe { fatwood_engine::tuning::confine_candle() };
    fatwood::cli::main()
}
