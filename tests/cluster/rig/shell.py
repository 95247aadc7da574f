"""Running programs, and waiting for what they bring about."""

import fcntl
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Word = str | Path

CHECKOUT = Path(__file__).resolve().parents[3]
TOOLS = Path(os.environ["BREVET_TOOLS"])
# In seconds. Only a failure waits this long, so it is enough for a machine that is badly overloaded.
TIMEOUT = 420


class Failed(Exception):
    """A program failed, or a condition never came to hold. The text has what the program printed."""


def run(*command: Word, stdin: str = "", env: Mapping[str, Word] | None = None, cwd: Path | None = None) -> str:
    """Runs a program that must succeed, and returns its standard output. `env` adds to the environment."""
    words = [str(word) for word in command]
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    result = subprocess.run(
        words, input=stdin, capture_output=True, text=True, env=environment, cwd=cwd, timeout=2 * TIMEOUT
    )
    if result.returncode != 0:
        raise Failed(f"`{shlex.join(words)}` exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


def script(text: str, env: Mapping[str, Word] | None = None, cwd: Path | None = None) -> str:
    """Runs shell commands, and stops at the first that fails."""
    return run("bash", "-euo", "pipefail", "-c", text, env=env, cwd=cwd)


def start(*command: Word, log: Path, env: Mapping[str, Word] | None = None) -> subprocess.Popen[bytes]:
    """Starts a program in the background. It is killed when the calling thread ends, however that ends."""
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    with log.open("ab") as output:
        words = ["setpriv", "--pdeathsig", "KILL", *map(str, command)]
        return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)


def stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def until(what: str, condition: Callable[[], T], seconds: float = TIMEOUT) -> T:
    """Returns the condition's first true result. A program that fails in it counts as "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := condition():
                return result
            last = repr(result)
        except Failed as error:
            last = str(error)
        if time.monotonic() > deadline:
            raise Failed(f"waited {seconds:.0f} s until {what}. The last try gave: {last}")
        time.sleep(1)


def refusal(action: Callable[[], object]) -> str:
    """What a program said as it failed, or nothing if it succeeded."""
    try:
        action()
    except Failed as error:
        return str(error).partition("\n")[2]
    return ""


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Keeps out the other test runs that share this cluster."""
    with (rig_folder() / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def rig_folder() -> Path:
    """The folder that lasts as long as the cluster does."""
    return Path(os.environ["BREVET_RIG"])


def say(text: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {text}", file=sys.stderr, flush=True)
