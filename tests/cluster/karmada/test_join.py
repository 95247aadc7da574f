"""One command joins a push or a pull member, and one removes it. The tests of this file run in their order."""

import time

import pytest
from rig import karmada
from rig.joining import brevet, doctor, interrupted_at_each_step, never_a_permanent_token, stays_ready, traces
from rig.kube import restarts
from rig.members import AGENT_NAMESPACE
from rig.shell import refusal, run, until
from rig.workloads import Workload

PUSH, PULL = "joined-push", "joined-pull"
AGENT_TARGET = f"{AGENT_NAMESPACE}/karmada-kubeconfig"


@pytest.fixture(scope="module")
def members(fleet, member, host_as_member):
    return {PUSH: member(PUSH).kube, PULL: host_as_member(PULL)}


@pytest.fixture(scope="module")
def workload(fleet, namespace):
    return Workload(fleet.karmada, namespace("joined"))


def agent_jwt(fleet):
    return fleet.host(f"-n {AGENT_NAMESPACE} create token karmada-agent-sa --audience brevet")


def exchange(fleet, target, jwt):
    return fleet.brevet(f"token --target {target} --from-file -", stdin=jwt).strip()


@pytest.mark.parametrize("name, mode", [(PUSH, "push"), (PULL, "pull")])
def test_a_join_that_is_interrupted_at_each_step_finishes_with_no_permanent_token(fleet, members, name, mode):
    with never_a_permanent_token(members[name]), never_a_permanent_token(fleet.karmada):
        assert f"{name} has joined" in interrupted_at_each_step(fleet, f"join {name} --mode {mode}", members[name])
    assert fleet.is_ready(name)
    row = doctor(fleet, name, members[name])
    expected = {"push": ("projected", []), "pull": ("on-demand", ["agents-around-gate"])}
    assert (row["credential"], [problem["cause"] for problem in row["problems"]]) == expected[mode]


def test_a_deployment_reaches_both(members, workload):
    workload.propagate(*members)
    for kube in members.values():
        workload.arrives(kube)


def test_a_revoked_agent_heals_without_a_restart(fleet, members, workload):
    before = restarts(fleet.host.pods(AGENT_NAMESPACE, "karmada-agent"))
    with stays_ready(fleet, PULL):
        # A new Work is the slow case, since the agent must write its status before it applies it.
        new = Workload(fleet.karmada, workload.namespace, "after-revocation")
        fleet.admin(f"revoke --username system:karmada:agent:{PULL}")
        revoked = time.monotonic()
        new.propagate(PULL)
        new.arrives(members[PULL])
        print(f"work arrived {time.monotonic() - revoked:.1f} s after the revocation")
        # Past the end of the leader's lease, and of the 40 s after which a silent member is NotReady.
        time.sleep(max(0, revoked + 50 - time.monotonic()))
    assert restarts(fleet.host.pods(AGENT_NAMESPACE, "karmada-agent")) == before


def test_karmadactl_unregister_fails_before_it_harms(fleet, members, workload, tmp_path):
    works = fleet.karmada(f"-n karmada-es-{PULL} get works -o name")
    unregister = [karmada.program("karmadactl"), "unregister", PULL, "--cluster-kubeconfig", members[PULL].kubeconfig]
    assert f"brevet leave {PULL}" in refusal(lambda: run(*unregister))
    # An agent's kubeconfig that works outside its pod, as one with a certificate does.
    agent = fleet.as_agent(exchange(fleet, AGENT_TARGET, agent_jwt(fleet)), tmp_path / "agent")
    assert "failed to delete the work" in refusal(lambda: run(*unregister, "--karmada-config", agent.kubeconfig))
    assert fleet.karmada(f"-n karmada-es-{PULL} get works -o name") == works
    workload.arrives(members[PULL])


def test_the_pull_member_leaves_with_its_workloads_and_the_other_never_notices(fleet, members, workload, tmp_path):
    jwt = agent_jwt(fleet)
    old = fleet.as_agent(exchange(fleet, AGENT_TARGET, jwt), tmp_path / "old")
    old("get --raw /api")
    token = fleet.karmada.secret("karmada-cluster", PUSH)["token"]
    with stays_ready(fleet, PUSH):
        assert f"{PULL} has left" in interrupted_at_each_step(fleet, f"leave {PULL} --yes", members[PULL])
        until("the old token is refused", lambda: "logged in" in refusal(lambda: old("get --raw /api")))
        assert "refused" in refusal(lambda: exchange(fleet, AGENT_TARGET, jwt))
        workload.change("after-leave")
        workload.arrives(members[PUSH], "after-leave")
    members[PUSH].with_token(token, tmp_path / "neighbour")("get nodes")
    workload.arrives(members[PULL], "first")
    assert traces(members[PULL], "karmada-agent") == traces(fleet.karmada, PULL) == []
    assert doctor(fleet, PULL, members[PULL]) == {}
    assert PULL not in fleet.host("get configmaps -A --field-selector metadata.name=brevet-members -o yaml")


def test_the_push_member_leaves_and_its_workloads_go_when_asked(fleet, members, workload, tmp_path):
    member = members[PUSH]
    old = member.with_token(fleet.karmada.secret("karmada-cluster", PUSH)["token"], tmp_path / "old")
    brevet(fleet, f"leave {PUSH} --yes --delete-workloads", member)
    until("the old token is refused", lambda: "logged in" in refusal(lambda: old("get --raw /api")))
    assert "refused" in refusal(lambda: exchange(fleet, f"karmada-cluster/{PUSH}", fleet.projector_jwt.read_text()))
    assert member.get("deployments -A")["items"] == []
    assert traces(member, "brevet", "karmada") == traces(fleet.karmada, PUSH) == []
