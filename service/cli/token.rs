//! `brevet token`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};

use super::output;
use crate::{
    client::{
        Client, Issued, ServerArgs, Source, SourceArgs, renewal,
        token_file::{TokenFile, Watched},
    },
    domain::time::Span,
    infra::signals,
};

/// A one-off request waits out a `Retry-After` up to this long, twice at most. Past that, its caller should decide.
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Write the token to this file, in one step, and print nothing
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Keep running: renew the file at half life, and when its token is revoked
    #[arg(long, requires = "out")]
    watch: bool,
    /// The file's permissions, in octal
    #[arg(long, requires = "out", default_value = "0600", value_parser = mode)]
    mode: u32,
    #[command(flatten)]
    wanted: Wanted,
}

/// The flags that `token` and `credential` share.
#[derive(clap::Args)]
pub struct Wanted {
    #[command(flatten)]
    pub server: ServerArgs,
    /// What the token is for: NAMESPACE/SECRET, or NAMESPACE/SECRET@CLUSTER
    #[arg(long)]
    target: String,
    /// Ask for a shorter life than the rule gives, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = ttl)]
    ttl: Option<Duration>,
    #[command(flatten)]
    pub source: SourceArgs,
}

pub async fn run(Args { out, watch, mode, wanted }: Args) -> Result<()> {
    let (client, source) = wanted.server.with_source(&wanted.source)?;
    let source = if watch { source.repeatable()? } else { source };
    match out.map(|path| TokenFile::new(path, mode, &source)).transpose()? {
        None => output::line(wanted.obtain(&client, &source).await?.token.as_str()),
        Some(file) if !watch => file.write(&wanted.obtain(&client, &source).await?.token),
        Some(file) => {
            let (target, ttl, written) = (&wanted.target, wanted.ttl, Default::default());
            let mut watched = Watched { file, client: &client, source: &source, target, ttl, written };
            renewal::keep_fresh(&mut watched, None, &signals::shutdown()?).await;
            Ok(())
        }
    }
}

impl Wanted {
    /// Gets one token. Ctrl-C is caught so that it also ends the processes of `--from-command`.
    pub async fn obtain(&self, client: &Client, source: &Source) -> Result<Issued> {
        let attempts = async {
            for _ in 0..2 {
                let outcome = client.obtain(source, &self.target, self.ttl).await;
                match outcome.as_ref().err().and_then(|error| error.retry_after) {
                    Some(wait) if wait <= LONGEST_RETRY_WAIT => tokio::time::sleep(wait).await,
                    _ => return outcome,
                }
            }
            client.obtain(source, &self.target, self.ttl).await
        };
        Ok(signals::shutdown()?.run_until_cancelled(attempts).await.context("interrupted")??)
    }
}

fn mode(text: &str) -> Result<u32, &'static str> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o777 && mode & 0o400 != 0);
    mode.ok_or("write permissions in octal that let the owner read, like 0600 or 0640")
}

fn ttl(text: &str) -> Result<Duration, String> {
    let Span(ttl) = text.parse()?;
    if ttl.as_secs() == 0 { Err("a token lives for 1s at least".to_owned()) } else { Ok(ttl) }
}
