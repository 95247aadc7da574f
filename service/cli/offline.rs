//! The commands that go straight to the database with the seal, and need no server: `admin-token` and `seal`.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use tokio::time::timeout;

use super::{
    output::{self, ListFormat},
    serve::ConfigArg,
};
use crate::{
    domain::{
        inventory::TokenRecord,
        policy::names,
        targets::Target,
        time::rfc3339,
        tokens::{self, ADMIN_TOKEN_TTL, Algorithm, Claims, OWN_TRUST, Provenance, namespace_group},
    },
    infra::{
        clock,
        observe::audit::{self, AuditStalled},
        seal,
    },
    server::{
        config::{Config, FilesToRead},
        exchange::new_token_id,
        keys::KeyManager,
        rotation_rules,
        store::{Access, Store},
    },
};

#[derive(clap::Args)]
pub struct AdminTokenArgs {
    #[command(flatten)]
    config: ConfigArg,
    /// Who you are, for the audit log
    #[arg(long = "as", env = "USER", default_value = "operator", value_name = "NAME")]
    name: String,
}

#[derive(clap::Subcommand)]
pub enum SealCommand {
    /// List the seal keys that can open the signing keys
    List {
        #[command(flatten)]
        config: ConfigArg,
        #[command(flatten)]
        format: ListFormat,
    },
    /// Let another seal open the signing keys too, so that replicas can move to it one by one
    Add {
        #[command(flatten)]
        config: ConfigArg,
        /// A file with the new `seal:` block
        #[arg(long, value_name = "FILE")]
        to: PathBuf,
    },
    /// Seal the signing keys anew, so that only this config's current seal key opens them
    Prune {
        #[command(flatten)]
        config: ConfigArg,
    },
}

pub async fn admin_token(args: AdminTokenArgs) -> Result<()> {
    audit::check_standard_error()?;
    names::check(&args.name, &[]).map_err(|why| anyhow!("--as: {why}"))?;
    let (config, store) = open_store(&args.config).await?;
    let keys = key_manager(&config, &store)?;
    keys.open().await?;
    let (head, ring, micros, target) = (store.head(0).await?, keys.ring_owned(), clock::micros(), Target::admin());
    let now = micros / 1_000_000;
    store.clocks.check(head.now)?;
    let key = ring
        .signer(Algorithm::ES256, |_| false)
        .context("the database has no signing key: start `brevet serve` once")?;
    let claims = Claims {
        iss: config.settings.issuer.clone(),
        sub: format!("{OWN_TRUST}:admin:{}", args.name),
        aud: target.audience(),
        iat: now,
        nbf: now,
        exp: now + ADMIN_TOKEN_TTL,
        jti: new_token_id(micros).context("the system gave no random bytes")?,
        groups: vec![namespace_group(target.namespace())],
        brevet: Provenance {
            v: tokens::VERSION,
            namespace: target.namespace().to_owned(),
            secret: target.secret().to_owned(),
            cluster: None,
            trust: OWN_TRUST.to_owned(),
            subject: args.name,
            rule: "admin-token".to_owned(),
            position: head.last,
            ..Provenance::default()
        },
    };
    let token = key.sign(&claims).context("signing failed")?;
    let line = json!({"config": config.hash, "username": claims.sub, "target": target, "jti": claims.jti, "kid": key.id(), "exp": claims.exp});
    audit::require("admin-token.issued", &line)?;
    ensure!(audit::flush(), AuditStalled);
    // This command is for when things are broken, so it does not wait long for the inventory.
    let recorded = timeout(Duration::from_secs(2), store.record_token(TokenRecord::new(&claims, key.id())));
    if config.settings.inventory.is_on && !matches!(recorded.await, Ok(Ok(()))) {
        output::warn("the token works, but may be missing from the inventory");
    }
    output::line(token)
}

pub async fn seal(command: SealCommand) -> Result<()> {
    match command {
        SealCommand::List { config, format } => list(&open_store(&config).await?.1, format).await,
        SealCommand::Add { config, to } => {
            audit::check_standard_error()?;
            let (config, store) = open_store(&config).await?;
            key_manager(&config, &store)?.add_copy(Some(seal::load_file(&to)?.open()?)).await?;
            list(&store, ListFormat::TABLE).await
        }
        SealCommand::Prune { config } => {
            audit::check_standard_error()?;
            let (config, store) = open_store(&config).await?;
            key_manager(&config, &store)?.prune_copies().await?;
            list(&store, ListFormat::TABLE).await
        }
    }
}

async fn list(store: &Store, format: ListFormat) -> Result<()> {
    let copies = store.load_keys().await?.copies;
    let rows = copies.into_iter().map(|copy| [copy.sealed.key_id, rfc3339(copy.created_at)]);
    if format.is_json() {
        return output::json(
            &json!({"items": rows.map(|[id, since]| json!({"sealKey": id, "since": since})).collect::<Vec<_>>()}),
        );
    }
    format.rows(["SEAL KEY", "SINCE"], rows)
}

/// These commands never set a database up: one that is empty is most likely the wrong one.
async fn open_store(config: &ConfigArg) -> Result<(Config, Arc<Store>)> {
    const FIX: &str = "check `database` and BREVET_DATABASE_URL, and that `brevet serve` has run on it";
    audit::use_standard_error();
    let config = Config::load(&config.path, FilesToRead::ConfigOnly)?;
    let reader = Store::new(&config.settings.database, Access::ReadOnly)?;
    reader.migrate().await.context(FIX)?;
    ensure!(!reader.load_keys().await?.keys.is_empty(), "the database holds no keys: {FIX}");
    let store = Store::new(&config.settings.database, Access::ReadWrite)?;
    Ok((config, Arc::new(store)))
}

pub(super) fn key_manager(config: &Config, store: &Arc<Store>) -> Result<KeyManager> {
    Ok(KeyManager::new(Arc::clone(store), Some(config.settings.seal.open()?), rotation_rules(config)))
}
