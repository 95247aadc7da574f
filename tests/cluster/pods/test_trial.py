"""The trial, with the commands that docs/install.md and the chart's notes print."""

import re

import pytest
from rig import images
from rig.chart import manual
from rig.kube import restarts
from rig.postgres import Postgres
from rig.shell import CHECKOUT, TIMEOUT, run, script, until

NAMESPACES = ["brevet"]


@pytest.fixture(scope="module")
def notes(kube, request, tmp_path_factory):
    """Installs the trial, and returns what Helm printed."""
    taken = kube("-n default get namespace/brevet secret/deployer --ignore-not-found -o name")
    assert not taken, "the trial would use, and then delete, what this cluster has already"
    request.addfinalizer(lambda: kube(f"delete namespace brevet --ignore-not-found --timeout {TIMEOUT}s"))
    request.addfinalizer(lambda: kube("-n default delete secret deployer --ignore-not-found"))
    request.addfinalizer(lambda: run("helm", "uninstall", "brevet", "-n", "brevet", "--ignore-not-found"))

    folder = tmp_path_factory.mktemp("trial")
    (folder / "helm").symlink_to(CHECKOUT / "helm")
    install, ask = manual("install.md", "A trial")
    notes = script(install, env={"IMAGE": images.repository(images.brevet())}, cwd=folder)
    kube.rolled_out("brevet")
    script(ask)
    return notes


@pytest.fixture(scope="module")
def token(kube, notes):
    return until("the Secret is filled", lambda: kube.secret("default", "deployer").get("token"))


def review(kube, token):
    server = "--server https://localhost:8443 --ca-file /etc/brevet/tls/ca.crt"
    return kube(
        f"-n brevet exec -i deployment/brevet -- brevet review {server} --cluster host --token-file -", stdin=token
    )


def test_the_trial_fills_a_secret_with_a_token_that_works(kube, token):
    assert "tenant:default" in review(kube, token)
    last_command = manual("install.md", "A trial")[-1].splitlines()[-1]
    until("the manual's last command shows the event", lambda: "Filled" in script(last_command))
    assert set(restarts(kube.get("-n brevet pods")["items"]).values()) == {0}


def test_the_commands_in_the_notes_work(notes, tmp_path):
    output = script("\n".join(re.findall(r"^  (kubectl .*)$", notes, flags=re.MULTILINE)), cwd=tmp_path)
    assert re.search(r"^ey[\w-]+\.[\w-]+\.[\w-]+$", output, flags=re.MULTILINE), "no admin token"
    assert "name: projected" in (tmp_path / "brevet.yaml").read_text()


def test_a_token_outlives_the_pod_since_the_keys_are_on_the_volume(kube, token):
    before = restarts(kube.pods("brevet", "brevet"))
    kube("-n brevet rollout restart deployment/brevet")
    kube.rolled_out("brevet", "brevet")
    assert restarts(kube.pods("brevet", "brevet")).keys().isdisjoint(before)
    assert "tenant:default" in review(kube, token)


def test_the_manuals_move_to_postgres_keeps_tokens_and_blocks(kube, token, tmp_path):
    def admin(words):
        server = "--server https://localhost:8443 --ca-file /etc/brevet/tls/ca.crt"
        signed_in = kube("-n brevet exec deployment/brevet -- brevet admin-token")
        return kube(f"-n brevet exec -i deployment/brevet -- brevet {words} {server} --token-file -", stdin=signed_in)

    admin("revoke --namespace leaked --block")
    postgres = Postgres(kube, "brevet")
    postgres.start()
    (tmp_path / "database.url").write_text(postgres.url())
    (tmp_path / "helm").symlink_to(CHECKOUT / "helm")
    script(*manual("install.md", "From the trial to Postgres"), cwd=tmp_path)
    kube.rolled_out("brevet", "brevet")
    assert "tenant:default" in review(kube, token)
    assert "leaked" in admin("revocations --blocks")
    assert postgres.sql("SELECT count(*) FROM token_inventory WHERE namespace = 'default';").strip() != "0"
