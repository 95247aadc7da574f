//! Joining in pull mode, where an agent in the member exchanges its service-account token for one of Brevet's.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::{
    agent::{self, ACCOUNT, TARGET},
    checks::{self, Subject},
    facts::{Endpoint, Facts},
    file::{File, Identity},
    out::{self, Manifests},
    placing, sign_in,
};
use crate::cli::{
    fleet::{
        agent::{Agent, OLD_SECRET},
        karmada::{self, CLUSTERS_NAMESPACE, SYSTEM_NAMESPACE},
        members,
        objects::{CLUSTER, DEPLOYMENT, LEASE, Name, SECRET, text},
        permanent,
        signing::Signing,
        steps::Steps,
        wait,
    },
    output,
    setup::documents,
};

pub struct Pull<'a> {
    facts: &'a Facts<'a>,
    /// The agent that runs now, or a new one.
    agent: Agent,
    identity: Identity,
    /// The control plane, as the agent reaches it.
    server: Endpoint,
    brevet_image: String,
    /// The credentials and the rights from before Brevet, in the member and on the control plane.
    old_in_member: Vec<Name>,
    old_in_karmada: Vec<Name>,
}

impl<'a> Pull<'a> {
    pub async fn new(facts: &'a Facts<'a>) -> Result<Self> {
        let Facts { name, member, karmada, .. } = facts;
        sign_in::check_agents_are_authorized(facts).await?;
        let agent = match Agent::find(member, name).await? {
            Some(agent) => agent,
            None => new_agent(facts).await?,
        };
        let identity = Identity {
            signing: Signing::of(member).await?,
            subject: format!("system:serviceaccount:{}:{}", agent.namespace(), agent.account().name),
            is_in_use: agent.uses_brevet(),
        };
        let held = facts.known.as_ref().and_then(|known| known.keys.as_ref()).map_or(&[][..], |keys| &keys.ids);
        ensure!(
            facts.cluster.is_some() || held.is_empty() || identity.signing.ids.iter().any(|id| held.contains(id)),
            "Brevet has another cluster's keys for {name}, and this control plane has no such Cluster: check the \
             kubeconfigs, or `brevet leave {name}` first"
        );
        let mut old_in_member = permanent::made_by_karmada(member, name).await?;
        old_in_member.extend(member.existing(agent.old_secret()).await?);
        Ok(Self {
            facts,
            identity,
            server: sign_in::server(facts, &agent).await?,
            brevet_image: facts.image(agent::brevet_image(&agent))?,
            old_in_karmada: karmada
                .existing(karmada::secrets(name).into_iter().chain(karmada::agent_rbac(name)))
                .await?,
            old_in_member,
            agent,
        })
    }

    pub fn steps(&self) -> Steps<'_> {
        let (facts, mut steps) = (self.facts, Steps::default());
        File { facts, identity: Some(&self.identity), follower_token_hash: None }.add_to(&mut steps);
        placing::add_first_steps(facts, &mut steps);
        let rbac = self.rbac();
        if !rbac.is_empty() {
            let names: Vec<Name> = rbac.iter().map(Name::of).collect();
            steps
                .add("Give the agent its rights in the member", async move { facts.member.apply(&rbac).await })
                .listing(names);
        }
        steps.add(format!("Check that the agent can sign in at {}", self.server.url), self.check());
        steps.add("Register the member", self.register()).listing([CLUSTER.named(facts.name)]);
        steps
            .add("Run the agent, with a kubeconfig that holds no credential", self.deploy())
            .listing([self.agent.name()]);
        steps.add("Wait until the Cluster is Ready", self.wait_for_the_agent());
        placing::add_last_steps(facts, &mut steps, &[]);
        if !self.old_in_member.is_empty() || !self.old_in_karmada.is_empty() {
            let title = "Delete the permanent credentials, without which the cluster proxy cannot reach this member";
            let step = steps.add(title, self.retire());
            step.listing(self.old_in_karmada.iter().map(|name| format!("{name}, on the control plane")));
            step.listing(self.old_in_member.iter().map(|name| format!("{name}, in the member")));
        }
        steps
    }

    pub async fn manifests(&self) -> Result<Manifests> {
        let facts = self.facts;
        ensure!(self.old_in_member.is_empty() && self.old_in_karmada.is_empty(), out::NO_MIGRATION);
        ensure!(
            self.agent.account() == agent::plain(facts.name, "").account(),
            "the agent was not installed by `brevet join`, so --out cannot write it: keep its manifests"
        );
        let file = File { facts, identity: Some(&self.identity), follower_token_hash: None };
        let plain = agent::plain(facts.name, facts.options.agent_image.as_deref().unwrap_or(self.agent.image()));
        let kubeconfig = agent::kubeconfig(facts, SYSTEM_NAMESPACE, &self.server)?;
        let files = file.for_git(&out::member_files(facts).await?).await?;
        let has_own_trust = files.entry(facts.name)?.is_some_and(|entry| entry["trust"].is_null());
        let audience = agent::audience(facts.name, has_own_trust);
        let mut deployment = agent::wire(&plain, facts.name, &kubeconfig, &self.brevet_image, &audience);
        facts.placement.mark_agent(&mut deployment);
        let [clusters, system, cluster] = self.control_plane();
        Ok(Manifests {
            files,
            control_plane: vec![clusters, system, facts.placement.tainted(facts.name, cluster)],
            member: self.rbac().into_iter().chain([kubeconfig, deployment]).collect(),
            secret: None,
        })
    }

    /// An agent that runs under an account of its own keeps the rights that it has.
    fn rbac(&self) -> Vec<Value> {
        let placement = &self.facts.placement;
        if self.agent.account() != agent::plain(self.facts.name, "").account() {
            if placement.narrowing().is_some() {
                output::warn("the agent has an account of its own: narrow its rights as docs/placement.md lists them");
            }
            return Vec::new();
        }
        let mut objects =
            documents::account(SYSTEM_NAMESPACE, ACCOUNT, agent::NAME, placement.cluster_rules()).to_vec();
        let account = json!({"kind": "ServiceAccount", "name": ACCOUNT, "namespace": SYSTEM_NAMESPACE});
        objects.extend(placement.namespaced_rbac(&account));
        // The agent makes this namespace at its start if it is missing, and stops if it may not.
        objects.extend(placement.narrowing().map(|_| documents::namespace(CLUSTERS_NAMESPACE)));
        self.facts.owned(objects)
    }

    /// The agent may make neither its Cluster nor the namespaces of its two Leases.
    fn control_plane(&self) -> [Value; 3] {
        let cluster = CLUSTER.named(self.facts.name).with(json!({"spec": {"syncMode": "Pull", "id": self.facts.id}}));
        [documents::namespace(CLUSTERS_NAMESPACE), documents::namespace(SYSTEM_NAMESPACE), cluster]
    }

    /// Of the agent's service-account token, by the entry that Brevet has loaded.
    async fn audience(&self) -> Result<String> {
        let Facts { name, brevet, timeout, .. } = self.facts;
        let loaded = async || members::known(brevet, name).await?.member.context("a replica has not loaded the member");
        Ok(agent::audience(name, wait::until(*timeout, loaded).await?.trust == *name))
    }

    /// Does what the agent will do, with a token of its service account.
    async fn check(&self) -> Result<()> {
        let facts = self.facts;
        let endpoint = sign_in::place_to_try(facts, &self.server).await?;
        match endpoint.as_ref().map(|endpoint| &endpoint.url) {
            Some(url) if *url == self.server.url => {}
            Some(url) => wait::progress(&format!("this machine cannot reach it, so the checks go to {url}")),
            None => wait::progress("this machine cannot reach it, so only Brevet is checked"),
        }
        let subject = Subject { endpoint, admin: &facts.karmada, is_spare: true };
        let target = format!("{TARGET}@{}", facts.control_plane);
        let audience = self.audience().await?;
        let obtain = async || {
            let jwt = Zeroizing::new(text(&facts.member.token_of(&self.agent.account(), &audience).await?).to_owned());
            Ok(facts.brevet.client.exchange(&jwt, &target, None).await?.token)
        };
        let token = checks::pass(facts, subject, obtain).await?;
        Ok(facts.brevet.client.revoke(&token).await?)
    }

    async fn register(&self) -> Result<()> {
        let (karmada, [clusters, system, mut cluster]) = (&self.facts.karmada, self.control_plane());
        karmada.apply(&[clusters, system]).await?;
        karmada.create(&self.facts.placement.tainted(self.facts.name, cluster.clone())).await?;
        // What an agent has written in order to get a neighbour's token is taken out again.
        let present = self.facts.cluster.as_ref().map_or(&Value::Null, |present| &present["spec"]);
        let mut references = ["secretRef", "impersonatorSecretRef"].into_iter().zip(karmada::secrets(self.facts.name));
        let is_own =
            |reference: &Value, own| SECRET.within(text(&reference["namespace"]), text(&reference["name"])) == own;
        if references.any(|(field, own)| !present[field].is_null() && !is_own(&present[field], own)) {
            (cluster["spec"]["secretRef"], cluster["spec"]["impersonatorSecretRef"]) = (Value::Null, Value::Null);
        }
        // The agent would clear these at its start, which a gate refuses.
        for field in ["apiEndpoint", "proxyURL", "insecureSkipTLSVerification"] {
            cluster["spec"][field] = Value::Null;
        }
        karmada.patch(&Name::of(&cluster), cluster).await.map(drop)
    }

    async fn deploy(&self) -> Result<()> {
        let Facts { name, member, options, timeout, .. } = self.facts;
        let kubeconfig = agent::kubeconfig(self.facts, self.agent.namespace(), &self.server)?;
        let audience = self.audience().await?;
        member.apply(std::slice::from_ref(&kubeconfig)).await?;
        // The Deployment's controller writes to it too, so the write may have to be tried again.
        wait::until(*timeout, async || {
            let running = Agent::find(member, name).await?;
            let base = running.as_ref().unwrap_or(&self.agent);
            let mut wired = agent::wire(base, name, &kubeconfig, &self.brevet_image, &audience);
            self.facts.placement.mark_agent(&mut wired);
            if let Some(image) = &options.agent_image {
                wired["spec"]["template"]["spec"]["containers"][base.container]["image"] = image.as_str().into();
            }
            if running.is_some() { member.replace(&wired).await.map(drop) } else { member.create(&wired).await }
        })
        .await?;
        if self.agent.deployment["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "Helm" {
            output::warn("Helm installed this agent, and its next upgrade would undo the change: stop upgrading it so");
        }
        wait::rolled_out(member, &self.agent.name(), *timeout).await
    }

    /// A Cluster stays Ready for a while after its old agent has stopped, so this waits for a new heartbeat as well.
    async fn wait_for_the_agent(&self) -> Result<()> {
        let Facts { name, karmada, timeout, .. } = self.facts;
        let lease = LEASE.within(CLUSTERS_NAMESPACE, name);
        let heartbeat =
            async || anyhow::Ok(karmada.get(&lease).await?.unwrap_or_default()["spec"]["renewTime"].clone());
        if self.facts.cluster.is_some() {
            let last = heartbeat().await?;
            let has_changed =
                |now: Value| if now == last { bail!("the agent has sent no heartbeat yet") } else { Ok(()) };
            wait::until(*timeout, async || has_changed(heartbeat().await?)).await?;
        }
        karmada::wait_until_ready(karmada, name, *timeout).await
    }

    async fn retire(&self) -> Result<()> {
        let Facts { name, member, karmada, .. } = self.facts;
        karmada
            .patch(&CLUSTER.named(name), json!({"spec": {"secretRef": null, "impersonatorSecretRef": null}}))
            .await?;
        karmada.delete(&self.old_in_karmada).await?;
        member.delete(&self.old_in_member).await?;
        member.patch(&self.agent.name(), json!({"metadata": {"annotations": {OLD_SECRET: null}}})).await?;
        if self.agent.old_secret().is_some() {
            output::warn("if the agent had a client certificate, any copy of that works until it expires");
        }
        Ok(())
    }
}

async fn new_agent(facts: &Facts<'_>) -> Result<Agent> {
    let name = DEPLOYMENT.within(SYSTEM_NAMESPACE, agent::NAME);
    ensure!(facts.member.get(&name).await?.is_none(), "{name} in the member is the agent of another member's name");
    let image = facts.options.agent_image.clone().or(facts.matching_agent_image());
    Ok(agent::plain(facts.name, &image.context("say with --agent-image which image of karmada-agent to run")?))
}
