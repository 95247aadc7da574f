"""A member leaves although the operator cannot reach it, and its agent, which still runs, deletes nothing."""

from rig.joining import brevet, traces
from rig.workloads import Workload

NAME = "out-of-reach"


def test_the_workloads_stay_and_a_second_run_removes_the_rest(fleet, host_as_member, namespace):
    member = host_as_member(NAME)
    brevet(fleet, f"join {NAME} --mode pull", member)
    workload = Workload(fleet.karmada, namespace(NAME))
    workload.propagate(NAME)
    workload.arrives(member)

    brevet(fleet, f"leave {NAME} --yes", None)
    assert traces(fleet.karmada, NAME) == []
    assert fleet.karmada(f"get cluster {NAME} --ignore-not-found") == ""
    assert traces(member, "karmada-agent") != []
    brevet(fleet, f"leave {NAME} --yes", member)
    assert traces(member, "karmada-agent") == []
    workload.arrives(member)
