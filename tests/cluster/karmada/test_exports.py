"""A real agent exports its Services through the gate, and no agent adds to another's. The tests run in their order."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import pytest
from rig.fleet import Fleet
from rig.gate import install_gate
from rig.kube import Json, Kube, manifest
from rig.members import Member, agent_token, join_push, prepare_pull, start_agent
from rig.shell import refusal, stop, until

PULL, PUSH, TEAM = "exports-pull", "exports-push", "exports"
WORKS = f"-n karmada-es-{PULL}"


@dataclass
class Scene:
    fleet: Fleet
    pull: Member
    push: Member
    direct: Kube
    via_gate: Kube

    def offer(self, name: str, *members: Member) -> None:
        """A Service on the control plane. The members run no pods, so the test makes each one's EndpointSlice."""
        self.fleet.karmada.apply(manifest("v1", "Service", name, TEAM, spec={"ports": [{"port": 80}]}))
        for member in members:
            until("the slice is made", lambda: member.kube.apply(endpoint_slice(name, "192.0.2.10")) or True)

    def reports(self) -> list[Json]:
        works = self.fleet.karmada.get(f"{WORKS} works")["items"]
        return [work for work in works if work["spec"]["workload"]["manifests"][0]["kind"] == "EndpointSlice"]


def endpoint_slice(service: str, address: str) -> Json:
    made = manifest("discovery.k8s.io/v1", "EndpointSlice", f"{service}-1", TEAM, addressType="IPv4")
    made["metadata"]["labels"] = {"kubernetes.io/service-name": service}
    return made | {"endpoints": [{"addresses": [address]}], "ports": [{"port": 80}]}


def addresses(kube: Kube, service: str) -> list[str]:
    slices = kube.get(f"-n {TEAM} endpointslices -l kubernetes.io/service-name={service}")["items"]
    return [address for each in slices for endpoint in each["endpoints"] for address in endpoint["addresses"]]


def multi_cluster_service(name: str, provider: str, consumer: str) -> Json:
    spec = {"types": ["CrossCluster"], "providerClusters": [{"name": provider}], "consumerClusters": [{"name": consumer}]}
    return manifest("networking.karmada.io/v1alpha1", "MultiClusterService", name, TEAM, spec=spec)


@pytest.fixture(scope="module")
def scene(fleet: Fleet, member, namespace, request: pytest.FixtureRequest) -> Iterator[Scene]:
    pull, push = member(PULL, wired=False), member(PUSH)
    definition = fleet.karmada.get("crd serviceexports.multicluster.x-k8s.io")
    pull.kube.apply(definition | {"metadata": {"name": definition["metadata"]["name"]}})
    join_push(fleet, push)
    prepare_pull(fleet, PULL, pull.kube, pull.folder / "setup")
    url, token = install_gate(fleet, pull.folder, request), agent_token(fleet, pull.kube)
    via_gate = Kube.write(pull.folder / "via-gate", "gate", url, fleet.ca.cert.read_text(), {"token": token})
    until("the gate lets the agent in", lambda: via_gate("get --raw /api"))
    agent = start_agent(pull, via_gate, "--leader-elect=false", "--feature-gates=MultiClusterService=true")
    request.addfinalizer(lambda: stop(agent))
    until("the member is Ready", lambda: fleet.is_ready(PULL))
    namespace(TEAM)
    yield Scene(fleet, pull, push, fleet.karmada.with_token(token, pull.folder / "direct"), via_gate)
    fleet.karmada(f"-n {TEAM} delete multiclusterservices --all")


def test_a_service_export_is_reported_changed_and_withdrawn(scene):
    control_plane, own = scene.fleet.karmada, scene.pull.kube
    scene.offer("web", scene.pull)
    selectors = [{"apiVersion": "multicluster.x-k8s.io/v1alpha1", "kind": "ServiceExport", "name": "web"}]
    spec = {"resourceSelectors": selectors, "placement": {"clusterAffinity": {"clusterNames": [PULL]}}}
    control_plane.apply(
        manifest("policy.karmada.io/v1alpha1", "PropagationPolicy", "web", TEAM, spec=spec),
        manifest("multicluster.x-k8s.io/v1alpha1", "ServiceExport", "web", TEAM),
    )
    until("the slice is imported", lambda: addresses(control_plane, "derived-web") == ["192.0.2.10"])
    own.apply(endpoint_slice("web", "192.0.2.11"))
    until("it has changed", lambda: addresses(control_plane, "derived-web") == ["192.0.2.11"])
    control_plane(f"-n {TEAM} delete serviceexport web")
    until("it is gone", lambda: not addresses(control_plane, "derived-web") and not scene.reports())
    until("the export's Work is gone", lambda: "ServiceExport" not in control_plane(f"{WORKS} get works -o yaml"))


def test_an_agent_provides_and_consumes_a_multi_cluster_service(scene):
    for name, provider, consumer in ("theirs", scene.push, scene.pull), ("ours", scene.pull, scene.push):
        scene.offer(name, provider)
        scene.fleet.karmada.apply(multi_cluster_service(name, provider.name, consumer.name))
        until(f"the consumer has the slice of {name}", lambda: addresses(consumer.kube, name) == ["192.0.2.10"])
    scene.push.kube(f"-n {TEAM} delete endpointslice theirs-1")
    until("the agent has let it go", lambda: not addresses(scene.pull.kube, "theirs") and len(scene.reports()) == 1)
    log = (scene.pull.folder / "log/karmada-agent.log").read_text()
    assert "denied the request" not in log and "brevet gate: the agent" not in log


def test_only_the_gate_keeps_an_agent_out_of_a_neighbours_service(scene):
    (report,) = scene.reports()
    scene.offer("private")
    scene.fleet.karmada.apply(multi_cluster_service("private", PUSH, PUSH))
    report["metadata"]["labels"]["multiclusterservice.karmada.io/name"] = "private"

    def replace(kube: Kube) -> str:
        stored = scene.fleet.karmada.get(f"{WORKS} work {report['metadata']['name']}")
        report["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"]
        return kube("replace --validate=false -f -", stdin=json.dumps(report))

    assert "no such MultiClusterService" in refusal(lambda: replace(scene.via_gate))
    until("it is accepted around the gate", lambda: replace(scene.direct))
    until("the neighbour has the agent's address", lambda: addresses(scene.push.kube, "private") == ["192.0.2.10"])


def test_admission_refuses_a_report_under_the_name_of_a_neighbours_work(scene):
    (report,) = scene.reports()
    victim = scene.fleet.karmada.get(f"-n karmada-es-{PUSH} works -l resourcebinding.karmada.io/permanent-id")["items"][0]["metadata"]["name"]
    forged = report | {"metadata": {"name": victim, "labels": report["metadata"]["labels"]}}
    assert "must have the name" in refusal(lambda: scene.direct(f"{WORKS} create --validate=false -f -", stdin=json.dumps(forged)))
