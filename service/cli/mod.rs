//! The command line: one file for each command, which reads flags and calls the code that does the job.

mod admin;
mod approver;
mod cert;
mod check;
mod credential;
mod dev;
mod doctor;
mod explain;
mod gate;
mod kms;
mod offline;
pub mod output;
mod projector;
mod review;
mod serve;
mod setup;
mod token;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

use crate::{
    observe::{audit, logs},
    support::text::printable,
};

/// Short-lived, single-audience, revocable tokens for Karmada and Kubernetes.
#[derive(Parser)]
#[command(name = "brevet", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Try Brevet: a server on loopback, with SQLite and a stand-in company issuer
    Dev(dev::Args),
    /// Run the server
    Serve(serve::Args),
    /// Check a config, and run its tests
    Check(check::Args),
    /// Say which rule decides, and why
    Explain(explain::Args),
    /// Exchange a company JWT and print the token, or keep a file fresh
    Token(token::Args),
    /// Act as kubectl's exec credential plugin
    Credential(credential::Args),
    /// Keep Secrets labelled brevet.dev/token=true filled
    Projector(projector::Args),
    /// Ask about a token as an apiserver would, and see why it is refused
    Review(review::Args),
    /// Revoke tokens, or block them
    Revoke(admin::revoke::Args),
    /// List revocations, or lift a block
    Revocations(admin::revocations::Args),
    /// List the signing keys, or rotate them
    Keys(admin::keys::Args),
    /// List audiences and their owners
    Audiences(admin::Access),
    /// Print an admin token straight from the database, for when the IdP is down
    AdminToken(offline::AdminTokenArgs),
    /// Move the signing keys from one seal to another
    #[command(subcommand)]
    Seal(offline::SealCommand),
    /// Write the files that wire a cluster to Brevet
    Setup(setup::Args),
    /// Test a live installation, step by step
    Doctor(doctor::Args),
    /// Run the proxy that ends open streams when their token ends
    Gate(gate::Args),
    /// Run the Kubernetes KMS v2 plugin
    Kms(kms::Args),
    /// Approve and sign CertificateSigningRequests by rule
    Approver(approver::Args),
    /// Request a certificate, and renew it
    Cert(cert::Args),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    logs::init();
    let result = run_on_runtime(command);
    audit::flush();
    logs::flush();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("{error:#}");
            let lines: Vec<_> = message.lines().map(printable).collect();
            let _ = writeln!(std::io::stderr(), "error: {}", lines.join("\n"));
            ExitCode::FAILURE
        }
    }
}

fn run_on_runtime(command: Command) -> Result<()> {
    // Threads cost start-up time and memory, so only the commands that serve a crowd get more than one.
    let serves_many = matches!(command, Command::Serve(_) | Command::Gate(_));
    let has_cores = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
    let mut builder =
        if serves_many && has_cores { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(Box::pin(run(command)));
    // A blocked DNS look-up or HSM call must not keep the process from ending.
    runtime.shutdown_background();
    result
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Dev(args) => dev::run(args).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args).await,
        Command::Review(args) => review::run(args).await,
        Command::Revoke(args) => admin::revoke::run(args).await,
        Command::Revocations(args) => admin::revocations::run(args).await,
        Command::Keys(args) => admin::keys::run(args).await,
        Command::Audiences(access) => admin::audiences::run(access).await,
        Command::AdminToken(args) => offline::admin_token(args).await,
        Command::Seal(command) => offline::seal(command).await,
        Command::Token(args) => token::run(args).await,
        Command::Credential(args) => credential::run(args).await,
        Command::Projector(args) => projector::run(args).await,
        Command::Setup(args) => setup::run(args).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Gate(args) => gate::run(args).await,
        Command::Kms(args) => kms::run(args).await,
        Command::Approver(args) => approver::run(args).await,
        Command::Cert(args) => cert::run(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "brevet", &mut script);
            output::line(String::from_utf8_lossy(&script).trim_end())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
