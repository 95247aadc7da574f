"""Brevet's Helm chart, and the commands that its manual and `brevet setup` print."""

import json
import re
from pathlib import Path

from . import images
from .kube import Json, Kube
from .shell import CHECKOUT, run

CHART = CHECKOUT / "helm/brevet"
# All the pods share one small node, where the usual requests would leave some of them unscheduled.
NO_CPU_REQUESTS = {
    part: {"resources": {"requests": {"cpu": "1m"}}} for part in ("server", "projector", "gate", "approver", "cert")
}


def helm_upgrade(
    kube: Kube, namespace: str, values: Json, image: str, chart: Path = CHART, name: str = "brevet"
) -> None:
    """Installs or upgrades a release. It does not wait for the pods."""
    values = merged(NO_CPU_REQUESTS, {"image": {"repository": images.repository(image)}}, values)
    command = ["helm", "upgrade", "--install", name, str(chart), "--namespace", namespace, "--values", "-"]
    run(*command, stdin=json.dumps(values), env={"KUBECONFIG": kube.kubeconfig})


def merged(*parts: Json) -> Json:
    """Merges values as Helm does, except that lists are joined."""
    result: Json = {}
    for part in parts:
        for key, value in part.items():
            if isinstance(value, dict):
                result[key] = merged(result.get(key) or {}, value)
            elif isinstance(value, list):
                result[key] = result.get(key, []) + value
            else:
                result[key] = value
    return result


def manual(page: str, heading: str, language: str = "sh") -> list[str]:
    """The code blocks under a heading in docs/, up to the next heading."""
    sections = re.split(r"^#{2,} (.*)\n", (CHECKOUT / "docs" / page).read_text(), flags=re.MULTILINE)
    text = dict(zip(sections[1::2], sections[2::2]))[heading]
    blocks = re.findall(rf"^( *)```{language}\n(.*?)^ *```", text, flags=re.MULTILINE | re.DOTALL)
    return [re.sub(f"^{indent}", "", block, flags=re.MULTILINE) for indent, block in blocks]


def printed(output: str, start: str) -> str:
    """The commands in `brevet setup`'s steps that start with these words, as a script."""
    commands = [line.strip() for line in output.splitlines() if line.strip().startswith(start)]
    assert commands, f"setup printed no `{start}`:\n{output}"
    return "\n".join(commands)
