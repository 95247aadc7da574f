//! The parts that Brevet's sidecars add to karmada-apiserver's pod. A test holds them to those of the example in
//! `helm/karmada-operator`.

use std::net::{Ipv6Addr, SocketAddr};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Options, plan::Plan};

const APISERVER_PORT: u16 = 5443;
const FIRST_OPS_PORT: u16 = 9090;
/// The image's user and group.
pub const USER: u32 = 65532;

/// What the patch adds to the apiserver's pod.
#[derive(Default)]
pub struct Pod {
    pub sidecars: Vec<Value>,
    pub volumes: Vec<Value>,
    /// The mounts to add to the apiserver's own container.
    pub mounts: Vec<Value>,
}

/// Where the two sidecars serve health and metrics.
pub struct OpsAddresses {
    pub verifier: SocketAddr,
    /// None if the verifier's is not one that the kubelet can reach.
    pub kms: Option<SocketAddr>,
}

pub struct Sidecar<'a> {
    pub name: &'a str,
    pub image: &'a str,
    pub arguments: Vec<String>,
    pub mounts: Vec<Value>,
    pub ops: Option<SocketAddr>,
    pub resources: Value,
}

impl OpsAddresses {
    pub fn choose(options: &Options, plan: &mut Plan) -> Result<Self> {
        let mut taken = vec![APISERVER_PORT, options.sidecar_port];
        let free = |taken: &[u16]| (FIRST_OPS_PORT..u16::MAX).find(|port| !taken.contains(port)).unwrap_or(u16::MAX);
        let verifier = options.sidecar_ops_listen.unwrap_or((Ipv6Addr::UNSPECIFIED, free(&taken)).into());
        ensure!(
            options.sidecar_port != APISERVER_PORT && !taken.contains(&verifier.port()),
            "the sidecar's ports must differ from each other, and from the apiserver's {APISERVER_PORT}"
        );
        taken.push(verifier.port());
        if !can_be_probed(verifier) {
            plan.warn(format!("the kubelet cannot reach {verifier}, so the sidecars get no liveness probe"));
        } else if verifier.is_ipv4() {
            plan.warn(format!("in a pod whose first address is IPv6, the probes of {verifier} fail: use [::] there"));
        }
        Ok(Self { verifier, kms: can_be_probed(verifier).then(|| (verifier.ip(), free(&taken)).into()) })
    }
}

impl Sidecar<'_> {
    /// It has no readiness or startup probe, because an unready sidecar takes the apiserver out of its Service.
    /// `/healthz` fails only if the process hangs.
    pub fn container(self) -> Value {
        let port = self.ops.filter(|address| can_be_probed(*address)).map(|address| address.port());
        let probe =
            |port| json!({"httpGet": {"path": "/healthz", "port": port}, "timeoutSeconds": 5, "failureThreshold": 6});
        json!({
            "name": self.name, "image": self.image, "args": self.arguments, "volumeMounts": self.mounts,
            "ports": port.map(|port| json!([{"name": format!("{}-ops", self.name), "containerPort": port}])),
            "livenessProbe": port.map(probe),
            "resources": self.resources,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER,
                "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    }
}

/// The command that makes or updates a Secret from files. A client-side apply would copy them into an annotation.
pub fn store_secret(kubectl: &str, secret: &str, sources: &str) -> String {
    format!(
        "{kubectl} create secret generic {secret} {sources} --dry-run=client -o yaml | {kubectl} apply --server-side -f -"
    )
}

/// The kubelet calls the pod's own address, which is not known yet.
fn can_be_probed(address: SocketAddr) -> bool {
    address.ip().is_unspecified() && address.port() != 0
}
