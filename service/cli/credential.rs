//! `brevet credential`: client-go's exec plugin.
//!
//! No token of Brevet's is cached on disk. After a 401 client-go runs the plugin again without saying why, and a cache would hand
//! back the revoked token.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{output, token::Wanted};
use crate::{
    client::renewal::Lease,
    domain::{
        text::{printable_json, quoted},
        time::{Span, rfc3339},
    },
    infra::clock,
};

const VERSIONS: [&str; 2] = ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];

#[derive(clap::Args)]
pub struct Args {
    /// Give up after this long; kubectl itself would wait for ever
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    timeout: Span,
    #[command(flatten)]
    wanted: Wanted,
}

pub async fn run(Args { timeout, wanted }: Args) -> Result<()> {
    let version = version_asked()?;
    let (client, source) = wanted.server.with_source(&wanted.source)?;
    let source = source.repeatable()?;
    let issued = tokio::time::timeout(timeout.0, wanted.obtain(&client, &source)).await.ok();
    let issued = issued.with_context(|| format!("no token after {timeout}; --timeout sets that limit"))??;
    // On this machine's clock, since that is the one that client-go compares it with.
    let expires = rfc3339(clock::now() + Span(usable(issued.lease)).seconds());
    let credential = json!({
        "apiVersion": version,
        "kind": "ExecCredential",
        "status": {"token": issued.token.as_str(), "expirationTimestamp": expires},
    });
    output::line(printable_json(&credential.to_string()))
}

fn version_asked() -> Result<&'static str> {
    let Some(info) = std::env::var_os("KUBERNETES_EXEC_INFO").filter(|info| !info.is_empty()) else {
        return Ok(VERSIONS[0]);
    };
    let info: Value = serde_json::from_slice(info.as_encoded_bytes()).context("KUBERNETES_EXEC_INFO is not JSON")?;
    let asked = info["apiVersion"].as_str().unwrap_or_default();
    match VERSIONS.into_iter().find(|version| *version == asked) {
        Some(version) => Ok(version),
        None => bail!("the kubeconfig's exec.apiVersion is {}: set it to {}", quoted(asked), VERSIONS[0]),
    }
}

/// How long client-go may use the token. It keeps sending a token until the very instant of the expiry that it is
/// given, so it is given an earlier one than the real one.
fn usable(lease: Lease) -> Duration {
    lease.left().saturating_sub((lease.lifetime() / 5).clamp(Duration::from_secs(1), Duration::from_secs(60)))
}
