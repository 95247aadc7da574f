"""Images, made from the programs on this machine and loaded into the cluster with no Docker and no registry."""

import hashlib
import io
import json
import os
import platform
import re
import shlex
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import yaml

from .shell import CHECKOUT, TOOLS, locked, rig_folder, run

BUSYBOX = next(path for folder in ("bin", "usr/bin") if (path := TOOLS / "node" / folder / "busybox").exists())
# Where the libraries of the unpacked Debian packages are, on this machine and in an image.
LIBRARY_PATH = ":".join(map(str, (TOOLS / "node").glob("**/lib/*-linux-gnu")))
# initdb refuses a user that has no name.
PASSWD = b"root:x:0:0::/:/bin/sh\nnonroot:x:65532:65532::/:/bin/sh\n"


def brevet(binary: Path | None = None, chart: Path = CHECKOUT / "helm/brevet") -> str:
    """Laid out as the Dockerfile's image is, and tagged with the version that the chart asks for."""
    files = {"/usr/local/bin/brevet": binary or Path(os.environ["BREVET_BINARY"])}
    if not binary and (static := os.environ.get("BREVET_STATIC_BINARY")):
        files["/usr/local/bin/brevet-static"] = Path(static)
    version = yaml.safe_load((chart / "Chart.yaml").read_text())["appVersion"]
    return load("brevet", files, tag=version, entrypoint=["/usr/local/bin/brevet"], user="65532:65532")


def idle() -> str:
    """A workload that does nothing."""
    return load("idle", {}, entrypoint=["/bin/sleep", "infinity"], user="65532:65532")


def load(name: str, files: dict[str, Path], tag: str = "1", entrypoint: list[str] | None = None, user: str = "") -> str:
    """Loads an image of busybox and these files or folders, by their paths in it. Returns its reference.

    It has the libraries that the files need and no others, so with static programs it has no glibc, like Alpine.
    The repository's name changes with the files, so a pod never runs an earlier build.
    """
    stamps = [(inside, str(path), path.stat().st_size, path.stat().st_mtime_ns) for inside, path in files.items()]
    repository = f"{name}-{hashlib.sha256(repr((stamps, tag, entrypoint, user)).encode()).hexdigest()[:10]}"
    reference, mark = f"brevet.test/{repository}:{tag}", rig_folder() / f"{repository}.loaded"
    with locked(repository):
        if not mark.exists():
            load_as(reference, files, entrypoint or [], user)
            mark.touch()
    return reference


def load_as(reference: str, files: dict[str, Path], entrypoint: list[str], user: str) -> None:
    layer = _layer(files)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {
            "Entrypoint": entrypoint,
            "User": user,
            "Env": ["PATH=/usr/local/bin:/bin", f"LD_LIBRARY_PATH={LIBRARY_PATH}"],
        },
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    index = [{"Config": "config.json", "RepoTags": [reference], "Layers": ["layer.tar"]}]
    with tempfile.NamedTemporaryFile(dir=rig_folder(), suffix=".tar") as file:
        with tarfile.open(file.name, "w") as archive:
            _add(archive, "layer.tar", layer)
            _add(archive, "config.json", json.dumps(config).encode())
            _add(archive, "manifest.json", json.dumps(index).encode())
        run(*shlex.split(os.environ["BREVET_LOAD_IMAGE"]), file.name)


def repository(reference: str) -> str:
    return reference.rpartition(":")[0]


def tag(reference: str) -> str:
    return reference.rpartition(":")[2]


def _layer(files: dict[str, Path]) -> bytes:
    def for_everyone(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.mode, entry.uid, entry.gid = 0o755, 0, 0
        return entry

    libraries = {name: Path(name) for path in files.values() for name in _libraries(path)}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
        for inside, source in ({"/bin/busybox": BUSYBOX} | libraries | files).items():
            archive.add(source, os.path.normpath(inside).lstrip("/"), filter=for_everyone)
        for applet in _applets():
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
        temporary = tarfile.TarInfo("tmp")
        temporary.type, temporary.mode = tarfile.DIRTYPE, 0o1777
        archive.addfile(temporary)
        _add(archive, "etc/passwd", PASSWD)
    return packed.getvalue()


def _libraries(program: Path) -> list[str]:
    environment = {"PATH": os.defpath, "LD_LIBRARY_PATH": LIBRARY_PATH}
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, env=environment).stdout
    # ldd says this of a position-independent program with no libraries, which may still need the dynamic loader.
    if "statically linked" in listing:
        with program.open("rb") as file:
            return [name.decode() for name in re.findall(rb"/lib[\w/]*/ld-linux[\w.-]+", file.read(4096))]
    return re.findall(r"(/\S+) \(0x", listing)


@cache
def _applets() -> list[str]:
    return [name for name in run(BUSYBOX, "--list").split() if name != "busybox"]


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))
