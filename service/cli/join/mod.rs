//! `brevet join`: makes a cluster a member of Karmada, with no permanent token, or moves a member off those that it has.
//!
//! `facts` looks at the clusters. `push` or `pull` turns that into steps, or into manifests for `out` to write.

mod agent;
mod checks;
mod facts;
mod file;
mod gate;
mod options;
mod out;
mod placement;
mod placing;
mod pods;
mod pull;
mod push;
mod secrets;
mod sign_in;

use anyhow::Result;

use self::{facts::Facts, options::Options, pull::Pull, push::Push};
use super::{
    fleet::{permanent, steps::Steps},
    output,
};
use crate::server::members::Mode;

pub type Args = Box<Options>;

pub async fn run(options: Args) -> Result<()> {
    let mut facts = Facts::gather(&options).await?;
    facts.placement = placing::gather(&facts).await?;
    match (options.mode, &options.out) {
        (Mode::Push, None) => take(&facts, Push::new(&facts).await?.steps()).await,
        (Mode::Pull, None) => take(&facts, Pull::new(&facts).await?.steps()).await,
        (Mode::Push, Some(folder)) => Push::new(&facts).await?.manifests().await?.write(&facts, folder).await,
        (Mode::Pull, Some(folder)) => Pull::new(&facts).await?.manifests().await?.write(&facts, folder).await,
    }
}

async fn take(facts: &Facts<'_>, steps: Steps<'_>) -> Result<()> {
    if facts.options.dry_run {
        steps.show()?;
        return output::line("This was a dry run: nothing has changed.");
    }
    steps.run().await?;
    if facts.wants(super::doctor::Optional::PermanentTokens) {
        for token in permanent::described(&facts.member).await.unwrap_or_default() {
            output::warn(format_args!("a token that never expires still opens the member: {token}"));
        }
    }
    output::line(format_args!("{} has joined in {} mode, and is Ready", facts.name, facts.options.mode))
}
