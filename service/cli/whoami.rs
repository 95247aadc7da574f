//! `brevet whoami`: whom the company JWT names, and which of Brevet's own roles policy gives it.

use std::time::Duration;

use anyhow::Result;
use reqwest::Method;
use serde::Serialize;
use serde_json::Value;

use super::output::{self, Format};
use crate::{
    client::{Client, Error, Kind, ServerArgs, SourceArgs, login::store},
    domain::{roles::AdminRole, time::rfc3339, tokens::jws::unverified_claims},
};

/// A role is found out by getting its token, which need not live long.
const PROBE_TTL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    server: String,
    issuer: String,
    subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    groups: Vec<String>,
    /// The JWT's `auth_time`.
    #[serde(skip_serializing_if = "Option::is_none")]
    signed_in_at: Option<String>,
    roles: Vec<&'static str>,
    /// Those of the tenant role.
    namespaces: Vec<String>,
    other_logins: Vec<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let (client, source) = args.server.with_source(&args.source)?;
    let client = &client;
    let mut identity = source.with_jwt(|jwt| async move { identify(client, &jwt).await }).await?;
    identity.other_logins = store::servers().into_iter().filter(|server| server != client.url()).collect();
    if args.format.is_json() {
        return output::json(&identity);
    }
    let roles = if identity.roles.is_empty() { "none".to_owned() } else { identity.roles.join(", ") };
    let fields = [
        ("server", identity.server),
        ("issuer", identity.issuer),
        ("subject", identity.subject),
        ("name", identity.name.unwrap_or_default()),
        ("groups", identity.groups.join(", ")),
        ("signed in", identity.signed_in_at.unwrap_or_default()),
        ("roles", roles),
        ("namespaces", identity.namespaces.join(", ")),
        ("other logins", identity.other_logins.join(", ")),
    ];
    output::fields(fields)
}

/// The server verifies a JWT before it looks at policy, so the claims are true even if no role is granted.
pub async fn identify(client: &Client, jwt: &str) -> Result<Identity, Error> {
    let claims: Value = unverified_claims(jwt).unwrap_or_default();
    let text = |name: &str| claims[name].as_str().map(str::to_owned);
    let mut identity = Identity {
        server: client.url().to_owned(),
        issuer: text("iss").unwrap_or_default(),
        subject: text("sub").unwrap_or_default(),
        name: ["email", "preferred_username", "name"].into_iter().find_map(text),
        groups: texts(&claims["groups"]),
        signed_in_at: claims["auth_time"].as_f64().map(|time| rfc3339(time as i64)),
        ..Identity::default()
    };
    for role in AdminRole::ALL {
        let issued = match client.exchange(jwt, &role.target(), Some(PROBE_TTL)).await {
            Err(error) if error.kind == Kind::Target => continue,
            issued => issued?,
        };
        identity.roles.push(role.name());
        if role == AdminRole::Tenant {
            let request = client.request(Method::GET, "/admin/v1/whoami").bearer_auth(&*issued.token);
            identity.namespaces = texts(&client.json::<Value>(request).await?["namespaces"]);
        }
    }
    Ok(identity)
}

impl Identity {
    pub fn summary(&self) -> String {
        let name = self.name.as_ref().unwrap_or(&self.subject);
        if self.roles.is_empty() { name.clone() } else { format!("{name} ({})", self.roles.join(", ")) }
    }
}

/// Some IdPs write a list of one as a string.
fn texts(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).map(str::to_owned).collect()
}
