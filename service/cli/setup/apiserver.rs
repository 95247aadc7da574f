//! The webhooks of a kube-apiserver: its files, its flags, and the object that turns admission on.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    documents::{base64, kubeconfig},
    follower, kms,
    options::Host,
    plan::{MOUNTED, Plan, mounted, shell},
    site::{Caller, Endpoint, Site},
};
use crate::domain::{
    karmada::{RBAC_GENERATOR, USER_PREFIX},
    tokens::extra,
};

pub type Flags = Vec<(&'static str, String)>;

const CONFIG_API: &str = "apiserver.config.k8s.io/v1";

/// The plan for an apiserver whose flags the operator can set directly.
pub fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    let options = site.options;
    let caller = if options.follow { follower::credential(site, plan)? } else { site.caller(plan)? };
    ensure!(
        options.follow || site.brevet.is_tls() || !(caller.is_demanded() || site.cluster.agents),
        "over http an apiserver sends no caller credential and calls no admission webhook: give --server an https URL"
    );
    site.brevet.warn_if_out_of_reach(plan);
    let follower = options.follow.then(|| follower::endpoint(site, true, plan)).transpose()?;
    let mut flags = match &follower {
        Some(follower) => webhooks(site, follower, &Caller::default(), plan)?,
        None => webhooks(site, &site.brevet, &caller, plan)?,
    };
    // The placement webhooks are the full servers' even where there is a follower.
    let has_members = site.config.members.placement(&site.cluster.name).is_some();
    let is_demanded = site.cluster.caller_token_file.is_some() || site.cluster.caller_ca_file.is_some();
    if is_demanded && (has_members || (site.cluster.agents && !options.follow)) {
        flags.push(admission_credential(site, &caller, plan)?);
    }
    flags.extend(kms::encryption(options, plan)?);

    let (from, to) = (plan.path(MOUNTED), shell(&options.mount_path));
    plan.step(
        format!("On every apiserver's machine, copy the files to {to}. In a static pod, mount that folder too."),
        [format!("mkdir -p {to} && cp -p {from}/* {to}/")],
    );
    if let Some(follower) = &follower {
        let commands = follower::static_pod(site, follower, &caller, plan)?;
        let step = "On each of them, start the follower, and wait until `brevet followers` shows it as current:";
        plan.step(step, commands);
    }
    if let Some(config) = &options.kms_config {
        let command = format!("brevet kms --socket {} --config {}", shell(&options.kms_socket), shell(config));
        let step = "Run the KMS plugin beside every apiserver, from now on. The apiserver must be 1.32 or newer. In a \
                    static pod, mount the socket's folder:";
        plan.step(step, [command]);
    }
    let file = plan.flags("apiserver.flags", "the apiserver's flags", &flags);
    let replace = if site.cluster.authorizes { ", in place of --authorization-mode," } else { "" };
    plan.step(
        format!(
            "Keep at hand an admin's credential that is not from Brevet. Give the apiservers these flags{replace} and \
             restart them one by one:"
        ),
        [format!("cat {file}")],
    );
    finish(site, follower.as_ref().unwrap_or(&site.brevet), plan)
}

/// Writes the files that the apiserver reads, and returns the flags that name them.
pub fn webhooks(site: &Site<'_>, brevet: &Endpoint, caller: &Caller, plan: &mut Plan) -> Result<Flags> {
    let (options, cluster) = (site.options, &site.cluster);
    let mut add = |name: &str, purpose, document: Value| {
        plan.yaml(&mounted(name), purpose, &[document]).map(|_| options.mounted(name))
    };
    let webhook = |route: &str, user: &str| {
        kubeconfig("brevet", &route_url(site, brevet, route), brevet.ca.as_deref(), &[(user, caller.user())])
    };
    let tokens = add("tokenreview.kubeconfig", "the token webhook", webhook("tokenreview", "apiserver"))?;
    let mut flags = vec![
        ("authentication-token-webhook-config-file", tokens),
        ("authentication-token-webhook-version", "v1".to_owned()),
        ("authentication-token-webhook-cache-ttl", "0s".to_owned()),
    ];
    if cluster.authorizes {
        let access = webhook("subjectaccessreview", "apiserver");
        let access = add("subjectaccessreview.kubeconfig", "the authorization webhook", access)?;
        // karmada-operator always passes --authorization-mode, which rules out --authorization-config.
        if options.host == Host::KarmadaOperator {
            flags.extend([
                ("authorization-mode", "Node,Webhook,RBAC".to_owned()),
                ("authorization-webhook-config-file", access),
                ("authorization-webhook-version", "v1".to_owned()),
                ("authorization-webhook-cache-authorized-ttl", "0s".to_owned()),
                ("authorization-webhook-cache-unauthorized-ttl", "0s".to_owned()),
            ]);
        } else {
            let chain = authorizers(&access, cluster.agents);
            flags.push((
                "authorization-config",
                add("authorization.yaml", "the authorizers: Node, Brevet, RBAC", chain)?,
            ));
        }
    }
    Ok(flags)
}

/// Has the apiserver show the cluster's caller credential to the full servers' admission webhooks. Returns the flag.
fn admission_credential(site: &Site<'_>, caller: &Caller, plan: &mut Plan) -> Result<(&'static str, String)> {
    let (options, brevet) = (site.options, &site.brevet);
    let url = route_url(site, brevet, "admissionreview");
    let credential = kubeconfig("brevet", &url, brevet.ca.as_deref(), &[(&brevet.host_and_port(), caller.user())]);
    let name = "admissionreview.kubeconfig";
    plan.yaml(&mounted(name), "the admission webhook's credential", &[credential])?;
    let plugins = ["ValidatingAdmissionWebhook", "MutatingAdmissionWebhook"].map(|plugin| json!({
        "name": plugin,
        "configuration": {"apiVersion": CONFIG_API, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": options.mounted(name)},
    }));
    let admission = json!({"apiVersion": CONFIG_API, "kind": "AdmissionConfiguration", "plugins": plugins});
    plan.yaml(
        &mounted("admission.yaml"),
        "the admission configuration; merge it with yours, if you have one",
        &[admission],
    )?;
    Ok(("admission-control-config-file", options.mounted("admission.yaml")))
}

/// The steps that follow the apiserver's restart.
pub fn finish(site: &Site<'_>, brevet: &Endpoint, plan: &mut Plan) -> Result<()> {
    if site.cluster.agents {
        let object = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "brevet-agents"},
            "webhooks": [{
                "name": "agents.brevet.dev", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "failurePolicy": "Fail", "timeoutSeconds": 5,
                "clientConfig": {"url": route_url(site, brevet, "admissionreview"), "caBundle": brevet.ca.as_deref().map(base64)},
                "rules": [
                    {"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]},
                    {"operations": ["UPDATE", "DELETE"], "apiGroups": ["work.karmada.io"], "apiVersions": ["*"], "resources": ["works"]},
                ],
                "matchConditions": [{"name": "agents-only", "expression": is_agent("request.userInfo.username")}],
            }],
        });
        let file = plan.yaml("admission-webhook.yaml", "checks what agents create, and their Works", &[object])?;
        plan.apply("Turn on the admission webhook. Only agents pass through it:", &site.cluster.name, &file);
    }
    kms::finish(site, plan);
    Ok(())
}

/// Brevet is asked only about its own users and about agents. So the kubelets and controllers that bring Brevet up
/// never wait for it, and it is safe to deny a request when Brevet does not answer.
fn authorizers(kubeconfig: &str, agents: bool) -> Value {
    let mut asked = vec![
        format!("(has(request.extra) && '{}' in request.extra)", extra::STATE),
        "(has(request.groups) && request.groups.exists(group, group.startsWith('brevet:')))".to_owned(),
    ];
    asked.extend(agents.then(|| format!("({})", is_agent("request.user"))));
    json!({
        "apiVersion": CONFIG_API, "kind": "AuthorizationConfiguration",
        "authorizers": [
            {"type": "Node", "name": "node"},
            {"type": "Webhook", "name": "brevet", "webhook": {
                // Here 0s would mean the default, which is minutes.
                "authorizedTTL": "1ns", "unauthorizedTTL": "1ns",
                "timeout": "3s", "failurePolicy": "Deny",
                "subjectAccessReviewVersion": "v1", "matchConditionSubjectAccessReviewVersion": "v1",
                "connectionInfo": {"type": "KubeConfigFile", "kubeConfigFile": kubeconfig},
                "matchConditions": [{"expression": asked.join(" || ")}],
            }},
            {"type": "RBAC", "name": "rbac"},
        ],
    })
}

/// A CEL condition that is true for a karmada-agent. `user` is the CEL variable that holds the user's name.
fn is_agent(user: &str) -> String {
    format!("{user}.startsWith('{USER_PREFIX}') && {user} != '{RBAC_GENERATOR}'")
}

fn route_url(site: &Site<'_>, brevet: &Endpoint, route: &str) -> String {
    format!("{}/clusters/{}/{route}", brevet.url(), site.cluster.name)
}
