//! The text of the config and of the chart's values. It is put together by hand, since no serialiser writes comments.

use serde_json::{Map, Value, json};

use super::{
    File,
    interview::Site,
    presets::{Condition, Proposal},
};

pub const CA: &str = "idp-ca.crt";
pub const JWKS: &str = "idp.jwks";

pub fn config(site: &Site, proposal: &Proposal, named: &[File]) -> String {
    let listen = match site.local {
        Some(address) => format!("listen: \"{address}\""),
        None => "# Plain HTTP on loopback, for a proxy on this machine. To serve TLS to the network instead, write:\n\
                 #   listen: \"[::]:8443\"\n\
                 #   opsListen: \"127.0.0.1:9090\"\n\
                 #   tls: {certFile: tls.crt, keyFile: tls.key}\n\
                 listen: \"127.0.0.1:8443\""
            .to_owned(),
    };
    format!(
        "# Brevet's config. After a change, run `brevet check --strict --config brevet.yaml`. A running server reloads it.

# Brevet's own URL. Changing it ends every token.
issuer: {issuer}
{listen}
# SQLite serves one replica. For more, put a Postgres URL in BREVET_DATABASE_URL.
database: sqlite:brevet.db
# The key that protects the signing keys in the database. Back it up apart from the database.
seal: {{file: seal.key}}

{policy}",
        issuer = json!(site.issuer),
        policy = policy(site, proposal, named),
    )
}

pub fn values(site: &Site, proposal: &Proposal, named: &[File]) -> String {
    let issuer = match site.local {
        Some(_) => "# With no `issuer`, Brevet's URL is that of its Service.".to_owned(),
        None => format!("issuer: {}", json!(site.issuer)),
    };
    let files: String = named.iter().map(|(name, _, text)| format!("  {name}: |\n{}", indented(text, 4))).collect();
    format!(
        "# Values for Brevet's chart. Put a Postgres URL in database.url, and Brevet's certificate in tls.crt and tls.key. Then:
#   kubectl create namespace brevet
#   kubectl -n brevet create secret generic brevet-seal --from-file=seal.key
#   kubectl -n brevet create secret generic brevet-database --from-file=url=database.url
#   kubectl -n brevet create secret tls brevet-tls --cert tls.crt --key tls.key
#   helm install brevet helm/brevet -n brevet -f values.yaml --set image.repository=IMAGE
database: {{existingSecret: brevet-database}}
seal: {{existingSecret: brevet-seal}}
tls: {{existingSecret: brevet-tls}}
# As it is, only pods can reach Brevet. For callers outside, take one of these, and point the issuer's name at it in DNS:
# server: {{service: {{type: LoadBalancer}}}}
# ingress: {{enabled: true, className: nginx, tlsSecret: brevet-tls}}
{}{files}
# With the chart, edit this, and not brevet.yaml. docs/install.md says how to check it.
config:
  {issuer}

{}",
        if named.is_empty() { "" } else { "files:\n" },
        indented(&policy(site, proposal, named), 2),
    )
}

fn policy(site: &Site, proposal: &Proposal, named: &[File]) -> String {
    let Proposal { name, issuer, audience, more, callers, admins } = proposal;
    let key = |(file, ..): &File| format!("{}: {file}\n", if *file == CA { "caFile" } else { "jwksFile" });
    let more = indented(&format!("{}{more}", named.iter().map(key).collect::<String>()), 4);
    let (target, rule) = (site.target.to_string(), "first");
    let admins_when = admins.as_ref().map_or_else(
        || {
            "    # Nobody, since no job should be. Add your people's IdP as a trust, and name it and their group here.\n    \
             # Until then, `brevet admin-token` signs you in.\n    when: false\n"
                .to_owned()
        },
        when,
    );

    let test = |claims: Value, target: &str, expect: &str| {
        format!("  - {{trust: {name}, target: {}, expect: {expect},\n     claims: {claims}}}\n", json!(target))
    };
    let mut tests = test(claims(callers, None), &target, rule);
    for (at, demand) in callers.demands.iter().enumerate() {
        tests += &format!("  # Another `{}`.\n{}", demand.claim, test(claims(callers, Some(at)), &target, "deny"));
    }
    tests +=
        &format!("  # Those callers are no administrators.\n{}", test(claims(callers, None), "brevet/admin", "deny"));
    tests.extend(admins.iter().map(|admins| test(claims(admins, None), "brevet/admin", "admins")));

    format!(
        "# Whose JWTs Brevet believes.
trust:
  - name: {name}
    issuer: {issuer}
    # A JWT must be meant for Brevet: its `aud` must hold this.
    audiences: [{audience}]
{more}
# Who gets a token, and for which target. A target is a namespace and a name; no Secret needs to exist.
# The first rule that matches decides. If none does, the answer is no.
rules:
  - name: {rule}
    trust: {name}
    targets: [{target}]
{callers_when}  # Administrators can list and revoke every token.
  - name: admins
    trust: {name}
    targets: [brevet/admin]
{admins_when}
# Where tokens work. There they are in the group brevet:namespace:{namespace}, which RBAC gives its rights.
clusters:
  - name: {cluster}
    accepts: [{target}]

# These run at every load. A config that fails one is refused.
tests:
{tests}",
        issuer = json!(issuer),
        audience = json!(audience),
        target = json!(target),
        callers_when = when(callers),
        namespace = site.target.namespace(),
        cluster = json!(site.cluster),
    )
}

fn when(condition: &Condition) -> String {
    let comments = condition.demands.iter().map(|demand| format!("    # {}: {}.\n", demand.claim, demand.why));
    let terms = Vec::from_iter(condition.demands.iter().map(|demand| demand.expression.as_str()));
    format!("{}    when: >-\n      {}\n", comments.collect::<String>(), terms.join("\n      && "))
}

/// Claims that meet every demand but the one at `unmet`.
fn claims(condition: &Condition, unmet: Option<usize>) -> Value {
    let mut claims = Map::from_iter([("sub".to_owned(), json!("somebody"))]);
    for (at, demand) in condition.demands.iter().enumerate() {
        claims.insert(demand.claim.to_owned(), if unmet == Some(at) { &demand.bad } else { &demand.good }.clone());
    }
    claims.into()
}

fn indented(text: &str, by: usize) -> String {
    text.lines().map(|line| if line.is_empty() { "\n".to_owned() } else { format!("{:by$}{line}\n", "") }).collect()
}
