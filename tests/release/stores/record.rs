//! What a release said about the store that it wrote, and how a build is asked the same questions.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::clock::Clock;
use crate::{
    harness::{Answer, Brevet, Idp, Setup, assert_contains, claims_of, idp},
    release::admin,
};

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub written_at: i64,
    /// Made for these tests. It protects nothing else.
    pub seal_key: String,
    /// The keys of the config that do not depend on the machine.
    pub config: Value,
    pub listings: Value,
    pub reviews: Vec<Review>,
    pub exchanges: Vec<Exchange>,
}

#[derive(Deserialize, Serialize)]
pub struct Review {
    pub about: String,
    pub cluster: String,
    pub token: String,
    /// The user of a token that works.
    pub user: Option<Value>,
    /// The id of the revocation that kills it.
    pub revocation: Option<i64>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exchange {
    pub about: String,
    pub claims: Value,
    pub target: String,
    /// Words of the refusal, or none if a token is issued.
    pub refused_with: Option<String>,
}

impl Record {
    pub fn setup(&self, idp: &Idp, database: &str) -> Setup {
        let setup = Setup::new(idp).set("database", database);
        setup.folder.write("seal.key", &self.seal_key);
        setup.folder.write("jwks.json", json!({"keys": [idp::rsa_jwk("rsa")]}).to_string());
        self.config.as_object().unwrap().iter().fold(setup, |setup, (key, value)| setup.set(key, value.clone()))
    }

    pub async fn check_reviews(&self, server: &Brevet) {
        for Review { about, cluster, token, user, revocation } in &self.reviews {
            let status = server.review(cluster, token).await.expect(200)["status"].take();
            assert_eq!(status["authenticated"], revocation.is_none(), "{about}: {status}");
            if let Some(user) = user {
                // The state has gained a last field, which the release's reader passes over.
                let (mut user, rule) = (user.clone(), claims_of(token)["brevet"]["rule"].take());
                let state = &mut user["extra"]["brevet.dev/state"][0];
                *state = format!("{}:{}", state.as_str().unwrap(), rule.as_str().unwrap()).into();
                assert_includes(&status["user"], &user, about);
            }
            if let Some(id) = revocation {
                assert_contains(status["error"].as_str().unwrap(), &id.to_string());
            }
        }
    }

    pub async fn check_exchanges(&self, server: &Brevet, clock: Clock) {
        for Exchange { about, claims, target, refused_with } in &self.exchanges {
            let answer = exchange(server, clock, claims, target).await;
            assert_eq!(answer.status, if refused_with.is_some() { 400 } else { 200 }, "{about}: {}", answer.text);
            if let Some(words) = refused_with {
                assert_contains(&answer.text, words);
            }
        }
    }
}

/// Exchanges a new company JWT, which has these claims besides the usual ones.
pub async fn exchange(server: &Brevet, clock: Clock, claims: &Value, target: &str) -> Answer {
    let mut all = json!({"iss": "corp", "sub": "ci", "aud": "brevet", "iat": clock.now(), "exp": clock.now() + 86400});
    all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
    server.exchange(&idp::sign(&json!({"alg": "RS256", "kid": "rsa"}), &all), target).await
}

pub async fn token(server: &Brevet, clock: Clock, subject: &str, target: &str) -> String {
    let answer = exchange(server, clock, &json!({"sub": subject}), target).await;
    answer.expect(200)["access_token"].as_str().unwrap().to_owned()
}

/// All that a server lists.
pub async fn listings(server: &Brevet, clock: Clock) -> Value {
    let token = token(server, clock, "operator", "brevet/admin").await;
    let list = async |route: &str| admin(server, &token, "GET", route, None).await.expect(200)["items"].take();
    json!({
        "revocations": list("/revocations").await,
        "blocks": list("/revocations?blocks=true").await,
        "keys": list("/keys").await,
        "audiences": list("/audiences").await,
        "jwks": server.get("/jwks").await.expect(200)["keys"],
    })
}

/// Equal, except that objects may have gained fields.
#[track_caller]
pub fn assert_includes(actual: &Value, recorded: &Value, place: &str) {
    match (actual, recorded) {
        (Value::Object(actual), Value::Object(recorded)) => {
            for (key, value) in recorded {
                let found = actual.get(key).unwrap_or_else(|| panic!("{place}.{key} is gone"));
                assert_includes(found, value, &format!("{place}.{key}"));
            }
        }
        (Value::Array(actual), Value::Array(recorded)) if actual.len() == recorded.len() => {
            for (index, (found, value)) in actual.iter().zip(recorded).enumerate() {
                assert_includes(found, value, &format!("{place}[{index}]"));
            }
        }
        _ => assert!(actual == recorded, "{place} is\n{actual}\nand the release gave\n{recorded}"),
    }
}
