//! karmada-agent's Deployment and kubeconfig.
//!
//! The agent signs in with `brevet credential`, which an init container copies into its pod. client-go runs that again
//! after a 401, so a revoked token is replaced within seconds, and no token is stored anywhere.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    facts::{Endpoint, Facts},
    pods::{self, BREVET_CA, FILES, FILES_DIGEST},
};
use crate::{
    cli::{
        fleet::{
            agent::{Agent, KUBECONFIG_SECRET, OLD_SECRET},
            karmada::SYSTEM_NAMESPACE,
            objects::{DEPLOYMENT, SECRET, items, owned_by, text},
        },
        setup::documents,
    },
    server::config::members::MEMBER_AUDIENCE,
};

/// The names are those of `karmadactl register`.
pub const NAME: &str = "karmada-agent";
pub const ACCOUNT: &str = "karmada-agent-sa";
pub const TARGET: &str = "karmada-system/karmada-kubeconfig";

const INIT_CONTAINER: &str = "copy-brevet";
const PROGRAMS: &str = "/opt/brevet";
/// No workstation has a program of this name. So `karmadactl unregister`, which signs in with the agent's kubeconfig,
/// stops at its first request, and shows the hint.
const PLUGIN: &str = "brevet-in-agent-pod";
const JWT_FOLDER: &str = "/var/run/brevet";
const HEALTH_PORT: u16 = 10357;

/// The agent of a member that has none, before [`wire`].
pub fn plain(member: &str, image: &str) -> Agent {
    let container = json!({
        "command": ["/bin/karmada-agent", format!("--cluster-name={member}")],
        "ports": [{"name": "metrics", "containerPort": 8080}],
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": HEALTH_PORT}, "periodSeconds": 15, "failureThreshold": 8},
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
    });
    let pod = json!({"serviceAccountName": ACCOUNT, "containers": [pods::container(NAME, image, container)]});
    Agent { deployment: pods::deployment(&DEPLOYMENT.within(SYSTEM_NAMESPACE, NAME), 1, pod), container: 0 }
}

/// The Secret with the agent's kubeconfig. It holds nothing secret, but `karmadactl` looks for a Secret.
pub fn kubeconfig(facts: &Facts<'_>, namespace: &str, server: &Endpoint) -> Result<Value> {
    let (name, brevet) = (facts.name, &facts.brevet_for_pods);
    let mut args = vec![
        "credential".to_owned(),
        format!("--server={}", brevet.url),
        format!("--target={TARGET}@{}", facts.control_plane),
        format!("--from-file={JWT_FOLDER}/jwt"),
    ];
    args.extend(brevet.ca.as_ref().map(|_| format!("--ca-file={FILES}/{BREVET_CA}")));
    let user = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": PLUGIN, "args": args,
        "installHint": format!("This kubeconfig works only in the agent's pod. To remove the member: brevet leave {name}"),
    }});
    let config = documents::kubeconfig(&facts.control_plane, &server.url, server.ca.as_deref(), &[(name, user)]);
    let config = documents::yaml(&[config])?;
    let files = [("kubeconfig", Some(config.as_str())), (BREVET_CA, brevet.ca.as_deref())];
    Ok(owned_by(name, pods::secret(&SECRET.within(namespace, KUBECONFIG_SECRET), &files)))
}

/// A member's own audience leads its JWTs to its own trust, whatever keys a neighbour publishes.
pub fn audience(member: &str, has_own_trust: bool) -> String {
    if has_own_trust { format!("{MEMBER_AUDIENCE}{member}") } else { "brevet".to_owned() }
}

/// Brevet's image in an agent that has been wired.
pub fn brevet_image(agent: &Agent) -> Option<&str> {
    items(&agent.pod()["initContainers"]).iter().find(|each| each["name"] == INIT_CONTAINER)?["image"].as_str()
}

/// The agent's Deployment, signing in through Brevet. All else in it stays as it is, and wiring it twice changes nothing.
pub fn wire(agent: &Agent, member: &str, kubeconfig: &Value, brevet_image: &str, audience: &str) -> Value {
    let mut deployment = owned_by(member, agent.deployment.clone());
    if let Some(old) = agent.old_secret() {
        deployment["metadata"]["annotations"][OLD_SECRET] = old.name.into();
    }
    deployment["spec"]["strategy"] = pods::strategy();
    let template = &mut deployment["spec"]["template"];
    template["metadata"]["annotations"][FILES_DIGEST] = pods::digest_of(kubeconfig).into();

    let pod = &mut template["spec"];
    if let Some((old, _)) = agent.kubeconfig_volume().filter(|_| !agent.uses_brevet()) {
        remove(&mut pod["volumes"], &old["name"]);
        for container in pod["containers"].as_array_mut().into_iter().flatten() {
            remove(&mut container["volumeMounts"], &old["name"]);
        }
    }
    // The kubelet replaces this token with a fifth of its life left, and no token of Brevet's outlives it.
    let jwt = json!({"serviceAccountToken": {"path": "jwt", "audience": audience, "expirationSeconds": 3600}});
    let volumes = [
        (FILES, json!({"name": "brevet-files", "secret": {"secretName": KUBECONFIG_SECRET}})),
        (JWT_FOLDER, json!({"name": "brevet-jwt", "projected": {"sources": [jwt]}})),
        (PROGRAMS, json!({"name": "brevet-programs", "emptyDir": {}})),
    ];
    for (path, volume) in volumes {
        let mount = json!({"name": volume["name"], "mountPath": path, "readOnly": true});
        put(&mut pod["containers"][agent.container]["volumeMounts"], mount);
        put(&mut pod["volumes"], volume);
    }
    let copy = json!({
        "command": ["cp", "/usr/local/bin/brevet-static", format!("{PROGRAMS}/{PLUGIN}")],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
        "volumeMounts": [{"name": "brevet-programs", "mountPath": PROGRAMS}],
    });
    put(&mut pod["initContainers"], pods::container(INIT_CONTAINER, brevet_image, copy));

    let container = &mut pod["containers"][agent.container];
    let path = format!("{PROGRAMS}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    put(&mut container["env"], json!({"name": "PATH", "value": path}));
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    set_flags(container, &flags(agent));
    // The agent serves this only once it has signed in, so a pod that cannot do so never replaces one that works.
    let port = agent.flag("health-probe-bind-address").map(|address| address.rsplit_once(':')?.1.parse().ok());
    if let Some(port) = port.unwrap_or(Some(HEALTH_PORT)).filter(|_| container["readinessProbe"].is_null()) {
        container["readinessProbe"] = json!({"httpGet": {"path": "/healthz", "port": port}, "periodSeconds": 2});
    }
    deployment
}

/// The flags to set, or with `None` to remove.
fn flags(agent: &Agent) -> Vec<(&'static str, Option<String>)> {
    let controllers = agent.flag("controllers").unwrap_or("*").split(',');
    let controllers: Vec<&str> = controllers.filter(|name| name.trim_start_matches('-') != "certRotation").collect();
    let unless_set = |name: &'static str, value: &str| (name, Some(agent.flag(name).unwrap_or(value).to_owned()));
    vec![
        ("karmada-kubeconfig", Some(format!("{FILES}/kubeconfig"))),
        ("karmada-context", None),
        // Karmada has no use for these without the reported tokens, and a gate refuses an agent that changes them.
        ("cluster-api-endpoint", None),
        ("proxy-server-address", None),
        // By default the agent hands the control plane two tokens that never expire.
        ("report-secrets", Some("None".to_owned())),
        ("controllers", Some(controllers.join(","))),
        // The only namespace of the control plane in which Brevet lets an agent hold that lease.
        ("leader-elect-resource-namespace", Some(SYSTEM_NAMESPACE.to_owned())),
        // After a revocation an apiserver answers 403 for up to 10 s before its first 401. The agent must keep its lease
        // through that, and must not have backed off for long by then. A longer lease would delay a handover past the
        // 40 s after which Karmada finds the member NotReady.
        unless_set("leader-elect-lease-duration", "24s"),
        unless_set("leader-elect-renew-deadline", "20s"),
        unless_set("rate-limiter-max-delay", "2s"),
    ]
}

fn set_flags(container: &mut Value, flags: &[(&str, Option<String>)]) {
    let list = if container["command"].is_array() { "command" } else { "args" };
    for words in ["command", "args"] {
        let Some(words) = container.get_mut(words).and_then(Value::as_array_mut) else { continue };
        let mut is_value = false;
        words.retain(|word| {
            let flag = text(word).strip_prefix("--").filter(|_| !is_value);
            let name = flag.map(|flag| flag.split_once('=').map_or(flag, |(name, _)| name));
            let is_ours = flags.iter().any(|(ours, _)| Some(*ours) == name);
            !std::mem::replace(&mut is_value, is_ours && flag == name) && !is_ours
        });
    }
    let words = flags.iter().filter_map(|(name, value)| Some(Value::from(format!("--{name}={}", value.as_ref()?))));
    container[list] = items(&container[list]).iter().cloned().chain(words).collect();
}

/// Adds an entry to a list, in place of one with the same name.
fn put(list: &mut Value, entry: Value) {
    match items(list).iter().position(|each| each["name"] == entry["name"]) {
        Some(index) => list[index] = entry,
        None => *list = items(list).iter().cloned().chain([entry]).collect(),
    }
}

fn remove(list: &mut Value, name: &Value) {
    list.as_array_mut().into_iter().for_each(|list| list.retain(|each| each["name"] != *name));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_keeps_its_own_settings_and_is_wired_only_once() {
        let mut old = plain("m", "agent");
        let pod = &mut old.deployment["spec"]["template"]["spec"];
        pod["volumes"] = json!([{"name": "config", "secret": {"secretName": "by-certificate"}}]);
        pod["containers"][0]["volumeMounts"] = json!([{"name": "config", "mountPath": "/etc/karmada/"}]);
        pod["containers"][0]["args"] = json!([
            "--karmada-kubeconfig",
            "/etc/karmada/config",
            "--karmada-context=x",
            "--cluster-region=eu",
            "--controllers=*,certRotation",
            "--rate-limiter-max-delay=9s",
        ]);
        let once = Agent::of(wire(&old, "m", &json!({}), "brevet", "a"), "m").unwrap();
        let flags = ["karmada-context", "cluster-region", "controllers", "rate-limiter-max-delay", "report-secrets"];
        assert_eq!(flags.map(|name| once.flag(name)), [None, Some("eu"), Some("*"), Some("9s"), Some("None")]);
        assert!(once.uses_brevet() && !once.pod().to_string().contains("/etc/karmada"));
        assert_eq!(once.old_secret(), Some(SECRET.within(SYSTEM_NAMESPACE, "by-certificate")));
        assert_eq!(wire(&once, "m", &json!({}), "brevet", "a"), once.deployment);
    }
}
