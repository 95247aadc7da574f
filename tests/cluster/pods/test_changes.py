"""A changed config, certificate or seal key arrives through the kubelet, and no pod restarts for it."""

import json

import pytest
from rig.keys import seal_key
from rig.shell import until

NAMESPACES = ["pods-changes"]
RULE = {"name": "late", "trust": "corp", "targets": ["late/deployer"], "when": '"late" in claims.groups'}


@pytest.fixture(scope="module", autouse=True)
def release(site):
    site.put_certificate("brevet")
    site.install({})


@pytest.fixture
def servers(site):
    before = site.restarts()
    assert len(before) == 2
    yield site.servers()
    assert site.restarts() == before


def events(site, pod, name):
    """How many audit lines of this event the pod has written."""
    lines = site.kube(f"-n {site.namespace} logs {pod['metadata']['name']}").splitlines()
    return sum(f'"event":"{name}"' in line for line in lines)


def grants_late(site, pod):
    return "access_token" in site.exchange("late/deployer", "late", pod=pod)


def test_a_new_rule_arrives_and_a_broken_config_changes_nothing(site, servers):
    assert not any(grants_late(site, pod) for pod in servers)
    site.install({"config": {"rules": [RULE]}})
    for pod in servers:
        until("the server has the rule", lambda: grants_late(site, pod))

    site.install({"config": {"rules": [RULE | {"trust": "mistyped"}]}})
    for pod in servers:
        until("the server has refused the config", lambda: events(site, pod, "config.refused"))
        assert grants_late(site, pod)

    site.install({})
    for pod in servers:
        until("the server has lost the rule", lambda: not grants_late(site, pod))


def test_a_renewed_certificate_is_served(site, servers):
    renewed = site.put_certificate("brevet").cert.read_text()
    for pod in servers:
        until("the server presents it", lambda: site.served_certificate(pod) == renewed)


def test_the_seal_key_rotates_by_the_steps_in_the_manual(site):
    before, servers, token = site.restarts(), site.servers(), site.token()
    old, new = site.kube.secret(site.namespace, "brevet-seal")["seal.key"], seal_key()

    def store(keys):
        loads = [events(site, pod, "config.loaded") for pod in servers]
        site.kube.put_secret(site.namespace, "brevet-seal", {"seal.key": keys})
        for pod, count in zip(servers, loads):
            until("the pod has the file", lambda: site.in_pod(pod, "cat", "/etc/brevet/seal/seal.key") == keys)
            until("the server has reloaded it", lambda: events(site, pod, "config.loaded") > count)

    def seals():
        return json.loads(site.in_pod(servers[0], "brevet", "seal", "list", "-o", "json"))["items"]

    store(new + old)
    until("both keys open the signing keys", lambda: len(seals()) == 2)
    site.in_pod(servers[0], "brevet", "seal", "prune")
    assert len(seals()) == 1
    store(new)
    assert all(site.accepts(token, pod=pod) and site.accepts(site.token(pod=pod)) for pod in servers)
    assert site.restarts() == before

    # Only a server that starts with the new key alone shows that the old one is no longer needed.
    site.kube(f"-n {site.namespace} rollout restart deployment/brevet")
    site.kube.rolled_out(site.namespace, "brevet")
    assert all(site.accepts(token, pod=pod) and site.accepts(site.token(pod=pod)) for pod in site.servers())
