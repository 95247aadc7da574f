//! Has the released binary fill a store with one of everything that it can keep.

use base64::prelude::*;
use serde_json::{Value, json};

use super::{
    clock::Clock,
    record::{self, Exchange, Record, Review},
};
use crate::{
    harness::{Brevet, Idp, claims_of, header_of, now, process::Signal, until},
    release::{Build, admin},
    server::revocations_of_groups,
};

/// Leaves the server stopped.
pub async fn fill(database: &str) -> Record {
    let record = Record {
        seal_key: BASE64_STANDARD.encode("a seal key that protects nothing"),
        config: config(),
        ..Record::default()
    };
    let server = record.setup(&Idp::start().await, database).run_by(Build::Released.program()).start().await;
    let mut writer = Writer { server, clock: Clock::starting_at(now()), record };
    writer.keys().await;
    writer.single_tokens().await;
    writer.groups_of_tokens().await;
    writer.blocks().await;
    writer.audiences().await;
    writer.single_use().await;

    let Writer { mut server, clock, mut record } = writer;
    // The release must pass the checks that later builds are held to. This also gives the audiences their owners.
    record.check_reviews(&server).await;
    record.check_exchanges(&server, clock).await;
    (record.listings, record.written_at) = (record::listings(&server, clock).await, now());
    server.process.signal(Signal::TERM);
    assert!(server.process.exit().await.success());
    record
}

fn config() -> Value {
    let trust = |name: &str, single_use: bool| {
        json!({
            "name": name, "issuer": name, "audiences": ["brevet"], "jwksFile": "jwks.json",
            "clockSkew": "0s", "singleUse": single_use,
        })
    };
    json!({
        "issuer": "https://sts.example.com",
        "trust": [trust("corp", false), trust("once", true)],
        "rules": [
            {"name": "admins", "trust": "corp", "targets": ["brevet/admin"], "when": "claims.sub == 'operator'"},
            {"name": "rsa", "trust": "corp", "targets": ["*/rsa"], "when": true, "ttl": "12h", "algorithm": "RS256"},
            {"name": "teams", "trust": "corp", "targets": ["*/*"], "when": true, "ttl": "12h"},
            {"name": "once", "trust": "once", "targets": ["*/*"], "when": true},
        ],
        "clusters": [{"name": "karmada", "accepts": ["*/*"]}, {"name": "second", "accepts": ["*/*"]}],
    })
}

struct Writer {
    server: Brevet,
    clock: Clock,
    record: Record,
}

impl Writer {
    async fn keys(&mut self) {
        for secret in ["deployer", "rsa"] {
            let token = self.token("ci", &format!("keys/{secret}")).await;
            self.works(&format!("signed by a retired key, for keys/{secret}"), token).await;
        }
        self.admin("POST", "/keys/rotate", None).await;
        let doomed = self.token("ci", "keys/deployer").await;
        let entry = self.revoke(json!({"key": header_of(&doomed)["kid"]})).await;
        self.is_dead("its key is revoked", doomed, &entry);
        for secret in ["deployer", "rsa"] {
            let token = self.token("ci", &format!("keys/{secret}")).await;
            self.works(&format!("signed by a current key, for keys/{secret}"), token).await;
        }
    }

    async fn single_tokens(&mut self) {
        let (by_id, by_holder) = (self.token("ci", "one/deployer").await, self.token("ci", "one/deployer").await);
        let reason = "text stays text: '); DROP TABLE revocations; -- \\ \"é\"";
        let entry = self.revoke(json!({"tokenId": claims_of(&by_id)["jti"], "reason": reason})).await;
        self.is_dead("its id is revoked", by_id, &entry);
        self.server.revoke_held(&by_holder).await.expect(200);
        let entry = self.newest_entry().await;
        self.is_dead("its holder revoked it", by_holder, &entry);
    }

    async fn groups_of_tokens(&mut self) {
        for (body, hit, spared) in revocations_of_groups() {
            let (dead, alive) = (self.token(hit.0, hit.1).await, self.token(spared.0, spared.1).await);
            let entry = self.revoke(body.clone()).await;
            self.is_dead(&format!("killed by {body}"), dead, &entry);
            self.works(&format!("spared by {body}"), alive).await;
            self.cutoff(&entry).await;
            self.works(&format!("issued after {body}"), self.token(hit.0, hit.1).await).await;
        }
    }

    async fn blocks(&mut self) {
        let cases = [
            (json!({"trust": "corp", "subject": "blocked"}), "blocked", "h/deployer", false),
            (json!({"username": "corp:w"}), "w", "h/deployer", false),
            (json!({"target": "i/deployer"}), "ci", "i/deployer", false),
            (json!({"namespace": "j"}), "ci", "j/deployer", false),
            (json!({"namespace": "k", "cluster": "second"}), "ci", "k/deployer@second", false),
            (json!({"target": "l/deployer"}), "ci", "l/deployer", true),
            (json!({"trust": "corp", "subject": "lifted"}), "lifted", "m/deployer", true),
        ];
        for (mut body, subject, target, is_lifted) in cases {
            body["block"] = true.into();
            let (old, claims) = (self.token(subject, target).await, json!({"sub": subject}));
            let entry = self.revoke(body.clone()).await;
            self.is_dead(&format!("issued before {body}"), old, &entry);
            if is_lifted {
                self.admin("DELETE", &format!("/revocations/{}?reason=fixed", entry["id"]), None).await;
                self.cutoff(&entry).await;
                self.works(&format!("issued after the lift of {body}"), self.token(subject, target).await).await;
                self.exchange(&format!("{body} is lifted"), claims, target, None);
            } else {
                self.exchange(&format!("{body} is in force"), claims, target, Some(&entry["id"].to_string()));
            }
        }
        self.exchange("a block at another cluster", json!({}), "k/deployer@karmada", None);
    }

    async fn audiences(&mut self) {
        const TAKEN: Option<&str> = Some("belongs to another target");
        self.token("ci", "team/a-cache").await;
        // The refusal comes first, or the owner's exchange would claim an audience that had been lost.
        self.exchange("another target used the audience first", json!({}), "team-a/cache", TAKEN);
        self.exchange("the audience's first user", json!({}), "team/a-cache", None);

        let squatter = self.token("ci", "team/a-db").await;
        self.server.setup.config["rules"][2]["targets"] = json!(["*/*", "team-a/db"]);
        self.server.restart().await;
        let entry = self.newest_entry().await;
        self.is_dead("its audience was taken over", squatter, &entry);
        // From here on only the store says who the owner is.
        self.server.setup.config["rules"] = self.record.config["rules"].clone();
        self.server.restart().await;
        self.exchange("the audience was taken over", json!({}), "team/a-db", TAKEN);
        self.exchange("the target that took the audience over", json!({}), "team-a/db", None);
    }

    async fn single_use(&mut self) {
        // Without a `jti`, a JWT is known by its content, so every time in it is fixed.
        let (iat, exp) = (now(), now() + 100 * 365 * 86400);
        for claims in
            [json!({"iss": "once", "jti": "spent", "exp": exp}), json!({"iss": "once", "iat": iat, "exp": exp})]
        {
            record::exchange(&self.server, self.clock, &claims, "n/deployer").await.expect(200);
            self.exchange("a single-use JWT that is spent", claims, "n/deployer", Some("singleUse"));
        }
    }

    /// If the entry has a cutoff, records both sides of it and waits until it has passed.
    async fn cutoff(&mut self, entry: &Value) {
        let Some(fresh_from) = entry["freshFrom"].as_str() else { return };
        let iat = fresh_from.parse::<jiff::Timestamp>().unwrap().as_second();
        let claims = |iat: i64| json!({"sub": entry["subject"], "iat": iat});
        self.exchange("the last second before a cutoff", claims(iat - 1), "a/deployer", Some(fresh_from));
        self.exchange("the first second after a cutoff", claims(iat), "a/deployer", None);
        until("the cutoff to pass", async || self.clock.now() >= iat).await;
    }

    async fn works(&mut self, about: &str, token: String) {
        let cluster = cluster_of(&token);
        let user = Some(self.server.review(&cluster, &token).await.expect(200)["status"]["user"].take());
        self.record.reviews.push(Review { about: about.to_owned(), cluster, token, user, revocation: None });
    }

    fn is_dead(&mut self, about: &str, token: String, entry: &Value) {
        let (cluster, revocation) = (cluster_of(&token), Some(entry["id"].as_i64().unwrap()));
        self.record.reviews.push(Review { about: about.to_owned(), cluster, token, user: None, revocation });
    }

    fn exchange(&mut self, about: &str, claims: Value, target: &str, refused_with: Option<&str>) {
        let (about, target, refused_with) = (about.to_owned(), target.to_owned(), refused_with.map(str::to_owned));
        self.record.exchanges.push(Exchange { about, claims, target, refused_with });
    }

    async fn token(&self, subject: &str, target: &str) -> String {
        record::token(&self.server, self.clock, subject, target).await
    }

    async fn revoke(&self, body: Value) -> Value {
        self.admin("POST", "/revocations", Some(body)).await
    }

    async fn newest_entry(&self) -> Value {
        self.admin("GET", "/revocations?limit=1", None).await["items"][0].take()
    }

    async fn admin(&self, method: &str, route: &str, body: Option<Value>) -> Value {
        let answer = admin(&self.server, &self.token("operator", "brevet/admin").await, method, route, body).await;
        assert!(answer.status < 300, "{}", answer.text);
        answer.json
    }
}

fn cluster_of(token: &str) -> String {
    claims_of(token)["brevet"]["cluster"].as_str().unwrap().to_owned()
}
