//! The benchmarks and the fault drill: `loadtest/run --help`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../tests/harness/mod.rs"]
mod harness;

mod abuse;
mod authorization;
mod certificates;
mod compare;
mod console;
mod delivery;
mod drill;
mod followers;
mod gate;
mod inventory;
mod kms;
mod latency;
mod load;
mod scale;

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
    /// This build beside the released build and Vault, Brevet as it grows, or a deployment that you name
    Compare(compare::Args),
    /// Three replicas under load and faults, with every answer checked
    Drill(drill::Args),
    /// Threads and memory with 5,000 trusts, 50,000 clusters, 5,000 member files and a million revocations
    Scale(scale::Args),
    /// What the inventory costs an exchange, and how it answers and sweeps with 10 million rows
    Inventory(inventory::Args),
    /// Floods by strangers and by a tenant, all at once, beside a well-behaved caller
    Abuse(abuse::Args),
    /// The console's pages, with a million rows in the inventory
    Console(console::Args),
    /// The projector and the exec plugin
    Delivery(delivery::Args),
    /// The authorization webhook
    Authorization(authorization::Args),
    /// One replica with 5,000 followers, and what a follower adds to an apiserver's request
    Followers(followers::Args),
    /// The gate
    Gate(gate::Args),
    /// The KMS plugin
    Kms(kms::Args),
    /// The approver
    Certificates(certificates::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    match Cli::parse().command {
        Command::Compare(args) => compare::run(args).await,
        Command::Drill(args) => drill::run(args).await,
        Command::Scale(args) => scale::run(args).await,
        Command::Inventory(args) => inventory::run(args).await,
        Command::Abuse(args) => abuse::run(args).await,
        Command::Console(args) => console::run(args).await,
        Command::Delivery(args) => delivery::run(args).await,
        Command::Authorization(args) => authorization::run(args).await,
        Command::Followers(args) => followers::run(args).await,
        Command::Gate(args) => gate::run(args).await,
        Command::Kms(args) => kms::run(args).await,
        Command::Certificates(args) => certificates::run(args).await,
    }
}
