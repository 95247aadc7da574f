"""An agent is confined to its own member by the verifying sidecar's webhooks."""

from rig.members import agent_token, prepare_pull, start_agent
from rig.shell import refusal, stop, until
from rig.workloads import Workload


def test_an_agent_gets_its_own_work_and_nothing_of_a_neighbour(fleet, member, namespace, request, tmp_path):
    own = member("confined", wired=False)
    prepare_pull(fleet, own.name, own.kube, tmp_path / "setup")
    as_agent = fleet.karmada.with_token(agent_token(fleet, own.kube), tmp_path / "agent")
    until("the sidecar knows the new trust", lambda: as_agent("get --raw /api"))
    agent = start_agent(own, as_agent)
    request.addfinalizer(lambda: stop(agent))
    until("the member is Ready", lambda: fleet.is_ready(own.name))

    workload = Workload(fleet.karmada, namespace("confined"))
    workload.propagate(own.name)
    workload.arrives(own.kube)

    assert "Forbidden" in refusal(lambda: as_agent("-n karmada-es-neighbour get works"))
    assert "Forbidden" in refusal(lambda: as_agent("-n karmada-cluster get secret neighbour"))
    assert "denied the request" in refusal(lambda: as_agent("-n karmada-cluster create secret generic neighbour"))
