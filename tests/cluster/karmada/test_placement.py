"""Each member gets only the work of its own namespaces. The tests of this file run in their order.

`red` and `blue` are pull members of one tenant each, `lab` is a push member of red's, and `shared` has no list.
"""

import re
import time
from collections.abc import Iterator

import pytest
import yaml
from rig import images
from rig.joining import brevet, doctor
from rig.kube import Json, Kube, deployment, manifest
from rig.members import AGENT_NAMESPACE, start_agent
from rig.shell import refusal, stop, until

RED, BLUE, LAB, SHARED = "placed-red", "placed-blue", "placed-lab", "placed-shared"
TEAM_RED, TEAM_BLUE = "placed-team-red", "placed-team-blue"
POLICIES = "policy.karmada.io/v1alpha1"
DIVIDED = {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"}
# Other tests' members may be on the same control plane, so "all" is all with this label.
OURS = {"labelSelector": {"matchLabels": {"test": "placed"}}}


@pytest.fixture(scope="module")
def members(fleet, member, host_as_member, namespace) -> Iterator[dict[str, Kube]]:
    namespace(TEAM_RED)
    namespace(TEAM_BLUE)
    red = member(RED, wired=False)
    members = {RED: red.kube, BLUE: host_as_member(BLUE), LAB: member(LAB).kube, SHARED: member(SHARED).kube}
    join(fleet, members, SHARED, "--mode push")
    join(fleet, members, BLUE, f"--mode pull --namespaces {TEAM_BLUE}")

    # This one comes by GitOps. It has no node, so its agent is a process, with the rights of the agent's account.
    out = red.folder / "out"
    brevet(fleet, f"join {RED} --mode pull --namespaces {TEAM_RED} --keys copy --out {out}", red.kube)
    files = {file.name: file.read_text() for file in (out / "members").iterdir()}
    fleet.host.patch("-n brevet configmap brevet-members", {"data": files})
    assert yaml.safe_load(files[f"{RED}.yaml"])["members"][0]["namespaces"] == [TEAM_RED]
    red.kube("apply -f", out / "member-namespaces.yaml", "-f", out / "member.yaml")
    until("Brevet and the sidecar know the member", lambda: as_agent(fleet, members, RED)("get --raw /api"))
    fleet.karmada("apply --server-side --force-conflicts -f", out / "placement-webhooks.yaml", "-f", out / "control-plane.yaml")
    account = red.kube.with_token(red.kube(f"-n {AGENT_NAMESPACE} create token karmada-agent-sa"), red.folder / "account")
    agent = start_agent(red, as_agent(fleet, members, RED), f"--kubeconfig={account.kubeconfig}")
    until(f"{RED} is Ready", lambda: fleet.is_ready(RED))
    fleet.karmada(f"label cluster {RED} test=placed")
    yield members
    stop(agent)
    # The last to leave has a list, and bindings that name it. One member has left in a test.
    for name, kube in members.items():
        failure = refusal(lambda: brevet(fleet, f"leave {name} --yes", kube))
        assert not failure or "nothing to remove" in failure


def join(fleet, members: dict[str, Kube], name: str, flags: str) -> None:
    brevet(fleet, f"join {name} {flags}", members[name])
    fleet.karmada(f"label cluster {name} test=placed --overwrite")


def as_agent(fleet, members: dict[str, Kube], name: str) -> Kube:
    jwt = members[name](f"-n {AGENT_NAMESPACE} create token karmada-agent-sa --audience brevet")
    token = fleet.brevet(f"token --target {AGENT_NAMESPACE}/karmada-kubeconfig --from-file -", stdin=jwt).strip()
    return fleet.as_agent(token, fleet.folder / f"agent-of-{name}")


def policy(team: str, name: str, placement: Json) -> Json:
    selectors = [{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}]
    spec = {"resourceSelectors": selectors, "propagateDeps": True, "placement": placement}
    return manifest(POLICIES, "PropagationPolicy", name, team, spec=spec)


def deploy(fleet, team: str, name: str, placement: Json, replicas: int) -> None:
    """A Deployment, and a Secret that goes along as its dependency. Its pods ask for a node that does not exist."""
    container = {"name": "idle", "image": images.idle(), "envFrom": [{"secretRef": {"name": name}}]}
    fleet.karmada.put_secret(team, name, {"password": f"password-of-{team}"})
    pod = {"containers": [container], "nodeSelector": {"test": "none"}}
    fleet.karmada.apply(policy(team, name, placement), deployment(name, team, pod, replicas))


def runs(members: dict[str, Kube], team: str, name: str, wanted: dict[str, int]) -> None:
    def replicas() -> dict[str, int]:
        found = {member: kube.get(f"-n {team} deployments --field-selector metadata.name={name}") for member, kube in members.items()}
        return {member: each["items"][0]["spec"]["replicas"] for member, each in found.items() if each["items"]}

    until(f"{team}/{name} runs as {wanted}", lambda: replicas() == wanted or print(replicas()))


def works(fleet, member: str) -> str:
    return fleet.karmada(f"-n karmada-es-{member} get works -o yaml")


def problems(fleet, members: dict[str, Kube], name: str, cause: str) -> list[str]:
    return [problem["message"] for problem in doctor(fleet, name, members[name])["problems"] if problem["cause"] == cause]


def reviews(fleet) -> dict[str, int]:
    pod = fleet.host.pods("brevet", "brevet")[0]["metadata"]["name"]
    metrics = fleet.host(f"get --raw /api/v1/namespaces/brevet/pods/{pod}:9090/proxy/metrics")
    return {result: int(count) for result, count in re.findall(r'placement_reviews_total{result="(\w+)"} (\d+)', metrics)}


def test_each_tenant_reaches_only_its_own_member_and_the_other_agent_reads_neither(fleet, members):
    pulling = {"clusterAffinity": OURS | {"exclude": [SHARED, LAB]}, "replicaScheduling": DIVIDED}
    for team, own, other in (TEAM_RED, RED, BLUE), (TEAM_BLUE, BLUE, RED):
        deploy(fleet, team, "web", pulling, 4)
        runs(members, team, "web", {own: 4})
        assert until("the Secret is there", lambda: members[own].secret(team, "web")) == {"password": f"password-of-{team}"}

        assert "NotFound" in refusal(lambda: members[other](f"get namespace {team}"))
        neighbour = as_agent(fleet, members, other)
        assert team not in neighbour(f"-n karmada-es-{other} get works -o yaml")
        for words in f"-n karmada-es-{own} get works", f"-n {team} get secret web", f"-n {team} get deployment web":
            assert "Forbidden" in refusal(lambda: neighbour(words))


def test_a_policy_that_names_a_closed_member_is_refused_at_apply(fleet, members):
    named = policy(TEAM_BLUE, "named", {"clusterAffinity": {"clusterNames": [BLUE, RED]}})
    assert f"{RED} is closed to the namespace '{TEAM_BLUE}'" in refusal(lambda: fleet.karmada.apply(named))


def test_a_member_that_joins_later_gets_only_what_it_is_open_to(fleet, members):
    for team, own in (TEAM_RED, RED), (TEAM_BLUE, BLUE):
        deploy(fleet, team, "everywhere", {"clusterAffinity": OURS}, 1)
        runs(members, team, "everywhere", {own: 1, SHARED: 1})
    join(fleet, members, LAB, f"--mode push --namespaces {TEAM_RED}")
    runs(members, TEAM_RED, "everywhere", {RED: 1, LAB: 1, SHARED: 1})
    binding = f"-n {TEAM_BLUE} resourcebinding everywhere-deployment"
    until("the scheduler has passed it over", lambda: LAB in fleet.karmada.get(binding)["spec"]["placement"]["clusterAffinity"]["exclude"])
    runs(members, TEAM_BLUE, "everywhere", {BLUE: 1, SHARED: 1})
    assert TEAM_BLUE not in works(fleet, LAB)
    assert [problem for problem in doctor(fleet, LAB, members[LAB])["problems"] if problem["status"] != "skipped"] == []


def test_weights_affinity_terms_and_failover_lose_no_replica(fleet, members):
    weights = {"weightPreference": {"staticWeightList": [{"targetCluster": OURS, "weight": 1}]}}
    deploy(fleet, TEAM_RED, "weighted", {"clusterAffinity": OURS, "replicaScheduling": DIVIDED | weights}, 6)
    runs(members, TEAM_RED, "weighted", {RED: 2, LAB: 2, SHARED: 2})

    terms = [OURS | {"affinityName": "closed", "exclude": [BLUE, SHARED]}, OURS | {"affinityName": "rest"}]
    deploy(fleet, TEAM_BLUE, "terms", {"clusterAffinities": terms, "replicaScheduling": DIVIDED}, 6)
    runs(members, TEAM_BLUE, "terms", {BLUE: 3, SHARED: 3})

    # This is the write with which Karmada's controllers start a failover.
    task = {"fromCluster": SHARED, "purgeMode": "Directly", "reason": "Test", "producer": "test", "suppressDeletion": True}
    evicted = {"clusters": [{"name": BLUE, "replicas": 3}], "gracefulEvictionTasks": [task]}
    fleet.karmada.patch(f"-n {TEAM_BLUE} resourcebinding terms-deployment", {"spec": evicted})
    runs(members, TEAM_BLUE, "terms", {BLUE: 6})


def test_no_cluster_policy_or_override_gets_around_the_list(fleet, members, request):
    request.addfinalizer(lambda: fleet.karmada("delete clusterpropagationpolicy,clusterrole placed --ignore-not-found"))
    selectors = [
        {"apiVersion": "v1", "kind": "ConfigMap", "namespace": TEAM_BLUE, "name": "placed"},
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": "placed"},
    ]
    spec = {"resourceSelectors": selectors, "placement": {"clusterAffinity": OURS}}
    fleet.karmada.apply(
        manifest(POLICIES, "ClusterPropagationPolicy", "placed", spec=spec),
        manifest("v1", "ConfigMap", "placed", TEAM_BLUE),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "placed"),
    )
    until("both are placed", lambda: members[SHARED]("get clusterrole placed") and members[BLUE](f"-n {TEAM_BLUE} get configmap placed"))

    move = {"plaintext": [{"path": "/metadata/namespace", "operator": "replace", "value": TEAM_RED}]}
    spec = {"resourceSelectors": selectors[:1], "overrideRules": [{"targetCluster": {"clusterNames": [BLUE]}, "overriders": move}]}
    fleet.karmada.apply(manifest(POLICIES, "OverridePolicy", "placed", TEAM_BLUE, spec=spec))
    until("the Work is refused", lambda: f"closed to the namespace '{TEAM_RED}'" in fleet.karmada(f"-n {TEAM_BLUE} get events"))
    for member, foreign in (RED, TEAM_BLUE), (LAB, TEAM_BLUE), (BLUE, TEAM_RED):
        assert foreign not in works(fleet, member) and "ClusterRole" not in works(fleet, member)


def test_karmada_has_rights_only_in_the_listed_namespaces(members):
    for name, user in (LAB, f"karmada:{LAB}"), (BLUE, f"system:serviceaccount:{AGENT_NAMESPACE}:karmada-agent-sa"):
        team = TEAM_RED if name == LAB else TEAM_BLUE
        members[name](f"auth can-i --as {user} create deployments -n {team}")
        for words in (
            "get secrets -n kube-system",
            "list secrets -A",
            "create pods -n default",
            f"update namespace/{team} -n {team}",
            "create clusterrolebindings",
            "impersonate groups",
        ):
            assert refusal(lambda: members[name](f"auth can-i --as {user} {words}")).startswith("no"), words
    assert refusal(lambda: members[LAB](f"auth can-i --as karmada:{LAB}-impersonator impersonate groups")).startswith("no")


def test_a_changed_secret_and_a_status_travel_with_those_rights(fleet, members):
    fleet.karmada.put_secret(TEAM_RED, "everywhere", {"password": "second"})
    for name in RED, LAB:
        until("the Secret has changed", lambda: members[name].secret(TEAM_RED, "everywhere") == {"password": "second"})
    members[LAB].patch(f"-n {TEAM_RED} deployment everywhere --subresource status", {"status": {"replicas": 7}})
    until("the status is in", lambda: fleet.karmada.get(f"-n {TEAM_RED} deployment everywhere")["status"].get("replicas") == 7)


def test_narrowing_deletes_nothing_and_doctor_lists_what_is_out_of_bounds(fleet, members):
    join(fleet, members, LAB, "--mode push --namespaces placed-nobody")
    fleet.karmada(f"-n {TEAM_RED} scale deployment weighted --replicas 12")
    runs(members, TEAM_RED, "weighted", {RED: 5, LAB: 2, SHARED: 5})
    fleet.karmada(f"-n {TEAM_RED} scale deployment everywhere --replicas 2")
    runs(members, TEAM_RED, "everywhere", {RED: 2, LAB: 1, SHARED: 2})
    assert any(f"Deployment {TEAM_RED}/weighted" in line for line in problems(fleet, members, LAB, "out-of-bounds"))

    fleet.karmada.patch(f"-n {TEAM_RED} propagationpolicy weighted", {"spec": {"placement": {"clusterAffinity": {"exclude": [LAB]}}}})
    runs(members, TEAM_RED, "weighted", {RED: 6, SHARED: 6})


def test_no_controller_keeps_writing(fleet, members):
    """By now some Works are refused for good. Their retries thin out, and a loop's would not."""

    def is_quiet() -> bool:
        before = reviews(fleet)
        time.sleep(30)
        made = {result: count - before[result] for result, count in reviews(fleet).items()}
        print(f"reviews in 30 s: {made}")
        return made["steered"] == 0 and sum(made.values()) < 15

    assert reviews(fleet)["withheld"] > 0 and reviews(fleet)["denied"] > 0
    until("the controllers are quiet", is_quiet)


def test_members_with_no_list_get_new_work_while_brevet_is_out_of_reach(fleet, members):
    """Only the webhooks lose Brevet, so that the members' tokens, and other tests, go on working."""

    def call(old: str, new: str) -> None:
        stored = fleet.karmada("get validatingwebhookconfiguration,mutatingwebhookconfiguration brevet-placement -o json")
        fleet.karmada("replace -f -", stdin=stored.replace(old, new))

    call("/placementreview", "/absent")
    try:
        named = policy(TEAM_RED, "named", {"clusterAffinity": {"clusterNames": [RED]}})
        until("the webhooks fail", lambda: "failed calling" in refusal(lambda: fleet.karmada("create --dry-run=server -f -", stdin=yaml.safe_dump(named))))
        assert problems(fleet, members, RED, "list-not-enforced")
        deploy(fleet, TEAM_RED, "outage", {"clusterAffinity": OURS, "replicaScheduling": DIVIDED}, 4)
        deploy(fleet, TEAM_RED, "waiting", {"clusterAffinity": OURS | {"exclude": [SHARED]}}, 1)
        runs(members, TEAM_RED, "outage", {SHARED: 4})
        until("no cluster fits", lambda: "NoClusterFit" in fleet.karmada(f"-n {TEAM_RED} get resourcebinding waiting-deployment -o yaml"))
    finally:
        call("/absent", "/placementreview")
    runs(members, TEAM_RED, "waiting", {RED: 1})


def test_a_running_member_gets_a_list_and_its_secrets_still_change(fleet, members):
    join(fleet, members, SHARED, f"--mode push --namespaces {TEAM_RED}")
    assert refusal(lambda: members[SHARED](f"auth can-i --as karmada:{SHARED} list secrets -A")).startswith("no")
    for password in "third", "fourth":
        fleet.karmada.put_secret(TEAM_RED, "everywhere", {"password": password})
        until("the Secret has changed", lambda: members[SHARED].secret(TEAM_RED, "everywhere") == {"password": password})
    runs(members, TEAM_BLUE, "everywhere", {BLUE: 1, SHARED: 1})


def test_doctor_notices_a_list_that_is_not_enforced_and_leave_cleans_up(fleet, members):
    fleet.karmada("delete validatingwebhookconfiguration brevet-placement")
    assert "do not cover it" in problems(fleet, members, LAB, "list-not-enforced")[0]
    join(fleet, members, LAB, "--mode push")
    assert problems(fleet, members, LAB, "list-not-enforced") == problems(fleet, members, RED, "list-not-enforced") == []

    brevet(fleet, f"leave {LAB} --yes --delete-workloads", members[LAB])
    stored = fleet.karmada("get validatingwebhookconfiguration,mutatingwebhookconfiguration brevet-placement -o yaml")
    assert RED in stored and LAB not in stored
    assert members[LAB].get("deployments -A")["items"] == []
