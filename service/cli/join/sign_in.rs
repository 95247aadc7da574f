//! Where an agent signs in to the control plane, and whether it can.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::facts::{Endpoint, Facts, https_url, read_ca};
use crate::{
    cli::{
        fleet::{
            agent::Agent,
            objects::{items, secret_text, text},
        },
        kube_api::{Api, PROBE, Reply},
    },
    domain::karmada::agent_user,
    infra::yaml,
};

/// Where this machine can try a token as the agent will. The agent's own address may be one that only pods reach, and
/// then an apiserver that demands the gate is no substitute.
pub async fn place_to_try(facts: &Facts<'_>, server: &Endpoint) -> Result<Option<Api>> {
    let api = server.api()?;
    if api.get(PROBE).await.is_ok() {
        return Ok(Some(api));
    }
    (!is_via_gate(facts)).then(|| facts.karmada.anonymous.clone().map_err(anyhow::Error::msg)).transpose()
}

/// The flags, or else what the agent uses now, or else the operator's own way to the control plane.
pub async fn server(facts: &Facts<'_>, agent: &Agent) -> Result<Endpoint> {
    let options = facts.options;
    let own = Endpoint { url: facts.karmada.api.url.clone(), ca: facts.karmada.ca.clone() };
    let present = present_server(facts, agent).await?.unwrap_or(own);
    let server = Endpoint {
        url: https_url(options.agent_server.as_deref().unwrap_or(&present.url)).context("cannot use --agent-server")?,
        ca: options.agent_ca_file.as_deref().map(read_ca).transpose()?.or(present.ca),
    };
    if is_via_gate(facts) {
        let answer = server.api()?.get(PROBE).await;
        ensure!(
            answer.is_err() || answer.is_ok_and(|answer| answer.message().starts_with("brevet gate:")),
            "{} has agentsViaGate, and {} is no gate: give the gate's URL and CA as --agent-server and --agent-ca-file",
            facts.control_plane,
            server.url
        );
    }
    Ok(server)
}

/// The kubeconfig is the member's, so it is read as data: no plugin in it is run, and no file that it names is read.
async fn present_server(facts: &Facts<'_>, agent: &Agent) -> Result<Option<Endpoint>> {
    let Some((name, (_, file))) = agent.kubeconfig_secret().zip(agent.kubeconfig_volume()) else { return Ok(None) };
    let config = facts.member.get(&name).await?.and_then(|secret| secret_text(&secret, file));
    let config: Value = config.and_then(|config| yaml::parse(config.as_bytes()).ok()).unwrap_or_default();
    let [cluster] = items(&config["clusters"]) else { return Ok(None) };
    let ca = secret_text(&json!({"data": cluster["cluster"]}), "certificate-authority-data");
    Ok(Some(Endpoint { url: text(&cluster["cluster"]["server"]).to_owned(), ca: ca.map(|ca| ca.to_string()) }))
}

/// An agent gets no RBAC, so it has no rights unless the control plane asks Brevet. RBAC alone has no opinion on this.
pub async fn check_agents_are_authorized(facts: &Facts<'_>) -> Result<()> {
    let spec = json!({
        "user": agent_user(facts.name),
        "resourceAttributes": {"verb": "create", "group": "authentication.k8s.io", "resource": "selfsubjectreviews"},
    });
    let review = facts.karmada.api.review("authorization", "SubjectAccessReview", spec).await.and_then(Reply::success);
    let status =
        review.map_err(anyhow::Error::msg).context("cannot ask the control plane about agents")?["status"].take();
    ensure!(
        status["allowed"] == true || status["denied"] == true,
        "the control plane does not ask Brevet what agents may do: give {0} `authorizes: true` and `agents: true` in \
         Brevet's config, and wire it with `brevet setup --cluster {0}`",
        facts.control_plane
    );
    Ok(())
}

fn is_via_gate(facts: &Facts<'_>) -> bool {
    let shared = facts.shared.as_ref().filter(|shared| shared.cluster == facts.control_plane);
    let own = facts.known.as_ref().and_then(|known| known.agents_via_gate);
    own.unwrap_or_else(|| shared.is_some_and(|shared| shared.agents_via_gate))
}
