"""Members that joined with karmadactl move to Brevet, stay Ready meanwhile, and lose their permanent tokens last."""

import pytest
from rig import karmada
from rig.chart import manual
from rig.joining import PERMANENT, brevet, doctor, interrupted_at_each_step, stays_ready, traces
from rig.members import old_agent
from rig.shell import refusal, run, script, until
from rig.workloads import Workload


def karmadactl_join(fleet, name, kube):
    flags = ["--kubeconfig", fleet.karmada.kubeconfig, "--cluster-kubeconfig", kube.kubeconfig]
    run(karmada.program("karmadactl"), "join", name, *flags)


@pytest.mark.parametrize(
    "name, flags",
    [
        ("moved-push", "--mode push --overlap 5s"),
        ("moved-gate", "--mode push --overlap 5s --gate-service ClusterIP"),
        ("moved-pull", "--mode pull"),
    ],
)
def test_a_member_moves_with_no_downtime(fleet, member, host_as_member, namespace, tmp_path, name, flags):
    kube = member(name).kube if name == "moved-push" else host_as_member(name)
    if name == "moved-pull":
        # An administrator, since an agent may not register itself here.
        old_agent(fleet, name, tmp_path, "/O=system:masters/CN=old-agent")
    else:
        karmadactl_join(fleet, name, kube)
    until(f"{name} is Ready", lambda: fleet.is_ready(name))
    workload = Workload(fleet.karmada, namespace(name))
    workload.propagate(name)
    workload.arrives(kube)
    secrets = [name, f"{name}-impersonator"]
    old = [kube.with_token(fleet.karmada.secret("karmada-cluster", each)["token"], tmp_path / each) for each in secrets]
    assert doctor(fleet, name, kube)["credential"] == "permanent"

    with stays_ready(fleet, name):
        printed = interrupted_at_each_step(fleet, f"join {name} {flags}", kube)
        assert "ermanent" in [line for line in printed.splitlines() if line.startswith("[")][-1]
        for holder in old:
            until("the permanent token is refused", lambda: "logged in" in refusal(lambda: holder("get --raw /api")))
        workload.change("moved")
        workload.arrives(kube, "moved")
        if name != "moved-push":
            # Karmada's informers must have come along too. Only the host runs pods.
            fleet.karmada(f"-n {name} scale deployment web --replicas 2")
            status = lambda: fleet.karmada.get(f"-n {name} deployment web")["status"]
            until("the status comes back", lambda: status().get("readyReplicas") == 2)
    assert kube.get(PERMANENT)["items"] == []
    causes = [problem["cause"] for problem in doctor(fleet, name, kube)["problems"]]
    assert causes == (["agents-around-gate"] if name == "moved-pull" else [])
    if name == "moved-pull":
        assert fleet.karmada.get(f"cluster {name}")["spec"]["region"] == "north"
        assert traces(kube, "karmada-kubeconfig") == []

    if name == "moved-push":
        moves_back(fleet, name, kube, workload, tmp_path)

    brevet(fleet, f"leave {name} --yes", kube)
    workload.arrives(kube, "moved")
    assert traces(kube, "brevet-karmada-gate", "karmada-agent", "karmada-impersonator", name) == []


def moves_back(fleet, name, kube, workload, folder):
    (commands,) = manual("karmada.md", "Moving a push member back")
    script(commands.replace("member1", name), env=fleet.environment(kube))
    fleet.admin(f"revoke --target karmada-cluster/{name}")
    for secret, account in (name, f"karmada-{name}"), (f"{name}-impersonator", "karmada-impersonator"):
        holder = kube.with_token(fleet.karmada.secret("karmada-cluster", secret)["token"], folder / "back")
        assert f"system:serviceaccount:karmada-cluster:{account}" in holder("auth whoami")
    for version in "back", "moved":
        workload.change(version)
        workload.arrives(kube, version)
    until(f"{name} is Ready", lambda: fleet.is_ready(name))
    assert doctor(fleet, name, kube)["credential"] == "permanent"
