//! Brevet as a sidecar of karmada-apiserver: a patch for the `Karmada` resource, and the files of its Secret.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{
    apiserver, follower, kms,
    plan::{MOUNTED, Plan, mounted},
    pod::{OpsAddresses, Pod, Sidecar, store_secret},
    site::{Caller, Site},
};
use crate::server::config::print;

/// The apiserver and the sidecar get SIGTERM together, and the apiserver still calls its webhooks while it drains.
const SHUTDOWN_DELAY: &str = "20s";

pub fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    let (options, name) = (site.options, &site.cluster.name);
    let ops = OpsAddresses::choose(options, plan)?;
    // An admission webhook must be https, even on loopback.
    let sidecar = follower::endpoint(site, site.cluster.agents, plan)?;
    let arguments = if options.follow {
        let caller = follower::credential(site, plan)?;
        let mut arguments = follower::arguments(site, &sidecar, &caller, ops.verifier, plan);
        arguments.push(format!("--shutdown-delay={SHUTDOWN_DELAY}"));
        arguments
    } else {
        plan.yaml(&mounted("brevet.yaml"), "the sidecar's config", &[config(site, sidecar.is_tls(), ops.verifier)?])?;
        if !site.file.blocks.is_empty() {
            plan.warn("the sidecar's config gets none of the `blocks`, which a follower would: see --follow");
        }
        vec!["serve".into(), "--verify-only".into(), format!("--config={}", options.mounted("brevet.yaml"))]
    };
    let mut flags = apiserver::webhooks(site, &sidecar, &Caller::default(), plan)?;
    flags.extend(kms::encryption(options, plan)?);

    let kubectl = format!("kubectl --context host -n {}", options.namespace.as_deref().unwrap_or("karmada-system"));
    let (secret, database) = (format!("brevet-{name}"), format!("brevet-{name}-database"));
    let store = [store_secret(&kubectl, &secret, &format!("--from-file={}", plan.path(MOUNTED)))];
    if options.follow {
        plan.step("Store the files:", store);
    } else {
        plan.step(
            "Put the URL of a read-only role in Brevet's Postgres into a file, and from there into the host cluster:",
            [format!("{kubectl} create secret generic {database} --from-file=url=DATABASE_URL_FILE")],
        );
        plan.step(
            "Store the files. Run setup and this again whenever the config's trusts or this cluster's entry change:",
            store,
        );
    }
    let mount = json!({"name": "brevet", "mountPath": options.mount_path, "readOnly": true});
    let mut mounts = vec![mount.clone()];
    let mut volumes = vec![json!({"name": "brevet", "secret": {"secretName": secret}})];
    if let Some(folder) = members_folder(site).filter(|_| !options.follow) {
        mounts.push(json!({"name": "brevet-members", "mountPath": folder, "readOnly": true}));
        volumes.push(
            json!({"name": "brevet-members", "configMap": {"name": options.members_config_map, "optional": true}}),
        );
    }
    let mut verifier = Sidecar {
        name: "brevet",
        image: &options.image,
        arguments,
        mounts,
        ops: Some(ops.verifier),
        resources: json!({"requests": {"cpu": "100m", "memory": "64Mi"}, "limits": {"memory": "256Mi"}}),
    }
    .container();
    if !options.follow {
        let url = json!({"secretKeyRef": {"name": database, "key": "url"}});
        verifier["env"] = json!([{"name": "BREVET_DATABASE_URL", "valueFrom": url}]);
    }
    let mut pod = Pod { sidecars: vec![verifier], volumes, mounts: vec![mount] };
    kms::sidecar(site, &kubectl, ops.kms, &mut pod, plan)?;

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

/// Where the sidecar finds the files that `brevet join` writes, if this cluster can have pull members.
fn members_folder(site: &Site<'_>) -> Option<String> {
    let karmada = site.file.karmada.as_ref()?;
    (site.cluster.agents || karmada.cluster == site.cluster.name)
        .then(|| format!("{}-members", site.options.mount_path))
}

/// The sidecar's config, with only what a review needs. A tenant's control plane gets no seal, no database URL, no rule
/// and no other cluster.
fn config(site: &Site<'_>, has_tls: bool, ops: SocketAddr) -> Result<Value> {
    let (options, file) = (site.options, &site.file);
    let mut cluster = Value::from(print::written(&site.cluster)?);
    // Only the pod can reach loopback, so callers need no credential.
    for key in ["callerTokenFile", "callerCaFile", "followerTokenHashes"] {
        cluster[key] = Value::Null;
    }
    // A token works while its trust's name is in the config. The trust's keys are never read here.
    let trusts = file.trust.iter().map(
        |trust| json!({"name": trust.name, "issuer": trust.issuer, "audiences": trust.audiences, "jwksFile": "unused"}),
    );
    let members = members_folder(site).zip(file.karmada.as_ref());
    Ok(json!({
        "issuer": file.issuer,
        "listen": format!("127.0.0.1:{}", options.sidecar_port),
        "opsListen": ops,
        "tls": has_tls.then(|| json!({"certFile": "loopback.crt", "keyFile": "loopback.key"})),
        "maxStaleness": file.max_staleness.map(|span| span.to_string()),
        "keys": file.keys.as_ref().and_then(|keys| keys.rotate_every).map(|span| json!({"rotateEvery": span.to_string()})),
        "maxInFlight": file.max_in_flight,
        "shutdownDelay": SHUTDOWN_DELAY,
        "trust": trusts.collect::<Value>(),
        "clusters": [cluster],
        "include": members.as_ref().map(|(folder, _)| [format!("{folder}/*.yaml")]),
        "karmada": members.as_ref().map(|(_, karmada)| json!({"cluster": karmada.cluster})),
        "verifyOnlyCluster": members.map(|_| &site.cluster.name),
    }))
}
