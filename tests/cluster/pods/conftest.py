"""The fixtures of tests/pods. Each file has namespaces of its own, since the files run side by side."""

import os

import pytest
from rig.kube import Kube
from rig.shell import TIMEOUT
from rig.site import Site


@pytest.fixture(scope="session")
def kube() -> Kube:
    return Kube(os.environ["KUBECONFIG"])


@pytest.fixture(scope="module")
def site(kube: Kube, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Site:
    [namespace] = request.module.NAMESPACES
    site = Site(kube, namespace, tmp_path_factory.mktemp("site"))
    # This fails if the namespace exists, so what is deleted is never somebody else's.
    kube(f"create namespace {namespace}")
    request.addfinalizer(lambda: kube(f"delete namespace {namespace} --timeout {TIMEOUT}s"))
    request.addfinalizer(site.uninstall)
    site.prepare()
    return site
