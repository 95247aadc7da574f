"""The command line of tests/pods and tests/karmada: it finds the binary and a cluster, runs pytest, and cleans up."""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import karmada
from .node import Node
from .shell import CHECKOUT, Failed, run, say

TESTS = CHECKOUT / "tests/cluster"
PYTEST = [sys.executable, "-m", "pytest", "-c", str(TESTS / "pytest.ini")]
NO_TESTS_SELECTED = 5

ENVIRONMENT = """\
Other arguments go to pytest: `-k WORD` runs only the tests whose file or name holds the word.

environment:
  BREVET_BINARY         the binary to test, in place of what `cargo build` makes
  BREVET_STATIC_BINARY  the static binary for the image. With BREVET_BINARY alone, the image has none
"""
PODS_ENVIRONMENT = """\
  KUBECONFIG            a cluster to use, in place of a node of its own
  BREVET_LOAD_IMAGE     a command that loads an image archive into that cluster, unless it is kind's
"""


def main(suite: str, arguments: list[str]) -> int:
    options, for_pytest = parse(suite, arguments)
    if options.stop:
        remove(Node(options.keep))
        return 0
    if suite == "karmada":
        karmada.check_folder(options.folder)
        os.environ["BREVET_KARMADA"] = str(options.folder)
    find_binaries(suite)
    began = time.monotonic()
    uses_given_cluster = suite == "pods" and os.environ.get("KUBECONFIG") and not options.keep
    with given_cluster() if uses_given_cluster else own_node(options.keep) as entry:
        if suite == "karmada":
            deploy = ["--deploy"] if options.deploy else []
            if subprocess.call([*entry, sys.executable, "-m", "rig.install", *deploy]) != 0:
                return 1
            entry += [
                f"KUBECONFIG={os.environ['BREVET_RIG']}/host.kubeconfig:{os.environ['BREVET_RIG']}/karmada.kubeconfig"
            ]
        if options.run:
            return subprocess.call([*entry, *options.run])
        if suite == "karmada":
            status = subprocess.call([*entry, *PYTEST, str(TESTS / suite), *for_pytest])
        else:
            status = side_by_side([*entry, *PYTEST, *for_pytest], sorted((TESTS / suite).glob("test_*.py")))
    say(f"tests/{suite} {'failed' if status else 'passed'} in {time.monotonic() - began:.0f} s")
    return status


def parse(suite: str, arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(
        prog=f"tests/{suite}",
        epilog=ENVIRONMENT + (PODS_ENVIRONMENT if suite == "pods" else f"\n{karmada.FOLDER_HELP}"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if suite == "karmada":
        parser.add_argument("folder", metavar="FOLDER", type=path, help="Karmada's programs and CRDs")
        parser.add_argument("--deploy", action="store_true", help="move a kept control plane to this binary and chart")
    parser.add_argument("--keep", metavar="DIR", type=path, help="leave the node running in DIR, or use the one there")
    parser.add_argument("--stop", action="store_true", help="end the node in --keep DIR, and delete that folder")
    parser.add_argument("--run", nargs=argparse.REMAINDER, help="run the command that follows, in place of the tests")
    options, rest = parser.parse_known_args(arguments)
    if options.stop and not (options.keep and (options.keep / "log/boot.log").exists()):
        parser.error("--stop needs --keep DIR, with the folder of a node")
    return options, rest


def find_binaries(suite: str) -> None:
    def output(*command: str) -> str:
        result = subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True)
        if result.returncode != 0:
            raise Failed(f"`{shlex.join(command)}` failed")
        return result.stdout.strip()

    if "BREVET_BINARY" not in os.environ:
        messages = output(
            "cargo", "build", "--locked", "--bin", "brevet", "--message-format", "json-render-diagnostics"
        )
        programs = [json.loads(line).get("executable") for line in messages.splitlines()]
        os.environ["BREVET_BINARY"] = next(filter(None, programs))
        if suite == "karmada" and "BREVET_STATIC_BINARY" not in os.environ:
            os.environ["BREVET_STATIC_BINARY"] = output(".ci/static-binary")
    if suite == "pods":
        os.environ["BREVET_RELEASED"] = output("tests/released")
    for name in filter(os.environ.get, ("BREVET_BINARY", "BREVET_STATIC_BINARY")):
        if not Path(os.environ[name]).is_file():
            raise Failed(f"{name} names {os.environ[name]}, which is not a file")
        os.environ[name] = os.path.abspath(os.environ[name])


@contextmanager
def given_cluster() -> Iterator[list[str]]:
    if "BREVET_LOAD_IMAGE" not in os.environ:
        context = run("kubectl", "config", "current-context").strip()
        if not context.startswith("kind-"):
            raise Failed(
                f"KUBECONFIG's context {context} is not kind's, so the images cannot be loaded. If that cluster is for "
                "tests, set BREVET_LOAD_IMAGE to a command that loads an image archive, such as `minikube image load`. "
                "For a node of its own, run this as root without KUBECONFIG."
            )
        os.environ["BREVET_LOAD_IMAGE"] = f"kind load image-archive --name {context.removeprefix('kind-')}"
    # The tests run commands in other folders.
    os.environ["KUBECONFIG"] = ":".join(os.path.abspath(file) for file in os.environ["KUBECONFIG"].split(":") if file)
    with tempfile.TemporaryDirectory(prefix="brevet-pods-") as folder:
        os.environ["BREVET_RIG"] = folder
        yield []


@contextmanager
def own_node(keep: Path | None) -> Iterator[list[str]]:
    if os.geteuid() != 0:
        raise Failed("starting a node needs root. tests/pods can also use a kind cluster that KUBECONFIG names.")
    node = Node(keep or Path(tempfile.mkdtemp(prefix="brevet-node-")))
    os.environ["BREVET_RIG"] = str(node.folder)
    try:
        if not node.is_running():
            if node.folder.exists() and any(node.folder.iterdir()):
                raise Failed(
                    f"no node runs in {keep}, and it is not empty. Name a new folder, or clear it with --stop."
                )
            say("starting a node")
            node.start(outlives_us=keep is not None)
        yield node.entry()
    finally:
        if not keep:
            remove(node)


def remove(node: Node) -> None:
    node.stop()
    shutil.rmtree(node.folder)


def side_by_side(command: list[str], files: list[Path]) -> int:
    """Runs each file in a pytest of its own, since they spend their time waiting."""
    say(f"running {', '.join(file.name for file in files)}")
    outputs = [tempfile.TemporaryFile("w+") for _ in files]
    # In sessions of their own, so that each is interrupted once, by us, and then deletes what it made in the cluster.
    runs = [
        subprocess.Popen([*command, file], stdout=output, stderr=output, start_new_session=True)
        for file, output in zip(files, outputs)
    ]
    try:
        for process in runs:
            process.wait()
    finally:
        for process in runs:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
        for process, output in zip(runs, outputs):
            process.wait()
            output.seek(0)
            print(output.read(), flush=True)
    statuses = [process.returncode for process in runs if process.returncode != NO_TESTS_SELECTED]
    return int(not statuses or any(statuses))


if __name__ == "__main__":
    # SIGINT too, since a script's background jobs start with it ignored, and would hand that on to pytest.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1], sys.argv[2:]))
    except Failed as error:
        sys.exit(f"tests/{sys.argv[1]}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
