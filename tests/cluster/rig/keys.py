"""Certificates, seal keys, and a stand-in for the company IdP."""

import base64
import json
import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .kube import Json
from .shell import Word, run

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "30"]


@dataclass(frozen=True)
class Pair:
    cert: Path
    key: Path

    @staticmethod
    def at(stem: Path) -> "Pair":
        return Pair(stem.with_name(f"{stem.name}.crt"), stem.with_name(f"{stem.name}.key"))

    @staticmethod
    def new_ca(stem: Path) -> "Pair":
        return Pair.at(stem)._make(f"/CN={stem.name}", "-addext", "keyUsage=critical,keyCertSign")

    def issue(self, stem: Path, *names: str, subject: str = "") -> "Pair":
        """A certificate from this CA, for names such as `DNS:example.test` and `IP:192.0.2.1`."""
        flags: list[Word] = ["-CA", self.cert, "-CAkey", self.key, "-addext", "basicConstraints=critical,CA:FALSE"]
        if names:
            flags += ["-addext", f"subjectAltName={','.join(names)}"]
        return Pair.at(stem)._make(subject or f"/CN={stem.name}", *flags)

    def as_secret(self, ca: "Pair") -> dict[str, str]:
        return {"tls.crt": self.cert.read_text(), "tls.key": self.key.read_text(), "ca.crt": ca.cert.read_text()}

    def as_user(self) -> Json:
        files = {"client-certificate-data": self.cert, "client-key-data": self.key}
        return {field: base64.b64encode(file.read_bytes()).decode() for field, file in files.items()}

    def _make(self, subject: str, *flags: Word) -> "Pair":
        run("openssl", "req", "-x509", *NEW_KEY, "-subj", subject, "-keyout", self.key, "-out", self.cert, *flags)
        return self


class Idp:
    """Signs company JWTs for the trust `corp`, with the key in a folder. It makes the key if there is none."""

    TRUST = {"name": "corp", "issuer": "https://idp.example.test", "audiences": ["brevet"], "jwksFile": "corp.jwks"}

    def __init__(self, folder: Path) -> None:
        self.key = folder / "idp.key"
        if not self.key.exists():
            run("openssl", "genrsa", "-out", self.key, "2048")

    def files(self) -> dict[str, str]:
        """The chart's `files` for that trust."""
        modulus = bytes.fromhex(run("openssl", "rsa", "-in", self.key, "-noout", "-modulus").partition("=")[2])
        return {"corp.jwks": json.dumps({"keys": [{"kty": "RSA", "kid": "1", "n": _encode(modulus), "e": "AQAB"}]})}

    def jwt(self, subject: str, *groups: str) -> str:
        now = int(time.time())
        claims = {"iss": self.TRUST["issuer"], "aud": "brevet", "sub": subject, "groups": groups}
        parts = [{"alg": "RS256", "kid": "1"}, claims | {"iat": now, "exp": now + 30 * 86400}]
        message = ".".join(_encode(json.dumps(part).encode()) for part in parts)
        signature = run("openssl", "dgst", "-sha256", "-hex", "-sign", self.key, stdin=message).split()[-1]
        return f"{message}.{_encode(bytes.fromhex(signature))}"


def seal_key() -> str:
    return base64.b64encode(secrets.token_bytes(32)).decode() + "\n"


def unverified(token: str) -> dict[str, Any]:
    """A JWT's header and claims, together."""
    header, claims = (json.loads(base64.urlsafe_b64decode(part + "==")) for part in token.split(".")[:2])
    return header | claims


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
