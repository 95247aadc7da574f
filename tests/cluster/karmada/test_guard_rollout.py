"""The manual's steps that move an existing fleet behind the gate, with an agent that has a certificate."""

import json

from rig import karmada
from rig.chart import manual
from rig.gate import install_gate
from rig.joining import brevet, doctor, stays_ready
from rig.members import old_agent
from rig.shell import refusal, script, until
from rig.workloads import Workload

NAME = "rollout"


def test_a_fleet_with_a_certificate_agent_moves_behind_the_gate(fleet, host_as_member, namespace, request, tmp_path):
    def configure(**keys: bool) -> None:
        fleet.configure("guard-rollout", {"config": {"clusters": [{"name": "karmada", "agentsRegister": True} | keys]}})

    def agent_gate() -> dict[str, str]:
        words = f"doctor -o json --target {NAME}/deployer@karmada --from-file - --skip permanent-tokens,revocation"
        output = fleet.brevet(words, "--kubeconfig", fleet.karmada.kubeconfig, stdin=fleet.idp.jwt("ci", NAME))
        return next(check for check in json.loads(output)["checks"] if check["name"] == "agent-gate")

    request.addfinalizer(lambda: fleet.configure("guard-rollout", None))
    configure()
    member, user = host_as_member(NAME), f"system:karmada:agent:{NAME}"
    until("the sidecar lets agents register", lambda: fleet.karmada(f"auth can-i --as {user} create clusters"))
    certified = old_agent(fleet, NAME, tmp_path, f"/O=system:karmada:agents/CN={user}")
    until(f"{NAME} is Ready", lambda: fleet.is_ready(NAME))
    workload = Workload(fleet.karmada, namespace(NAME))
    workload.propagate(NAME)
    workload.arrives(member)
    assert agent_gate()["cause"] == "agents-around-gate"

    with stays_ready(fleet, NAME):
        url = install_gate(fleet, tmp_path, request)
        (look,) = manual("guard.md", "Moving an existing fleet")
        row = next(line for line in script(look, env=fleet.environment()).splitlines() if line.startswith(NAME)).split()
        assert (row[1], row[3], row[4]) == ("Pull", NAME, f"{NAME}-impersonator")
        fleet.karmada("-n karmada-system create service clusterip my-interpreter --tcp 443")
        request.addfinalizer(lambda: fleet.karmada("-n karmada-system delete service my-interpreter"))
        script(manual("guard.md", "Services")[0], env=fleet.environment())

        brevet(fleet, f"join {NAME} --mode pull --agent-server {url} --agent-ca-file {fleet.ca.cert}", member)
        log = fleet.host(f"-n {karmada.NAMESPACE} logs deployment/brevet-guard-gate").splitlines()
        assert any("gate.admitted" in line and user in line for line in log)
        certified(f"get cluster {NAME}")
        configure(agentsViaGate=True)
        until("the certificate is useless", lambda: "takes no certificate" in refusal(lambda: certified("get --raw /api")))

    fleet.host(f"-n {karmada.NAMESPACE} rollout restart deployment/karmada-apiserver")
    fleet.host.rolled_out(karmada.NAMESPACE, "karmada-apiserver")
    until("the apiserver takes a change", lambda: workload.change("guarded") or True)
    workload.arrives(member, "guarded")
    until("agent-gate passes", lambda: agent_gate()["status"] == "passed")
    until("the fleet is in order", lambda: doctor(fleet, NAME, member)["problems"] == [])
    brevet(fleet, f"leave {NAME} --yes", member)
