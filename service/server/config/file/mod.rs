//! The config file, as written. The comments here become its JSON Schema.

pub mod fleet;

use std::{net::SocketAddr, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::fleet::{KarmadaEntry, MemberEntry};
use super::{
    inventory::InventoryEntry,
    login::LoginEntry,
    problems::{Located, Origin, with_lines},
    values::{self, Network, RateLimit, SecretUrl},
};
use crate::{
    domain::{authorization::Grant, time::Span, tokens::Algorithm},
    infra::seal::SealConfig,
};

/// The configuration of `brevet serve`. Relative paths start at this file.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "Brevet configuration")]
pub struct ConfigFile {
    /// Brevet's own URL, and the `iss` of its tokens. Every route is served under its path.
    #[schemars(example = &"https://sts.example.com")]
    pub issuer: String,
    /// The address to serve on. Default: 127.0.0.1:8443.
    #[serde(default, deserialize_with = "values::address")]
    #[schemars(with = "Option<String>")]
    pub listen: Option<SocketAddr>,
    /// Moves /healthz, /readyz and /metrics to this address, in plain HTTP.
    #[serde(default, deserialize_with = "values::address")]
    #[schemars(with = "Option<String>")]
    pub ops_listen: Option<SocketAddr>,
    /// Without it, `listen` must be a loopback address, unless `insecureHttp` is set.
    pub tls: Option<TlsEntry>,
    /// Allows plain HTTP on any address, for when a proxy or a mesh ends TLS.
    #[serde(default)]
    pub insecure_http: bool,
    /// `postgres://…` or `sqlite:FILE`. BREVET_DATABASE_URL overrides it. Default: sqlite:brevet.db.
    pub database: Option<SecretUrl>,
    /// `redis://…` or `rediss://…`, to share rate limits between replicas. BREVET_REDIS_URL overrides it.
    pub redis: Option<SecretUrl>,
    /// What protects the signing keys in the database. Required with Postgres. Default with SQLite: {file: seal.key}.
    pub seal: Option<SealConfig>,
    pub keys: Option<KeysEntry>,
    /// How long a replica that is cut off from the database may still say yes. At least 1s. Default: 5m.
    pub max_staleness: Option<Span>,
    /// `off`, or the exchanges allowed for each subject and target namespace. Default: {perSubject: 100/s}.
    pub rate_limit: Option<RateLimit>,
    /// How many exchanges, and how many reviews, one caller may have in progress before more get 503. Default: 1024.
    pub max_in_flight: Option<usize>,
    /// How many audiences the targets of one namespace may own before a new one is refused. Default: 150000.
    pub max_audiences_per_namespace: Option<usize>,
    /// The memory that connections and their requests may hold, in MiB. At least 32. Default: 80, and more for each
    /// cluster, up to two fifths of the container's limit.
    #[serde(rename = "connectionMemoryMiB")]
    pub connection_memory_mib: Option<u32>,
    /// `off`, or how long and how much is recorded of the tokens that are issued. Default: {keep: 7d}.
    pub inventory: Option<InventoryEntry>,
    /// How long to keep serving, not ready, after SIGTERM, so that load balancers move away. Default: 0s.
    pub shutdown_delay: Option<Span>,
    /// The addresses or networks whose X-Forwarded-For the audit log believes.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    pub trusted_proxies: Vec<Network>,
    /// Serves the console at /console/, wherever the admin API can be reached.
    #[serde(default)]
    pub console: bool,
    /// More files with `trust`, `rules`, `clusters`, `members`, `blocks` and `tests`. `*` matches any part of one name.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    #[schemars(example = ["members/*.yaml"])]
    pub include: Vec<String>,
    /// The issuers whose JWTs may be exchanged.
    #[serde(default, deserialize_with = "with_lines")]
    pub trust: Vec<TrustEntry>,
    /// The first rule that matches wins; none means no.
    #[serde(default, deserialize_with = "with_lines")]
    pub rules: Vec<RuleEntry>,
    /// The apiservers that may ask about tokens.
    #[serde(default, deserialize_with = "with_lines")]
    pub clusters: Vec<ClusterEntry>,
    pub karmada: Option<KarmadaEntry>,
    /// For `serve --verify-only` beside one control plane: its name. Of `members`, only its own pull members then count.
    pub verify_only_cluster: Option<String>,
    /// Karmada's member clusters. Their rules come before all others.
    #[serde(default, deserialize_with = "with_lines")]
    pub members: Vec<MemberEntry>,
    /// Nothing that matches one works or is issued while it stands here. They need no database.
    #[serde(default, deserialize_with = "with_lines")]
    pub blocks: Vec<BlockEntry>,
    /// Run by `brevet check` and at every load. A config whose test fails is not used.
    #[serde(default, deserialize_with = "with_lines")]
    pub tests: Vec<TestEntry>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TlsEntry {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KeysEntry {
    /// How long a key signs before the next takes over. At least 1s. Default: 24h.
    pub rotate_every: Option<Span>,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TrustEntry {
    /// Rules and revocations name the trust, and default user names start with it.
    pub name: String,
    /// Compared exactly with the JWT's `iss`. https, or http on loopback.
    pub issuer: String,
    /// The JWT must name one of these in `aud`.
    pub audiences: Vec<String>,
    /// The CA of the issuer's TLS certificate, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Where its keys are, for an issuer with no discovery.
    pub jwks_uri: Option<String>,
    /// Its keys, for an issuer that Brevet cannot reach.
    pub jwks_file: Option<PathBuf>,
    /// A token to send when fetching discovery and keys. Read again for each fetch.
    pub bearer_file: Option<PathBuf>,
    /// How far the issuer's clock may be ahead. At most 1h. Default: 60s.
    pub clock_skew: Option<Span>,
    /// While its keys cannot be fetched, the last ones are used until they are this old. At least 1s. Default: no limit.
    pub max_key_age: Option<Span>,
    /// Each JWT can be exchanged only once.
    #[serde(default)]
    pub single_use: bool,
    pub login: Option<LoginEntry>,
    /// The claims to keep with each token, in the inventory and the audit log. At most 16.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    #[schemars(example = ["repository", "run_id", "actor"])]
    pub record: Vec<String>,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RuleEntry {
    pub name: String,
    pub trust: String,
    /// Patterns of the form namespace/secret or namespace/secret@cluster, with `*` as the wildcard.
    #[schemars(example = ["*/deployer"])]
    pub targets: Vec<String>,
    /// CEL over `claims` and `target.{namespace,secret,cluster}`. If it fails, the rule does not match;
    /// but if the rule has `confine`, no later rule gives an unconfined token.
    #[serde(deserialize_with = "values::text_or_boolean")]
    #[schemars(extend("type" = ["string", "boolean"]), example = &"target.namespace in claims.groups")]
    pub when: String,
    /// CEL that gives a string. Default: <trust>:<sub>.
    pub username: Option<String>,
    /// CEL that gives a list of strings. Default: none.
    pub groups: Option<String>,
    /// For the target brevet/tenant: CEL that gives the namespaces whose tokens its holder may list and revoke.
    #[schemars(example = &"claims.groups")]
    pub namespaces: Option<String>,
    /// 1s to 24h. Default: 15m.
    pub ttl: Option<Span>,
    /// CEL that gives the `aud`, in place of <namespace>-<secret>. Needs `username`; no cluster accepts the token.
    pub audience: Option<String>,
    #[serde(default)]
    pub algorithm: Algorithm,
    /// Lets the token end later than the company JWT.
    #[serde(default)]
    pub outlive_subject: bool,
    /// Patterns of the system:… names that the rule may give. Never system:masters or Karmada's rbac-generator.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    pub allow_system_names: Vec<String>,
    /// The authorization webhook keeps the token inside its namespace.
    #[serde(default)]
    pub confine: bool,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterEntry {
    /// The name in its webhook URLs.
    pub name: String,
    /// Patterns of targets. Default: karmada-cluster/<name> and karmada-cluster/<name>-impersonator.
    pub accepts: Option<Vec<String>>,
    /// Its apiserver calls the authorization webhook. Only then does it accept confined tokens.
    #[serde(default)]
    pub authorizes: bool,
    /// Brevet alone decides what karmada-agents may do here. Needs `authorizes`.
    #[serde(default)]
    pub agents: bool,
    /// Deny an agent's request that did not pass the gate, which alone can check its writes to a Cluster.
    #[serde(default)]
    pub agents_via_gate: bool,
    /// Agents may create Clusters. Only the gate can check such a Cluster's name.
    #[serde(default)]
    pub agents_register: bool,
    /// What the gate lets an agent set in its Cluster besides the status, such as spec.region or metadata.labels.gpu.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    pub agent_cluster_fields: Vec<String>,
    /// What every agent may do besides the built-in table.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    pub agent_grants: Vec<Grant>,
    /// Log and count what the agent table and confinement would deny, and let RBAC decide it. Revocation still holds.
    #[serde(default)]
    pub audit_only: bool,
    /// Users arrive here through Karmada's cluster proxy, with a token's groups but nothing to check it by; leave them
    /// to RBAC. Default: true if it accepts karmada-cluster/<name>-impersonator.
    pub proxied: Option<bool>,
    /// Callers of its webhooks must send one of the tokens in this file, which holds one a line.
    pub caller_token_file: Option<PathBuf>,
    /// Callers of its webhooks must show a client certificate from this CA.
    pub caller_ca_file: Option<PathBuf>,
    /// The SHA-256 hashes, in hex, of tokens that open its feed and nothing else.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    pub follower_token_hashes: Vec<String>,
    /// In place of the server's maxStaleness, for this cluster's tokens. At least 1s.
    pub max_staleness: Option<Span>,
    /// In place of the cluster's, for the tokens of karmada-agents.
    pub agent_max_staleness: Option<Span>,
    #[serde(skip)]
    pub origin: Origin,
}

/// One of tokenId, trust with subject, username, target, namespace, key, trust, cluster and rule.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct BlockEntry {
    pub token_id: Option<String>,
    /// Its name or its issuer.
    pub trust: Option<String>,
    pub subject: Option<String>,
    pub username: Option<String>,
    pub target: Option<String>,
    pub namespace: Option<String>,
    /// A signing key's id.
    pub key: Option<String>,
    pub rule: Option<String>,
    /// Narrows a user name, a target or a namespace to one cluster. Alone: every token for that cluster.
    pub cluster: Option<String>,
    /// Why. No follower is told.
    pub reason: Option<String>,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TestEntry {
    pub trust: String,
    /// The claims of a company JWT. Only `sub` is required.
    pub claims: serde_json::Map<String, serde_json::Value>,
    pub target: String,
    /// The name of the rule that must decide, or `deny`.
    pub expect: String,
    /// The user name that the token must have.
    pub username: Option<String>,
    #[serde(skip)]
    pub origin: Origin,
}

impl ClusterEntry {
    /// `accepts`, or its default.
    pub fn accepted(&self) -> Vec<String> {
        let name = &self.name;
        let default = || vec![format!("karmada-cluster/{name}"), format!("karmada-cluster/{name}-impersonator")];
        self.accepts.clone().unwrap_or_else(default)
    }
}

macro_rules! located {
    ($($entry:ty),*) => {$(
        impl Located for $entry {
            fn origin(&mut self) -> &mut Origin {
                &mut self.origin
            }
        }
    )*};
}
located!(TrustEntry, RuleEntry, ClusterEntry, MemberEntry, BlockEntry, TestEntry);
