//! The benchmarks and the fault drill: `loadtest/run --help`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../tests/harness/mod.rs"]
mod harness;

mod authorization;
mod certificates;
mod compare;
mod delivery;
mod drill;
mod gate;
mod kms;
mod latency;
mod load;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "loadtest/run")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Passed by `cargo bench`
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Brevet beside Vault, Brevet as it grows, or a deployment that you name
    Compare(compare::Args),
    /// Three replicas under load and faults, with every answer checked
    Drill(drill::Args),
    /// The projector and the exec plugin
    Delivery(delivery::Args),
    /// The authorization webhook
    Authorization(authorization::Args),
    /// The gate
    Gate(gate::Args),
    /// The KMS plugin
    Kms(kms::Args),
    /// Rewrite the linker script that keeps the KMS plugin small; needs valgrind
    KmsLayout,
    /// The approver
    Certificates(certificates::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    match Cli::parse().command {
        Command::Compare(args) => compare::run(args).await,
        Command::Drill(args) => drill::run(args).await,
        Command::Delivery(args) => delivery::run(args).await,
        Command::Authorization(args) => authorization::run(args).await,
        Command::Gate(args) => gate::run(args).await,
        Command::Kms(args) => kms::run(args).await,
        Command::KmsLayout => kms::layout::write().await,
        Command::Certificates(args) => certificates::run(args).await,
    }
}
