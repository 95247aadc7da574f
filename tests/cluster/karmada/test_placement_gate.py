"""A push member behind a gate, whose list has a wildcard and cluster-scoped objects. The tests run in their order."""

import json
from collections.abc import Iterator

import pytest
import yaml
from rig.joining import brevet, doctor
from rig.kube import Kube, manifest
from rig.shell import refusal, until
from rig.workloads import Workload

NAME, FIRST, LATER, CLOSED = "listed-gate", "listed-ml-first", "listed-ml-later", "listed-other"
POLICIES = "policy.karmada.io/v1alpha1"
BY_LABEL = {"clusterAffinity": {"labelSelector": {"matchLabels": {"test": NAME}}}}


@pytest.fixture(scope="module")
def gated(fleet, host_as_member, namespace) -> Iterator[Kube]:
    kube = host_as_member(NAME)
    for name in FIRST, LATER, CLOSED:
        namespace(name)
    kube(f"create namespace {FIRST}")
    flags = "--namespaces listed-ml-* --cluster-scoped PriorityClass.scheduling.k8s.io/listed-batch-*"
    brevet(fleet, f"join {NAME} --mode push --gate-service ClusterIP {flags}", kube)
    fleet.karmada(f"label cluster {NAME} test={NAME}")
    yield kube
    brevet(fleet, f"leave {NAME} --yes", kube)


def test_a_wildcard_gives_rights_in_the_namespaces_that_the_member_has_at_each_join(fleet, gated):
    first, later = Workload(fleet.karmada, FIRST), Workload(fleet.karmada, LATER)
    first.propagate(NAME)
    first.arrives(gated)
    until("its status is in", lambda: fleet.karmada.get(f"-n {FIRST} deployment web")["status"].get("readyReplicas") == 1)
    assert doctor(fleet, NAME, gated)["problems"] == []

    gated(f"create namespace {LATER}")
    assert refusal(lambda: gated(f"auth can-i --as karmada:{NAME} create deployments -n {LATER}")).startswith("no")
    brevet(fleet, f"join {NAME} --mode push", gated)
    later.propagate(NAME)
    later.arrives(gated)


def test_only_a_listed_cluster_scoped_object_arrives_changes_and_goes(fleet, gated, request):
    names = "listed-batch-low", "listed-critical"
    request.addfinalizer(lambda: fleet.karmada("delete clusterpropagationpolicy listed"))
    request.addfinalizer(lambda: fleet.karmada("delete priorityclass --ignore-not-found", *names))
    selectors = [{"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "name": name} for name in names]
    fleet.karmada.apply(
        manifest(POLICIES, "ClusterPropagationPolicy", "listed", spec={"resourceSelectors": selectors, "placement": BY_LABEL}),
        *(manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=1) for name in names),
    )
    until("the listed one is there", lambda: gated(f"get priorityclass {names[0]}"))
    binding = f"get clusterresourcebinding {names[1]}-priorityclass -o yaml"
    until("the other finds no cluster", lambda: "NoClusterFit" in fleet.karmada(binding))
    fleet.karmada.patch(f"priorityclass {names[0]}", {"description": "changed"})
    until("it has changed", lambda: gated.get(f"priorityclass {names[0]}").get("description") == "changed")
    fleet.karmada(f"delete priorityclass {names[0]}")
    until("neither is there", lambda: not gated("get priorityclass --ignore-not-found", *names))


def test_once_the_list_is_removed_what_was_steered_away_arrives(fleet, gated):
    workload = Workload(fleet.karmada, CLOSED)
    workload.change("first")
    spec = {"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "placement": BY_LABEL}
    fleet.karmada.apply(manifest(POLICIES, "PropagationPolicy", "web", CLOSED, spec=spec))
    binding = f"-n {CLOSED} get resourcebinding web-deployment -o yaml"
    until("it finds no cluster", lambda: "NoClusterFit" in fleet.karmada(binding))
    assert "brevet.dev/listed" in fleet.karmada(binding)

    file = yaml.safe_load(fleet.host.get("-n brevet configmap brevet-members")["data"][f"{NAME}.yaml"])
    del file["members"][0]["namespaces"], file["members"][0]["clusterScoped"]
    fleet.host.patch("-n brevet configmap brevet-members", {"data": {f"{NAME}.yaml": json.dumps(file)}})
    brevet(fleet, f"join {NAME} --mode push", gated)
    assert "exclude" not in yaml.safe_load(fleet.karmada(binding))["spec"]["placement"]["clusterAffinity"]
    workload.arrives(gated)
    assert doctor(fleet, NAME, gated)["problems"] == []
