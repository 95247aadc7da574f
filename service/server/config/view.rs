//! From a server's config to one cluster's view, and from that to a follower's config.

use std::{
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::{
    Config, Database, Settings,
    blocks::ConfigBlocks,
    callers::Callers,
    clusters::ClusterSettings,
    inventory::InventorySettings,
    members::Members,
    server::{MAX_IN_FLIGHT, MAX_STALENESS},
    trust::Trusts,
};
use crate::{
    domain::{
        authorization::AgentPolicy,
        feed::{Agents, Rules, Staleness, View},
        policy::{Clusters, Policy},
        revocation::Selector,
        time::Span,
    },
    infra::seal::SealConfig,
};

/// What a follower's flags say.
pub struct Local {
    pub cluster: String,
    /// The path of its server's URL, with no `/` at its end.
    pub base_path: String,
    pub listen: SocketAddr,
    pub ops_listen: Option<SocketAddr>,
    pub shutdown_delay: Duration,
}

impl Config {
    /// `None` if there is no such cluster.
    pub fn view_of(&self, name: &str) -> Option<View> {
        let (cluster, settings) = self.cluster(name)?;
        // A pull member's trust serves only its agent, at its own control plane.
        let members = if self.members.placement(name).is_some() { self.members.all() } else { &[] };
        let agents = members.iter().filter(|member| member.control_plane == name && member.trust == member.name);
        let agents = agents.map(|member| Selector::Trust(member.trust.as_str()).digest());
        Some(View {
            issuer: self.settings.issuer.clone(),
            accepts: cluster.accepts.iter().map(ToString::to_string).collect(),
            authorizes: cluster.authorizes,
            audit_only: settings.audit_only,
            proxied: settings.proxied,
            agents: settings.agents.as_ref().zip(settings.guard.clone()).map(|(policy, guard)| Agents {
                register: policy.register,
                grants: policy.added(),
                guard,
            }),
            staleness: settings.staleness,
            trusts: self.trusts.shared.iter().copied().chain(agents).collect(),
            blocks: self.blocks.in_force.at(name),
        })
    }

    /// With no view, it has no issuer and accepts nothing.
    pub fn of_follower(local: &Local, id: &str, view: Option<&View>) -> Result<Self> {
        let nothing = View {
            issuer: String::new(),
            accepts: Vec::new(),
            authorizes: false,
            audit_only: false,
            proxied: false,
            agents: None,
            staleness: Staleness { tokens: MAX_STALENESS, agents: MAX_STALENESS },
            trusts: Vec::new(),
            blocks: Vec::new(),
        };
        let (is_unknown, view) = (view.is_none(), view.unwrap_or(&nothing));
        let Rules { cluster, trusts, blocks } = view.rules(&local.cluster).map_err(anyhow::Error::msg)?;
        let agents = view.agents.as_ref().map(|agents| AgentPolicy::new(agents.register, &agents.grants));
        let settings = ClusterSettings {
            // Only this machine or pod can reach a follower.
            callers: Callers::default(),
            agents: agents.transpose().map_err(anyhow::Error::msg)?,
            guard: view.agents.as_ref().map(|agents| agents.guard.clone()),
            audit_only: view.audit_only,
            proxied: view.proxied,
            staleness: view.staleness,
            is_unknown,
        };
        Ok(Self {
            hash: id.to_owned(),
            loaded: Instant::now(),
            settings: local.settings(view),
            trusts: Trusts::from_feed(trusts),
            policy: Policy::new(Vec::new(), Clusters::new(vec![cluster])).map_err(|clash| anyhow!("{clash}"))?,
            members: Members::default(),
            blocks: ConfigBlocks { in_force: blocks, ..ConfigBlocks::default() },
            longest_staleness: view.staleness.longest(),
            clusters: vec![settings],
            tls: None,
            tests_passed: 0,
        })
    }
}

impl Local {
    fn settings(&self, view: &View) -> Settings {
        Settings {
            issuer: view.issuer.clone(),
            base_path: self.base_path.clone(),
            listen: self.listen,
            ops_listen: self.ops_listen,
            shutdown_delay: self.shutdown_delay,
            max_staleness: view.staleness.tokens,
            max_in_flight: MAX_IN_FLIGHT,
            database: Database::None,
            connection_memory: None,
            trusted_proxies: Vec::new(),
            // The rest is for issuing, and for reloading a file.
            has_tls: false,
            has_console: false,
            redis: None,
            seal: SealConfig::from_file(PathBuf::new()),
            rotate_every: Span::from_secs(0),
            rate_limit: None,
            max_audiences_per_namespace: 0,
            inventory: InventorySettings::new(None, false),
        }
    }
}
