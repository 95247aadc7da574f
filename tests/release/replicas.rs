//! A rolling upgrade, and a rollback: a released replica and a current one on one Postgres.

use serde_json::{Value, json};

use super::{Build, admin};
use crate::harness::{Answer, Brevet, Idp, Postgres, Setup, claims_of, eventually, header_of, idp, until};

#[tokio::test]
#[ignore = "needs Postgres and the released binary: tests/run"]
async fn a_current_replica_joins_a_released_one() {
    serve_together(Build::Released, Build::Current).await;
}

#[tokio::test]
#[ignore = "needs Postgres and the released binary: tests/run"]
async fn a_released_replica_joins_a_current_one() {
    serve_together(Build::Current, Build::Released).await;
}

/// `first` sets the database up.
async fn serve_together(first: Build, second: Build) {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let when = "target.namespace in claims.groups";
    let setup = Setup::new(&idp);
    let jwks = setup.folder.write("jwks", json!({"keys": [idp::rsa_jwk("rsa")]}).to_string());
    let setup = setup
        .set("database", postgres.url())
        .set("clusters", json!([{"name": "karmada", "accepts": ["*/*"], "authorizes": true}]))
        .with(
            "trust",
            json!({"name": "once", "issuer": "once", "audiences": ["brevet"], "jwksFile": jwks, "singleUse": true}),
        )
        .with("rules", json!({"name": "once", "trust": "once", "targets": ["*/deployer"], "when": when}))
        .with(
            "rules",
            json!({"name": "rsa", "trust": "corp", "targets": ["*/rsa"], "when": when, "algorithm": "RS256"}),
        )
        .with("rules", json!({"name": "others", "trust": "corp", "targets": ["*/*"], "when": when}));
    let replica = setup.replica().run_by(second.program());
    let servers = [setup.run_by(first.program()).start().await, replica.start().await];

    for (writer, reader, name) in [(&servers[0], &servers[1], "first"), (&servers[1], &servers[0], "second")] {
        println!("the {name} of {first:?} and {second:?} writes, and the other reads");
        let pair = Pair { idp: &idp, writer, reader, name };
        pair.tokens_cross().await;
        pair.revocations_cross().await;
        pair.blocks_and_lifts_cross().await;
        pair.audiences_and_spent_jwts_cross().await;
        pair.keys_cross().await;
    }
}

/// What `writer` does must hold at `reader`.
struct Pair<'a> {
    idp: &'a Idp,
    writer: &'a Brevet,
    reader: &'a Brevet,
    /// Starts every subject and namespace, so that the two directions do not meet.
    name: &'a str,
}

impl Pair<'_> {
    async fn tokens_cross(&self) {
        for secret in ["deployer", "rsa"] {
            let token = self.token(self.writer, "tokens", secret).await;
            assert!(self.reader.accepts("karmada", &token).await, "{}", claims_of(&token));
            // An apiserver may ask one replica who the user is, and another what that user may do.
            let user = self.writer.review("karmada", &token).await.expect(200)["status"]["user"].take();
            let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
                "user": user["username"], "groups": user["groups"], "extra": user["extra"],
                "resourceAttributes": {"verb": "list", "resource": "pods"},
            }});
            let ask =
                async || Answer::to(self.reader.post("/clusters/karmada/subjectaccessreview").json(&review)).await;
            let status = ask().await.expect(200)["status"].take();
            assert_ne!(status["denied"], true, "{status}");

            self.writer.revoke_held(&token).await.expect(200);
            self.dies(&token).await;
            assert_eq!(ask().await.expect(200)["status"]["denied"], true);
        }
    }

    async fn revocations_cross(&self) {
        let bystander = self.token(self.reader, "bystander", "deployer").await;
        for kind in ["tokenId", "subject", "username", "target", "namespace"] {
            let case = kind.to_lowercase();
            let token = self.token(self.reader, &case, "deployer").await;
            assert!(self.reader.accepts("karmada", &token).await);
            let (claims, name) = (claims_of(&token), format!("{}-{case}", self.name));
            self.revoke(match kind {
                "tokenId" => json!({"tokenId": claims["jti"]}),
                "subject" => json!({"trust": "corp", "subject": name}),
                "username" => json!({"username": claims["sub"]}),
                "target" => json!({"target": format!("{name}/deployer"), "cluster": "karmada"}),
                _ => json!({"namespace": name}),
            })
            .await;
            self.dies(&token).await;
        }
        let subject = format!("{}-subject", self.name);
        let stolen = self.idp.jwt(json!({"sub": subject, "groups": [subject], "iat": 1}));
        self.reader.exchange(&stolen, &format!("{subject}/deployer")).await.says(400, "revoked");
        assert!(self.reader.accepts("karmada", &bystander).await);
        // The reader's stamp must count as later than the writer's entry.
        assert!(self.writer.accepts("karmada", &self.token(self.reader, "namespace", "deployer").await).await);
    }

    async fn blocks_and_lifts_cross(&self) {
        for lifter in [self.writer, self.reader] {
            let old = self.token(self.reader, "blocked", "deployer").await;
            let block = self.revoke(json!({"namespace": format!("{}-blocked", self.name), "block": true})).await;
            self.dies(&old).await;
            self.exchange(self.reader, "blocked", "deployer").await.says(400, &block["id"].to_string());

            let route = format!("/revocations/{}", block["id"]);
            admin(lifter, &lifter.admin_token(self.idp).await, "DELETE", &route, None).await.expect(200);
            for server in [self.writer, self.reader] {
                until("the lift", async || self.exchange(server, "blocked", "deployer").await.status == 200).await;
                assert!(!server.accepts("karmada", &old).await);
            }
        }
    }

    async fn audiences_and_spent_jwts_cross(&self) {
        self.token(self.writer, "team-a", "db").await;
        assert_eq!(self.exchange(self.reader, "team", "a-db").await.expect(400)["error"], "invalid_target");

        let jwt = self.idp.jwt(json!({"iss": "once"}));
        self.writer.token(&jwt, "team-a/deployer").await;
        self.reader.exchange(&jwt, "team-a/deployer").await.says(400, "singleUse");
    }

    async fn keys_cross(&self) {
        let kid = |token: &str| header_of(token)["kid"].take();
        let before = self.token(self.reader, "keys", "deployer").await;
        // Twice, so that the signing key is one that the writer made and the reader must unseal.
        for _ in 0..2 {
            let (token, body) = (self.writer.admin_token(self.idp).await, json!({"algorithm": "ES256"}));
            admin(self.writer, &token, "POST", "/keys/rotate", Some(body)).await.expect(200);
        }
        let current = kid(&self.token(self.writer, "keys", "deployer").await);
        let after = eventually("the reader to sign with the new key", async || {
            Some(self.token(self.reader, "keys", "deployer").await).filter(|token| kid(token) == current)
        })
        .await;
        assert_ne!(kid(&before), current);
        for server in [self.writer, self.reader] {
            assert!(server.accepts("karmada", &before).await && server.accepts("karmada", &after).await);
        }

        self.revoke(json!({"key": current})).await;
        self.dies(&after).await;
        let is_published = async || self.reader.get("/jwks").await.text.contains(current.as_str().unwrap());
        until("the revoked key to leave the JWKS", async || !is_published().await).await;
        assert!(self.writer.accepts("karmada", &self.token(self.reader, "keys", "deployer").await).await);
    }

    async fn exchange(&self, server: &Brevet, case: &str, secret: &str) -> Answer {
        let name = format!("{}-{case}", self.name);
        server.exchange(&self.idp.jwt(json!({"sub": name, "groups": [name]})), &format!("{name}/{secret}")).await
    }

    async fn token(&self, server: &Brevet, case: &str, secret: &str) -> String {
        self.exchange(server, case, secret).await.expect(200)["access_token"].as_str().unwrap().to_owned()
    }

    async fn revoke(&self, body: Value) -> Value {
        self.writer.revoke(&self.writer.admin_token(self.idp).await, body).await
    }

    async fn dies(&self, token: &str) {
        let what = format!("the reader to refuse {}", claims_of(token));
        until(&what, async || !self.reader.accepts("karmada", token).await).await;
    }
}
