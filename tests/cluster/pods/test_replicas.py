"""Two servers on Postgres, with the projector, the gate, and certificates from the approver."""

import pytest
import yaml
from rig.chart import CHART, merged
from rig.kube import restarts
from rig.shell import until

NAMESPACES = ["pods-replicas"]
OWN = "/api/v1/namespaces/pods-replicas/configmaps"


@pytest.fixture(scope="module", autouse=True)
def release(site):
    site.kube(f"-n {site.namespace} create secret tls brevet-signer --cert", site.ca.cert, "--key", site.ca.key)
    own_tls = yaml.safe_load((CHART / "examples/own-tls.yaml").read_text())
    gate_too = {"gate": {"tls": {"source": "csr", "existingSecret": ""}}}
    site.install(merged(site.with_projector_and_gate(), own_tls, gate_too))


def test_each_server_has_a_certificate_of_its_own_from_the_approver(site):
    certificates = {site.served_certificate(pod) for pod in site.servers()}
    assert len(certificates) == 2


def test_a_token_from_one_server_works_at_the_other_until_it_is_revoked(site):
    one, other = site.servers()
    token = site.token(pod=one)
    assert site.accepts(token, pod=other)
    site.revoke(token, pod=one)
    assert not site.accepts(token, pod=one)
    until("the other server refuses it", lambda: not site.accepts(token, pod=other), seconds=60)


def test_the_projector_fills_a_secret_and_replaces_a_revoked_token(site):
    first = until("the Secret is filled", lambda: site.projected("deployer"))
    assert site.accepts(first)
    site.revoke(first)
    until("the token is replaced", lambda: site.projected("deployer") not in ("", first))
    until("the new token works", lambda: site.accepts(site.projected("deployer")))


def test_each_gate_lets_a_token_do_what_rbac_allows_until_it_is_revoked(site):
    gates, token = site.kube.pods(site.namespace, "brevet-gate"), site.token()
    assert len(gates) == 2
    for gate in gates:
        assert site.through_gate(token, OWN, pod=gate) == 200
        assert site.through_gate(token, "/api/v1/namespaces/default/configmaps", pod=gate) == 403
        assert site.through_gate("no-token", OWN, pod=gate) == 401
    site.revoke(token)
    for gate in gates:
        until("the gate refuses it", lambda: site.through_gate(token, OWN, pod=gate) == 401, seconds=60)


def test_no_container_restarts_though_all_start_at_once(site):
    counts = restarts(site.kube.get(f"-n {site.namespace} pods")["items"])
    assert set(counts.values()) == {0}, counts
