"""Member clusters, and joining them to the control plane with the files of `brevet setup --mode`."""

import socket
import subprocess
from pathlib import Path

import yaml

from . import karmada
from .apiserver import ISSUER, Apiserver
from .chart import helm_upgrade
from .fleet import APISERVER, PROJECTOR, SERVER, Fleet
from .keys import Pair
from .kube import Json, Kube, deployment
from .shell import Word, start, until

AGENT_NAMESPACE = "karmada-system"
CONTROLLERS = "namespace,garbagecollector,serviceaccount,serviceaccount-token,clusterrole-aggregation"


class Member(Apiserver):
    """A cluster with no node. It stores what Karmada sends, and runs none of it."""

    def __init__(self, fleet: Fleet, name: str, folder: Path, issuer: str = ISSUER) -> None:
        super().__init__(name, folder, free_port(), issuer)
        webhook = folder / "tokenreview.kubeconfig"
        Kube.write(webhook, "brevet", f"{SERVER}/clusters/{name}/tokenreview", fleet.ca.cert.read_text(), {})
        # The flags that make the apiserver ask Brevet about tokens. Its name need not be in Brevet's config yet.
        self.wiring = [
            f"--authentication-token-webhook-config-file={webhook}",
            "--authentication-token-webhook-version=v1",
            "--authentication-token-webhook-cache-ttl=0s",
        ]


def join_push(fleet: Fleet, member: Member, rule: Json | None = None) -> None:
    """Joins a wired member. `rule` changes the rule that `setup` proposes."""
    name, out = member.name, member.folder / "setup"
    fleet.setup(
        f"--mode push --cluster {name} --trust {PROJECTOR['trust']} --projector-subject {PROJECTOR['subject']}",
        *("--apiserver", member.url, "--apiserver-ca-file", member.ca.cert, "--out", out),
    )
    fleet.configure(name, {"config": _proposed(out, rule)})
    member.kube("apply -f", out / "member-rbac.yaml")
    fleet.karmada("apply -f", out / "secrets.yaml")
    for secret in name, f"{name}-impersonator":
        until(
            f"the projector has filled {secret}", lambda: fleet.karmada.secret("karmada-cluster", secret).get("token")
        )
    fleet.karmada("apply -f", out / "cluster.yaml")
    until(f"{name} is Ready", lambda: fleet.is_ready(name))


def join_pull(fleet: Fleet, name: str, out: Path, rule: Json | None = None) -> None:
    """Joins the host, with a projector and an agent in pods. The agent's pod is as `karmadactl register` makes it."""
    host = fleet.host
    prepare_pull(fleet, name, host, out, rule)
    host("apply -f", out / "member-rbac.yaml", "-f", out / "secrets.yaml")
    host(f"-n {AGENT_NAMESPACE} create configmap brevet-ca --from-file", f"ca.crt={fleet.ca.cert}")
    values = {
        "server": {"enabled": False},
        "client": {"url": SERVER, "ca": {"existingConfigMap": "brevet-ca"}},
        "projector": {"enabled": True, "namespaces": [AGENT_NAMESPACE]},
    }
    helm_upgrade(host, AGENT_NAMESPACE, values, fleet.image())
    until(
        "the projector has filled the Secret", lambda: host.secret(AGENT_NAMESPACE, "karmada-kubeconfig").get("token")
    )
    agent = {
        "name": "karmada-agent",
        "image": karmada.image("karmada-agent"),
        "command": ["/bin/karmada-agent", *(out / "agent.flags").read_text().splitlines()],
        "volumeMounts": [{"name": "kubeconfig", "mountPath": "/etc/kubeconfig"}],
    }
    volume = {"name": "kubeconfig", "secret": {"secretName": "karmada-kubeconfig"}}
    pod = {"serviceAccountName": "karmada-agent-sa", "containers": [agent], "volumes": [volume]}
    host.apply(deployment("karmada-agent", AGENT_NAMESPACE, pod))
    until(f"{name} is Ready", lambda: fleet.is_ready(name))


def old_agent(fleet: Fleet, name: str, folder: Path, subject: str) -> Kube:
    """An agent as `karmadactl register` runs it: with a certificate, and reporting two permanent tokens.

    Returns the control plane, for the holder of that certificate.
    """
    host, ca = fleet.host, Pair.at(fleet.folder / "karmada-ca")
    user = ca.issue(folder / "agent", subject=subject).as_user()
    kubeconfig = Kube.write(folder / "kubeconfig", "karmada", APISERVER, ca.cert.read_text(), user).kubeconfig
    host("apply -f -", stdin=host(f"create namespace {AGENT_NAMESPACE} --dry-run=client -o json"))
    host.put_secret(AGENT_NAMESPACE, "karmada-kubeconfig", {"karmada-kubeconfig": kubeconfig.read_text()})
    host(f"-n {AGENT_NAMESPACE} create serviceaccount karmada-agent-sa")
    host("create clusterrole karmada-agent --verb * --resource *.*")
    host(f"create clusterrolebinding karmada-agent --clusterrole karmada-agent --serviceaccount {AGENT_NAMESPACE}:karmada-agent-sa")
    flags = ["--karmada-kubeconfig=/etc/kubeconfig/karmada-kubeconfig", f"--cluster-name={name}", "--cluster-region=north"]
    agent = {
        "name": "karmada-agent",
        "image": karmada.image("karmada-agent"),
        "command": ["/bin/karmada-agent", *flags, f"--cluster-api-endpoint={host.url}"],
        "volumeMounts": [{"name": "kubeconfig", "mountPath": "/etc/kubeconfig"}],
    }
    volume = {"name": "kubeconfig", "secret": {"secretName": "karmada-kubeconfig"}}
    pod = {"serviceAccountName": "karmada-agent-sa", "containers": [agent], "volumes": [volume]}
    host.apply(deployment("karmada-agent", AGENT_NAMESPACE, pod))
    return Kube.write(folder / "certified", "karmada", fleet.karmada.url, fleet.karmada.ca, user)


def prepare_pull(fleet: Fleet, name: str, member: Kube, out: Path, rule: Json | None = None) -> None:
    """Gives Brevet a pull member's trust and rule, and the control plane its Cluster."""
    cluster_id = member.get("namespace kube-system")["metadata"]["uid"]
    fleet.setup(
        f"--mode pull --cluster {name} --cluster-id {cluster_id} --apiserver {APISERVER}",
        *("--apiserver-ca-file", fleet.karmada_ca_file, "--out", out),
    )
    keys = {f"{name}.jwks": member("get --raw /openid/v1/jwks")}
    fleet.configure(name, {"config": _proposed(out, rule), "files": keys})
    fleet.karmada("apply -f", out / "cluster.yaml")


def agent_token(fleet: Fleet, member: Kube) -> str:
    """A token of the agent of a member that `prepare_pull` has prepared."""
    for words in f"create namespace {AGENT_NAMESPACE}", f"-n {AGENT_NAMESPACE} create serviceaccount brevet-projector":
        member("apply -f -", stdin=member(f"{words} --dry-run=client -o json"))
    jwt = member(f"-n {AGENT_NAMESPACE} create token brevet-projector --audience brevet")
    return fleet.brevet(f"token --target {AGENT_NAMESPACE}/karmada-kubeconfig --from-file -", stdin=jwt).strip()


def start_agent(member: Member, control_plane: Kube, *flags: Word) -> subprocess.Popen[bytes]:
    """Runs a member's agent as a process on the node. The caller stops it."""
    return start(
        karmada.program("karmada-agent"),
        f"--cluster-name={member.name}",
        f"--kubeconfig={member.kube.kubeconfig}",
        f"--karmada-kubeconfig={control_plane.kubeconfig}",
        *("--report-secrets=None", "--metrics-bind-address=0", "--health-probe-bind-address=0", *flags),
        log=member.folder / "log/karmada-agent.log",
    )


def forget(fleet: Fleet, name: str) -> None:
    """Removes whatever the control plane and the rig's config have of a member, with no help from the member."""
    control_plane, space = fleet.karmada, f"karmada-es-{name}"

    def is_gone() -> bool:
        control_plane(f"delete cluster {name} --ignore-not-found --wait=false")
        for work in control_plane(f"-n {space} get works -o name").split():
            control_plane.patch(f"-n {space} {work}", {"metadata": {"finalizers": None}})
        return not control_plane(f"get cluster/{name} namespace/{space} --ignore-not-found -o name")

    until(f"the Cluster {name} is gone", is_gone)
    control_plane(f"-n karmada-cluster delete secret {name} {name}-impersonator --ignore-not-found")
    control_plane(f"-n {AGENT_NAMESPACE} delete lease karmada-agent-{name} --ignore-not-found")
    for files in fleet.host.get("configmaps -A --field-selector metadata.name=brevet-members")["items"]:
        gone = {"data": {f"{name}.yaml": None, f"{name}.jwks": None}}
        fleet.host.patch(f"-n {files['metadata']['namespace']} configmap brevet-members", gone)
    fleet.configure(name, None)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]


def _proposed(out: Path, rule: Json | None) -> Json:
    entries = yaml.safe_load((out / "rules.yaml").read_text())
    entries["rules"][0] |= rule or {}
    return entries
