"""Karmada's own programs, from the folder that the user supplies, as images and as karmada-operator's input."""

import json
import os
import tarfile
from pathlib import Path

from . import images
from .apiserver import PROGRAMS
from .keys import Pair
from .kube import Json, Kube, deployment, manifest
from .node import ETCD_TLS
from .shell import Failed, rig_folder, run, until

# The control plane's namespace on the host. The host is also a member, whose agent has karmada-system to itself.
NAMESPACE = "karmada-host"
COMPONENTS = {
    "karmadaAggregatedAPIServer": "karmada-aggregated-apiserver",
    "karmadaControllerManager": "karmada-controller-manager",
    "karmadaScheduler": "karmada-scheduler",
    "karmadaWebhook": "karmada-webhook",
    "karmadaMetricsAdapter": "karmada-metrics-adapter",
}
NEEDED = ["karmada-operator", *COMPONENTS.values(), "karmada-agent", "karmadactl"]
FOLDER_HELP = f"""\
FOLDER holds, from Karmada 1.19 or newer:
  bin/            these programs: {", ".join(NEEDED)}
  crds/           a copy of Karmada's charts/karmada/_crds
  operator-crds/  a copy of Karmada's operator/config/crds
"""


def check_folder(folder: Path) -> None:
    missing = [f"bin/{name}" for name in NEEDED if not os.access(folder / "bin" / name, os.X_OK)]
    files = ["crds/bases", "crds/patches", "operator-crds/operator.karmada.io_karmadas.yaml"]
    missing += [name for name in files if not (folder / name).exists()]
    if missing:
        raise Failed(f"{folder} lacks {', '.join(missing)}.\n{FOLDER_HELP}")


def program(name: str) -> Path:
    return Path(os.environ["BREVET_KARMADA"]) / "bin" / name


def image(name: str) -> str:
    """As in Karmada's own image, the program is in /bin, beside a busybox and no glibc. The tag is its version."""
    version = run(program("karmadactl"), "version").partition('GitVersion:"')[2].partition('"')[0]
    return images.load(name, {f"/bin/{name}": program(name)}, tag=version.replace("+", "-"))


def declare(host: Kube) -> None:
    """Makes the Karmada resource. Nothing acts on it until the operator starts."""
    host("apply --server-side -f", Path(os.environ["BREVET_KARMADA"]) / "operator-crds")
    until("the host serves Karmada resources", lambda: host.get("karmadas"))
    ca = Pair.at(rig_folder() / "ca")
    host.put_secret(NAMESPACE, "karmada-etcd-cert", ca.issue(rig_folder() / "etcd-client").as_secret(ca))
    # The operator's own etcd needs flags and probes that conda-forge's version lacks.
    etcd = {"external": {"endpoints": [ETCD_TLS], "secretRef": {"namespace": NAMESPACE, "name": "karmada-etcd-cert"}}}
    spec = {
        "crdTarball": {"httpSource": {"url": "http://127.0.0.1:8000/crds.tar.gz"}},
        "components": components() | {"etcd": etcd},
    }
    host.apply(manifest("operator.karmada.io/v1alpha1", "Karmada", "karmada", NAMESPACE, spec=spec))


def components() -> Json:
    """One replica of each, from our images. None has to hold a lease, which it would lose on a busy machine."""
    version = json.loads(run("kubectl", "version", "--client", "-o", "json"))["clientVersion"]["gitVersion"]
    references = {key: image(name) for key, name in COMPONENTS.items()}
    for key, name in ("karmadaAPIServer", "kube-apiserver"), ("kubeControllerManager", "kube-controller-manager"):
        references[key] = images.load(name, {f"/usr/local/bin/{name}": PROGRAMS / name}, tag=version)
    result: Json = {
        key: {"imageRepository": images.repository(reference), "imageTag": images.tag(reference), "replicas": 1}
        for key, reference in references.items()
    }
    for key in "karmadaAPIServer", "karmadaAggregatedAPIServer":
        result[key]["extraArgs"] = {"watch-cache": "false"}
    for key in "kubeControllerManager", "karmadaControllerManager", "karmadaScheduler":
        result[key]["extraArgs"] = {"leader-elect": "false"}
    result["karmadaControllerManager"]["extraArgs"]["feature-gates"] = "MultiClusterService=true"
    result["karmadaScheduler"]["extraArgs"]["enable-scheduler-estimator"] = "false"
    return result


def start_operator(host: Kube) -> None:
    tarball = rig_folder() / "crds.tar.gz"
    with tarfile.open(tarball, "w:gz", dereference=True) as archive:
        archive.add(Path(os.environ["BREVET_KARMADA"]) / "crds", "crds")
    # The operator downloads the CRDs, so its pod serves them.
    crds = images.load("crds", {"/srv/crds.tar.gz": tarball})
    containers = [
        {"name": "crds", "image": crds, "command": ["httpd", "-f", "-p", "127.0.0.1:8000", "-h", "/srv"]},
        {
            "name": "operator",
            "image": image("karmada-operator"),
            "command": ["karmada-operator", "--leader-elect=false"],
        },
    ]
    host(f"-n {NAMESPACE} create serviceaccount karmada-operator")
    account = f"{NAMESPACE}:karmada-operator"
    host(f"create clusterrolebinding karmada-operator --clusterrole cluster-admin --serviceaccount {account}")
    host.apply(
        deployment("karmada-operator", NAMESPACE, {"serviceAccountName": "karmada-operator", "containers": containers})
    )
