//! A push member's two Secrets on the control plane.
//!
//! A Secret that holds a permanent token keeps it at first. The projector writes Brevet's token under another key, and
//! only once the member has accepted that does one write swap them. So Karmada never holds a token that fails.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::facts::Facts;
use crate::cli::{
    fleet::{
        karmada::{self, CLUSTERS_NAMESPACE, KEY, TOKEN_LABEL},
        objects::{EVENT, MEMBER_LABEL, Name, annotation, secret_text, text},
    },
    kube_api::sanitized,
    setup::{
        documents::{base64, namespace},
        member::labelled_secret,
    },
};

const STAGED: &str = "brevet-token";

/// The Secrets of a new member, with their namespace.
pub fn manifests(facts: &Facts<'_>, ca: &str) -> Vec<Value> {
    let [mut own, other] =
        karmada::secrets(facts.name).map(|name| labelled_secret(CLUSTERS_NAMESPACE, &name.name, facts.name));
    own["data"] = json!({"caBundle": base64(ca)});
    facts.owned([namespace(CLUSTERS_NAMESPACE), own, other])
}

/// Has the projector fill both Secrets, without touching a token that Karmada uses.
pub async fn stage(facts: &Facts<'_>, ca: &str) -> Result<()> {
    for wanted in manifests(facts, ca) {
        let name = Name::of(&wanted);
        match facts.karmada.get(&name).await? {
            None => facts.karmada.create(&wanted).await?,
            Some(present) if name.namespace.is_some() && !karmada::is_projected(&present) => {
                let metadata = json!({
                    "labels": {TOKEN_LABEL: "true"}, "annotations": {KEY: STAGED, "brevet.dev/cluster": facts.name},
                });
                facts.karmada.patch(&name, json!({"metadata": metadata})).await?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// The projector's token in a Secret. The error has what the projector says, if it has said anything.
pub async fn token(facts: &Facts<'_>, name: &Name) -> Result<Zeroizing<String>> {
    let secret = facts.karmada.get(name).await?.with_context(|| format!("{name} is gone"))?;
    let token = secret_text(&secret, annotation(&secret, KEY).unwrap_or("token"));
    if let Some(token) = token.filter(|_| annotation(&secret, "brevet.dev/token-id").is_some())
        && facts.brevet.client.introspect(&token).await?.is_some()
    {
        return Ok(token);
    }
    let selector = format!("involvedObject.uid={},type=Warning", text(&secret["metadata"]["uid"]));
    let events = facts.karmada.list(EVENT, Some(CLUSTERS_NAMESPACE), &[("fieldSelector", &selector)]).await;
    match events.unwrap_or_default().iter().max_by_key(|event| text(&event["metadata"]["creationTimestamp"])) {
        Some(event) => bail!("the projector cannot fill {name}: {}", sanitized(text(&event["message"]))),
        None => {
            bail!("{name} has no working token yet; a projector must serve {CLUSTERS_NAMESPACE} on the control plane")
        }
    }
}

/// Makes Brevet's tokens the ones that Karmada reads.
pub async fn switch(facts: &Facts<'_>, ca: &str) -> Result<()> {
    for (name, ca) in karmada::secrets(facts.name).iter().zip([Some(ca), None]) {
        let secret = facts.karmada.get(name).await?.with_context(|| format!("{name} is gone"))?;
        let mut patch = json!({"metadata": {"labels": {MEMBER_LABEL: facts.name}}, "data": {}});
        if annotation(&secret, KEY) == Some(STAGED) {
            let staged = secret["data"][STAGED].as_str().with_context(|| format!("{name} has lost Brevet's token"))?;
            patch["metadata"]["annotations"] = json!({KEY: null});
            patch["data"] = json!({"token": staged, STAGED: null});
        }
        if let Some(ca) = ca {
            patch["data"]["caBundle"] = base64(ca).into();
        }
        facts.karmada.patch(name, patch).await?;
    }
    Ok(())
}

/// Has the Cluster own its Secrets, so that they go with it however it is deleted, and the projector stops.
pub async fn give_to(facts: &Facts<'_>, cluster: &Value) -> Result<()> {
    let owner = json!({
        "apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": facts.name, "uid": cluster["metadata"]["uid"],
        "controller": true,
    });
    for name in karmada::secrets(facts.name) {
        facts.karmada.patch(&name, json!({"metadata": {"ownerReferences": [owner]}})).await?;
    }
    Ok(())
}
