//! `sslmode` and the files that go with it. The certificates are made by `openssl`, as users make them.

use super::{Rig, Verdict::*};
use crate::harness::pki::Leaf;

const START: &str = "host=localhost hostaddr=127.0.0.1 port=PORT user=brevet dbname=postgres ";

/// `ca NAME` makes a self-signed certificate. `leaf NAME CN CA [EXTENSION]` makes one that a CA signs, which OpenSSL
/// before 3.2 makes as X.509 version 1 if there is no extension.
const TOOLS: &str = r#"
umask 077
new="-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
ca() { openssl req -x509 $new -days 9 -subj "/CN=$1" -keyout $1.key -out $1.crt; }
leaf() {
  openssl req -new $new -subj "/CN=$2" -keyout $1.key -out $1.csr
  printf '%b\n' "$4" >$1.ext
  openssl x509 -req -sha384 -in $1.csr -days 9 -CA $3.crt -CAkey $3.key -CAcreateserial ${4:+-extfile $1.ext} -out $1.crt
}
"#;

impl Rig {
    async fn make(&self, script: &str) {
        self.shell(&format!("{TOOLS}{script}")).await;
    }

    async fn serve(&self, name: &str) {
        let [cert_pem, key_pem] = ["crt", "key"].map(|ending| self.home.read(&format!("{name}.{ending}")));
        self.postgres.serve_tls(&Leaf { cert_pem, key_pem }).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and openssl: tests/run"]
async fn each_sslmode_checks_at_least_what_psql_checks() {
    let rig = Rig::start().await;
    rig.make("ca ca; ca wrong; leaf server db ca subjectAltName=DNS:localhost,DNS:*.db.test").await;
    rig.serve("server").await;
    const UNTRUSTED: &str = "is not from a trusted CA";
    let cases = [
        ("", BothConnect),
        ("sslmode=disable sslrootcert=~/wrong.crt", BothConnect),
        ("sslmode=require", BothConnect),
        ("sslmode=require sslrootcert=~/ca.crt host=other.test", BothConnect),
        ("sslmode=require sslrootcert=~/wrong.crt", BothRefuse(UNTRUSTED)),
        ("sslmode=verify-ca sslrootcert=~/ca.crt host=other.test", BothConnect),
        ("sslmode=verify-ca sslrootcert=~/wrong.crt", BothRefuse(UNTRUSTED)),
        ("sslmode=verify-full sslrootcert=~/ca.crt host=A.db.test sslsni=0", BothConnect),
        ("sslmode=verify-full sslrootcert=~/ca.crt host=a.b.db.test", BothRefuse("not for 'a.b.db.test'")),
        ("sslmode=verify-full sslrootcert=~/ca.crt host=db", BothRefuse("not for 'db'")),
        ("sslmode=verify-full sslrootcert=~/ca.crt host=127.0.0.1", BothRefuse("not for '127.0.0.1'")),
        ("sslmode=verify-full sslrootcert=~/ca.key", BothRefuse("but a private key")),
        ("sslmode=verify-full", BothRefuse(UNTRUSTED)),
        ("sslrootcert=system", BothRefuse(UNTRUSTED)),
        ("sslrootcert=system sslmode=require", BothRefuse("needs sslmode=verify-full")),
        ("sslmode=prefer sslrootcert=~/wrong.crt", OnlyPsqlConnects(UNTRUSTED)),
        ("sslmode=require sslrootcert=~/missing.crt", OnlyPsqlConnects("sslrootcert: cannot read")),
        ("sslmode=require ssl_max_protocol_version=TLSv1.2", BothConnect),
        ("sslmode=require sslnegotiation=direct", BothConnect),
        ("sslnegotiation=direct", BothRefuse("needs sslmode=require")),
        ("ssl-mode=verify-full ssl-ca=~/ca.crt", OnlyBrevetConnects),
    ];
    rig.compare(START, &cases).await;

    for (rest, verdict) in [
        ("sslrootcert=system", BothConnect),
        ("sslmode=verify-full sslrootcert=~/wrong.crt", BothRefuse(UNTRUSTED)),
        ("sslmode=verify-full", OnlyBrevetConnects),
        ("sslmode=verify-ca host=other.test", BothRefuse("not for 'other.test'")),
    ] {
        rig.compare_with(&format!("{START}{rest}"), &[("SSL_CERT_FILE", "~/ca.crt")], verdict).await;
    }
    let inline = [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", &rig.home.read("ca.crt"))];
    rig.compare_with(START, &inline, OnlyBrevetConnects).await;
    rig.shell("mkdir .postgresql; cp wrong.crt .postgresql/root.crt").await;
    rig.compare(START, &[("sslmode=require", BothRefuse(UNTRUSTED))]).await;

    rig.shell("rm -r .postgresql").await;
    rig.postgres.configure("ssl_max_protocol_version", "TLSv1.2").await;
    let newest = "ssl_min_protocol_version=TLSv1.3 sslmode=";
    rig.compare(&format!("{START}{newest}"), &[("require", BothRefuse("TLS handshake")), ("prefer", BothConnect)])
        .await;
}

#[tokio::test]
#[ignore = "needs Postgres and openssl: tests/run"]
async fn the_certificates_of_postgress_manual_work() {
    let rig = Rig::start().await;
    rig.postgres.sql("CREATE ROLE scram SUPERUSER LOGIN PASSWORD 'hunter2'").await;
    rig.postgres.admit("host all brevet all trust\nhost all all all scram-sha-256\n").await;
    rig.make(
        "openssl req -new -x509 -days 9 -nodes -text -out own.crt -keyout own.key -subj /CN=localhost
        ca ca; leaf plain localhost ca; leaf address 127.0.0.1 ca subjectAltName=DNS:db.test
        leaf middle middle ca basicConstraints=CA:TRUE; leaf chained localhost middle; cat middle.crt >>chained.crt
        leaf narrow narrow ca 'basicConstraints=CA:TRUE\\nnameConstraints=permitted;DNS:team.test'
        leaf outside db.other.test narrow; cat narrow.crt >>outside.crt",
    )
    .await;
    for (served, rest, verdict) in [
        ("own", "sslrootcert=~/own.crt", BothConnect),
        ("own", "sslrootcert=~/own.crt host=other.test", BothRefuse("is for 'localhost'")),
        ("own", "sslrootcert=~/ca.crt", BothRefuse("self-signed")),
        ("plain", "sslrootcert=~/ca.crt", BothConnect),
        ("plain", "sslmode=require", BothConnect),
        ("address", "sslrootcert=~/ca.crt host=127.0.0.1", BothConnect),
        ("chained", "sslrootcert=~/ca.crt", BothConnect),
        ("outside", "sslrootcert=~/ca.crt host=db.other.test", BothRefuse("not for 'db.other.test'")),
    ] {
        rig.serve(served).await;
        let start = format!("{START}user=scram password=hunter2 channel_binding=require sslmode=verify-full ");
        rig.compare(&start, &[(rest, verdict)]).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and openssl: tests/run"]
async fn a_revoked_certificate_is_refused() {
    let rig = Rig::start().await;
    rig.make(
        "ca ca; ca other; leaf server localhost ca
        printf '[ca]\\ndefault_ca=d\\n[d]\\ndatabase=index\\ndefault_md=sha256\\ndefault_crl_days=9\\n' >ca.cnf; touch index
        as() { name=$1; shift; openssl ca -config ca.cnf -cert $name.crt -keyfile $name.key \"$@\"; }
        as ca -gencrl -out clean.crl; as other -gencrl -out other.crl
        as ca -gencrl -crl_lastupdate 20200101000000Z -crl_nextupdate 20200102000000Z -out old.crl
        as ca -revoke server.crt; mkdir lists; as ca -gencrl -out lists/revoked.crl; openssl rehash lists",
    )
    .await;
    rig.serve("server").await;
    let cases = [
        ("sslcrl=~/clean.crl", BothConnect),
        ("sslcrl=~/lists/revoked.crl", BothRefuse("is revoked")),
        ("sslcrldir=~/lists", BothRefuse("is revoked")),
        ("sslcrl=~/old.crl", BothRefuse("no current list")),
        ("sslcrl=~/other.crl", BothRefuse("no current list")),
        ("sslcrl=~/missing.crl", OnlyPsqlConnects("sslcrl: cannot read")),
        ("sslcrl=~/lists/revoked.crl sslrootcert=''", OnlyPsqlConnects("without a CA")),
    ];
    rig.compare(&format!("{START}sslmode=require sslrootcert=~/ca.crt "), &cases).await;
}

#[tokio::test]
#[ignore = "needs Postgres and openssl: tests/run"]
async fn a_client_certificate_works_with_its_key_in_any_plain_form() {
    let rig = Rig::start().await;
    rig.make(
        "ca ca; ca other; leaf server localhost ca; leaf client holder ca; leaf stranger holder other
        openssl ec -in client.key -out sec1.key; cat client.crt client.key >both.pem; cp client.key open.key
        openssl pkcs8 -topk8 -nocrypt -in client.key -outform der -out client.pk8; chmod 644 open.key ca.crt
        openssl pkey -in client.key -aes256 -passout pass:hunter2 -out locked.key",
    )
    .await;
    rig.serve("server").await;
    let required = "sslcert=~/client.crt sslkey=~/client.key sslcertmode=require";
    rig.compare(START, &[(required, BothRefuse("no client certificate was used"))]).await;
    rig.postgres.sql("CREATE ROLE holder SUPERUSER LOGIN").await;
    rig.postgres.configure("ssl_ca_file", &rig.home.path("ca.crt")).await;
    rig.postgres.admit("host all brevet all trust\nhostssl all holder all cert\n").await;
    let cases = [
        (required, BothConnect),
        ("sslcert=~/client.crt sslkey=~/sec1.key", BothConnect),
        ("sslcert=~/client.crt sslkey=~/client.pk8", BothConnect),
        ("sslcert=~/both.pem sslkey=~/both.pem", BothConnect),
        // Kubernetes mounts a Secret so.
        ("sslcert=~/client.crt sslkey=~/open.key", OnlyBrevetConnects),
        ("sslcert=~/client.crt sslkey=~/locked.key sslpassword=hunter2", OnlyPsqlConnects("openssl pkey")),
        ("sslcert=~/client.crt sslkey=~/server.key", BothRefuse("for another key")),
        ("sslcert=~/client.crt", BothRefuse("name it in sslkey")),
        ("sslcert=~/stranger.crt sslkey=~/stranger.key ssl_max_protocol_version=TLSv1.2", BothRefuse("TLS with the")),
        ("sslcert=~/client.crt sslkey=~/client.key sslcertmode=disable", BothRefuse("valid client certificate")),
    ];
    let start = format!("{START}user=holder sslmode=require ");
    rig.compare(&start, &cases).await;
    rig.shell("mkdir .postgresql; cp client.crt .postgresql/postgresql.crt; cp client.key .postgresql/postgresql.key")
        .await;
    rig.compare(&start, &[("", BothConnect)]).await;
}
