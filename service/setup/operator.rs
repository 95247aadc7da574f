//! Brevet as a sidecar of karmada-apiserver: a patch for the `Karmada` resource, and the files of its Secret.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::{
    apiserver, kms,
    plan::{MOUNTED, Plan, mounted},
    site::{Caller, Endpoint, Site},
};
use crate::support::{files, yaml};

const APISERVER_PORT: u16 = 5443;

/// What the patch adds to the apiserver's pod.
#[derive(Default)]
pub struct Pod {
    pub sidecars: Vec<Value>,
    pub volumes: Vec<Value>,
    /// The apiserver's own.
    pub mounts: Vec<Value>,
}

pub fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    let (options, name) = (site.options, &site.cluster.name);
    let ports = [Some(options.sidecar_port), options.sidecar_ops_listen.map(|address| address.port())];
    ensure!(
        ports[0] != ports[1] && !ports.contains(&Some(APISERVER_PORT)),
        "the sidecar's ports must differ from each other, and from the apiserver's {APISERVER_PORT}"
    );
    // An admission webhook must be https, even on loopback.
    let certificate = site.cluster.agents.then(|| loopback_pair(plan)).transpose()?;
    let scheme = if certificate.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://127.0.0.1:{}{}", options.sidecar_port, site.config.settings.base_path);
    let sidecar = Endpoint::new(&url, certificate)?;
    plan.yaml(&mounted("brevet.yaml"), "the sidecar's config", &[config(site, sidecar.is_tls())?])?;
    let mut flags = apiserver::webhooks(site, &sidecar, &Caller::default(), plan)?;
    flags.extend(kms::encryption(options, plan)?);

    let kubectl = format!("kubectl --context host -n {}", options.namespace.as_deref().unwrap_or("karmada-system"));
    let (secret, database) = (format!("brevet-{name}"), format!("brevet-{name}-database"));
    plan.step(
        "Put the URL of a read-only role in Brevet's Postgres into a file, and from there into the host cluster:",
        [format!("{kubectl} create secret generic {database} --from-file=url=DATABASE_URL_FILE")],
    );
    plan.step(
        "Store the files. Run setup and this again whenever the config's trusts or this cluster's entry change:",
        [store(&kubectl, &secret, &format!("--from-file={}", plan.path(MOUNTED)))],
    );
    let mount = json!({"name": "brevet", "mountPath": options.mount_path, "readOnly": true});
    let arguments = json!(["serve", "--verify-only", "--config", options.mounted("brevet.yaml")]);
    let mut verifier = container("brevet", &options.image, arguments, vec![mount.clone()]);
    verifier["env"] =
        json!([{"name": "BREVET_DATABASE_URL", "valueFrom": {"secretKeyRef": {"name": database, "key": "url"}}}]);
    let volume = json!({"name": "brevet", "secret": {"secretName": secret}});
    let mut pod = Pod { sidecars: vec![verifier], volumes: vec![volume], mounts: vec![mount] };
    kms::sidecar(site, &kubectl, &mut pod, plan)?;

    let patch = json!({"spec": {"components": {"karmadaAPIServer": {
        "extraArgs": flags.into_iter().map(|(flag, value)| (flag.to_owned(), value.into())).collect::<Map<_, _>>(),
        "extraVolumes": pod.volumes, "extraVolumeMounts": pod.mounts, "sidecarContainers": pod.sidecars,
    }}}});
    let patch = plan.yaml("karmada-patch.yaml", "the patch for the Karmada resource", &[patch])?;
    plan.step(
        format!(
            "See that the host can pull {}. The patch replaces the apiserver's sidecarContainers, extraVolumes and \
             extraVolumeMounts, so add to it any that you have. Then patch your Karmada resource:",
            options.image
        ),
        [format!("{kubectl} patch karmada {name} --type merge --patch-file {patch}")],
    );
    apiserver::finish(site, &sidecar, plan)
}

/// It has no probe and no memory limit: a sidecar that is unready or restarting takes the apiserver out of its Service.
pub fn container(name: &str, image: &str, arguments: Value, mounts: Vec<Value>) -> Value {
    json!({
        "name": name, "image": image, "args": arguments, "volumeMounts": mounts,
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532,
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

/// The command that makes or updates a Secret from files. A client-side apply would copy them into an annotation.
pub fn store(kubectl: &str, secret: &str, sources: &str) -> String {
    format!(
        "{kubectl} create secret generic {secret} {sources} --dry-run=client -o yaml | {kubectl} apply --server-side -f -"
    )
}

/// All that a review needs. A tenant's control plane gets no seal, no database URL, no rule and no other cluster.
fn config(site: &Site<'_>, has_tls: bool) -> Result<Value> {
    let (options, file) = (site.options, &site.file);
    let position = file.clusters.iter().position(|entry| entry.name == site.cluster.name);
    let mut cluster = match position {
        Some(position) => yaml::load::<Value>(&options.config)?["clusters"][position].take(),
        None => json!({}),
    };
    cluster["name"] = site.cluster.name.as_str().into();
    // Only the pod can reach loopback.
    (cluster["callerTokenFile"], cluster["callerCaFile"]) = (Value::Null, Value::Null);
    // A token works while its trust's name is in the config. The trust's keys are never read here.
    let trusts = file.trust.iter().map(
        |trust| json!({"name": trust.name, "issuer": trust.issuer, "audiences": trust.audiences, "jwksFile": "unused"}),
    );
    Ok(json!({
        "issuer": file.issuer,
        "listen": format!("127.0.0.1:{}", options.sidecar_port),
        "opsListen": options.sidecar_ops_listen,
        "tls": has_tls.then(|| json!({"certFile": "loopback.crt", "keyFile": "loopback.key"})),
        "maxStaleness": file.max_staleness.map(|span| span.to_string()),
        "keys": file.keys.as_ref().and_then(|keys| keys.rotate_every).map(|span| json!({"rotateEvery": span.to_string()})),
        "maxInFlight": file.max_in_flight,
        // The apiserver goes on asking while it drains, and both get SIGTERM at once.
        "shutdownDelay": "20s",
        "trust": trusts.collect::<Value>(),
        "clusters": [cluster],
    }))
}

/// A self-signed certificate for 127.0.0.1, which needs no CA to be up and does not expire. A second run keeps the
/// first one's, since the running apiserver trusts that.
fn loopback_pair(plan: &mut Plan) -> Result<String> {
    let names = ["loopback.crt", "loopback.key"].map(mounted);
    let [cert_file, key_file] = names.each_ref().map(|name| plan.folder.join(name));
    let (cert, key) = if cert_file.exists() || key_file.exists() {
        crate::net::tls::server_config(&cert_file, &key_file, false).context("delete both files to get a new pair")?;
        (String::from_utf8(files::read(&cert_file)?)?, String::from_utf8(files::read(&key_file)?)?)
    } else {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        (pair.cert.pem(), pair.signing_key.serialize_pem())
    };
    plan.text(&names[0], "the sidecar's certificate, for 127.0.0.1 alone", cert.clone());
    plan.secret(&names[1], "its key", &key);
    Ok(cert)
}
