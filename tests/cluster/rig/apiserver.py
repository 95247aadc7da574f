"""A kube-apiserver and its controllers, as processes on the node. Each has its own keys and its own part of etcd."""

import secrets
import subprocess
from pathlib import Path

from .keys import Pair
from .kube import Kube
from .node import ADDRESS, ETCD
from .shell import TOOLS, Failed, Word, run, start, stop, until

PROGRAMS = TOOLS / "conda/bin"
ISSUER = "https://kubernetes.default.svc.cluster.local"


class Apiserver:
    def __init__(self, name: str, folder: Path, port: int, issuer: str = ISSUER) -> None:
        self.name, self.folder, self.port, self.issuer = name, folder, port, issuer
        self.url = f"https://{ADDRESS}:{port}"
        (folder / "log").mkdir(parents=True, exist_ok=True)
        self.ca = Pair.new_ca(folder / "ca")
        services = [f"DNS:kubernetes.default.svc{zone}" for zone in ("", ".cluster.local")]
        self.serving = self.ca.issue(folder / "apiserver", f"IP:{ADDRESS}", "IP:10.96.0.1", *services)
        self.accounts_key = folder / "accounts.key"
        run("openssl", "genrsa", "-out", self.accounts_key, "2048")
        admin = self.ca.issue(folder / "admin", subject="/O=system:masters/CN=admin").as_user()
        self.kube = Kube.write(folder / f"{name}.kubeconfig", name, self.url, self.ca.cert.read_text(), admin)
        self._etcd_prefix = f"/{name}-{secrets.token_hex(4)}"
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, *flags: str) -> None:
        """Starts the apiserver, or restarts it on the same data with these flags, and waits until it is ready."""
        if not any(flag.startswith("--authorization-config") for flag in flags):
            flags = ("--authorization-mode=Node,RBAC", *flags)
        process = self._start(
            "kube-apiserver",
            f"--etcd-servers={ETCD}",
            f"--etcd-prefix={self._etcd_prefix}",
            # With the cache, a watch that names no version fails on etcd 3.4, which is the newest on conda-forge.
            "--watch-cache=false",
            f"--bind-address={ADDRESS}",
            f"--advertise-address={ADDRESS}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.serving.cert}",
            f"--tls-private-key-file={self.serving.key}",
            f"--client-ca-file={self.ca.cert}",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--service-account-issuer={self.issuer}",
            f"--service-account-key-file={self.accounts_key}",
            f"--service-account-signing-key-file={self.accounts_key}",
            *flags,
        )
        until(f"{self.name} is ready", lambda: process.poll() is not None or self.kube("get --raw /readyz"))
        if process.poll() is not None:
            raise Failed(f"{self.name} did not start:\n{(self.folder / 'log/kube-apiserver.log').read_text()[-2000:]}")

    def start_controllers(self, controllers: str) -> None:
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kube.kubeconfig}",
            f"--controllers={controllers}",
            "--leader-elect=false",
            "--secure-port=0",
            f"--root-ca-file={self.ca.cert}",
            f"--service-account-private-key-file={self.accounts_key}",
            f"--cluster-signing-cert-file={self.ca.cert}",
            f"--cluster-signing-key-file={self.ca.key}",
            f"--flex-volume-plugin-dir={self.folder}/volume-plugins",
        )

    def stop(self) -> None:
        while self._processes:
            stop(self._processes.popitem()[1])

    def _start(self, program: str, *flags: Word) -> subprocess.Popen[bytes]:
        if program in self._processes:
            stop(self._processes[program])
        self._processes[program] = start(PROGRAMS / program, *flags, log=self.folder / f"log/{program}.log")
        return self._processes[program]
