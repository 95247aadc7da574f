"""A real one-node Kubernetes cluster, seen from outside: starting it, running commands in it, and ending it.

It lives in network, mount and PID namespaces of its own, with no route out. It makes no cgroup and changes no kernel
setting of the machine, so it enforces no resource limit. Ending its first process ends every pod and mount.
"""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .shell import TOOLS, Failed, until

ADDRESS = "192.0.2.1"
# For the node's own processes. Pods reach the same etcd at ETCD_TLS, with a certificate from the node's CA.
ETCD = "http://127.0.0.1:2379"
ETCD_TLS = f"https://{ADDRESS}:2379"
NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--pid"]


@dataclass(frozen=True)
class Node:
    folder: Path

    def start(self, outlives_us: bool) -> None:
        (self.folder / "log").mkdir(parents=True)
        # The shell is the first process, and so collects the processes that containerd leaves behind.
        command = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc", "bash", "-c", '"$@"; exit', "node"]
        command += [sys.executable, "-m", "rig.boot", str(self.folder)]
        if not outlives_us:
            command = ["setpriv", "--pdeathsig", "KILL", *command]
        log = self.folder / "log/boot.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | self.environment(),
                start_new_session=True,
            )
        (self.folder / "pid").write_text(str(process.pid))
        until("the node is up", lambda: (self.folder / "ready").exists() or process.poll() is not None, 900)
        if process.poll() is not None:
            raise Failed(f"the node did not start:\n{log.read_text()}\n{self.last_logs()}")

    def stop(self) -> None:
        if first := self._first_process():
            os.kill(first, signal.SIGKILL)
            until("the node has stopped", lambda: not self.is_running())

    def is_running(self) -> bool:
        return self._first_process() is not None

    def entry(self) -> list[str]:
        """What to put before a command, so that it runs in the node and reaches pods and Services by name."""
        variables = [f"{name}={value}" for name, value in self.environment().items()]
        return ["nsenter", f"--target={self._first_process()}", *NAMESPACES, "env", f"--chdir={Path.cwd()}", *variables]

    def environment(self) -> dict[str, str]:
        return {
            "KUBECONFIG": str(self.folder / "host.kubeconfig"),
            "BREVET_LOAD_IMAGE": f"{TOOLS}/node/usr/bin/ctr --namespace k8s.io images import",
            # No proxy is within the node's reach.
            "NO_PROXY": "*",
            "no_proxy": "*",
        }

    def last_logs(self) -> str:
        tails = {log.name: log.read_text(errors="replace").splitlines()[-15:] for log in self.folder.glob("log/*.log")}
        return "\n".join(f"{name}: {line[:300]}" for name, lines in tails.items() for line in lines)

    def _first_process(self) -> int | None:
        try:
            pid = (self.folder / "pid").read_text()
            # Another program may have been given that id since.
            if os.fsencode(self.folder) not in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                return None
        except OSError:
            return None
        children = subprocess.run(["pgrep", "--parent", pid], capture_output=True, text=True).stdout.split()
        return int(children[0]) if children else None
