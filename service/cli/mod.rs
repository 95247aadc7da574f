//! The command line: one file for each command, which reads flags and calls the code that does the job.

mod admin;
mod approver;
mod cert;
mod check;
mod credential;
mod database;
mod dev;
mod doctor;
mod explain;
mod fleet;
mod gate;
mod help;
mod init;
mod join;
mod kms;
mod kube_api;
mod kubeconfig;
mod leave;
mod login;
mod offline;
pub mod output;
mod placement;
mod projector;
mod review;
mod serve;
mod setup;
mod token;
mod whoami;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;
use tracing::Level;

use crate::{
    client::NoServer,
    domain::text::printable,
    infra::observe::{audit, logs},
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
    /// Try Brevet on loopback, with a stand-in for your IdP
    Dev(dev::Args),
    /// Write a first config, a seal key and values for the chart
    Init(init::Args),
    /// Run the server, or a follower beside a cluster
    Serve(serve::Args),
    /// Check a config, and run its tests
    Check(check::Args),
    /// Say which rule decides, and why
    Explain(explain::Args),
    /// Sign in at the company IdP, so that other commands need no flags
    Login(login::LoginArgs),
    /// Show who you are, and your roles
    Whoami(whoami::Args),
    /// Delete a login, and end it at the IdP
    Logout(login::LogoutArgs),
    /// Print or merge a kubectl context, for your login or for a job
    Kubeconfig(kubeconfig::Args),
    /// Exchange a company JWT and print the token, or keep a file fresh
    Token(token::Args),
    /// Act as kubectl's exec credential plugin
    Credential(credential::Args),
    /// Keep Secrets labelled brevet.dev/token=true filled
    Projector(projector::Args),
    /// Ask about a token as an apiserver would, and see why it fails
    Review(review::Args),
    /// Say why your own company JWT is refused a target
    Why(admin::why::Args),
    /// List the tokens that were issued, or show one
    Tokens(admin::tokens::Args),
    /// Show who can get a token for a cluster, and who did
    Access(admin::access::Args),
    /// Revoke tokens, or block them
    Revoke(admin::revoke::Args),
    /// List revocations, lift a block, or file lost revocations again
    Revocations(admin::revocations::Args),
    /// List the followers and gates, with their versions and lags
    Followers(admin::followers::Args),
    /// List the signing keys, or rotate them
    Keys(admin::keys::Args),
    /// List audiences and their owners, or release one
    Audiences(admin::audiences::Args),
    /// Print an admin token with no IdP, from the database and the seal
    AdminToken(offline::AdminTokenArgs),
    /// Move the signing keys from one seal to another
    #[command(subcommand)]
    Seal(offline::SealCommand),
    /// Copy a SQLite store into Postgres
    #[command(subcommand)]
    Database(database::Command),
    /// Write the files that wire a cluster to Brevet
    Setup(setup::command::Args),
    /// Make a cluster a member of Karmada, with no permanent token
    Join(join::Args),
    /// Remove a member from Karmada and from Brevet
    Leave(leave::Args),
    /// Test a live installation, step by step
    Doctor(doctor::command::Args),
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
    let matches = help::arrange(Cli::command()).get_matches();
    let command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
    // `dev` opens with its welcome.
    logs::init(if matches!(command, Command::Dev(_)) { Level::WARN } else { Level::INFO });
    let result = run_on_runtime(command);
    audit::flush();
    logs::flush();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("{error:#}");
            let lines: Vec<_> = message.lines().map(printable).collect();
            let _ = writeln!(std::io::stderr(), "error: {}", lines.join("\n"));
            if error.is::<NoServer>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}

fn run_on_runtime(command: Command) -> Result<()> {
    // Threads cost start-up time and memory, so only the commands that serve many clients get more than one.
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
        Command::Init(args) => init::run(args),
        Command::Serve(args) => serve::run(args).await,
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args).await,
        Command::Review(args) => review::run(args).await,
        Command::Why(args) => admin::why::run(args).await,
        Command::Tokens(args) => admin::tokens::run(args).await,
        Command::Access(args) => admin::access::run(args).await,
        Command::Database(command) => database::run(command).await,
        Command::Revoke(args) => admin::revoke::run(args).await,
        Command::Revocations(args) => admin::revocations::run(args).await,
        Command::Followers(args) => admin::followers::run(args).await,
        Command::Keys(args) => admin::keys::run(args).await,
        Command::Audiences(args) => admin::audiences::run(args).await,
        Command::AdminToken(args) => offline::admin_token(args).await,
        Command::Seal(command) => offline::seal(command).await,
        Command::Login(args) => login::login(args).await,
        Command::Whoami(args) => whoami::run(args).await,
        Command::Logout(args) => login::logout(args).await,
        Command::Kubeconfig(args) => kubeconfig::run(args),
        Command::Token(args) => token::run(args).await,
        Command::Credential(args) => credential::run(args).await,
        Command::Projector(args) => projector::run(args).await,
        Command::Setup(args) => setup::command::run(args).await,
        Command::Join(args) => join::run(args).await,
        Command::Leave(args) => leave::run(args).await,
        Command::Doctor(args) => doctor::command::run(args).await,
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
