"""Followers on a node's own network: the chart's DaemonSet, and the Pod that `setup --follow` writes."""

import hashlib
import json
import os

import pytest
import yaml
from rig import images
from rig.chart import merged
from rig.kube import deployment
from rig.shell import TIMEOUT, TOOLS, run, until

NAMESPACES = ["pods-followers"]
TOKEN = "opens-the-feed"
CHART_PORT, SETUP_PORT = 18443, 18444


@pytest.fixture(scope="module", autouse=True)
def release(site):
    """The chart's follower exchanges its service-account token, and the gate shows a token of the cluster's."""
    kube, space = site.kube, site.namespace
    kube(f"label namespace {space} --overwrite pod-security.kubernetes.io/enforce=privileged")
    for service in "brevet", "brevet-gate":
        site.put_certificate(service)
    kube.put_secret(space, "loopback", site.ca.issue(site.folder / "loopback", "IP:127.0.0.1").as_secret(site.ca))
    kube.put_secret(space, "feed", {"token": TOKEN})
    when = f'claims.sub == "system:serviceaccount:{space}:brevet-follower"'
    follower = {"enabled": True, "cluster": "host", "port": CHART_PORT, "opsPort": 19090, "tlsSecret": "loopback"}
    follower |= {"caller": {"serviceAccountAudience": "brevet"}, "resources": {"requests": {"cpu": "1m"}}}
    values = {
        "server": {"replicas": 1},
        "config": {
            "rules": [{"name": "follow", "trust": "host", "targets": ["brevet/follow@host"], "when": when}],
            "clusters": [{"name": "static", "accepts": ["*/*"], "followerTokenHashes": [hashlib.sha256(TOKEN.encode()).hexdigest()]}],
        },
        "follower": follower,
        "projector": {"enabled": False},
        "gate": {"replicas": 1, "cluster": "static", "caller": {"tokenSecret": "feed"}},
    }
    for node in kube.get("nodes")["items"]:
        kube(f"label node {node['metadata']['name']} --overwrite node-role.kubernetes.io/control-plane=")
    site.install(merged(site.with_projector_and_gate(), values))
    kube(f"-n {space} rollout status daemonset/brevet-follower --timeout {TIMEOUT}s")
    curl = images.load("curl", {"/usr/local/bin/curl": TOOLS / "node/usr/bin/curl"}, user="65532:65532")
    pod = {"hostNetwork": True, "terminationGracePeriodSeconds": 0}
    kube.apply(deployment("on-node", space, pod | {"containers": [{"name": "curl", "image": curl, "command": ["sleep", "infinity"]}]}))
    kube.rolled_out(space, "on-node")


def accepts(site, port, cluster, token):
    review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}})
    curl = f"curl --silent --fail --insecure --json @- https://127.0.0.1:{port}/clusters/{cluster}/tokenreview"
    answer = site.kube(f"-n {site.namespace} exec -i deployment/on-node -- {curl}", stdin=review)
    return json.loads(answer)["status"]["authenticated"]


def test_the_charts_follower_takes_a_token_until_it_is_revoked(site):
    token = site.token()
    assert accepts(site, CHART_PORT, "host", token)
    site.revoke(token)
    until("it is refused", lambda: not accepts(site, CHART_PORT, "host", token))


def test_the_server_knows_the_follower_and_the_gate(site):
    [server] = site.servers()

    def followers():
        flags = "--server https://localhost:8443 --ca-file /etc/brevet/tls/ca.crt --token-file - -o json".split()
        listed = site.in_pod(server, "brevet", "followers", *flags, stdin=site.in_pod(server, "brevet", "admin-token"))
        return {(one["cluster"], one["kind"], one["state"]) for one in json.loads(listed)["items"]}

    until("both are current", lambda: followers() >= {("host", "webhooks", "current"), ("static", "gate", "current")})


def test_setups_pod_runs_from_the_files_on_its_node(site, tmp_path, request):
    kube, space, out = site.kube, site.namespace, tmp_path / "out"
    (out / "mounted").mkdir(parents=True)
    (out / "mounted/follower.token").write_text(TOKEN)
    (tmp_path / "brevet.yaml").write_text(kube.get(f"-n {space} configmap brevet")["data"]["brevet.yaml"])
    steps = run(
        *(os.environ["BREVET_BINARY"], "setup", "--follow", "--cluster", "static", "--config", tmp_path / "brevet.yaml"),
        *("--out", out, "--ca-file", site.ca.cert, "--image", images.brevet(), "--mount-path", "/run/brevet-follower"),
        *(f"--sidecar-port={SETUP_PORT}", "--sidecar-ops-listen=127.0.0.1:19091"),
    )
    # The node may be another machine, so a pod there takes the steps.
    mounts = [{"name": "run", "mountPath": "/run"}]
    pod = {"terminationGracePeriodSeconds": 0, "volumes": [{"name": "run", "hostPath": {"path": "/run"}}]}
    shell = {"name": "shell", "image": images.load("root", {}), "command": ["sleep", "infinity"], "volumeMounts": mounts}
    kube.apply(deployment("root", space, pod | {"containers": [shell], "automountServiceAccountToken": False}))
    kube.rolled_out(space, "root")

    def on_node(line, stdin=""):
        return kube(f"-n {space} exec -i deployment/root -- sh -ec", line, stdin=stdin)

    request.addfinalizer(lambda: on_node("rm -rf /run/brevet-follower /run/static-pods/brevet-follower.yaml"))
    for file in (out / "mounted").iterdir():
        copy = f"/run/brevet-follower/{file.name}"
        on_node(f"mkdir -p /run/brevet-follower; cat >{copy}; chmod {file.stat().st_mode & 0o777:o} {copy}", file.read_text())
    on_node(next(line for line in steps.splitlines() if line.strip().startswith("chown")))

    # A static pod has no cluster DNS, and this Brevet has no other name.
    manifest = yaml.safe_load((out / "brevet-follower.yaml").read_text())
    address = kube.get(f"-n {space} service brevet")["spec"]["clusterIP"]
    manifest["spec"]["hostAliases"] = [{"ip": address, "hostnames": [f"brevet.{space}.svc"]}]
    manifest["spec"]["containers"][0]["resources"] = {}
    if on_node("ls /run").split().count("static-pods"):
        on_node("cat >/run/pod.yaml; mv /run/pod.yaml /run/static-pods/brevet-follower.yaml", json.dumps(manifest))
    else:
        # A kubelet that is not the tests' own reads its static pods from elsewhere.
        kube.apply(merged(manifest, {"metadata": {"namespace": space}}))
    token = site.exchange(f"{site.target}@static", "team")["access_token"]
    until("it takes a token", lambda: accepts(site, SETUP_PORT, "static", token))
    site.revoke(token)
    until("it is refused", lambda: not accepts(site, SETUP_PORT, "static", token))
