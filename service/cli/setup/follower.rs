//! A follower beside an apiserver: its credential for the feed, its flags, and the static pod that runs it.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    plan::{Plan, mounted, shell},
    pod::{Sidecar, USER},
    site::{Caller, Endpoint, Site},
};
use crate::{infra::files, server::config::callers};

const TOKEN: &str = "follower.token";
const CA: &str = "brevet-ca.crt";

/// The cluster's caller credential if it has one, and else a token that opens only its feed. A second run keeps that.
pub fn credential(site: &Site<'_>, plan: &mut Plan) -> Result<Caller> {
    let caller = site.caller(plan)?;
    if caller.is_demanded() {
        return Ok(caller);
    }
    let path = plan.folder.join(mounted(TOKEN));
    let token = if path.exists() { files::read_secret(&path)? } else { callers::new_token()? };
    plan.secret(&mounted(TOKEN), "opens this cluster's feed, and nothing else", &token);
    let hash = callers::hash_of(&token);
    if !site.cluster.follower_token_hashes.iter().any(|known| known.trim().eq_ignore_ascii_case(&hash)) {
        let name = &site.cluster.name;
        plan.step(
            format!("In Brevet's config, add this to the entry of {name}, and roll it out:"),
            [format!("followerTokenHashes: [\"{hash}\"]")],
        );
    }
    Ok(Caller { token_file: Some(site.options.mounted(TOKEN)), pair: None })
}

/// The follower as its apiserver calls it.
pub fn endpoint(site: &Site<'_>, has_tls: bool, plan: &mut Plan) -> Result<Endpoint> {
    let certificate = has_tls.then(|| loopback_pair(plan)).transpose()?;
    let scheme = if has_tls { "https" } else { "http" };
    let path = if site.options.follow { "" } else { &site.config.settings.base_path };
    Endpoint::new(&format!("{scheme}://127.0.0.1:{}{path}", site.options.sidecar_port), certificate)
}

pub fn arguments(site: &Site<'_>, own: &Endpoint, caller: &Caller, ops: SocketAddr, plan: &mut Plan) -> Vec<String> {
    let options = site.options;
    let mut flags = vec![("follow", site.brevet.url().to_owned()), ("cluster", site.cluster.name.clone())];
    if let Some(ca) = &site.brevet.ca {
        plan.text(&mounted(CA), "Brevet's CA", ca.clone());
        flags.push(("ca-file", options.mounted(CA)));
    }
    flags.extend(caller.flags());
    flags.extend([("listen", format!("127.0.0.1:{}", options.sidecar_port)), ("ops-listen", ops.to_string())]);
    if own.is_tls() {
        flags.extend([
            ("tls-cert-file", options.mounted("loopback.crt")),
            ("tls-key-file", options.mounted("loopback.key")),
        ]);
    }
    let flags = flags.into_iter().map(|(flag, value)| format!("--{flag}={value}"));
    ["serve", "--verify-only"].map(str::to_owned).into_iter().chain(flags).collect()
}

/// Writes the manifest, and returns the commands that start it once the files are in place.
///
/// It shares the machine's loopback with other programs, so `own` must have TLS: else whichever of them took the port
/// could answer in its place.
pub fn static_pod(site: &Site<'_>, own: &Endpoint, caller: &Caller, plan: &mut Plan) -> Result<Vec<String>> {
    let (options, folder) = (site.options, &site.options.mount_path);
    let ops = options.sidecar_ops_listen.unwrap_or((Ipv4Addr::LOCALHOST, 9090).into());
    ensure!(ops.port() != options.sidecar_port, "the follower's two ports must differ");
    let mut container = Sidecar {
        name: "brevet",
        image: &options.image,
        arguments: arguments(site, own, caller, ops, plan),
        mounts: vec![json!({"name": "files", "mountPath": folder, "readOnly": true})],
        ops: None,
        resources: json!({"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}),
    }
    .container();
    let host = Some(ops.ip()).filter(|address| !address.is_unspecified());
    container["livenessProbe"] = json!({"httpGet": {"host": host, "path": "/healthz", "port": ops.port()}, "timeoutSeconds": 5, "failureThreshold": 6});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "brevet-follower", "namespace": "kube-system", "labels": {"app.kubernetes.io/name": "brevet", "tier": "control-plane"}},
        "spec": {
            // A kubelet reads a static pod's priority from here, and not from its class.
            "hostNetwork": true, "priorityClassName": "system-node-critical", "priority": 2_000_001_000,
            "enableServiceLinks": false, "containers": [container],
            "volumes": [{"name": "files", "hostPath": {"path": folder, "type": "Directory"}}],
        },
    });
    let manifest = plan.yaml("brevet-follower.yaml", "the follower, as a static pod", &[pod])?;
    let key = caller.pair.iter().map(|(_, key)| key.clone());
    let secrets = caller.token_file.iter().cloned().chain(key).chain([options.mounted("loopback.key")]);
    let secrets: Vec<_> = secrets.map(shell).collect();
    Ok(vec![format!("chown {USER} {}", secrets.join(" ")), format!("cp {manifest} /etc/kubernetes/manifests/")])
}

/// A self-signed certificate for 127.0.0.1, which needs no CA to be up and does not expire. A second run keeps the
/// existing pair, because the running apiserver trusts that certificate.
fn loopback_pair(plan: &mut Plan) -> Result<String> {
    let names = ["loopback.crt", "loopback.key"].map(mounted);
    let [cert_file, key_file] = names.each_ref().map(|name| plan.folder.join(name));
    let (cert, key) = if cert_file.exists() || key_file.exists() {
        crate::infra::net::tls::server_config(&cert_file, &key_file, false)
            .context("delete both files to get a new pair")?;
        (String::from_utf8(files::read(&cert_file)?)?, String::from_utf8(files::read(&key_file)?)?)
    } else {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        (pair.cert.pem(), pair.signing_key.serialize_pem())
    };
    plan.text(&names[0], "the sidecar's certificate, for 127.0.0.1 alone", cert.clone());
    plan.secret(&names[1], "its key", &key);
    Ok(cert)
}
