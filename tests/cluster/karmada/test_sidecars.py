"""karmada-operator runs both sidecars as `brevet setup --follow --for karmada-operator` describes them."""

import json
import secrets

import pytest
from rig import karmada
from rig.node import ETCD
from rig.shell import refusal, script, until


@pytest.fixture(scope="module")
def team(fleet, namespace):
    name = namespace("sidecars")
    fleet.karmada(f"-n {name} create rolebinding team --clusterrole view --group brevet:namespace:{name}")
    return name


def test_the_control_plane_takes_a_token_until_it_is_revoked(fleet, team, tmp_path):
    token = fleet.token(f"{team}/deployer", "ci", team)
    user = fleet.karmada.with_token(token, tmp_path / "user")
    assert user.get(f"-n {team} configmaps")["kind"] == "List"
    assert "Forbidden" in refusal(lambda: user("-n default get configmaps"))
    fleet.brevet("revoke --this-token -", stdin=token)
    until("it is refused", lambda: "Unauthorized" in refusal(lambda: user(f"-n {team} get configmaps")), seconds=60)


def test_doctor_passes(fleet, team):
    output = fleet.brevet(
        f"doctor -o json --target {team}/deployer@karmada --from-file - --skip permanent-tokens,agent-bindings",
        *("--kubeconfig", fleet.karmada.kubeconfig),
        stdin=fleet.idp.jwt("ci", team),
    )
    results = {check["name"]: check["status"] for check in json.loads(output)["checks"]}
    assert [results[name] for name in ("cluster", "authenticator", "revocation")] == ["passed"] * 3


def test_a_secret_is_encrypted_in_etcd_and_opens_after_the_pod_is_replaced(fleet, team):
    password = secrets.token_hex(16)
    fleet.karmada.put_secret(team, "password", {"password": password})
    stored = script(f"etcdctl --endpoints {ETCD} get /registry/secrets/{team}/password --print-value-only | cat -v")
    assert stored.startswith("k8s:enc:kms:v2:brevet:") and password not in stored

    # The new apiserver has no key in its cache, and must ask the new plugin.
    fleet.host(f"-n {karmada.NAMESPACE} rollout restart deployment/karmada-apiserver")
    fleet.host.rolled_out(karmada.NAMESPACE, "karmada-apiserver")
    assert until("the Secret is read", lambda: fleet.karmada.secret(team, "password")) == {"password": password}
