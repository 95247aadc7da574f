"""A namespace for one release of the chart on Postgres, with a pod from which to call it.

Every request starts in that pod, since the machine that runs the tests may have no route to the cluster's Services.
"""

import json
from pathlib import Path

from . import images
from .chart import CHART, helm_upgrade, merged
from .keys import Idp, Pair, seal_key
from .kube import RESTRICTED, Json, Kube, deployment, restarts
from .postgres import Postgres
from .shell import TOOLS, run

CURL = ["curl", "--silent", "--show-error", "--max-time", "60", "--cacert", "/etc/client/ca.crt"]
GRANT = (
    "grant_type=urn:ietf:params:oauth:grant-type:token-exchange&subject_token_type=urn:ietf:params:oauth:token-type:jwt"
)


class Site:
    def __init__(self, kube: Kube, namespace: str, folder: Path) -> None:
        self.kube, self.namespace, self.folder = kube, namespace, folder
        self.ca, self.idp = Pair.new_ca(folder / "ca"), Idp(folder)
        self.server = f"https://brevet.{namespace}.svc"
        self.gate = f"https://brevet-gate.{namespace}.svc"
        self.target = f"{namespace}/deployer"

    def prepare(self) -> None:
        """Makes Postgres, the chart's Secrets and the client's pod. The namespace's tokens may read its ConfigMaps."""
        kube, namespace = self.kube, self.namespace
        kube(f"label namespace {namespace} pod-security.kubernetes.io/enforce=restricted")
        kube(f"-n {namespace} create role reader --verb get,list --resource configmaps")
        kube(f"-n {namespace} create rolebinding reader --role reader --group brevet:namespace:{namespace}")
        kube.put_secret(namespace, "client", {"ca.crt": self.ca.cert.read_text(), "jwt": self.idp.jwt("ci", "team")})
        client = {
            "name": "client",
            "image": images.load("curl", {"/usr/local/bin/curl": TOOLS / "node/usr/bin/curl"}, user="65532:65532"),
            "command": ["sleep", "infinity"],
            "securityContext": RESTRICTED,
            "volumeMounts": [{"name": "client", "mountPath": "/etc/client"}],
        }
        volume = {"name": "client", "secret": {"secretName": "client"}}
        kube.apply(deployment("client", namespace, {"containers": [client], "volumes": [volume]}))
        postgres = Postgres(kube, namespace)
        postgres.start()
        kube.put_secret(namespace, "brevet-database", {"url": postgres.url()})
        kube.put_secret(namespace, "brevet-seal", {"seal.key": seal_key()})

    def put_certificate(self, service: str) -> Pair:
        """Puts a new certificate for this Service into the Secret `<service>-tls`."""
        pair = self.ca.issue(self.folder / service, f"DNS:{service}.{self.namespace}.svc", "DNS:localhost")
        self.kube.put_secret(self.namespace, f"{service}-tls", pair.as_secret(self.ca))
        return pair

    def install(self, values: Json, image: str | None = None, chart: Path = CHART) -> None:
        """Installs or upgrades the release, and waits for its pods."""
        rules = [
            {"name": "team", "trust": "corp", "targets": [self.target], "when": '"team" in claims.groups'},
            {"name": "admins", "trust": "corp", "targets": ["brevet/admin"], "when": '"platform" in claims.groups'},
        ]
        base = {
            "database": {"existingSecret": "brevet-database"},
            "seal": {"existingSecret": "brevet-seal"},
            "tls": {"existingSecret": "brevet-tls"},
            "files": self.idp.files(),
            "config": {"trust": [Idp.TRUST], "rules": rules, "clusters": [{"name": "host", "accepts": ["*/*"]}]},
        }
        helm_upgrade(self.kube, self.namespace, merged(base, values), image or images.brevet(), chart)
        self.kube.rolled_out(self.namespace)

    def with_projector_and_gate(self) -> Json:
        """Values that add both. The projector signs in with its pod's service-account token, as in the trial."""
        issuer = json.loads(self.kube("get --raw /.well-known/openid-configuration"))["issuer"]
        account = "/var/run/secrets/kubernetes.io/serviceaccount"
        trust = {"name": "host", "issuer": issuer, "audiences": ["brevet"], "caFile": f"{account}/ca.crt"}
        trust |= {"jwksUri": "https://kubernetes.default.svc/openid/v1/jwks", "bearerFile": f"{account}/token"}
        subject = f"system:serviceaccount:{self.namespace}:brevet-projector"
        rule = {
            "name": "projected",
            "trust": "host",
            "targets": [f"{self.namespace}/*"],
            "when": f'claims.sub == "{subject}"',
        }
        return {
            "server": {"mountServiceAccountToken": True},
            "config": {"trust": [trust], "rules": [rule]},
            "projector": {"enabled": True, "namespaces": [self.namespace]},
            "gate": {"enabled": True, "cluster": "host", "tls": {"existingSecret": "brevet-gate-tls"}},
        }

    def uninstall(self) -> None:
        run("helm", "uninstall", "brevet", "--namespace", self.namespace, "--ignore-not-found")

    def servers(self) -> list[Json]:
        return self.kube.pods(self.namespace, "brevet")

    def restarts(self) -> dict[str, int]:
        return restarts(self.servers())

    def in_pod(self, pod: Json, *command: str, stdin: str = "") -> str:
        return self.kube(f"-n {self.namespace} exec -i {pod['metadata']['name']} -c server --", *command, stdin=stdin)

    def in_client(self, *command: str, stdin: str = "") -> str:
        return self.kube(f"-n {self.namespace} exec -i deployment/client --", *command, stdin=stdin)

    def curl(self, url: str, *flags: str, pod: Json | None = None, stdin: str = "") -> str:
        """Calls a Service, or one pod behind it. The certificate is checked against the Service's name either way."""
        route = []
        if pod:
            address = pod["status"]["podIP"]
            route = ["--connect-to", f"::[{address}]:8443" if ":" in address else f"::{address}:8443"]
        return self.in_client(*CURL, *route, *flags, url, stdin=stdin)

    def exchange(self, target: str, *groups: str, pod: Json | None = None) -> Json:
        form = f"{GRANT}&audience={target}&subject_token={self.idp.jwt('ci', *groups)}"
        return json.loads(self.curl(f"{self.server}/token", "--data", "@-", pod=pod, stdin=form))

    def token(self, pod: Json | None = None) -> str:
        answer = self.exchange(self.target, "team", pod=pod)
        assert "access_token" in answer, answer
        return answer["access_token"]

    def accepts(self, token: str, pod: Json | None = None) -> bool:
        review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}})
        answer = self.curl(f"{self.server}/clusters/host/tokenreview", "--fail", "--json", "@-", pod=pod, stdin=review)
        return json.loads(answer)["status"].get("authenticated", False)

    def revoke(self, token: str, pod: Json | None = None) -> None:
        self.curl(f"{self.server}/revoke", "--fail", "--data", "@-", pod=pod, stdin=f"token={token}")

    def through_gate(self, token: str, path: str, pod: Json | None = None) -> int:
        flags = ["--header", "@-", "--output", "/dev/null", "--write-out", "%{http_code}"]
        return int(self.curl(self.gate + path, *flags, pod=pod, stdin=f"Authorization: Bearer {token}"))

    def served_certificate(self, pod: Json) -> str:
        """The certificate that a server's pod presents, in PEM."""
        chain = self.curl(f"{self.server}/jwks", "--output", "/dev/null", "--write-out", "%{certs}", pod=pod)
        begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----\n"
        return chain[chain.index(begin) : chain.index(end) + len(end)]

    def projected(self, name: str) -> str:
        """The token in a Secret, which is made and labelled for the projector if need be. Empty until it is filled."""
        secret = {"name": name, "namespace": self.namespace, "labels": {"brevet.dev/token": "true"}}
        self.kube.apply({"apiVersion": "v1", "kind": "Secret", "metadata": secret})
        return self.kube.secret(self.namespace, name).get("token", "")
