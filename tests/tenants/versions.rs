//! Tokens that this replica would not accept, and another might.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::prelude::*;
use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};

use super::{connections, member, setup};
use crate::harness::{
    Answer, Brevet, Idp, Link, Postgres, Relay, brevet::token_review, claims_of, header_of, idp::encode, until,
};

type Change = fn(&mut Value);

async fn database(server: &Brevet) -> SqliteConnection {
    SqliteConnection::connect(&format!("sqlite:{}", server.setup.folder.path("brevet.db"))).await.unwrap()
}

/// Opens a signing key with the seal key, as a newer replica would.
async fn signing_key(server: &Brevet, id: &str) -> EcdsaKeyPair {
    let open = |key: &[u8], context: &str, mut sealed: Vec<u8>| {
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).unwrap());
        let nonce = Nonce::try_assume_unique_for_key(&sealed[1..13]).unwrap();
        key.open_in_place(nonce, Aad::from(context), &mut sealed[13..]).unwrap().to_vec()
    };
    let query = sqlx::query_as("SELECT d.ciphertext, s.ciphertext FROM data_keys d, signing_keys s WHERE kid = $1");
    let (data_key, key) = query.bind(id).fetch_one(&mut database(server).await).await.unwrap();
    let seal = BASE64_STANDARD.decode(server.setup.folder.read("seal.key").trim()).unwrap();
    let pkcs8 = open(&open(&seal, "brevet/signing-keys", data_key), &format!("brevet/signing-key/{id}"), key);
    EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &pkcs8).unwrap()
}

fn header(kid: &str) -> String {
    format!(r#"{{"alg":"ES256","typ":"JWT","kid":"{kid}"}}"#)
}

#[tokio::test]
async fn a_token_of_a_newer_version_is_never_called_dead_and_can_be_revoked() {
    let idp = Idp::start().await;
    let server = setup(&idp).start().await;
    let admin = server.admin_token(&idp).await;
    let kid = header_of(&admin)["kid"].as_str().unwrap().to_owned();
    let key = signing_key(&server, &kid).await;
    let sign = |header: &str, claims: &Value| {
        let signed = format!("{}.{}", encode(header), encode(claims.to_string()));
        format!("{signed}.{}", encode(key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    };
    let other_header = json!({"alg": "ES256", "typ": "at+jwt", "kid": kid}).to_string();
    let changes: [(&str, Change); 3] = [
        (&header(&kid), |claims| claims["brevet"]["v"] = 2.into()),
        (&header(&kid), |claims| (claims["brevet"], claims["aud"]) = (json!({"v": 2}), json!(["a-db"]))),
        (&other_header, |_| {}),
    ];
    for (header, change) in changes {
        let known = server.token(&member(&idp, "ci", "a"), "a/db").await;
        let mut claims = claims_of(&known);
        change(&mut claims);
        let newer = sign(header, &claims);
        server.review("karmada", &newer).await.says(503, "a newer Brevet");
        let introspect = server.post("/introspect").bearer_auth(&admin).form(&[("token", &newer)]);
        Answer::to(introspect).await.says(503, "a newer Brevet");
        Answer::to(server.post("/admin/v1/keys/rotate").bearer_auth(&newer)).await.says(503, "a newer Brevet");

        // The two share their id, so the token that this replica can read shows whether that was revoked.
        let forged = format!("{}.{}", newer.rsplit_once('.').unwrap().0, encode([1; 64]));
        server.revoke_held(&forged).await.expect(200);
        assert!(!server.accepts("karmada", &forged).await && server.accepts("karmada", &known).await);
        server.revoke_held(&newer).await.expect(200);
        assert!(!server.accepts("karmada", &known).await);
    }
    server.revoke_held(&sign(&header(&kid), &json!({"brevet": {"v": 3}}))).await.says(503, "a newer Brevet");
}

#[tokio::test]
async fn a_token_whose_key_only_a_newer_replica_can_use_is_not_reported_revoked() {
    let idp = Idp::start().await;
    let server = setup(&idp).start().await;
    let claims = claims_of(&server.token(&member(&idp, "ci", "a"), "a/db").await);
    let token = |kid: &str| format!("{}.{}.{}", encode(header(kid)), encode(claims.to_string()), encode([1; 64]));
    let sql =
        "INSERT INTO signing_keys VALUES ('newer', 'ML-DSA-65', x'00', x'02', unixepoch(), unixepoch(), NULL, 900);
        UPDATE keys_version SET version = version + 1";
    sqlx::raw_sql(sql).execute(&mut database(&server).await).await.unwrap();
    server.revoke_held(&token("newer")).await.says(503, "a newer Brevet");
    server.revoke_held(&token("never-ours")).await.expect(200);
}

#[tokio::test]
async fn a_replica_with_another_issuer_revokes_a_token_of_the_same_database() {
    let idp = Idp::start().await;
    let setup = setup(&idp);
    let database = format!("sqlite:{}", setup.folder.path("brevet.db"));
    let server = setup.set("database", database).start().await;
    let renamed = server.setup.replica().set("issuer", "https://renamed.example.com").start().await;
    let token = server.token(&member(&idp, "ci", "a"), "a/db").await;
    assert!(!renamed.accepts("karmada", &token).await);
    renamed.revoke_held(&token).await.expect(200);
    assert_eq!(renamed.metric(r#"brevet_revocations_total{kind="token"}"#).await, 1.0);
    until("the token to die", async || !server.accepts("karmada", &token).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn one_address_gets_only_its_share_of_the_reviews_that_wait_for_a_key() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let relay = Relay::start(postgres.port).await;
    let setup = setup(&idp).set("database", Postgres::url_at(relay.port)).set("trustedProxies", json!(["127.0.0.1"]));
    let server = setup.start().await;
    let claims = claims_of(&server.token(&member(&idp, "ci", "a"), "a/db").await);
    let review = token_review(&format!("{}.{}.{}", encode(header("new")), encode(claims.to_string()), encode([1; 64])));
    let clients = connections(&server, 8).await;
    let ask = |n: usize, address: &str| {
        let request = clients[n % 8].post(format!("{}/clusters/karmada/tokenreview", server.url));
        Answer::to(request.header("x-forwarded-for", address).json(&review))
    };

    // While the database is silent, the reviews that got a place wait, and the others are answered at once.
    relay.set(Link::Frozen);
    let mut flood: FuturesUnordered<_> = (0..400).map(|n| ask(n, "192.0.2.1")).collect();
    for _ in 0..100 {
        flood.next().await.unwrap().expect(503);
    }
    // So a neighbour that got a place is answered after the whole flood, and one that got none before the end of it.
    let mut neighbour = std::pin::pin!(ask(0, "192.0.2.2"));
    while flood.len() > 100 {
        tokio::select! {
            _ = flood.next() => {}
            answer = &mut neighbour => panic!("the neighbour got no place: {}", answer.text),
        }
    }
}
