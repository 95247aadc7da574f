"""A push and a pull member, joined with the files of `brevet setup`, go on working as their tokens change."""

import time

import pytest
from rig.keys import unverified
from rig.kube import restarts
from rig.members import AGENT_NAMESPACE, join_pull, join_push
from rig.shell import refusal, until
from rig.workloads import Workload

PUSH, PULL = "rotating-push", "rotating-pull"
# Renewed at half life, which leaves the kubelet and client-go two minutes to bring the agent its new token. Karmada
# reads a push member's Secret only every five minutes, so there it takes the shorter way, after a 401.
SHORT_LIFE = {"ttl": "4m"}


@pytest.fixture(scope="module")
def members(fleet, member, host_as_member, tmp_path_factory):
    pushed, host = member(PUSH), host_as_member(PULL)
    join_push(fleet, pushed, SHORT_LIFE)
    join_pull(fleet, PULL, tmp_path_factory.mktemp(PULL), SHORT_LIFE)
    return {PUSH: pushed.kube, PULL: host}


@pytest.fixture(scope="module")
def workload(fleet, members, namespace):
    workload = Workload(fleet.karmada, namespace("rotating"))
    workload.propagate(*members)
    return workload


def token_of(fleet, name):
    if name == PUSH:
        return fleet.karmada.secret("karmada-cluster", PUSH)["token"]
    return fleet.host.secret(AGENT_NAMESPACE, "karmada-kubeconfig")["token"]


def holder(fleet, members, name, token, folder):
    """kubectl with a member's token, at the apiserver that it opens."""
    return (members[PUSH] if name == PUSH else fleet.karmada).with_token(token, folder / name)


def ready_since(fleet, name):
    conditions = fleet.karmada.get(f"cluster {name}")["status"]["conditions"]
    return next((c["status"], c["lastTransitionTime"]) for c in conditions if c["type"] == "Ready")


def test_a_deployment_reaches_both_members_and_its_status_comes_back(fleet, members, workload):
    for kube in members.values():
        workload.arrives(kube)
    # Only the pull member has a node.
    until(
        "a replica is ready",
        lambda: fleet.karmada.get("-n rotating deployment web")["status"].get("readyReplicas") == 1,
    )


def test_no_member_has_a_permanent_token(members):
    for kube in members.values():
        assert kube.get("secrets -A --field-selector type=kubernetes.io/service-account-token")["items"] == []


def test_work_goes_on_across_renewals_and_a_new_signing_key(fleet, members, workload, tmp_path):
    first = {name: token_of(fleet, name) for name in members}
    ready = {name: ready_since(fleet, name) for name in members}
    agent = restarts(fleet.host.pods(AGENT_NAMESPACE, "karmada-agent"))
    fleet.admin("keys rotate")

    while time.time() < max(unverified(token)["exp"] for token in first.values()):
        version = str(time.time())
        workload.change(version)
        for kube in members.values():
            workload.arrives(kube, version)
        time.sleep(20)
    for name, token in first.items():
        expired = holder(fleet, members, name, token, tmp_path)
        until(
            f"the first token of {name} is refused",
            lambda: "Unauthorized" in refusal(lambda: expired("get --raw /api")),
        )
        assert unverified(token_of(fleet, name))["kid"] != unverified(token)["kid"]

    workload.change("after-expiry")
    for kube in members.values():
        workload.arrives(kube, "after-expiry")
    assert {name: ready_since(fleet, name) for name in members} == ready
    assert restarts(fleet.host.pods(AGENT_NAMESPACE, "karmada-agent")) == agent


@pytest.mark.parametrize(
    "name, selector",
    [(PUSH, f"--target karmada-cluster/{PUSH}"), (PULL, f"--username system:karmada:agent:{PULL}")],
    ids=["push", "pull"],
)
def test_a_revoked_token_is_refused_and_the_member_recovers_by_itself(
    fleet, members, workload, tmp_path, name, selector
):
    current = token_of(fleet, name)
    stolen = holder(fleet, members, name, current, tmp_path)
    stolen("get --raw /api")

    fleet.admin(f"revoke {selector}")
    until("the token is refused", lambda: "Unauthorized" in refusal(lambda: stolen("get --raw /api")))
    assert time.time() < unverified(current)["exp"], "it may only have expired"

    until("the projector has replaced it", lambda: token_of(fleet, name) != current)
    if name == PULL:
        # A watch outlives its token, so work may still arrive. Only a write shows that the agent has the new one.
        lease = f"-n karmada-cluster get lease {PULL} -o jsonpath={{.spec.renewTime}}"
        renewed = fleet.karmada(lease)
        until("the agent renews its Cluster's lease", lambda: fleet.karmada(lease) != renewed)
    workload.change(f"revoked-{name}")
    for kube in members.values():
        workload.arrives(kube, f"revoked-{name}")
    until(f"{name} is Ready", lambda: fleet.is_ready(name))
