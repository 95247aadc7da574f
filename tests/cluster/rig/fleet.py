"""The running control plane of tests/karmada, and the Brevet that serves it. install.py sets both up."""

import hashlib
import json
import os
import secrets
import shlex
import shutil
from pathlib import Path

from . import images, karmada
from .chart import helm_upgrade, merged, printed
from .keys import Idp, Pair
from .kube import Json, Kube
from .shell import Failed, Word, locked, rig_folder, run, script, until

SERVER = "https://brevet.brevet.svc"
APISERVER = f"https://karmada-apiserver.{karmada.NAMESPACE}.svc.cluster.local:5443"
# The company JWT of the projector that fills the push members' Secrets. It is not a service-account token of the host,
# so that the host's keys are free for a trust of its own when it joins as a pull member.
PROJECTOR = {"trust": "corp", "subject": "karmada-projector"}

VALUES = {
    "server": {"replicas": 1},
    "database": {"existingSecret": "brevet-database"},
    "seal": {"existingSecret": "brevet-seal"},
    "tls": {"existingSecret": "brevet-tls"},
    "config": {
        "issuer": SERVER,
        "karmada": {"cluster": "karmada", "projector": PROJECTOR},
        "trust": [Idp.TRUST],
        "rules": [
            {"name": "admins", "trust": "corp", "targets": ["brevet/admin"], "when": '"platform" in claims.groups'},
            {"name": "teams", "trust": "corp", "targets": ["*/deployer"], "when": "target.namespace in claims.groups"},
        ],
        "clusters": [
            {
                "name": "karmada",
                "accepts": ["*/deployer", "karmada-system/karmada-kubeconfig", "rig/*"],
                "authorizes": True,
                "agents": True,
            }
        ],
    },
}


class Fleet:
    def __init__(self) -> None:
        self.folder = rig_folder() / "fleet"
        self.folder.mkdir(exist_ok=True)
        # Both as admin, with the contexts `host` and `karmada`.
        self.host = Kube(rig_folder() / "host.kubeconfig")
        self.karmada = Kube(rig_folder() / "karmada.kubeconfig")
        self.karmada_ca_file = self.folder / "karmada-ca.crt"
        # The CA of Brevet's certificate.
        self.ca = Pair.at(self.folder / "ca")
        self.idp = Idp(self.folder)
        self.admin_jwt = self.folder / "admin.jwt"
        self.projector_jwt = self.folder / "projector.jwt"
        # A copy of the servers' config, with its files beside it.
        self.config = self.folder / "config/brevet.yaml"
        self.chart = self.folder / "chart"
        self.follower_token = self.folder / "sidecars/mounted/follower.token"

    def environment(self, *members: Kube) -> dict[str, Word]:
        """What an operator's shell has: Brevet's address and CA, and a context for each cluster."""
        kubeconfigs = ":".join(str(kube.kubeconfig) for kube in (self.host, self.karmada, *members))
        return {"BREVET_SERVER": SERVER, "BREVET_CA_FILE": self.ca.cert, "KUBECONFIG": kubeconfigs}

    def brevet(self, words: str, *more: Word, stdin: str = "", cwd: Path | None = None) -> str:
        """Runs the binary under test. `words` is split as by a shell, and each of `more` is one argument."""
        return run(
            os.environ["BREVET_BINARY"], *shlex.split(words), *more, stdin=stdin, env=self.environment(), cwd=cwd
        )

    def admin(self, words: str, *more: Word) -> str:
        return self.brevet(words, *more, "--from-file", self.admin_jwt)

    def setup(self, words: str, *more: Word) -> str:
        """Runs `brevet setup` on the servers' config."""
        with locked("config"):
            return self.brevet(f"setup {words}", *more, "--config", self.config)

    def token(self, target: str, subject: str, *groups: str) -> str:
        """Exchanges a person's company JWT. A member of the group `team-a` may have `team-a/deployer`."""
        return self.brevet("token --from-file - --target", target, stdin=self.idp.jwt(subject, *groups)).strip()

    def configure(self, owner: str, values: Json | None) -> None:
        """Sets or removes one owner's share of the chart's values, and waits until the server has the new config.

        The shares are merged, and their lists joined, so tests do not undo each other's changes. An entry in
        `config.clusters` adds to an earlier one of its name.
        """
        share = self.folder / f"values-{owner}.json"
        with locked("config"):
            before = share.read_text() if share.exists() else None
            if before is None and values is None:
                return
            _put(share, None if values is None else json.dumps(values))
            try:
                self.upgrade()
            except Failed:
                _put(share, before)
                raise

    def upgrade(self) -> None:
        """Upgrades the servers' release. The caller holds the lock `config`."""
        # Only the new config grants this target, which shows when it is in force.
        probe = f"rig/config-{secrets.token_hex(4)}"
        rule = {"name": "rig", "trust": "corp", "targets": [probe], "when": "true"}
        shares = [json.loads(file.read_text()) for file in sorted(self.folder.glob("values-*.json"))]
        feed = {"name": "karmada", "followerTokenHashes": [hashlib.sha256(self.follower_token.read_bytes()).hexdigest()]}
        values = merged(VALUES, {"files": self.idp.files(), "config": {"rules": [rule], "clusters": [feed]}}, *shares)
        clusters = merged(*({entry["name"]: entry} for entry in values["config"]["clusters"]))
        values["config"]["clusters"] = list(clusters.values())

        shutil.rmtree(self.config.parent, ignore_errors=True)
        self.config.parent.mkdir()
        local = {"database": "postgres://unused/brevet", "seal": {"file": "unused"}} | values["config"]
        for name, text in (values["files"] | {self.config.name: json.dumps(local)}).items():
            (self.config.parent / name).write_text(text)
        run(self.folder / "brevet", "check", "--skip-files", "--config", self.config)

        helm_upgrade(self.host, "brevet", values, (self.folder / "image").read_text(), self.chart)
        self.host.rolled_out("brevet", "brevet")
        until("the server has the new config", lambda: self.token(probe, "rig"))

    def store_sidecar_files(self) -> str:
        """Runs `setup --follow --for karmada-operator`, and its steps that store Secrets. Returns what it printed."""
        output = run(
            *(self.folder / "brevet", "setup", "--force", "--follow", "--for", "karmada-operator", "--cluster", "karmada"),
            *("--config", self.config, "--namespace", karmada.NAMESPACE, "--out", self.folder / "sidecars"),
            *("--image", (self.folder / "image").read_text(), "--kms-config", self.folder / "kms.yaml"),
            env=self.environment(),
        )
        script(printed(output, f"kubectl --context host -n {karmada.NAMESPACE} create secret"), env=self.environment())
        return output

    def as_agent(self, token: str, file: Path) -> Kube:
        """The control plane as agents reach it, for the holder of this token."""
        return self.karmada.with_token(token, file)

    def is_ready(self, member: str) -> bool:
        conditions = self.karmada.get(f"cluster {member}").get("status", {}).get("conditions", [])
        return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)

    def image(self) -> str:
        """The image of the binary under test, which in a kept rig may be newer than the servers'."""
        return images.brevet()


def _put(file: Path, text: str | None) -> None:
    if text is None:
        file.unlink(missing_ok=True)
    else:
        file.write_text(text)
