"""kubectl, for one cluster and one user."""

import base64
import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .shell import TIMEOUT, Failed, Word, run, until

Json = dict[str, Any]

# A container's security context that the `restricted` Pod Security level accepts.
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@dataclass(frozen=True)
class Kube:
    # One file, or a list of them as in KUBECONFIG.
    kubeconfig: Word

    @staticmethod
    def write(file: Path, name: str, url: str, ca: str, user: Json) -> "Kube":
        """Writes a kubeconfig whose cluster, user and context all have this name, so that several can be merged."""
        cluster = {"server": url, "certificate-authority-data": base64.b64encode(ca.encode()).decode()}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
        file.touch(0o600)
        file.write_text(json.dumps(config))
        return Kube(file)

    def __call__(self, words: str, *more: Word, stdin: str = "") -> str:
        """Runs kubectl. `words` is split as by a shell, and each of `more` is one argument."""
        return run("kubectl", *shlex.split(words), *more, stdin=stdin, env={"KUBECONFIG": self.kubeconfig})

    def get(self, words: str) -> Json:
        return json.loads(self(f"get {words} -o json"))

    def apply(self, *objects: Json) -> None:
        self("apply -f -", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def patch(self, words: str, patch: Json) -> None:
        self(f"patch {words} --type merge --patch", json.dumps(patch))

    def secret(self, namespace: str, name: str) -> dict[str, str]:
        data = self.get(f"-n {namespace} secret {name}").get("data", {})
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def put_secret(self, namespace: str, name: str, data: dict[str, str]) -> None:
        self.apply(manifest("v1", "Secret", name, namespace, stringData=data))

    def pods(self, namespace: str, deployment: str) -> list[Json]:
        """The pods of a Deployment, without those that are stopping."""
        labels = self.get(f"-n {namespace} deployment {deployment}")["spec"]["selector"]["matchLabels"]
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        pods = self.get(f"-n {namespace} pods -l {selector}")["items"]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def rolled_out(self, namespace: str, *deployments: str) -> None:
        """Waits for these Deployments, or for all in the namespace."""
        names = " ".join(deployments)
        until(
            f"{namespace} has the Deployments {names}", lambda: self(f"-n {namespace} get deployment {names} -o name")
        )
        self(f"-n {namespace} rollout status deployment {names} --timeout {TIMEOUT}s")

    def with_token(self, token: str, file: Path) -> "Kube":
        """The same cluster, for the holder of this token."""
        return Kube.write(file, file.stem, self.url, self.ca, {"token": token})

    @property
    def url(self) -> str:
        return self._cluster()["server"]

    @property
    def ca(self) -> str:
        return base64.b64decode(self._cluster()["certificate-authority-data"]).decode()

    def _cluster(self) -> Json:
        return json.loads(self("config view --minify --flatten -o json"))["clusters"][0]["cluster"]

    def describe(self, namespace: str) -> str:
        """The state, warnings and last log lines of a namespace's pods, for the report of a failure."""
        parts = []

        def add(words: str) -> None:
            try:
                output = self(f"-n {namespace} --request-timeout 30s {words}")
            except Failed as error:
                output = str(error)
            parts.append(f"$ kubectl {words}\n" + "".join(f"{line[:300]}\n" for line in output.splitlines()))

        add("get pods -o wide")
        add("events --types Warning")
        for pod in self.get(f"-n {namespace} pods")["items"]:
            for container in statuses(pod):
                logs = f"logs {pod['metadata']['name']} -c {container['name']} --tail 25"
                add(logs)
                if container["restartCount"]:
                    add(f"{logs} --previous")
        return "\n".join(parts)


def manifest(api_version: str, kind: str, name: str, namespace: str | None = None, **fields: Any) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def deployment(name: str, namespace: str, pod: Json, replicas: int = 1) -> Json:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"terminationGracePeriodSeconds": 1} | pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", "Deployment", name, namespace, spec=spec)


def statuses(pod: Json) -> list[Json]:
    return pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", [])


def restarts(pods: list[Json]) -> dict[str, int]:
    """How often each pod's containers have restarted. It stays the same while no pod restarts or is replaced."""
    return {pod["metadata"]["name"]: sum(status["restartCount"] for status in statuses(pod)) for pod in pods}
