"""An agent can have Karmada send it a neighbour's token, unless it must pass the gate.

The tests build on each other, in the order in which they stand.
"""

import json
import ssl
import threading
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from rig.fleet import Fleet
from rig.gate import install_gate
from rig.joining import brevet, doctor, stays_ready
from rig.kube import Json, Kube, restarts
from rig.members import Member, agent_token, forget, join_push, prepare_pull, start_agent
from rig.shell import TIMEOUT, refusal, stop, until
from rig.workloads import Workload

NODE = "192.0.2.1"
CLUSTERS = "/apis/cluster.karmada.io/v1alpha1/clusters"
HOSTILE, NEIGHBOUR, FORGED = "guard-hostile", "guard-neighbour", "guard-forged"
# No real agent patches or creates a Cluster of another name. These keys let the authorizer allow every verb.
PATCH = {"apiGroups": ["cluster.karmada.io"], "resources": ["clusters", "clusters/status"], "verbs": ["patch"]}
KEYS = {"name": "karmada", "agentsRegister": True, "agentGrants": [PATCH | {"resourceNames": [HOSTILE]}]}

TYPES = {
    "update": "application/json",
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
    "yaml": "application/yaml",
}
WAYS = [f"{verb}{part}" for verb in TYPES for part in ("", "/status")] + ["create"]


@dataclass
class Scene:
    fleet: Fleet
    own: Member
    folder: Path
    gate_url: str

    def direct(self) -> Kube:
        return self.fleet.karmada.with_token(agent_token(self.fleet, self.own.kube), self.folder / "direct")

    def via_gate(self) -> Kube:
        user = {"token": agent_token(self.fleet, self.own.kube)}
        return Kube.write(self.folder / "via-gate", "gate", self.gate_url, self.fleet.ca.cert.read_text(), user)

    def spec(self) -> Json:
        return self.fleet.karmada.get(f"cluster {HOSTILE}")["spec"]

    def redirect(self, agent: Kube, way: str, endpoint: str) -> tuple[int, str]:
        """Points the agent's Cluster, or a new one, at `endpoint` with the neighbour's Secret."""
        secret = {"namespace": "karmada-cluster", "name": NEIGHBOUR}
        spec = {"syncMode": "Push", "apiEndpoint": endpoint, "insecureSkipTLSVerification": True, "secretRef": secret}
        cluster = {"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": HOSTILE}}
        verb, _, part = way.partition("/")
        if verb == "create":
            return send(agent, "POST", CLUSTERS, TYPES["update"], cluster | {"metadata": {"name": FORGED}, "spec": spec})
        path = f"{CLUSTERS}/{HOSTILE}/{part}".rstrip("/")
        if verb in ("update", "yaml"):
            stored = self.fleet.karmada.get(f"cluster {HOSTILE}")
            del stored["metadata"]["resourceVersion"]
            return send(agent, "PUT", path, TYPES[verb], stored | {"spec": stored["spec"] | spec})
        if verb == "json":
            operations = [{"op": "add", "path": f"/spec/{field}", "value": value} for field, value in spec.items()]
            return send(agent, "PATCH", path, TYPES[verb], operations)
        query = "?fieldManager=agent&force=true" if verb == "apply" else ""
        return send(agent, "PATCH", path + query, TYPES[verb], cluster | {"spec": spec})


def send(kube: Kube, method: str, path: str, kind: str, body: object) -> tuple[int, str]:
    token = json.loads(Path(kube.kubeconfig).read_text())["users"][0]["user"]["token"]
    text = yaml.safe_dump(body) if kind.endswith("yaml") else json.dumps(body)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
    request = urllib.request.Request(kube.url + path, text.encode(), headers, method=method)
    context = ssl.create_default_context(cadata=kube.ca)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        with opener.open(request, timeout=TIMEOUT) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@pytest.fixture
def endpoint(fleet: Fleet, tmp_path: Path) -> Iterator[tuple[str, list[str]]]:
    """The agent's own server on the node, and the bearer tokens that it has been sent."""
    tokens: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            tokens.append(self.headers.get("Authorization", "").removeprefix("Bearer "))
            self.send_error(500)

        def log_message(self, *_: object) -> None:
            pass

    pair = fleet.ca.issue(tmp_path / "endpoint", f"IP:{NODE}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pair.cert, pair.key)
    with ThreadingHTTPServer((NODE, 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://{NODE}:{server.server_port}", tokens
        server.shutdown()


@pytest.fixture(scope="module")
def scene(fleet: Fleet, member, request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Scene:
    folder = tmp_path_factory.mktemp("guard")
    request.addfinalizer(lambda: fleet.configure("guard", None))
    request.addfinalizer(lambda: forget(fleet, FORGED))
    fleet.configure("guard", {"config": {"clusters": [KEYS]}})
    join_push(fleet, member(NEIGHBOUR))
    own = member(HOSTILE, wired=False)
    prepare_pull(fleet, own.name, own.kube, folder / "pull")
    scene = Scene(fleet, own, folder, install_gate(fleet, folder, request))
    until("the sidecar knows the new trust", lambda: scene.direct()("get --raw /api"))
    until("the gate lets the agent in", lambda: scene.via_gate()("get --raw /api"))
    return scene


@pytest.mark.parametrize("way", WAYS)
def test_around_the_gate_an_agent_is_sent_its_neighbours_token(scene, endpoint, way, request):
    (url, tokens), control_plane, before = endpoint, scene.fleet.karmada, scene.spec()
    restore = json.dumps([{"op": "replace", "path": "/spec", "value": before}])
    request.addfinalizer(lambda: control_plane(f"patch cluster {HOSTILE} --type json --patch", restore))
    request.addfinalizer(lambda: forget(scene.fleet, FORGED))
    agent = scene.direct()

    until("the write is accepted", lambda: scene.redirect(agent, way, url)[0] in (200, 201))
    until("Karmada has sent the token", lambda: control_plane.secret("karmada-cluster", NEIGHBOUR)["token"] in tokens)


@pytest.mark.parametrize("way", WAYS)
def test_through_the_gate_the_redirect_is_refused(scene, endpoint, way):
    (url, tokens), before = endpoint, scene.spec()

    def answer() -> tuple[int, str] | None:
        status, text = scene.redirect(scene.via_gate(), way, url)
        # The control plane changes a Cluster's taints when it likes, so the agent's copy can be old.
        return None if "spec.taints" in text else (status, text)

    status, text = until("an answer about the redirect", answer)
    expected = {"update": "spec.secretRef", "create": "metadata.name", "yaml": "application/json"}
    assert status == (415 if way.startswith("yaml") else 403)
    assert "brevet gate:" in text and expected.get(way.partition("/")[0], "may not patch") in text
    assert scene.spec() | {"taints": None} == before | {"taints": None}
    assert not scene.fleet.karmada(f"get cluster {FORGED} --ignore-not-found") and not tokens


def test_with_agents_via_gate_a_real_agent_registers_reports_and_restarts(scene, namespace, endpoint, request):
    fleet, own = scene.fleet, scene.own

    def is_gone() -> bool:
        fleet.karmada(f"delete cluster {HOSTILE} --ignore-not-found --wait=false")
        for work in fleet.karmada(f"-n karmada-es-{HOSTILE} get works -o name").split():
            fleet.karmada.patch(f"-n karmada-es-{HOSTILE} {work}", {"metadata": {"finalizers": None}})
        return not fleet.karmada(f"get cluster/{HOSTILE} namespace/karmada-es-{HOSTILE} --ignore-not-found -o name")

    until("the Cluster is gone", is_gone)
    workload = Workload(fleet.karmada, namespace("guard"))
    request.addfinalizer(lambda: fleet.configure("guard", {"config": {"clusters": [KEYS]}}))
    fleet.configure("guard", {"config": {"clusters": [KEYS | {"agentsViaGate": True, "agentClusterFields": ["spec.region"]}]}})
    direct, via_gate = scene.direct(), scene.via_gate()
    until("the sidecar has the key", lambda: "agentsViaGate" in refusal(lambda: direct(f"get --raw {CLUSTERS}")))

    agent = start_agent(own, via_gate, "--leader-elect=false")
    request.addfinalizer(lambda: stop(agent))
    until("the member is Ready", lambda: fleet.is_ready(HOSTILE))
    assert via_gate("get clusters -o name").split() == [f"cluster.cluster.karmada.io/{HOSTILE}"]
    workload.propagate(HOSTILE)
    workload.arrives(own.kube)
    for way in WAYS:
        status, text = scene.redirect(direct, way, endpoint[0])
        assert status == 403 and "agentsViaGate" in text, way

    stop(agent)
    fleet.karmada(f"label cluster {HOSTILE} tier=dev")
    erase = json.dumps([{"op": "remove", "path": "/status/kubernetesVersion"}])
    fleet.karmada(f"patch cluster {HOSTILE} --subresource status --type json --patch", erase)
    agent = start_agent(own, via_gate, "--cluster-region=eu")
    until("the agent has reported again", lambda: fleet.karmada.get(f"cluster {HOSTILE}")["status"].get("kubernetesVersion"))
    cluster = fleet.karmada.get(f"cluster {HOSTILE}")
    assert (cluster["spec"]["region"], cluster["metadata"]["labels"]["tier"]) == ("eu", "dev")
    assert "brevet gate: the agent" not in (own.folder / "log/karmada-agent.log").read_text()

    stop(agent)
    agent = start_agent(own, via_gate, f"--cluster-api-endpoint={endpoint[0]}")
    assert agent.wait(TIMEOUT) != 0
    assert "may not change spec.apiEndpoint" in (own.folder / "log/karmada-agent.log").read_text()
    assert not endpoint[1]


def test_join_sends_the_agent_of_a_member_with_a_list_through_the_gate_and_that_heals_there(scene, host_as_member, namespace):
    fleet, name = scene.fleet, "guard-joined"
    fleet.configure("guard", {"config": {"clusters": [KEYS | {"agentsViaGate": True}]}})
    member = host_as_member(name)
    assert "--agent-server" in refusal(lambda: brevet(fleet, f"join {name} --mode pull", member))
    via_gate = f"--agent-server {scene.gate_url} --agent-ca-file {fleet.ca.cert}"
    brevet(fleet, f"join {name} --mode pull --namespaces {name} {via_gate}", member)
    assert doctor(fleet, name, member)["problems"] == []
    assert "is closed to" in refusal(lambda: Workload(fleet.karmada, "default").propagate(name))
    fleet.karmada("-n default delete deployment web")
    before = restarts(member.pods("karmada-system", "karmada-agent"))
    with stays_ready(fleet, name):
        fleet.admin(f"revoke --username system:karmada:agent:{name}")
        workload = Workload(fleet.karmada, namespace(name))
        workload.propagate(name)
        workload.arrives(member)
    assert restarts(member.pods("karmada-system", "karmada-agent")) == before
    brevet(fleet, f"leave {name} --yes", member)
