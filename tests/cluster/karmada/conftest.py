"""The fixtures of tests/karmada. What they make lasts until the tests of one file have run."""

from collections.abc import Callable, Iterator

import pytest
from rig.apiserver import ISSUER
from rig.fleet import Fleet
from rig.kube import Kube, manifest
from rig.members import CONTROLLERS, Member, forget
from rig.shell import TIMEOUT, locked


@pytest.fixture(scope="session")
def fleet() -> Fleet:
    return Fleet()


@pytest.fixture(scope="module")
def member(
    fleet: Fleet, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Callable[..., Member]:
    """Starts a cluster that has not joined. If it is `wired`, its apiserver asks Brevet about tokens."""

    def start(name: str, wired: bool = True, issuer: str = ISSUER, flags: tuple[str, ...] = ()) -> Member:
        # A run that was killed may have left it behind.
        forget(fleet, name)
        cluster = Member(fleet, name, tmp_path_factory.mktemp(name), issuer)
        request.addfinalizer(lambda: forget(fleet, name))
        request.addfinalizer(cluster.stop)
        cluster.start(*(cluster.wiring if wired else []), *flags)
        cluster.start_controllers(CONTROLLERS)
        return cluster

    return start


@pytest.fixture(scope="module")
def host_as_member(fleet: Fleet) -> Iterator[Callable[[str], Kube]]:
    """Lends the host, the only cluster that runs pods, to be joined under a name. It is not wired to Brevet.

    Karmada knows a cluster by its id, so one file has it at a time. Its new namespaces and roles are then deleted.
    """
    host, names = fleet.host, []
    pristine = fleet.folder / "host-objects"

    def objects() -> list[str]:
        return host("get namespaces,clusterroles,clusterrolebindings -o name").splitlines()

    def restore() -> None:
        if added := set(objects()) - set(pristine.read_text().splitlines()):
            host(f"delete --ignore-not-found --timeout {TIMEOUT}s", *added)

    def lend(name: str) -> Kube:
        forget(fleet, name)
        names.append(name)
        return host

    with locked("host-as-member"):
        if not pristine.exists():
            pristine.write_text("\n".join(objects()))
        restore()
        yield lend
        for name in names:
            forget(fleet, name)
        restore()


@pytest.fixture(scope="module")
def namespace(fleet: Fleet, request: pytest.FixtureRequest) -> Callable[[str], str]:
    """Makes an empty namespace on the control plane, and returns its name."""

    def delete(name: str) -> None:
        fleet.karmada(f"delete namespace {name} --ignore-not-found --timeout {TIMEOUT}s")

    def create(name: str) -> str:
        delete(name)
        request.addfinalizer(lambda: fleet.karmada(f"delete namespace {name} --ignore-not-found --wait=false"))
        fleet.karmada.apply(manifest("v1", "Namespace", name))
        return name

    return create
