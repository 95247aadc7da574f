"""Postgres in a pod, with a database `brevet` that the role `brevet` owns."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from . import images
from .kube import RESTRICTED, Kube, deployment, manifest
from .shell import TOOLS, until

# conda-forge's build looks for its files where it was installed, so the image has them at the same paths.
PREFIX = TOOLS / "conda"
START = f"""
{PREFIX}/bin/initdb --no-sync --username postgres --auth trust --locale C --encoding UTF8
echo 'host all all all scram-sha-256' >>/tmp/data/pg_hba.conf
trap exit TERM
while sleep 0.2; do
  [ -e /tmp/down ] || {{ {PREFIX}/bin/postgres -c listen_addresses='*' -c fsync=off -c jit=off & wait $! || :; }}
done
"""


@dataclass(frozen=True)
class Postgres:
    kube: Kube
    namespace: str

    def start(self) -> None:
        container = {
            "name": "postgres",
            "image": _image(),
            "command": ["sh", "-ec", START],
            "securityContext": RESTRICTED,
            "env": [{"name": "PGDATA", "value": "/tmp/data"}],
            "readinessProbe": {"tcpSocket": {"port": 5432}, "periodSeconds": 2, "failureThreshold": 30},
        }
        service = {"selector": {"app": "postgres"}, "ports": [{"port": 5432}]}
        self.kube.apply(
            deployment("postgres", self.namespace, {"containers": [container]}),
            manifest("v1", "Service", "postgres", self.namespace, spec=service),
        )
        self.kube.rolled_out(self.namespace, "postgres")
        until("Postgres has started", lambda: self.sql("SELECT 1;", database="postgres"))
        self.sql("CREATE ROLE brevet LOGIN; CREATE DATABASE brevet OWNER brevet;", database="postgres")

    @contextmanager
    def down(self) -> Iterator[None]:
        """Crashes it, and starts it again afterwards on the same data."""
        shell = f"-n {self.namespace} exec deployment/postgres -- sh -ec"
        self.kube(shell, "touch /tmp/down; kill -QUIT $(head -1 $PGDATA/postmaster.pid)")
        try:
            yield
        finally:
            self.kube(shell, "rm /tmp/down")
            until("Postgres has started", lambda: self.sql("SELECT 1;"))

    def url(self, role: str = "brevet") -> str:
        """Gives the role a new password, and returns the URL for it."""
        password = secrets.token_hex(16)
        self.sql(f"ALTER ROLE {role} PASSWORD '{password}';")
        return f"postgres://{role}:{password}@postgres.{self.namespace}.svc/brevet"

    def sql(self, text: str, database: str = "brevet") -> str:
        psql = f"{PREFIX}/bin/psql -h 127.0.0.1 -U postgres -At -v ON_ERROR_STOP=1 {database}"
        return self.kube(f"-n {self.namespace} exec -i deployment/postgres -- {psql}", stdin=text)


def _image() -> str:
    patterns = ["bin/postgres", "bin/initdb", "bin/psql", "lib/plpgsql.so", "lib/dict_snowball.so"]
    patterns += [
        f"share/{name}" for name in ("*.*", "extension/plpgsql*", "timezonesets", "tsearch_data", "zoneinfo/UTC")
    ]
    files = {str(path): path for pattern in patterns for path in sorted(PREFIX.glob(pattern))}
    return images.load("postgres", files, user="65532:65532")
