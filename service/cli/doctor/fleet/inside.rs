//! Looking into a member: for tokens that never expire, for how its agent signs in, and for new signing keys.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tokio::time::timeout;

use super::{
    outside::{self, Seen},
    row::{Credential, Row},
};
use crate::{
    cli::{
        admin::Session,
        fleet::{
            agent::Agent,
            apiserver::Apiserver,
            karmada, members,
            objects::{Name, SECRET, items, secret_text, text},
            permanent,
            signing::Signing,
        },
        kube_api::{Api, sanitized},
    },
    infra::{clock, net::outbound, yaml},
    server::members::{KeySource, Mode},
};

/// For one member, whose owner decides how slowly it answers.
const TIMEOUT: Duration = Duration::from_secs(45);

/// The kubeconfigs that were given for members.
pub struct Kubeconfigs {
    /// Each context, with its file.
    contexts: Vec<(String, PathBuf)>,
    /// The cluster of each file's current context, with its id.
    current: Vec<(String, Apiserver)>,
}

impl Kubeconfigs {
    pub async fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut all = Self { contexts: Vec::new(), current: Vec::new() };
        for path in paths {
            let file: Value = yaml::load(path)?;
            all.contexts
                .extend(items(&file["contexts"]).iter().map(|each| (text(&each["name"]).to_owned(), path.clone())));
            if let Ok(cluster) = Apiserver::open("the member", Some(path), None).await
                && let Ok(id) = cluster.id().await
            {
                all.current.push((id, cluster));
            }
        }
        Ok(all)
    }

    async fn find(&self, name: &str, id: &str) -> Result<Option<Apiserver>> {
        if let Some((_, cluster)) = self.current.iter().find(|(its_id, _)| its_id == id) {
            return Ok(Some(cluster.clone()));
        }
        let Some((_, path)) = self.contexts.iter().find(|(context, _)| context == name) else { return Ok(None) };
        let cluster = Apiserver::open("the member", Some(path), Some(name)).await?;
        ensure!(id.is_empty() || cluster.id().await? == id, "the context {name} leads to another cluster");
        Ok(Some(cluster))
    }
}

pub async fn examine(row: &mut Row, seen: &Seen, (karmada, brevet): (&Apiserver, &Session), kubeconfigs: &Kubeconfigs) {
    let (name, spec) = (row.name.clone(), seen.cluster.as_ref().map_or(&Value::Null, |cluster| &cluster["spec"]));
    let mut signing = None;
    let look = async {
        let cluster = match kubeconfigs.find(&name, text(&spec["id"])).await? {
            Some(cluster) => cluster,
            None if row.credential == Credential::Projected => as_karmada(karmada, &name, spec).await?,
            None => bail!("there is no kubeconfig for it"),
        };
        for token in permanent::described(&cluster).await? {
            let fix = "if Karmada made it, run `brevet join`; else delete the Secret once nothing uses it";
            row.fail("member-token", format!("a token that never expires opens it: {}", sanitized(&token)), fix);
        }
        if row.mode == Some(Mode::Pull) {
            signing = Some(Signing::of(&cluster).await?);
            examine_agent(row, &cluster).await?;
        }
        anyhow::Ok(())
    };
    if let Err(why) = timeout(TIMEOUT, look).await.context("it does not answer").flatten() {
        let fix = format!("pass --member-kubeconfig, with it as the current context or as a context named {name}");
        row.skip("not-inspected", format!("the member was not looked into: {why:#}"), fix);
    }
    if seen.member.as_ref().is_some_and(|member| member.mode == Mode::Pull) {
        examine_keys(row, brevet, signing).await;
    }
}

/// A push member, by the token that Karmada uses. Only the member's own Secret goes to its address.
async fn as_karmada(karmada: &Apiserver, name: &str, spec: &Value) -> Result<Apiserver> {
    let secret = karmada.get(&karmada::secrets(name)[0]).await?.unwrap_or_default();
    let (token, ca) = secret_text(&secret, "token").zip(secret_text(&secret, "caBundle")).context("it has no token")?;
    let url = outbound::secure_url(text(&spec["apiEndpoint"]))?;
    let anonymous = Api::trusting(url.as_str(), Some(&ca));
    let api = anonymous.clone().map_err(anyhow::Error::msg)?.with_token(&token);
    Ok(Apiserver { role: "the member", api, anonymous, ca: None })
}

async fn examine_agent(row: &mut Row, cluster: &Apiserver) -> Result<()> {
    let join = format!("run `brevet join {} --mode pull`", row.name);
    let Some(agent) = Agent::find(cluster, &row.name).await? else { bail!("no Deployment in it runs its agent") };
    let secret = match agent.kubeconfig_secret() {
        Some(Name { namespace, name, .. }) => {
            let selector = format!("metadata.name={name}");
            cluster.list(SECRET, namespace.as_deref(), &[("fieldSelector", &selector)]).await?.pop().unwrap_or_default()
        }
        None => Value::Null,
    };
    if agent.uses_brevet() {
        row.credential = Credential::OnDemand;
    } else if karmada::is_projected(&secret) {
        (row.credential, row.seconds_left) =
            (Credential::Projected, outside::expiry(&secret).map(|at| at - clock::now()));
    } else {
        row.credential = Credential::Permanent;
        row.fail("permanent-token", "its agent signs in with a credential that Brevet cannot revoke", join);
    }
    Ok(())
}

/// `signing` is the member's own word on its keys, if it could be asked.
async fn examine_keys(row: &mut Row, brevet: &Session, signing: Option<Signing>) {
    let join = format!("run `brevet join {} --mode pull`", row.name);
    let member = match members::known(brevet, &row.name).await {
        Ok(known) => known.member,
        Err(why) => return row.skip("not-inspected", format!("cannot ask Brevet for its keys: {why:#}"), "try again"),
    };
    let Some((issuer, held)) = member.and_then(|member| member.issuer.zip(member.keys)) else { return };
    if let Some(why) = &held.error {
        let fix = format!("see that Brevet reaches the issuer, or {join} with --keys copy");
        row.fail("keys-unavailable", format!("Brevet cannot fetch its keys: {}", sanitized(why)), fix);
    }
    match signing {
        Some(signing) if signing.issuer != issuer => row.fail("keys-outdated", "its tokens have a new issuer", join),
        Some(signing) if held.source == KeySource::File && !signing.matches_copy(&held.ids) => {
            row.fail("keys-outdated", "it has changed its signing keys, and Brevet has a copy of the old ones", join);
        }
        _ => {}
    }
}
