//! `brevet check`.

use anyhow::{Context, Result};

use super::{output, serve::ConfigArg};
use crate::{
    approver,
    config::{self, Config, Database, Reach},
    support::files,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Do not read the files that the config names, for where its secrets are not at hand
    #[arg(long)]
    skip_files: bool,
}

pub fn run(args: Args) -> Result<()> {
    let path = &args.config.path;
    // A pipe can be read only once.
    if path.is_file() && approver::recognises(&files::read(path)?) {
        return super::approver::check(path, args.skip_files);
    }
    let config = Config::load(path, if args.skip_files { Reach::ConfigOnly } else { Reach::Everything })?;
    let settings = &config.settings;
    let is_made_at_start =
        matches!(settings.database, Database::Sqlite(_)) && settings.seal.key_file().is_some_and(|file| !file.exists());
    if !args.skip_files && !is_made_at_start {
        settings.seal.open().context("seal")?;
    }
    for warning in config::warnings(&config) {
        output::warn(warning);
    }
    let (trusts, rules, clusters) = (config.trusts.all().len(), config.policy.rules().len(), config.clusters().len());
    output::line(format_args!(
        "ok: trusts {trusts}, rules {rules}, clusters {clusters}, tests passed {}",
        config.tests_passed
    ))
}
