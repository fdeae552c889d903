//! Tasks that need more than `cargo test` may ask for: real services, or a quiet machine.

mod bench;
mod dist;
mod e2e;
mod faults;
mod fuzz;
#[cfg(test)]
mod manual;
mod services;
mod soak;
mod stock;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install and start the real services, and test pult against them
    E2e(e2e::Args),
    /// Measure the gateway and agents beside their peers
    Bench(bench::Args),
    /// Run clients against a whole installation while its parts fail, and check what they saw
    Faults(faults::Args),
    /// Search for input that breaks a parser, with libFuzzer
    Fuzz(fuzz::Args),
    /// Keep a whole installation under load, and check that its memory, descriptors and queues stay flat
    Soak(soak::Args),
    /// Build the release archive and the Debian package
    Dist(dist::Args),
    /// Record what later versions must stay compatible with
    #[command(subcommand)]
    Record(e2e::record::Subject),
    /// Regenerate the table of stock components from the wheels of each Langflow release
    Stock,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::E2e(args) => e2e::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Faults(args) => faults::run(&args),
        Task::Fuzz(args) => fuzz::run(&args),
        Task::Soak(args) => soak::run(&args),
        Task::Dist(args) => dist::run(args),
        Task::Record(subject) => e2e::record::run(&subject),
        Task::Stock => stock::run(),
    }
}
