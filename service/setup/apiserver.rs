//! The webhooks of a kube-apiserver: its files, its flags, and the object that turns admission on.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    documents::{base64, kubeconfig},
    kms,
    options::Host,
    plan::{MOUNTED, Plan, mounted, shell},
    site::{Caller, Endpoint, Site},
};
use crate::tokens::extra;

pub type Flags = Vec<(&'static str, String)>;

const CONFIG_API: &str = "apiserver.config.k8s.io/v1";

/// For an apiserver whose flags the reader sets.
pub fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    let (options, caller) = (site.options, site.caller(plan)?);
    ensure!(
        site.brevet.is_tls() || !(caller.is_demanded() || site.cluster.agents),
        "over http an apiserver sends no caller credential and calls no admission webhook: give --server an https URL"
    );
    site.brevet.warn_if_out_of_reach(plan);
    let mut flags = webhooks(site, &site.brevet, &caller, plan)?;
    flags.extend(kms::encryption(options, plan)?);

    let (from, to) = (plan.path(MOUNTED), shell(&options.mount_path));
    plan.step(
        format!("On every apiserver's machine, copy the files to {to}. In a static pod, mount that folder too."),
        [format!("mkdir -p {to} && cp -p {from}/* {to}/")],
    );
    if let Some(config) = &options.kms_config {
        let command = format!("brevet kms --socket {} --config {}", shell(&options.kms_socket), shell(config));
        let step =
            "Run the KMS plugin beside every apiserver, from now on. In a static pod, mount its socket's folder:";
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
    finish(site, &site.brevet, plan)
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
    if cluster.agents && caller.is_demanded() {
        let credential = webhook("admissionreview", &brevet.host_and_port());
        let credential = add("admissionreview.kubeconfig", "the admission webhook's credential", credential)?;
        let admission = json!({
            "apiVersion": CONFIG_API, "kind": "AdmissionConfiguration",
            "plugins": [{
                "name": "ValidatingAdmissionWebhook",
                "configuration": {"apiVersion": CONFIG_API, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": credential},
            }],
        });
        let purpose = "the admission configuration; merge it with yours, if you have one";
        flags.push(("admission-control-config-file", add("admission.yaml", purpose, admission)?));
    }
    Ok(flags)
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
                "rules": [{"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]}],
                "matchConditions": [{"name": "agents-only", "expression": is_agent("request.userInfo.username")}],
            }],
        });
        let file = plan.yaml("admission-webhook.yaml", "checks what agents create", &[object])?;
        plan.apply("Turn on the admission webhook. Only agents pass through it:", &site.cluster.name, &file);
    }
    kms::finish(site, plan);
    Ok(())
}

/// Brevet is asked only about its own users and about agents. So the kubelets and controllers that bring Brevet up
/// never wait for it, and its absence can be a refusal.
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

/// CEL, over the variable that holds a user's name.
fn is_agent(user: &str) -> String {
    format!("{user}.startsWith('system:karmada:agent:') && {user} != 'system:karmada:agent:rbac-generator'")
}

fn route_url(site: &Site<'_>, brevet: &Endpoint, route: &str) -> String {
    format!("{}/clusters/{}/{route}", brevet.url(), site.cluster.name)
}
