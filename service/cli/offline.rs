//! The commands that go straight to the database with the seal, and need no server: `admin-token` and `seal`.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;

use super::{
    output::{self, Format},
    serve::ConfigArg,
};
use crate::{
    config::{Config, Reach},
    keys::Custodian,
    observe::audit,
    policy::names,
    seal,
    server::{exchange::new_token_id, key_terms},
    store::{Access, Store},
    support::clock::{self, rfc3339},
    targets::Target,
    tokens::{self, ADMIN_TOKEN_TTL, Algorithm, Claims, OWN_TRUST, Provenance, namespace_group},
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
        format: Format,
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
    names::check(&args.name, &[]).map_err(|why| anyhow!("--as: {why}"))?;
    let (config, store) = open_store(&args.config).await?;
    let keys = custodian(&config, &store)?;
    keys.open().await?;
    let (head, ring, now, target) = (store.head(0).await?, keys.ring_owned(), clock::now(), Target::admin());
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
        jti: new_token_id().context("the system gave no random bytes")?,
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
            confined: false,
        },
    };
    let token = key.sign(&claims).context("signing failed")?;
    let line = json!({"config": config.hash, "username": claims.sub, "target": target, "jti": claims.jti, "kid": key.id(), "exp": claims.exp});
    audit::require("admin-token.issued", &line)?;
    output::line(token)
}

pub async fn seal(command: SealCommand) -> Result<()> {
    match command {
        SealCommand::List { config, format } => list(&open_store(&config).await?.1, format.is_json()).await,
        SealCommand::Add { config, to } => {
            let (config, store) = open_store(&config).await?;
            custodian(&config, &store)?.add_copy(Some(seal::load_file(&to)?.open()?)).await?;
            list(&store, false).await
        }
        SealCommand::Prune { config } => {
            let (config, store) = open_store(&config).await?;
            custodian(&config, &store)?.prune_copies().await?;
            list(&store, false).await
        }
    }
}

async fn list(store: &Store, as_json: bool) -> Result<()> {
    let copies = store.load_keys().await?.copies;
    let rows = copies.into_iter().map(|copy| [copy.sealed.key_id, rfc3339(copy.created_at)]);
    if as_json {
        return output::json(
            &json!({"items": rows.map(|[id, since]| json!({"sealKey": id, "since": since})).collect::<Vec<_>>()}),
        );
    }
    output::table(["SEAL KEY", "SINCE"], rows)
}

/// These commands never set a database up: one that is empty is most likely the wrong one.
async fn open_store(config: &ConfigArg) -> Result<(Config, Arc<Store>)> {
    const MEND: &str = "check `database` and BREVET_DATABASE_URL, and that `brevet serve` has run on it";
    audit::use_standard_error();
    let config = Config::load(&config.path, Reach::ConfigOnly)?;
    let reader = Store::new(&config.settings.database, Access::ReadOnly)?;
    reader.migrate().await.context(MEND)?;
    ensure!(!reader.load_keys().await?.keys.is_empty(), "the database holds no keys: {MEND}");
    let store = Store::new(&config.settings.database, Access::ReadWrite)?;
    Ok((config, Arc::new(store)))
}

fn custodian(config: &Config, store: &Arc<Store>) -> Result<Custodian> {
    Ok(Custodian::new(Arc::clone(store), Some(config.settings.seal.open()?), key_terms(config)))
}
