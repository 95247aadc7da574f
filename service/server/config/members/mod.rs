//! The `karmada` and `members` sections: each member becomes the cluster, rule and trust that it stands for.

mod checks;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use foldhash::HashMap;

pub use self::checks::{check_name, is_in_cluster};
use self::checks::{check_pull, check_push, check_subject, list};
use super::{
    Problems,
    file::{ClusterEntry, ConfigFile, RuleEntry, TrustEntry},
    fleet::{KarmadaEntry, MemberEntry, Mode, ProjectorEntry},
    problems::{Names, Origin},
    unknown,
};
use crate::domain::{
    karmada::{AGENTS, CLUSTERS_NAMESPACE, PUSH_USER_CEL, agent_user, push_user, secret_names},
    placement::{List, Lists},
    time::Span,
};

/// What most clusters call the issuer of their service-account tokens.
pub const IN_CLUSTER_ISSUER: &str = "https://kubernetes.default.svc.cluster.local";
pub const PROJECTOR_SUBJECT: &str = "system:serviceaccount:karmada-system:brevet-projector";
/// With a pull member's name after it, an audience that only that member's trust accepts.
pub const MEMBER_AUDIENCE: &str = "brevet:";
const AGENT_TARGET: &str = "karmada-system/karmada-kubeconfig";
/// A token is renewed at half life, and Karmada may use the old one for 5 minutes more. What remains of the lifetime is
/// how long an outage of Brevet can last unnoticed.
pub const TTL: Span = Span::from_secs(30 * 60);

pub struct Member {
    pub name: String,
    pub mode: Mode,
    /// The control plane's name in `clusters`.
    pub control_plane: String,
    /// The file that defines it.
    pub file: Arc<PathBuf>,
    /// The trust and the `sub` of the JWT that is exchanged for its tokens.
    pub trust: String,
    pub subject: String,
    /// `None` without `namespaces`.
    pub list: Option<List>,
    /// The member's own key. The list also has the control plane's.
    pub audit_only: bool,
}

#[derive(Default)]
pub struct Members {
    pub karmada: Option<KarmadaEntry>,
    /// Sorted by name.
    all: Vec<Member>,
    /// By the control plane's name.
    placement: HashMap<String, Lists>,
}

/// What members may refer to: the entries that somebody wrote.
struct Written<'a> {
    karmada: Option<&'a KarmadaEntry>,
    clusters: HashMap<&'a str, &'a ClusterEntry>,
    trusts: HashMap<&'a str, &'a TrustEntry>,
}

impl Members {
    /// Replaces `members` in the file by what they stand for.
    ///
    /// Members' rules go first, so that no broader rule decides in their place. Their clusters go last, so that a new
    /// member never changes at which cluster another target works. Their trusts go last too, as `Issuers` expects.
    pub(super) fn expand(file: &mut ConfigFile, problems: &mut Problems) -> Self {
        let (karmada, entries) = (file.karmada.clone(), std::mem::take(&mut file.members));
        if let Some(cluster) = file.verify_only_cluster.clone() {
            admit_agents(file, &cluster, &entries, problems);
            return Self::default();
        }
        if karmada.is_none() && entries.is_empty() {
            return Self::default();
        }
        let written = Written {
            karmada: karmada.as_ref(),
            clusters: file.clusters.iter().map(|entry| (entry.name.as_str(), entry)).collect(),
            trusts: file.trust.iter().map(|entry| (entry.name.as_str(), entry)).collect(),
        };
        let check = |karmada: &KarmadaEntry| written.check(&karmada.cluster, karmada.projector.as_ref()).map(drop);
        // Each member would repeat this problem.
        if problems.keep("karmada", karmada.as_ref().map_or(Ok(()), check)).is_none() {
            return Self::default();
        }
        let (mut names, mut accepted) = (Names::default(), Vec::with_capacity(entries.len()));
        for entry in &entries {
            let place = entry.origin.place("member", &entry.name);
            if names.claim(&place, problems) {
                accepted.extend(problems.keep(&place, written.member(entry)).map(|member| (member, entry)));
            }
        }

        let (mut rules, mut all) = (Vec::with_capacity(accepted.len() + file.rules.len()), Vec::new());
        for (member, entry) in accepted {
            let origin = Origin { is_member: true, ..entry.origin.clone() };
            rules.push(member.rule(origin.clone()));
            match member.mode {
                Mode::Push => file.clusters.push(member.cluster(entry, origin)),
                Mode::Pull if entry.trust.is_some() => {}
                Mode::Pull => file.trust.push(trust(entry, origin)),
            }
            all.push(member);
        }
        rules.append(&mut file.rules);
        file.rules = rules;
        let pulling = all.iter().filter(|member| member.mode == Mode::Pull);
        let control_planes: foldhash::HashSet<&str> = pulling.map(|member| member.control_plane.as_str()).collect();
        file.clusters.iter_mut().filter(|entry| control_planes.contains(entry.name.as_str())).for_each(accept_agents);
        all.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let mut placement = HashMap::<String, Lists>::default();
        for member in &all {
            placement.entry(member.control_plane.clone()).or_default().add(&member.name, member.list.clone());
        }
        Self { karmada, all, placement }
    }

    /// `None` for a cluster that has no members.
    pub fn placement(&self, control_plane: &str) -> Option<&Lists> {
        self.placement.get(control_plane)
    }

    /// In the order of their names.
    pub fn all(&self) -> &[Member] {
        &self.all
    }

    pub fn named(&self, name: &str) -> Option<&Member> {
        self.all.binary_search_by(|member| member.name.as_str().cmp(name)).ok().map(|at| &self.all[at])
    }
}

impl Member {
    /// Each with its cluster, in the order of [`Self::usernames`].
    pub fn targets(&self) -> Vec<String> {
        match self.mode {
            Mode::Push => {
                secret_names(&self.name).map(|secret| format!("{CLUSTERS_NAMESPACE}/{secret}@{}", self.name)).into()
            }
            Mode::Pull => vec![format!("{AGENT_TARGET}@{}", self.control_plane)],
        }
    }

    pub fn usernames(&self) -> Vec<String> {
        match self.mode {
            Mode::Push => secret_names(&self.name).map(|secret| push_user(&secret)).into(),
            Mode::Pull => vec![agent_user(&self.name)],
        }
    }

    fn rule(&self, origin: Origin) -> RuleEntry {
        let common = RuleEntry {
            trust: self.trust.clone(),
            targets: self.targets(),
            when: format!("claims.sub == {}", cel(&self.subject)),
            ttl: Some(TTL),
            origin,
            ..RuleEntry::default()
        };
        match self.mode {
            Mode::Push => {
                RuleEntry { name: format!("{}-push", self.name), username: Some(PUSH_USER_CEL.to_owned()), ..common }
            }
            Mode::Pull => RuleEntry {
                name: format!("{}-agent", self.name),
                username: Some(cel(&agent_user(&self.name))),
                groups: Some(format!("[{}]", cel(AGENTS))),
                allow_system_names: vec![agent_user(&self.name), AGENTS.to_owned()],
                ..common
            },
        }
    }

    /// The member's `accepts` adds to Karmada's two targets, without which it would not be a member.
    fn cluster(&self, entry: &MemberEntry, origin: Origin) -> ClusterEntry {
        let mut cluster = ClusterEntry { name: self.name.clone(), origin, ..entry.cluster_keys() };
        if let Some(accepts) = &mut cluster.accepts {
            secret_names(&self.name).iter().for_each(|secret| add(accepts, format!("{CLUSTERS_NAMESPACE}/{secret}")));
        }
        cluster
    }
}

impl Written<'_> {
    fn member(&self, entry: &MemberEntry) -> Result<Member> {
        check_name(&entry.name, entry.mode)?;
        let own = entry.karmada.as_ref();
        let name = own.and_then(|own| own.cluster.as_ref()).or(self.karmada.map(|karmada| &karmada.cluster));
        let name = name.context("say which of `clusters` is the control plane: set `karmada: {cluster: NAME}`")?;
        // Another control plane has another projector, and whose JWT gets an admin's token is never guessed.
        let shared = self.karmada.filter(|karmada| karmada.cluster == *name).and_then(|all| all.projector.as_ref());
        let projector = own.and_then(|own| own.projector.as_ref()).or(shared);
        let control_plane = self.check(name, projector).context("karmada")?;
        let (trust, subject) = match entry.mode {
            Mode::Push => {
                check_push(entry)?;
                let projector = projector.context(
                    "a push member needs `karmada.projector`: the trust and the subject of the projector that fills \
                     its Secrets",
                )?;
                (projector.trust.clone(), projector.subject.clone())
            }
            Mode::Pull => {
                check_pull(entry, control_plane)?;
                if let Some(trust) = entry.trust.as_deref().filter(|trust| !self.trusts.contains_key(trust)) {
                    bail!("under `trust`, {}", unknown("trust", trust, self.trusts.keys().copied()));
                }
                (
                    entry.trust.as_ref().unwrap_or(&entry.name).clone(),
                    entry.subject.clone().unwrap_or_else(|| PROJECTOR_SUBJECT.to_owned()),
                )
            }
        };
        let (file, list) = (Arc::clone(&entry.origin.file), list(entry, control_plane)?);
        Ok(Member {
            name: entry.name.clone(),
            mode: entry.mode,
            control_plane: name.clone(),
            file,
            trust,
            subject,
            list,
            audit_only: entry.audit_only,
        })
    }

    /// Returns the control plane's entry.
    fn check(&self, cluster: &str, projector: Option<&ProjectorEntry>) -> Result<&ClusterEntry> {
        if let Some(ProjectorEntry { trust, subject }) = projector {
            if !self.trusts.contains_key(trust.as_str()) {
                bail!("projector: under `trust`, {}", unknown("trust", trust, self.trusts.keys().copied()));
            }
            check_subject(subject).context("projector")?;
        }
        let missing = || anyhow!("under `clusters`, {}", unknown("cluster", cluster, self.clusters.keys().copied()));
        self.clusters.get(cluster).copied().ok_or_else(missing)
    }
}

/// The member's own service-account tokens.
fn trust(entry: &MemberEntry, origin: Origin) -> TrustEntry {
    TrustEntry {
        name: entry.name.clone(),
        issuer: entry.issuer.clone().unwrap_or_else(|| IN_CLUSTER_ISSUER.to_owned()),
        audiences: vec!["brevet".to_owned(), format!("{MEMBER_AUDIENCE}{}", entry.name)],
        ca_file: entry.ca_file.clone(),
        jwks_uri: entry.jwks_uri.clone(),
        jwks_file: entry.jwks_file.clone(),
        origin,
        ..TrustEntry::default()
    }
}

/// All that members mean to the sidecar of one control plane: the trusts of its own pull members. It is given the same
/// files as the servers, which check them, and it lacks the other clusters, trusts and secret files that they may name.
fn admit_agents(file: &mut ConfigFile, cluster: &str, entries: &[MemberEntry], problems: &mut Problems) {
    let Some(control_plane) = file.clusters.iter_mut().find(|entry| entry.name == cluster) else {
        let known = file.clusters.iter().map(|entry| entry.name.as_str());
        return problems.add("verifyOnlyCluster", unknown("cluster", cluster, known));
    };
    let shared = file.karmada.as_ref().map(|karmada| karmada.cluster.as_str());
    // The main file may have a member's trust already, if it was made from a config that had that member.
    let mut names: foldhash::HashSet<String> = file.trust.iter().map(|trust| trust.name.clone()).collect();
    let mut has_agents = false;
    for entry in entries.iter().filter(|entry| entry.mode == Mode::Pull) {
        if entry.karmada.as_ref().and_then(|own| own.cluster.as_deref()).or(shared) == Some(cluster) {
            has_agents = true;
            if entry.trust.is_none() && names.insert(entry.name.clone()) {
                file.trust.push(trust(entry, Origin { is_member: true, ..entry.origin.clone() }));
            }
        }
    }
    if has_agents {
        accept_agents(control_plane);
    }
}

fn accept_agents(control_plane: &mut ClusterEntry) {
    let mut accepts = control_plane.accepted();
    add(&mut accepts, AGENT_TARGET.to_owned());
    control_plane.accepts = Some(accepts);
}

fn add(accepts: &mut Vec<String>, target: String) {
    if !accepts.contains(&target) {
        accepts.push(target);
    }
}

/// A CEL string literal, which is written as JSON's is.
pub fn cel(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
