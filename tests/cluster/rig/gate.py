"""The gate in front of the control plane, through which agents pass."""

from pathlib import Path

import pytest
import yaml

from . import karmada
from .chart import helm_upgrade
from .fleet import APISERVER, SERVER, Fleet
from .kube import Kube
from .shell import CHECKOUT, run

RELEASE = "brevet-guard"


def install_gate(fleet: Fleet, folder: Path, request: pytest.FixtureRequest) -> str:
    """Runs the chart's example beside the control plane, with the role that `setup` writes. Returns its URL."""
    host, space = fleet.host, karmada.NAMESPACE
    name = f"{RELEASE}-gate.{space}.svc"
    fleet.setup("--cluster karmada --for gate --namespace guard-gate --out", folder / "gate")
    fleet.karmada("apply -f", folder / "gate/gate-rbac.yaml")
    request.addfinalizer(lambda: fleet.karmada("delete -f", folder / "gate/gate-rbac.yaml"))
    user = {"token": fleet.karmada("-n guard-gate create token brevet-gate").strip()}
    kubeconfig = Kube.write(folder / "gate.kubeconfig", "karmada", APISERVER, fleet.karmada.ca, user).kubeconfig
    pair = fleet.ca.issue(folder / "serving", f"DNS:{name}")
    files = {"kubeconfig": Path(kubeconfig), "tls.crt": pair.cert, "tls.key": pair.key}
    host.put_secret(space, RELEASE, {key: file.read_text() for key, file in files.items()})
    request.addfinalizer(lambda: host(f"-n {space} delete secret {RELEASE}"))

    values = yaml.safe_load((CHECKOUT / "helm/brevet/examples/karmada-gate.yaml").read_text())
    values["client"]["url"] = SERVER
    values["gate"] |= {"replicas": 1, "service": {"type": "ClusterIP"}}
    values["gate"]["tls"]["existingSecret"] = values["gate"]["kubeconfig"]["existingSecret"] = RELEASE
    helm_upgrade(host, space, values, fleet.image(), name=RELEASE)
    request.addfinalizer(lambda: run("helm", "uninstall", RELEASE, "-n", space, env={"KUBECONFIG": host.kubeconfig}))
    host.rolled_out(space, f"{RELEASE}-gate")
    return f"https://{name}"
