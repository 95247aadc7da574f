//! Joining in push mode, where Karmada calls the member with tokens that the projector keeps in two Secrets.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    checks::{self, Subject},
    facts::{Endpoint, Facts, https_url, read_ca},
    file::File,
    gate::Gate,
    out::{self, Manifests},
    placement::NARROWED,
    placing, secrets,
};
use crate::{
    cli::{
        doctor::{self, Optional, Status},
        fleet::{
            karmada,
            objects::{CLUSTER, Name, annotation, secret_text, text},
            permanent,
            steps::Steps,
            wait,
        },
        kube_api::Api,
        output, setup,
    },
    domain::{
        karmada::push_user,
        time::{Span, rfc3339},
    },
    infra::clock,
};

/// Karmada's long-lived clients read a Secret again every five minutes.
const OVERLAP: Span = Span::from_secs(6 * 60);
/// On a Cluster whose address or Secret has changed, until karmada-controller-manager has been restarted. Its
/// informers keep both for as long as they run.
const RESTART_PENDING: &str = "brevet.dev/restart-pending";

pub struct Push<'a> {
    facts: &'a Facts<'a>,
    gate: Option<Gate<'a>>,
    /// Karmada's own Secret for the member, if there is one.
    secret: Option<Value>,
    /// Karmada reaches the member with Brevet's tokens already.
    is_in_service: bool,
    needs_restart: bool,
    /// The permanent tokens in the member, with their accounts and roles.
    permanent: Vec<Name>,
}

impl<'a> Push<'a> {
    pub async fn new(facts: &'a Facts<'a>) -> Result<Self> {
        ensure!(
            facts.known.is_some() || facts.shared.as_ref().is_some_and(|shared| shared.projector.is_some()),
            "Brevet's config does not say who fills a push member's Secrets: add `karmada.projector` (docs/fleet.md)"
        );
        check_karmada_version(facts)?;
        let secret = facts.karmada.get(&karmada::secrets(facts.name)[0]).await?;
        let is_in_service = facts.cluster.is_some() && secret.as_ref().is_some_and(karmada::is_switched);
        let gate = Gate::if_needed(facts, is_in_service).await?;
        let permanent = permanent::made_by_karmada(&facts.member, facts.name).await?;
        let mut push = Self { facts, gate, secret, is_in_service, needs_restart: false, permanent };
        // A gate that has no address yet will get one that the Cluster does not have.
        let url = match &push.gate {
            Some(gate) => gate.url().await.unwrap_or_default(),
            None => push.direct()?.url,
        };
        let present_url = facts.cluster.as_ref().map(|cluster| text(&cluster["spec"]["apiEndpoint"]));
        if let Some(gate) = push.gate.as_ref().filter(|_| is_in_service && present_url != Some(&url)) {
            let serves_karmada =
                gate.present_secret().await?.is_some_and(|secret| Some(&*Gate::endpoint(&secret).url) == present_url);
            ensure!(
                !serves_karmada,
                "another --gate-url needs another certificate, which would cut Karmada off: `brevet leave` first"
            );
        }
        push.needs_restart = facts.cluster.as_ref().is_some_and(|cluster| {
            let wanted = push.cluster(&url);
            annotation(cluster, RESTART_PENDING).is_some()
                || (facts.placement.narrowing().is_some() && annotation(cluster, NARROWED).is_none())
                || ["apiEndpoint", "secretRef"].iter().any(|field| cluster["spec"][field] != wanted["spec"][field])
        });
        ensure!(
            !push.needs_restart || facts.controller_manager().is_some() || facts.options.out.is_some(),
            "the member's address, Secret or rights change, and karmada-controller-manager must then be restarted: show \
             where it runs with --host-kubeconfig or --host-context, and if need be --karmada-namespace"
        );
        Ok(push)
    }

    pub fn steps(&self) -> Steps<'_> {
        let (facts, mut steps) = (self.facts, Steps::default());
        self.file().add_to(&mut steps);
        placing::add_first_steps(facts, &mut steps);
        let rbac = self.rbac();
        let names: Vec<Name> = rbac.iter().map(Name::of).collect();
        steps
            .add("Give Karmada its rights in the member", async move { facts.member.apply(&rbac).await })
            .listing(names);
        if let Some(gate) = &self.gate {
            steps
                .add(format!("Run the gate in the member, since {}", gate.reason), gate.deploy())
                .listing(gate.names());
        }
        steps.add("Have the projector get the member's tokens", self.fill()).listing(karmada::secrets(facts.name));
        steps.add("Check that the member accepts them", self.check());
        steps.add("Hand them to Karmada", self.register()).listing([CLUSTER.named(facts.name)]);
        if self.needs_restart {
            steps.add("Restart karmada-controller-manager, which keeps what it knew of the member", self.restart());
        }
        steps.add(
            "Wait until the Cluster is Ready",
            karmada::wait_until_ready(&facts.karmada, facts.name, facts.timeout),
        );
        let [.., impersonation] = self.full_rbac();
        let superseded = facts.placement.narrowing().and(facts.cluster.as_ref()).map(|_| Name::of(&impersonation));
        placing::add_last_steps(facts, &mut steps, superseded.as_slice());
        if !self.permanent.is_empty() {
            let overlap = facts.options.overlap.unwrap_or(OVERLAP);
            let title = format!("Wait {overlap} for Karmada to read the new tokens, and delete the permanent ones");
            steps.add(title, self.retire(overlap)).listing(&self.permanent);
        }
        steps
    }

    pub async fn manifests(&self) -> Result<Manifests> {
        let facts = self.facts;
        ensure!(self.permanent.is_empty() && !self.needs_restart, out::NO_MIGRATION);
        let files = self.file().for_git(&out::member_files(facts).await?).await?;
        let (mut member, mut secret) = (self.rbac(), None);
        if let Some(gate) = &self.gate {
            let url = gate.url().await.context("--out needs --gate-url, for the certificate and the Cluster")?;
            let made = gate.secret(&url, gate.present_secret().await?.or(out::earlier_secret(facts)))?;
            member.extend(gate.account_and_service().into_iter().chain([gate.deployment(&made)]));
            secret = Some(made);
        }
        let Endpoint { url, ca } =
            secret.as_ref().map_or_else(|| self.direct(), |secret| Ok(Gate::endpoint(secret)))?;
        let mut control_plane = secrets::manifests(facts, &ca.unwrap_or_default());
        control_plane.push(facts.placement.tainted(facts.name, self.cluster(&url)));
        Ok(Manifests { files, control_plane, member, secret })
    }

    fn file(&self) -> File<'_> {
        File {
            facts: self.facts,
            identity: None,
            follower_token_hash: self.gate.as_ref().map(Gate::follower_token_hash),
        }
    }

    /// A member with a list gets no cluster proxy, through which the control plane could impersonate anybody there.
    fn rbac(&self) -> Vec<Value> {
        let (placement, [mut role, binding, impersonation]) = (&self.facts.placement, self.full_rbac());
        role["rules"] = placement.cluster_rules();
        let namespaced = placement.namespaced_rbac(&binding["subjects"][0]);
        let impersonation = placement.narrowing().is_none().then_some(impersonation);
        self.facts.owned(namespaced.into_iter().chain([role, binding]).chain(impersonation))
    }

    fn full_rbac(&self) -> [Value; 3] {
        let [own, impersonator] = karmada::secrets(self.facts.name).map(|secret| push_user(&secret.name));
        setup::push::rbac(&own, &impersonator)
    }

    fn cluster(&self, url: &str) -> Value {
        let [own, impersonator] =
            karmada::secrets(self.facts.name).map(|secret| json!({"namespace": secret.namespace, "name": secret.name}));
        let is_narrowed = self.facts.placement.narrowing().is_some();
        let mut cluster = CLUSTER.named(self.facts.name).with(json!({"spec": {
            "syncMode": "Push", "id": self.facts.id, "apiEndpoint": url,
            "secretRef": own, "impersonatorSecretRef": (!is_narrowed).then_some(impersonator),
        }}));
        if is_narrowed {
            cluster["metadata"]["annotations"][NARROWED] = "true".into();
        }
        cluster
    }

    /// The member's apiserver, as Karmada reaches it.
    fn direct(&self) -> Result<Endpoint> {
        let Facts { options, member, cluster, .. } = self.facts;
        let present_url = cluster.as_ref().map(|cluster| text(&cluster["spec"]["apiEndpoint"]).to_owned());
        let present_ca = self.secret.as_ref().filter(|_| cluster.is_some() && options.member_url.is_none());
        let present_ca = present_ca.and_then(|secret| secret_text(secret, "caBundle")).map(|ca| ca.to_string());
        let url = options.member_url.as_deref().map(https_url).transpose().context("cannot use --member-url")?;
        let ca = options.member_ca_file.as_deref().map(read_ca).transpose()?.or(present_ca).or(member.ca.clone());
        ensure!(ca.is_some(), "the member's kubeconfig names no CA, and Karmada needs one: pass --member-ca-file");
        Ok(Endpoint { url: url.or(present_url).unwrap_or_else(|| member.api.url.clone()), ca })
    }

    /// Where Karmada will send the tokens, and that address's CA.
    async fn endpoint(&self) -> Result<(String, String)> {
        let Endpoint { url, ca } = match &self.gate {
            Some(gate) => Gate::endpoint(&gate.present_secret().await?.context("the gate's Secret is gone")?),
            None => self.direct()?,
        };
        Ok((url, ca.unwrap_or_default()))
    }

    async fn fill(&self) -> Result<()> {
        secrets::stage(self.facts, &self.endpoint().await?.1).await?;
        for name in karmada::secrets(self.facts.name) {
            wait::until(self.facts.timeout, async || secrets::token(self.facts, &name).await).await?;
        }
        Ok(())
    }

    /// Tries the impersonator's token, which Karmada does not need in order to find the member Ready.
    async fn check(&self) -> Result<()> {
        let (facts, (url, ca)) = (self.facts, self.endpoint().await?);
        let is_the_kubeconfigs =
            self.gate.is_none() && facts.options.member_url.is_none() && facts.options.member_ca_file.is_none();
        let endpoint = if is_the_kubeconfigs { facts.member.anonymous.clone() } else { Api::trusting(&url, Some(&ca)) };
        let subject = Subject {
            endpoint: Some(endpoint.map_err(anyhow::Error::msg)?),
            admin: &facts.member,
            is_spare: !self.is_in_service,
        };
        let [_, name] = karmada::secrets(facts.name);
        checks::pass(facts, subject, async || secrets::token(facts, &name).await).await?;
        // The checks may have revoked it, and then the projector replaces it.
        wait::until(facts.timeout, async || secrets::token(facts, &name).await).await.map(drop)
    }

    async fn register(&self) -> Result<()> {
        let (facts, (url, ca)) = (self.facts, self.endpoint().await?);
        let mut wanted = self.cluster(&url);
        if self.needs_restart {
            wanted["metadata"]["annotations"][RESTART_PENDING] = "true".into();
        }
        secrets::switch(facts, &ca).await?;
        facts.karmada.create(&facts.placement.tainted(facts.name, wanted.clone())).await?;
        if facts.placement.narrowing().is_none() {
            wanted["metadata"]["annotations"][NARROWED] = Value::Null;
        }
        let cluster = facts.karmada.patch(&Name::of(&wanted), wanted).await?.context("the Cluster is gone")?;
        secrets::give_to(facts, &cluster).await
    }

    async fn restart(&self) -> Result<()> {
        let facts = self.facts;
        let (host, deployment) = facts.host.as_ref().zip(facts.controller_manager()).context("it cannot be found")?;
        let (name, annotations) =
            (Name::of(deployment), json!({"kubectl.kubernetes.io/restartedAt": rfc3339(clock::now())}));
        host.cluster.patch(&name, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}})).await?;
        wait::rolled_out(&host.cluster, &name, facts.timeout).await?;
        output::warn("if you run karmada-search or karmada-metrics-adapter, restart them too");
        let done = json!({"metadata": {"annotations": {RESTART_PENDING: null}}});
        facts.karmada.patch(&CLUSTER.named(facts.name), done).await.map(drop)
    }

    async fn retire(&self, overlap: Span) -> Result<()> {
        let facts = self.facts;
        wait::progress("Ctrl-C is safe here: both kinds of token work until this step ends");
        tokio::time::sleep(overlap.0).await;
        karmada::wait_until_ready(&facts.karmada, facts.name, facts.timeout).await?;
        facts.member.delete(&self.permanent).await
    }
}

/// An old Karmada keeps its first token, and stops watching the member when that expires.
fn check_karmada_version(facts: &Facts<'_>) -> Result<()> {
    let finding = facts.karmada_image().map(|(_, tag)| doctor::judge_karmada_version(tag));
    match finding.filter(|finding| finding.status != Status::Skipped) {
        _ if !facts.wants(Optional::KarmadaVersion) => {}
        Some(finding) if finding.status == Status::Failed => {
            bail!("{}. To fix it: {}", finding.message, finding.fix.unwrap_or_default())
        }
        Some(_) => {}
        None => {
            output::warn("Karmada's version is unknown, and push mode needs one that reloads tokens (docs/karmada.md)")
        }
    }
    Ok(())
}
