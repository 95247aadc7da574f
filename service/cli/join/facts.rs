//! What `join` finds out before it changes anything, and the mistakes that it refuses by then.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde_json::Value;

use super::{options::Options, placement::Placement};
use crate::{
    cli::{
        admin::Session,
        doctor::Optional,
        fleet::{
            access::Host,
            apiserver::Apiserver,
            files::Place,
            karmada, members,
            objects::{self, CLUSTER, DEPLOYMENT, MEMBER_LABEL, Name, items, text},
        },
        kube_api::Api,
    },
    domain::{certificates::bundle, text::quoted, time::Span},
    infra::net::{outbound, tls},
    server::{
        config::members::check_name,
        members::{KarmadaView, MemberView, Mode},
    },
};

const CONTROLLER_MANAGER: &str = "karmada-controller-manager";

pub struct Facts<'a> {
    pub options: &'a Options,
    pub name: &'a str,
    pub timeout: Span,
    pub brevet: Session,
    pub issuer: String,
    /// Brevet, as the member's pods reach it.
    pub brevet_for_pods: Endpoint,
    /// The config's `karmada`, and this member, if the config has it already.
    pub shared: Option<KarmadaView>,
    pub known: Option<MemberView>,
    /// The control plane's name in the config.
    pub control_plane: String,
    pub karmada: Apiserver,
    pub member: Apiserver,
    pub host: Option<Host>,
    pub place: Option<Place>,
    pub id: String,
    /// The member's Cluster, if it has one already.
    pub cluster: Option<Value>,
    /// Empty until `placing::gather`, which needs the other facts, has filled it.
    pub placement: Placement,
}

#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    /// In PEM. Without one, the system's CAs apply.
    pub ca: Option<String>,
}

impl Endpoint {
    /// A client with no credential.
    pub fn api(&self) -> Result<Api> {
        Api::trusting(&self.url, self.ca.as_deref()).map_err(anyhow::Error::msg)
    }
}

impl<'a> Facts<'a> {
    pub async fn gather(options: &'a Options) -> Result<Self> {
        let (name, access) = (options.name.as_str(), &options.access);
        check_name(name, options.mode)?;
        if let Some(flag) = options.misplaced_flag() {
            bail!("{flag} does not go with --mode {}", options.mode);
        }
        let brevet = access.brevet().await?;
        let (known, shared) = (members::known(&brevet, name).await?.member, members::list(&brevet, 1).await?.karmada);
        let control_plane = access.control_plane_name(shared.as_ref(), known.as_ref())?.context(
            "Brevet's config does not say which cluster is the control plane: add `karmada` (docs/fleet.md)",
        )?;
        if let Some(known) = known.as_ref().filter(|known| known.mode != options.mode) {
            bail!("{name} is a {} member in Brevet's config: to change its mode, `brevet leave` first", known.mode);
        }

        let discovery = brevet.client.request(Method::GET, "/.well-known/openid-configuration");
        let issuer = text(&brevet.send::<Value>(discovery).await?["issuer"]).to_owned();
        let brevet_for_pods = Endpoint {
            url: https_url(options.brevet_url.as_deref().unwrap_or(&issuer)).context("cannot use --brevet-url")?,
            ca: brevet.client.ca_file().map(read_ca).transpose()?,
        };

        let karmada = access.control_plane().await?;
        let member = access.member().await?.context("name the member with --member-kubeconfig or --member-context")?;
        let id = member.id().await?;
        ensure!(id != karmada.id().await?, "the member's kubeconfig leads to the control plane itself");
        let cluster = its_cluster(&karmada, options, &id, known.is_some()).await?;
        check_not_joined_otherwise(&member, name).await?;
        let host = access.host().await?;
        let place = if options.out.is_some() { None } else { access.place(host.as_ref())? };
        ensure!(
            place.is_some() || known.is_some() || options.out.is_some(),
            "say where Brevet includes its members' files from: --host-kubeconfig or --host-context for the chart's \
             ConfigMap, or --members-dir. Or write the file for GitOps with --out"
        );
        Ok(Self {
            options,
            name,
            timeout: access.timeout,
            brevet,
            issuer,
            brevet_for_pods,
            shared,
            known,
            control_plane,
            karmada,
            member,
            host,
            place,
            id,
            cluster,
            placement: Placement::default(),
        })
    }

    pub fn wants(&self, check: Optional) -> bool {
        !self.options.skip.contains(&check)
    }

    pub fn owned(&self, objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
        objects.into_iter().map(|object| objects::owned_by(self.name, object)).collect()
    }

    /// Brevet's image. `present` is the one that the member runs now.
    pub fn image(&self, present: Option<&str>) -> Result<String> {
        let is_brevet = |deployment: &&Value| {
            let labels = &deployment["metadata"]["labels"];
            labels["app.kubernetes.io/name"] == "brevet" && labels["app.kubernetes.io/component"] == "server"
        };
        let server = self.host.iter().flat_map(|host| &host.deployments).find(is_brevet);
        let in_the_host = server.and_then(|server| first_container(server)["image"].as_str());
        let image = self.options.image.as_deref().or(present).or(in_the_host);
        image.map(str::to_owned).context("say with --image which image of Brevet the member can pull")
    }

    /// The Deployment of this control plane's karmada-controller-manager, if the host cluster shows which it is.
    pub fn controller_manager(&self) -> Option<&Value> {
        let is_it = |deployment: &&Value| {
            let namespace = self.options.karmada_namespace.as_deref();
            text(&first_container(deployment)["command"][0]).ends_with(CONTROLLER_MANAGER)
                && namespace.is_none_or(|namespace| deployment["metadata"]["namespace"] == namespace)
        };
        let mut all = self.host.as_ref()?.deployments.iter().filter(is_it);
        all.next().filter(|_| all.next().is_none())
    }

    /// The repository and the tag of that Deployment's image.
    pub fn karmada_image(&self) -> Option<(&str, &str)> {
        let image = text(&first_container(self.controller_manager()?)["image"]).split('@').next()?;
        image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'))
    }

    /// The image of karmada-agent that is published beside it.
    pub fn matching_agent_image(&self) -> Option<String> {
        let (repository, tag) = self.karmada_image()?;
        Some(format!("{}karmada-agent:{tag}", repository.strip_suffix(CONTROLLER_MANAGER)?))
    }
}

pub fn first_container(deployment: &Value) -> &Value {
    items(&deployment["spec"]["template"]["spec"]["containers"]).first().unwrap_or(&Value::Null)
}

pub fn https_url(url: &str) -> Result<String> {
    Ok(outbound::secure_url(url.trim())?.as_str().trim_end_matches('/').to_owned())
}

/// The certificates of a file and nothing else, so that a key beside them is never copied into a cluster.
pub fn read_ca(path: &Path) -> Result<String> {
    Ok(bundle::to_pem(tls::certificates(path)?))
}

/// The member's Cluster, if it has one. It is an error if the name or the cluster is taken.
async fn its_cluster(karmada: &Apiserver, options: &Options, id: &str, is_in_config: bool) -> Result<Option<Value>> {
    let name = &options.name;
    // An agent can write a neighbour's id into its own Cluster, which must not keep that neighbour from a repair.
    let Some(cluster) = karmada.get(&CLUSTER.named(name)).await? else {
        if let Some(other) = karmada.list(CLUSTER, None, &[]).await?.iter().find(|each| each["spec"]["id"] == id) {
            bail!("this cluster has joined already, as {}", quoted(&Name::of(other).name));
        }
        return Ok(None);
    };
    ensure!(
        cluster["metadata"]["deletionTimestamp"].is_null(),
        "the Cluster {name} is being deleted: `brevet leave {name}` finishes that"
    );
    ensure!(
        ["", id].contains(&text(&cluster["spec"]["id"])),
        "the name {name} belongs to another cluster: check the member's kubeconfig, or pick another name"
    );
    let mode = karmada::mode_of(&cluster);
    // An agent can rewrite its mode as well, so the config's word counts.
    let is_rewritten = is_in_config && options.mode == Mode::Pull;
    ensure!(
        mode == options.mode || is_rewritten,
        "{name} has joined in {mode} mode: to change that, `brevet leave` first"
    );
    Ok(Some(cluster))
}

/// What `join` makes in a member has the same names for every member, so a second would overwrite the first.
async fn check_not_joined_otherwise(member: &Apiserver, name: &str) -> Result<()> {
    let selector = format!("{MEMBER_LABEL},{MEMBER_LABEL}!={name}");
    for kind in [objects::CLUSTER_ROLE_BINDING, DEPLOYMENT] {
        if let Some(object) = member.list(kind, None, &[("labelSelector", &selector)]).await?.first() {
            let other = quoted(objects::owner(object).unwrap_or_default());
            bail!("this cluster has {} of the member {other}: `brevet leave` that one first", Name::of(object));
        }
    }
    Ok(())
}
