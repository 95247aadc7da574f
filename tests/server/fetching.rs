//! Fetched keys: what strangers and broken issuers can cause, and when a key stops working.

use std::time::Instant;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{TARGET, start};
use crate::harness::{
    Brevet, Idp, Setup, claims_of,
    idp::{rsa_jwk, sign, sign_with},
    members::{self, ISSUER, Members},
    until,
};

/// A JWT that anybody can write.
fn forged(issuer: &str, subject: usize) -> String {
    let claims = json!({"iss": issuer, "sub": subject.to_string()});
    sign_with(&json!({"alg": "EdDSA", "kid": "unknown"}), &claims, |_| vec![0; 64])
}

async fn start_fleet(count: usize, with_rule: usize) -> (Members, Idp, Brevet) {
    let members = Members::start(count).await;
    let (idp, brevet) = start(|setup| members.trusted_by(setup).with("rules", Members::rule(with_rule))).await;
    until("all keys", async || members::with_keys(&brevet.get("/metrics").await.text) == count).await;
    (members, idp, brevet)
}

#[tokio::test]
async fn many_trusts_start_with_few_threads_and_a_stranger_causes_few_fetches() {
    let (members, _idp, brevet) = start_fleet(500, 0).await;
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(members.most_fetches_at_once() <= 48, "{} fetches at once", members.most_fetches_at_once());
    assert!(brevet.process.threads() <= cores + 16, "{} threads", brevet.process.threads());
    assert!(brevet.process.stderr().matches("fetched the issuer's keys").count() < 200);

    let started = Instant::now();
    for subject in 0..50 {
        brevet.exchange(&forged(ISSUER, subject), TARGET).await.says(400, "no EdDSA signing key");
    }
    let (caused, rounds) = (members.fetches() - 500, 2 + started.elapsed().as_secs() as usize / 3);
    assert!((1..=8 * rounds).contains(&caused), "{caused} fetches");
}

#[tokio::test]
async fn a_known_callers_new_key_works_at_once_among_many_trusts() {
    let (members, _idp, brevet) = start_fleet(500, 400).await;
    brevet.token(&members.jwt(400), TARGET).await;
    members.rotate(400);
    brevet.exchange(&forged(ISSUER, 0), TARGET).await.expect(400);
    assert_eq!(claims_of(&brevet.token(&members.jwt(400), TARGET).await)["brevet"]["trust"], "member-400");
    assert!(members.fetches() < 550, "{} fetches", members.fetches());
}

#[tokio::test]
async fn a_new_callers_new_key_is_found_as_the_trusts_take_turns() {
    let (members, _idp, brevet) = start_fleet(24, 20).await;
    members.rotate(20);
    until("its turn", async || brevet.exchange(&members.jwt(20), TARGET).await.status == 200).await;
}

#[tokio::test]
async fn an_issuer_that_hangs_holds_up_no_other_and_leaves_the_places_free() {
    let members = Members::start(200).await;
    members.hang(0..200);
    let idp = Idp::start().await;
    let mut setup = members.trusted_by(Setup::new(&idp).set("maxInFlight", 64));
    // The healthy trust is the last to be started.
    setup.config["trust"].as_array_mut().unwrap().rotate_left(1);
    let brevet = setup.start().await;
    brevet.process.logged("fetched the issuer's keys").await;
    assert!(members.fetches() < 200, "it waited for {} hanging fetches", members.fetches());

    // An exchange that waits for one of these fetches does so for the full five seconds.
    let has_waited = async || {
        let started = Instant::now();
        let answer = brevet.exchange(&forged(ISSUER, 0), TARGET).await.says(503, "cannot be fetched");
        assert!(!answer.to_string().contains("127.0.0.1"), "{answer}");
        started.elapsed().as_secs() >= 5
    };
    let waited = join_all((0..24).map(|_| has_waited())).await.into_iter().filter(|has_waited| *has_waited).count();
    assert!(waited <= 8, "{waited} exchanges waited");
    idp.publish("/jwks", &json!({"keys": [rsa_jwk("new")]}));
    brevet.token(&sign(&json!({"alg": "RS256", "kid": "new"}), &idp.claims(json!({}))), TARGET).await;
}

#[tokio::test]
async fn a_key_stops_working_once_its_issuer_publishes_no_usable_key() {
    for keys in [json!([]), json!([{"kty": "AKP", "kid": "future"}])] {
        let (idp, brevet) = start(|setup| setup).await;
        let jwt = idp.jwt(json!({}));
        brevet.token(&jwt, TARGET).await;
        idp.publish("/jwks", &json!({ "keys": keys }));
        until("a fetch", async || {
            brevet.exchange(&forged(&idp.url, 0), TARGET).await;
            brevet.metric(r#"brevet_issuer_up{trust="corp"}"#).await == 0.0
        })
        .await;
        brevet.exchange(&jwt, TARGET).await.says(400, "no RS256 signing key");
        brevet.process.logged("no usable signing key").await;

        idp.publish("/jwks", &json!({"keys": [rsa_jwk("rsa")]}));
        until("the key to be back", async || brevet.exchange(&jwt, TARGET).await.status == 200).await;
    }
}

#[tokio::test]
async fn an_emptied_jwks_file_withdraws_its_keys() {
    let (idp, brevet) = start(|mut setup| {
        setup.folder.write("keys.json", json!({"keys": [rsa_jwk("rsa")]}).to_string());
        setup.config["trust"][0]["jwksFile"] = "keys.json".into();
        setup
    })
    .await;
    brevet.token(&idp.jwt(json!({})), TARGET).await;
    brevet.setup.folder.write("keys.json", r#"{"keys": []}"#);
    until("the reload", async || brevet.process.stdout().matches("\"config.").count() > 1).await;
    until("the refusal", async || brevet.exchange(&idp.jwt(json!({})), TARGET).await.status == 400).await;
}

#[tokio::test]
async fn keys_older_than_max_key_age_are_not_used() {
    let (idp, brevet) = start(|mut setup| {
        setup.config["trust"][0]["maxKeyAge"] = "2s".into();
        setup
    })
    .await;
    let jwt = idp.jwt(json!({}));
    until("regular fetches", async || idp.requests_for("/jwks") >= 5).await;
    until("a token", async || brevet.exchange(&jwt, TARGET).await.status == 200).await;
    idp.set_down(true);
    until("the keys to be too old", async || brevet.exchange(&jwt, TARGET).await.status != 200).await;
    brevet.exchange(&jwt, TARGET).await.says(503, "older than maxKeyAge");
    idp.set_down(false);
    until("fresh keys", async || brevet.exchange(&jwt, TARGET).await.status == 200).await;
}

#[tokio::test]
async fn a_trust_keeps_no_more_keys_than_its_share_of_memory() {
    let idp = Idp::start().await;
    let padded = |number: usize| rsa_jwk(&format!("{number:0>4000}"));
    let keys = [rsa_jwk("first")].into_iter().chain((0..235).map(padded)).chain([rsa_jwk("last")]);
    idp.publish("/jwks", &json!({"keys": Value::from_iter(keys)}));
    let brevet = Setup::new(&idp).start().await;
    let with_key = |kid: &str| sign(&json!({"alg": "RS256", "kid": kid}), &idp.claims(json!({})));
    until("the keys", async || brevet.exchange(&with_key("first"), TARGET).await.status == 200).await;
    brevet.exchange(&with_key("last"), TARGET).await.says(400, "no RS256 signing key");
    brevet.process.logged("past the limit for one trust's keys").await;
}

#[tokio::test]
async fn jwts_that_wait_for_a_fetch_do_not_keep_their_parsed_claims() {
    let (members, idp) = (Members::start(200).await, Idp::start().await);
    members.hang(0..200);
    let brevet = members.trusted_by(Setup::new(&idp)).start().await;
    // 23 KB of text, and 2 MB once parsed.
    let claims = json!({"iss": ISSUER, "sub": "nobody", "padding": vec![json!({"": 0}); 3300]});
    let jwt = sign_with(&json!({"alg": "EdDSA", "kid": "unknown"}), &claims, |_| vec![0; 64]);
    let before = brevet.process.memory_mib("VmHWM");
    join_all((0..100).map(async |_| brevet.exchange(&jwt, TARGET).await.says(503, "cannot be fetched"))).await;
    let growth = brevet.process.memory_mib("VmHWM") - before;
    assert!(growth < 64.0, "{growth} MiB");
}
