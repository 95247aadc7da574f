"""Adds the state and logs of the pods to the report of each failure."""

import os
from collections.abc import Generator

import pytest
from rig.kube import Kube
from rig.shell import Failed


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        # A file names the namespaces that its pods are in. The default is for tests/karmada.
        for namespace in getattr(item.module, "NAMESPACES", ["brevet", "karmada-host", "karmada-system"]):
            try:
                text = Kube(os.environ["KUBECONFIG"]).describe(namespace)
            except Failed as error:
                text = str(error)
            report.sections.append((f"the namespace {namespace}", text))
    return report
