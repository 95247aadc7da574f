//! `brevet database`.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};

use super::{offline::key_manager, output, serve::ConfigArg};
use crate::{
    infra::files,
    server::{
        config::{Config, Database, FilesToRead},
        store::{Access, Store},
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy a SQLite store, whole, into the empty Postgres that the config or BREVET_DATABASE_URL names
    Copy {
        #[command(flatten)]
        config: ConfigArg,
        /// The SQLite file. Its server must be stopped
        #[arg(long, value_name = "FILE")]
        from: PathBuf,
    },
}

pub async fn run(Command::Copy { config, from }: Command) -> Result<()> {
    let config = Config::load(&config.path, FilesToRead::ConfigOnly)?;
    ensure!(
        matches!(config.settings.database, Database::Postgres(_)),
        "the config's database is SQLite: give the URL of the empty Postgres in BREVET_DATABASE_URL, or in `database`"
    );
    let from = from.to_str().and_then(|text| text.strip_prefix("sqlite:")).map_or(from.clone(), PathBuf::from);
    ensure!(from.is_file(), "there is no SQLite file {}", files::shown(&from));
    let store = Arc::new(Store::new(&config.settings.database, Access::ReadWrite)?);
    let keys = key_manager(&config, &store)
        .context("nothing was copied: the config's seal must be that of the SQLite store")?;

    let source = Store::new(&Database::Sqlite(from), Access::ReadWrite)?;
    let copied = store.copy_from(&source).await.context("nothing was copied")?;
    output::table(["TABLE", "ROWS"], copied.into_iter().map(|(table, rows)| [table, rows.to_string()]))?;
    keys.open()
        .await
        .context("all was copied, but no server can start with this config: give it the SQLite store's seal")?;
    output::line(
        "all was copied, and the config's seal opens the keys. Start the servers on Postgres, and never again on the file",
    )
}
