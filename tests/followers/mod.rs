//! Followers, their feed, and riding out an outage.

mod agreeing;
mod blocks;
mod feed;
mod outages;
mod roster;

use serde_json::{Value, json};

use crate::harness::{Brevet, Idp, Output, brevet, claims_of, run, until};

const TARGET: &str = "team-a/deployer";

/// Gives the subject `node` a token for the feed of `karmada`.
fn follow_rule() -> Value {
    json!({"name": "followers", "trust": "corp", "targets": ["brevet/follow@karmada"], "when": "claims.sub == 'node'"})
}

/// A follower's yes or no, and `None` if it cannot tell.
async fn verdict(follower: &Brevet, cluster: &str, token: &str) -> Option<bool> {
    let answer = follower.review(cluster, token).await;
    (answer.status != 503).then(|| answer.expect(200)["status"]["authenticated"] == true)
}

/// Waits until the follower has all that the server has now, by revoking one more token.
async fn catch_up(follower: &Brevet, server: &Brevet, idp: &Idp) {
    let token = server.token(&idp.jwt(json!({"sub": "marker", "groups": ["marker"]})), "marker/deployer").await;
    let entry = server.revoke(&server.admin_token(idp).await, json!({"tokenId": claims_of(&token)["jti"]})).await;
    let id = entry["id"].to_string();
    until("the follower", async || follower.review("karmada", &token).await.text.contains(&id)).await;
}

/// Writes the config as it now is, and waits until it is in force.
async fn reload(server: &Brevet) {
    let before = server.process.audit("config.loaded").len();
    server.setup.save();
    until("the reload", async || server.process.audit("config.loaded").len() > before).await;
}

async fn as_admin(server: &Brevet, idp: &Idp, words: &[&str]) -> Output {
    let jwt = idp.jwt(json!({"sub": "operator", "groups": ["platform"]}));
    let flags = ["--server", &server.url, "--ca-file", &server.ca_file(), "--from-env", "JWT"];
    run(brevet().args(words).args(flags).env("JWT", jwt)).await
}
