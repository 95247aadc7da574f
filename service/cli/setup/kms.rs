//! Encrypting Secrets in etcd: the EncryptionConfiguration, and `brevet kms` as a sidecar.

use std::{net::SocketAddr, path::Path};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::{
    Options,
    plan::{Plan, mounted, shell},
    pod::{Pod, Sidecar, store_secret},
    site::Site,
};
use crate::infra::{
    files::shown,
    seal::{self, SealConfig},
    yaml,
};

const FILE: &str = "encryption.yaml";
/// Where the sidecar sees its config. The apiserver's container does not mount it.
const CONFIG_FOLDER: &str = "/etc/brevet-kms";
/// Before 1.32, an apiserver calls a plugin with an `:authority` that is not valid in HTTP/2.
const OLDEST_APISERVER: &str = "v1.32.3";

/// Writes the file, and returns the apiserver's flag for it.
pub fn encryption(options: &Options, plan: &mut Plan) -> Result<Option<(&'static str, String)>> {
    let Some(config) = &options.kms_config else {
        let earlier = plan.folder.join(mounted(FILE));
        ensure!(
            !earlier.exists(),
            "an earlier run encrypted etcd, and an apiserver without the plugin could not read its Secrets: pass \
             --kms-config again, or delete {} if it was never used",
            shown(&earlier)
        );
        return Ok(None);
    };
    seal::load_file(config).context("cannot use --kms-config")?;
    ensure!(options.kms_socket.len() <= 107, "--kms-socket is over the 107 bytes that a socket's path can have");
    let endpoint = format!("unix://{}", options.kms_socket);
    let mut providers = [
        json!({"kms": {"apiVersion": "v2", "name": "brevet", "endpoint": endpoint, "timeout": "3s"}}),
        json!({"identity": {}}),
    ];
    if options.kms_read_only {
        providers.reverse();
    } else {
        plan.warn(
            "a lost KMS key is lost data: back up the key and etcd. With several apiservers, roll out --kms-read-only \
             first, so that all can read what any will write",
        );
    }
    let document = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    });
    plan.yaml(&mounted(FILE), "encrypts Secrets in etcd", &[document])?;
    Ok(Some(("encryption-provider-config", options.mounted(FILE))))
}

pub fn finish(site: &Site<'_>, plan: &mut Plan) {
    let kubectl = format!("kubectl --context {}", site.cluster.name);
    match (&site.options.kms_config, site.options.kms_read_only) {
        (None, _) => {}
        (_, true) => plan.step("Once every apiserver has restarted, do all this again without --kms-read-only.", []),
        (_, false) => plan.step(
            "Once every apiserver has restarted, encrypt the Secrets that exist:",
            [format!("{kubectl} get secrets --all-namespaces -o json | {kubectl} replace -f -")],
        ),
    }
}

/// The plugin's config and credentials go from where they are into a Secret of the host cluster, never into `--out`.
pub fn sidecar(site: &Site<'_>, kubectl: &str, ops: Option<SocketAddr>, pod: &mut Pod, plan: &mut Plan) -> Result<()> {
    #[derive(Deserialize)]
    struct Document {
        seal: SealConfig,
    }
    let options = site.options;
    let Some(config) = &options.kms_config else { return Ok(()) };
    let Document { mut seal } = yaml::load(config)?;
    seal.resolve(Path::new(CONFIG_FOLDER))?;
    let folder = Path::new(&options.kms_socket).parent().filter(|folder| folder.parent().is_some());
    let socket = json!({"name": "brevet-kms-socket", "mountPath": folder.context("--kms-socket must be in a folder of its own")?});
    let secret = format!("brevet-{}-kms", site.cluster.name);
    let mut mounts = vec![socket.clone(), json!({"name": "brevet-kms", "mountPath": CONFIG_FOLDER, "readOnly": true})];
    pod.mounts.push(socket);
    pod.volumes.push(json!({"name": "brevet-kms-socket", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}));
    pod.volumes.push(json!({"name": "brevet-kms", "secret": {"secretName": secret}}));

    let vault = seal.vault_transit.as_ref();
    // The pod has no service-account token of its own, so one is projected. The host cluster issues it, so it does not
    // depend on the etcd that the plugin encrypts.
    if let Some(jwt) = vault.and_then(|vault| vault.jwt.as_ref()) {
        let folder_and_name = jwt.file.parent().zip(jwt.file.file_name().and_then(|name| name.to_str()));
        let (folder, name) = folder_and_name
            .filter(|(folder, _)| !folder.starts_with(CONFIG_FOLDER) && folder.parent().is_some())
            .context(
                "the sidecar signs in to Vault with a projected token: give jwt.file a folder of its own, like \
             /var/run/secrets/vault/token",
            )?;
        let token = json!({"serviceAccountToken": {"path": name, "audience": "vault", "expirationSeconds": 3600}});
        pod.volumes.push(json!({"name": "brevet-kms-jwt", "projected": {"sources": [token]}}));
        mounts.push(json!({"name": "brevet-kms-jwt", "mountPath": folder, "readOnly": true}));
    }

    let of_vault = vault.into_iter().flat_map(|vault| vault.ca_file.iter().chain(&vault.token_file));
    let of_hsm = seal.pkcs11.iter().flat_map(|hsm| [&hsm.pin_file, &hsm.module]);
    let named =
        seal.file.iter().chain(of_vault).chain(of_hsm).chain(seal.kms_plugin.iter().map(|plugin| &plugin.socket));
    let mut sources = vec![format!("--from-file=kms.yaml={}", shell(config))];
    for path in named {
        match path.file_name().filter(|_| path.parent() == Some(Path::new(CONFIG_FOLDER))) {
            Some(name) => sources.push(format!("--from-file={}", shell(config.with_file_name(name)))),
            None => plan.warn(format!(
                "the KMS sidecar needs {}: put it in --image, or add a volume to the patch",
                shown(path)
            )),
        }
    }
    plan.step("Store the KMS plugin's config and credentials:", [store_secret(kubectl, &secret, &sources.join(" "))]);
    let mut arguments =
        vec!["kms".into(), format!("--socket={}", options.kms_socket), format!("--config={CONFIG_FOLDER}/kms.yaml")];
    arguments.extend(ops.map(|address| format!("--ops-listen={address}")));
    let resources = json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "128Mi"}});
    let mut plugin =
        Sidecar { name: "brevet-kms", image: &options.image, arguments, mounts, ops, resources }.container();
    // Nothing reads this variable. It makes the patch change with --kms-read-only, which restarts the pod. That is
    // needed because an apiserver reads its encryption config only at start.
    plugin["env"] =
        json!([{"name": "ETCD_WRITES", "value": if options.kms_read_only { "plain" } else { "encrypted" }}]);
    pod.sidecars.push(plugin);
    raise_apiserver_version(&site.cluster.name, kubectl, plan)
}

/// karmada-operator up to 1.15 writes v1.31.3 into the resource, where it stays after the operator is upgraded. `setup`
/// cannot see the resource, so the version is in a patch of its own, and the step applies that only to 1.31: in the main
/// patch it would downgrade a newer apiserver, or take an older one up by several minor versions at once.
fn raise_apiserver_version(name: &str, kubectl: &str, plan: &mut Plan) -> Result<()> {
    let patch = json!({"spec": {"components": {"karmadaAPIServer": {"imageTag": OLDEST_APISERVER}}}});
    let file = plan.yaml("karmada-version-patch.yaml", "only for an apiserver of 1.31", &[patch])?;
    let tag = format!("{kubectl} get karmada {name} -o 'jsonpath={{.spec.components.karmadaAPIServer.imageTag}}'");
    let cases = [
        "v1.3[2-9].*|v1.[4-9][0-9].*) ;;".to_owned(),
        format!("v1.31.*) {kubectl} patch karmada {name} --type merge --patch-file {file} ;;"),
        "v1.*.*) echo 'Stop: first upgrade the apiserver to 1.32, one minor version at a time.' >&2; false ;;"
            .to_owned(),
        "*) echo 'The tag shows no version: check for yourself that the apiserver is 1.32 or newer.' >&2 ;;".to_owned(),
    ];
    plan.step(
        format!(
            "An apiserver older than 1.32 cannot talk to the KMS plugin. This upgrades one of 1.31 to {OLDEST_APISERVER}, \
             and leaves any other as it is:"
        ),
        [format!("case \"$({tag})\" in {} esac", cases.join(" "))],
    );
    Ok(())
}
