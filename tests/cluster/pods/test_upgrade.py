"""From the released chart and binary to these, while a client keeps asking."""

import os
import shlex
from pathlib import Path

from rig import images
from rig.kube import deployment
from rig.shell import CHECKOUT, run, script, until
from rig.site import CURL, GRANT

NAMESPACES = ["pods-upgrade"]

# Each request goes through a Service on a new connection, and is never tried again.
STEADY_REQUESTS = r"""
ask() { answer=$($CURL --fail-with-body "$@" 2>&1); }
report() { if [ $? = 0 ]; then echo "ok $1"; else echo "FAILED $1 at $(date +%T): $answer"; fi; }
review() {
  ask "$SERVER/clusters/host/tokenreview" \
    --json '{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": "'"$1"'"}}'
}
says() { echo "$answer" | grep -q "$1"; }
while true; do
  ask "$SERVER/token" --data "$GRANT&audience=$TARGET" --data-urlencode subject_token@/etc/client/jwt
  report exchange
  token=$(echo "$answer" | sed 's/.*"access_token":"\([^"]*\)".*/\1/')
  review "$token" && says '"authenticated":true'
  report review
  review "$REVOKED" && ! says '"authenticated":true'
  report refusal
  ask "$GATE/api/v1/namespaces/${TARGET%/*}/configmaps" --header "Authorization: Bearer $token"
  report gate
  sleep 0.2
done
"""


def start_requests(site, revoked):
    pod = site.kube.get(f"-n {site.namespace} deployment client")["spec"]["template"]["spec"]
    variables = {"CURL": shlex.join(CURL), "GRANT": GRANT, "REVOKED": revoked}
    variables |= {"SERVER": site.server, "GATE": site.gate, "TARGET": site.target}
    pod["containers"][0] |= {
        "command": ["sh", "-c", STEADY_REQUESTS],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
    }
    site.kube.apply(deployment("requests", site.namespace, pod))


def test_no_request_fails_during_an_upgrade_from_the_release(site, tmp_path):
    commit = run(CHECKOUT / "tests/released", "--commit").strip()
    script(f'git archive {commit} helm/brevet | tar -x -C "$OUT"', env={"OUT": tmp_path}, cwd=CHECKOUT)
    released_chart = tmp_path / "helm/brevet"
    for service in "brevet", "brevet-gate":
        site.put_certificate(service)
    values, new_image = site.with_projector_and_gate(), images.brevet()
    released_image = images.brevet(Path(os.environ["BREVET_RELEASED"]), released_chart)
    site.install(values, released_image, released_chart)

    def results():
        return site.kube(f"-n {site.namespace} logs deployment/requests").splitlines()

    def running_images():
        pods = site.kube.get(f"-n {site.namespace} pods -l app.kubernetes.io/instance=brevet")["items"]
        return {container["image"] for pod in pods for container in pod["spec"]["containers"]}

    projected = until("the Secret is filled", lambda: site.projected("deployer"))
    old_token, revoked = site.token(), site.token()
    site.revoke(revoked)
    for pod in site.servers():
        until("the revocation has arrived", lambda: not site.accepts(revoked, pod=pod))
    until("the gate's Service answers", lambda: site.through_gate(old_token, "/api") == 200)
    start_requests(site, revoked)
    until("the requests have begun", lambda: len(results()) >= 20)
    assert running_images() == {released_image}

    site.install(values)
    until("the last old pod has ended", lambda: running_images() == {new_image})
    so_far = len(results())
    until("the new pods have had requests", lambda: len(results()) >= so_far + 20)

    assert [line for line in results() if not line.startswith("ok ")] == []
    print(f"{len(results())} requests, and none failed")
    assert site.accepts(old_token) and site.accepts(projected)
    site.revoke(projected)
    until("the new projector replaces a revoked token", lambda: site.projected("deployer") not in ("", projected))
