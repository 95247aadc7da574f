"""Postgres is down for longer than the server's maxStaleness, and karmada-apiserver's pod is replaced meanwhile."""

import json
import time

from rig import karmada
from rig.joining import brevet, stays_ready
from rig.postgres import Postgres
from rig.shell import refusal, until
from rig.workloads import Workload

PUSH, PULL = "outage-push", "outage-pull"


def test_members_stay_ready_and_a_block_in_the_config_still_ends_a_token(
    fleet, member, host_as_member, namespace, request, tmp_path
):
    members = {PUSH: member(PUSH).kube, PULL: host_as_member(PULL)}
    config = {
        "maxStaleness": "15s",
        "clusters": [{"name": "karmada", "agentMaxStaleness": "1h"}],
        "members": [{"name": PUSH, "mode": "push", "maxStaleness": "1h"}],
    }
    fleet.configure("outage", {"config": config})
    request.addfinalizer(lambda: fleet.configure("outage", None))
    for name, mode in (PUSH, "push"), (PULL, "pull"):
        brevet(fleet, f"join {name} --mode {mode}", members[name])
    team = namespace("outage")
    workload = Workload(fleet.karmada, team)
    workload.propagate(*members)
    for kube in members.values():
        workload.arrives(kube)
    tenant = fleet.karmada.with_token(fleet.token(f"{team}/deployer", "ci", team), tmp_path / "tenant")
    tenant("get --raw /api")
    leaked = members[PUSH].with_token(fleet.karmada.secret("karmada-cluster", f"{PUSH}-impersonator")["token"], tmp_path / "leaked")

    def since_when_ready():
        conditions = [fleet.karmada.get(f"cluster {name}")["status"]["conditions"] for name in members]
        return [(one["status"], one["lastTransitionTime"]) for all in conditions for one in all if one["type"] == "Ready"]

    before = since_when_ready()
    with Postgres(fleet.host, "brevet").down():
        until("the tenant's token stops", lambda: refusal(lambda: tenant("get --raw /api")))
        fleet.host(f"-n {karmada.NAMESPACE} rollout restart deployment/karmada-apiserver")
        fleet.host.rolled_out(karmada.NAMESPACE, "karmada-apiserver")
        until("the new apiserver serves Clusters", lambda: fleet.karmada.get("clusters"))
        replaced = time.monotonic()
        with stays_ready(fleet, PUSH), stays_ready(fleet, PULL):
            workload.change("in-the-outage")
            for kube in members.values():
                workload.arrives(kube, "in-the-outage")

            leaked("get --raw /api")
            advice = refusal(lambda: fleet.admin(f"revoke --target karmada-cluster/{PUSH}-impersonator"))
            block = advice[advice.index("blocks:") :].splitlines()[:2]
            fleet.host.patch("-n brevet configmap brevet-members", {"data": {"emergency.yaml": "\n".join(block)}})
            request.addfinalizer(lambda: fleet.host.patch("-n brevet configmap brevet-members", {"data": {"emergency.yaml": None}}))
            until("the block ends the token", lambda: "logged in" in refusal(lambda: leaked("get --raw /api")))
            # Past the 40 s after which a silent member is NotReady.
            time.sleep(max(0, replaced + 60 - time.monotonic()))
        assert refusal(lambda: tenant("get --raw /api"))
        assert since_when_ready() == before

    until("the tenant's token works again", lambda: tenant("get --raw /api"))

    def followers():
        listed = json.loads(fleet.admin("followers -o json"))["items"]
        return [(one["cluster"], one["state"]) for one in listed if one["kind"] == "webhooks"]

    until("the server knows only the new sidecar", lambda: followers() == [("karmada", "current")])
