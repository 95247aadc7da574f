//! What a replica knows of the fleet's members, for `join`, `leave` and `doctor` to ask.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use super::config::fleet::{Mode, ProjectorEntry};
use super::{
    LiveConfig, Server,
    config::{members::Member, trust::KeyOrigin},
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberList {
    /// In the order of their names.
    pub items: Vec<MemberView>,
    /// Pass it as `cursor` for the next page. Absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// The config's `karmada`, or null.
    pub karmada: Option<KarmadaView>,
    /// Why this replica refused the latest change of its config, or null.
    pub config_error: Option<String>,
}

/// The answer about one member.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberAnswer {
    #[serde(flatten)]
    pub member: MemberView,
    /// Why this replica refused the latest change of its config, or null.
    pub config_error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberView {
    pub name: String,
    pub mode: Mode,
    /// The control plane's name in `clusters`.
    pub control_plane: String,
    /// The path, at this replica, of the file that defines the member.
    pub file: String,
    /// The trust of the JWT that is exchanged for the member's tokens.
    pub trust: String,
    /// That JWT's `sub`.
    pub subject: String,
    /// One for each target.
    pub usernames: Vec<String>,
    /// Each as namespace/secret@cluster.
    pub targets: Vec<String>,
    /// Only for a pull member: the issuer of its service-account tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    /// Only for a pull member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<MemberKeys>,
    /// Only for a pull member: whether its agent must reach the control plane through the gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agents_via_gate: Option<bool>,
    /// Only these namespaces may place work on it. Absent if all may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<String>>,
    /// With `namespaces`: the cluster-scoped objects that may be placed on it. Absent if none may.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_scoped: Vec<String>,
    /// Present and true if those lists are only audited, by the member's `auditOnly` or its control plane's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub audit_only: bool,
    /// Present and true if the member's own `auditOnly` is the reason.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_audit_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MemberKeys {
    pub source: KeySource,
    /// The `kid` of each key that this replica holds now. It is empty for a key that has none.
    pub ids: Vec<String>,
    /// Why the last fetch gave no keys, or null.
    pub error: Option<String>,
}

/// `discovery` if the keys are fetched, also from a `jwksUri`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeySource {
    Discovery,
    File,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct KarmadaView {
    pub cluster: String,
    /// Whether agents must reach that cluster through the gate.
    pub agents_via_gate: bool,
    /// Who fills the Secrets of push members, or null.
    pub projector: Option<ProjectorEntry>,
}

impl Server {
    /// Up to `size` members whose names come after this one.
    pub fn list_members(&self, live: &LiveConfig, after: &str, size: usize) -> MemberList {
        let (members, all) = (&live.config.members, live.config.members.all());
        let rest = &all[all.partition_point(|member| member.name.as_str() <= after)..];
        let items: Vec<_> = rest.iter().take(size).map(|member| view(live, member)).collect();
        MemberList {
            next: items.last().filter(|_| rest.len() > size).map(|last| last.name.clone()),
            items,
            karmada: members.karmada.clone().map(|entry| KarmadaView {
                agents_via_gate: is_via_gate(live, &entry.cluster),
                cluster: entry.cluster,
                projector: entry.projector,
            }),
            config_error: self.config_error(),
        }
    }

    /// Tries to fetch a pull member's keys first, if this replica has none.
    pub async fn show_member(&self, live: &LiveConfig, name: &str) -> Option<MemberAnswer> {
        let member = live.config.members.named(name)?;
        if member.mode == Mode::Pull {
            live.issuers.fetch_if_without_keys(&live.config.trusts, &member.trust).await;
        }
        Some(MemberAnswer { member: view(live, member), config_error: self.config_error() })
    }
}

pub(super) fn view(live: &LiveConfig, member: &Member) -> MemberView {
    let trusts = &live.config.trusts;
    let own_trust = trusts.named(&member.trust).filter(|_| member.mode == Mode::Pull);
    let keys = own_trust.map(|trust| {
        let (keys, error) = live.issuers.held_keys(trusts, &trust.name).unwrap_or_default();
        MemberKeys {
            source: if matches!(trust.keys, KeyOrigin::File(_)) { KeySource::File } else { KeySource::Discovery },
            ids: keys.all().iter().map(|key| key.id().unwrap_or_default().to_owned()).collect(),
            error,
        }
    });
    let (namespaces, cluster_scoped) = member.list.as_ref().map(|list| list.as_written()).unzip();
    MemberView {
        name: member.name.clone(),
        mode: member.mode,
        control_plane: member.control_plane.clone(),
        file: member.file.to_string_lossy().into_owned(),
        trust: member.trust.clone(),
        subject: member.subject.clone(),
        usernames: member.usernames(),
        targets: member.targets(),
        issuer: own_trust.map(|trust| trust.issuer.clone()),
        keys,
        agents_via_gate: (member.mode == Mode::Pull).then(|| is_via_gate(live, &member.control_plane)),
        namespaces,
        cluster_scoped: cluster_scoped.unwrap_or_default(),
        own_audit_only: member.audit_only && member.list.is_some(),
        audit_only: member.list.as_ref().is_some_and(|list| list.audit_only),
    }
}

fn is_via_gate(live: &LiveConfig, control_plane: &str) -> bool {
    let guard = live.config.cluster(control_plane).and_then(|(_, settings)| settings.guard.as_ref());
    guard.is_some_and(|guard| guard.via_gate)
}
