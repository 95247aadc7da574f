//! `brevet check`.

use anyhow::{Context, Result, ensure};

use super::{output, serve::ConfigArg};
use crate::{
    components::approver,
    infra::files,
    server::config::{self, Config, Database, FilesToRead},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Do not read the files that the config names, for where its secrets are not at hand
    #[arg(long)]
    skip_files: bool,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    /// Print the config as one file, with its included files and its members written out, and no password
    #[arg(long)]
    print: bool,
}

pub fn run(args: Args) -> Result<()> {
    let path = &args.config.path;
    // A pipe can be read only once.
    if path.is_file() && approver::recognises(&files::read(path)?) {
        ensure!(!args.print, "--print is for a server's config, and this is an approver's");
        return super::approver::check(path, args.skip_files);
    }
    let files_to_read = if args.skip_files { FilesToRead::ConfigOnly } else { FilesToRead::Everything };
    let (config, file) = Config::load_expanded(path, files_to_read)?;
    let settings = &config.settings;
    let is_made_at_start =
        matches!(settings.database, Database::Sqlite(_)) && settings.seal.key_file().is_some_and(|file| !file.exists());
    if !args.skip_files && !is_made_at_start {
        settings.seal.open().context("seal")?;
    }
    let warnings = config::warnings(&config);
    warnings.iter().for_each(output::warn);
    ensure!(!args.strict || warnings.is_empty(), "the config would load, but --strict allows no warning");
    if args.print {
        if config.members.all().iter().any(|member| member.list.is_some()) {
            output::warn("only `members` can have `namespaces`, so this file lacks them: `explain --place` shows them");
        }
        return output::line(config::print::yaml(file, settings)?.trim_end_matches('\n'));
    }
    let (trusts, rules, clusters) = (config.trusts.all().len(), config.policy.rules().len(), config.clusters().len());
    output::line(format_args!(
        "ok: trusts {trusts}, rules {rules}, clusters {clusters}, tests passed {}",
        config.tests_passed
    ))
}
