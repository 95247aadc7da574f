"""Running `brevet join` and `brevet leave` as an operator does, and watching what they must never do."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from . import karmada
from .fleet import Fleet
from .kube import Json, Kube
from .shell import TIMEOUT, Failed, Word, run, stop

PERMANENT = "secrets -A --field-selector type=kubernetes.io/service-account-token"


def command(fleet: Fleet, words: str, member: Kube | None) -> list[Word]:
    """`brevet WORDS`, with the flags of the manual's examples."""
    flags: list[Word] = ["--karmada-context", "karmada", "--host-context", "host", "--from-file", fleet.admin_jwt]
    flags += ["--member-kubeconfig", member.kubeconfig] if member else []
    # A kept rig's servers may run an older image.
    flags += ["--image", fleet.image()] if words.startswith("join") else []
    # The rig's images have names by which one cannot be found from another.
    flags += ["--agent-image", karmada.image("karmada-agent")] if "--mode pull" in words else []
    return [os.environ["BREVET_BINARY"], *words.split(), *flags, f"--timeout={TIMEOUT}s"]


def brevet(fleet: Fleet, words: str, member: Kube | None) -> str:
    return run(*command(fleet, words, member), env=fleet.environment())


def interrupted_at_each_step(fleet: Fleet, words: str, member: Kube) -> str:
    """Kills the command as it begins its first step, then as it begins the next that it has not reached, and so on.

    Returns what the run that finishes has printed.
    """
    environment = os.environ | {name: str(value) for name, value in fleet.environment().items()}
    reached: set[str] = set()
    while True:
        process = subprocess.Popen(
            command(fleet, words, member), env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        printed = ""
        for line in process.stdout or []:
            printed += line
            if (step := re.match(r"\[\d+/\d+\] (.*)", line)) and step[1] not in reached:
                reached.add(step[1])
                stop(process)
                break
        else:
            if process.wait() != 0 or not reached:
                raise Failed(f"`brevet {words}` failed after {len(reached)} interruptions:\n{printed}")
            return printed


def doctor(fleet: Fleet, name: str, member: Kube) -> Json:
    """One member's row in `doctor --fleet`. Other tests' members may make the command fail."""
    words = ["doctor", "--fleet", "-o", "json", "--karmada-context", "karmada", "--from-file", str(fleet.admin_jwt)]
    environment = os.environ | {key: str(value) for key, value in fleet.environment().items()}
    words += ["--member-kubeconfig", str(member.kubeconfig)]
    result = subprocess.run([os.environ["BREVET_BINARY"], *words], env=environment, capture_output=True, text=True)
    if not result.stdout:
        raise Failed(result.stderr)
    return next((row for row in json.loads(result.stdout)["members"] if row["name"] == name), {})


def traces(kube: Kube, *words: str) -> list[str]:
    """The objects, of the kinds that `join` makes, whose names hold one of these words."""
    kinds = "secrets,serviceaccounts,services,deployments,leases,clusterroles,clusterrolebindings,roles,rolebindings"
    names = [f"{o['kind']} {o['metadata'].get('namespace', '')}/{o['metadata']['name']}" for o in kube.get(f"{kinds} -A")["items"]]
    return [name for name in names if any(word in name.partition("/")[2] for word in words)]


@contextmanager
def never(kube: Kube, what: str, template: str, bad: str) -> Iterator[None]:
    """Watches some objects, and fails if one of them is ever printed, by a JSONPath template, as matching `bad`."""
    words = ["kubectl", "get", *what.split(), "--watch", "--request-timeout=0", "-o", f'jsonpath={template}{{"\\n"}}']
    with tempfile.TemporaryFile("w+") as output:
        watch = subprocess.Popen(words, env=os.environ | {"KUBECONFIG": str(kube.kubeconfig)}, stdout=output)
        try:
            yield
            assert watch.poll() is None, f"the watch of {what} ended early"
        finally:
            stop(watch)
        output.seek(0)
        assert [line for line in output if re.search(bad, line)] == []


def never_a_permanent_token(kube: Kube) -> AbstractContextManager[None]:
    return never(kube, PERMANENT, "{.metadata.name}", r"\S")


def stays_ready(fleet: Fleet, name: str) -> AbstractContextManager[None]:
    return never(fleet.karmada, f"cluster {name}", '{.status.conditions[?(@.type=="Ready")].status}', "False|Unknown")
