//! Tasks that need more than `cargo test` may ask for: real services, or a quiet machine.

mod bench;
mod e2e;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install and start the real services, and test pult against them
    E2e(e2e::Args),
    /// Measure the gateway beside its peers
    Bench(bench::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::E2e(args) => e2e::run(&args),
        Task::Bench(args) => bench::run(&args),
    }
}
