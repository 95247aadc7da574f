"""Installs Brevet from its chart, and has karmada-operator install a control plane with both of Brevet's sidecars."""

import base64
import os
import secrets
import shutil
import sys

import yaml

from . import images, karmada
from .chart import CHART, helm_upgrade, manual, printed
from .fleet import APISERVER, PROJECTOR, SERVER, Fleet
from .keys import Pair, seal_key
from .kube import Kube, manifest
from .postgres import Postgres
from .shell import TIMEOUT, Failed, locked, say, script, until

HOST = karmada.NAMESPACE


def install(fleet: Fleet) -> None:
    say("installing Brevet")
    for namespace in "brevet", HOST:
        fleet.host(f"create namespace {namespace}")
    make_secrets(fleet)
    karmada.declare(fleet.host)
    deploy_servers_and_sidecars(fleet)

    say("installing Karmada")
    karmada.start_operator(fleet.host)
    fleet.host(f"-n {HOST} wait karmada/karmada --for condition=Ready --timeout {2 * TIMEOUT}s")
    config = yaml.safe_load(fleet.host.secret(HOST, "karmada-admin-config")["karmada.config"])
    ca = base64.b64decode(config["clusters"][0]["cluster"]["certificate-authority-data"]).decode()
    fleet.karmada_ca_file.write_text(ca)
    Kube.write(fleet.folder.parent / "karmada.kubeconfig", "karmada", APISERVER, ca, config["users"][0]["user"])
    until("the control plane serves Clusters", lambda: fleet.karmada.get("clusters"))
    authorize_projector(fleet)
    finish(fleet)


def make_secrets(fleet: Fleet) -> None:
    host, ca = fleet.host, Pair.new_ca(fleet.folder / "ca")
    serving = ca.issue(fleet.folder / "server", "DNS:brevet.brevet.svc", "DNS:brevet.brevet.svc.cluster.local")
    host.put_secret("brevet", "brevet-tls", serving.as_secret(ca))
    host.put_secret("brevet", "brevet-seal", {"seal.key": seal_key()})
    postgres = Postgres(host, "brevet")
    postgres.start()
    host.put_secret("brevet", "brevet-database", {"url": postgres.url()})
    # `setup --follow` keeps a token that it finds.
    fleet.follower_token.parent.mkdir(parents=True)
    fleet.follower_token.write_text(secrets.token_hex(32))
    (fleet.folder / "etcd.key").write_text(seal_key())
    (fleet.folder / "kms.yaml").write_text("seal: {file: etcd.key}\n")
    fleet.admin_jwt.write_text(fleet.idp.jwt("admin", "platform"))
    fleet.projector_jwt.write_text(fleet.idp.jwt(PROJECTOR["subject"]))


def deploy_servers_and_sidecars(fleet: Fleet) -> None:
    # Copies, so that a test from another checkout changes the config and nothing else.
    shutil.rmtree(fleet.chart, ignore_errors=True)
    shutil.copytree(CHART, fleet.chart)
    (fleet.folder / "brevet").unlink(missing_ok=True)
    shutil.copy(os.environ["BREVET_BINARY"], fleet.folder / "brevet")
    (fleet.folder / "image").write_text(images.brevet())
    fleet.upgrade()
    script(printed(fleet.store_sidecar_files(), f"kubectl --context host -n {HOST} patch"), env=fleet.environment())
    # The patch may name an apiserver version that only a registry has.
    fleet.host.patch(f"-n {HOST} karmada karmada", {"spec": {"components": karmada.components()}})


def authorize_projector(fleet: Fleet) -> None:
    """Gives the push members' projector a client certificate, with only the rights that its manual names."""
    pki, ca = fleet.host.secret(HOST, "karmada-cert"), Pair.at(fleet.folder / "karmada-ca")
    ca.key.write_text(pki["ca.key"])
    user = ca.issue(fleet.folder / "brevet-projector").as_user()
    kubeconfig = fleet.folder / "projector.kubeconfig"
    Kube.write(kubeconfig, "karmada", APISERVER, ca.cert.read_text(), user)
    fleet.host.put_secret(HOST, "brevet-projector-kubeconfig", {"kubeconfig": kubeconfig.read_text()})
    fleet.host.put_secret(HOST, "brevet-projector-jwt", {"token": fleet.projector_jwt.read_text()})
    fleet.host(f"-n {HOST} create configmap brevet-ca --from-file", f"ca.crt={fleet.ca.cert}")
    fleet.karmada.apply(manifest("v1", "Namespace", "karmada-cluster"))
    fleet.karmada("apply -f -", stdin=manual("projector.md", "RBAC", "yaml")[0])
    fleet.karmada(
        "-n karmada-cluster create rolebinding brevet-projector --clusterrole brevet-projector --user brevet-projector"
    )


def finish(fleet: Fleet) -> None:
    """The steps that need the control plane to be up."""
    values = yaml.safe_load((CHART / "examples/karmada-projector.yaml").read_text())
    values["client"]["url"] = SERVER
    values["projector"] |= {"replicas": 1, "jwt": {"source": "secret", "existingSecret": "brevet-projector-jwt"}}
    helm_upgrade(fleet.host, HOST, values, images.brevet())
    apiserver = "karmada-apiserver"

    def sidecars_are_current() -> bool:
        return all(pod["spec"]["containers"][1]["image"] == images.brevet() for pod in fleet.host.pods(HOST, apiserver))

    until("the operator has replaced the sidecars", sidecars_are_current)
    fleet.host.rolled_out(HOST)
    steps = printed(fleet.store_sidecar_files(), "kubectl --context karmada ")
    until("setup's steps on the control plane succeed", lambda: script(steps, env=fleet.environment()))


def main(deploy: bool) -> None:
    fleet = Fleet()
    installed = fleet.folder / "installed"
    if installed.exists() and not deploy:
        if (fleet.folder / "image").read_text() != images.brevet():
            say("the servers, sidecars and projector run another binary. --deploy replaces it")
        return
    with locked("config"):
        try:
            if installed.exists():
                say("replacing the servers, sidecars and projector")
                deploy_servers_and_sidecars(fleet)
                finish(fleet)
            else:
                install(fleet)
                installed.touch()
        except Failed as error:
            sys.exit("\n".join([fleet.host.describe("brevet"), fleet.host.describe(HOST), str(error)]))
    say("the control plane is up")


if __name__ == "__main__":
    main("--deploy" in sys.argv)
