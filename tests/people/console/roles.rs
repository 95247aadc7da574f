//! Each role has its own rights in the console, and no others.

use serde_json::json;

use super::{jti, with_console};
use crate::{
    harness::{Answer, assert_contains},
    people::{browser::Browser, rig::Company},
};

#[tokio::test]
#[ignore = "needs oidc-provider and Chromium: tests/run"]
async fn a_tenant_sees_and_revokes_only_its_own_and_an_auditor_changes_nothing() {
    let (company, browser) = tokio::join!(Company::start(with_console), Browser::start());
    let (server, idp) = (&company.brevet, &company.idp);
    let own = server.token(&idp.jwt(json!({})), "team-a/deployer").await;
    let theirs = server.token(&idp.jwt(json!({"sub": "neighbour", "groups": ["team-b"]})), "team-b/deployer").await;
    let admin = server.admin_token(idp).await;
    let mut blocks = Vec::new();
    for target in ["team-a/locked", "team-b/locked"] {
        let block = server.revoke(&admin, json!({"target": target, "block": true, "reason": "for admins only"})).await;
        blocks.push(block["id"].to_string());
    }

    company.has_recorded(&[&own, &theirs]).await;
    browser.enter_as(server, "tess", "/tokens?state=all").await;
    assert_contains(&browser.main().await, "corp:ci");
    for page in ["/", "/tokens?state=all", "/revocations", "/revoke?target=team-a/deploer", "/tokens?cluster=karmada"] {
        browser.go(server, page).await;
        let shown = browser.main().await;
        for secret in ["team-b", "neighbour", "operator", "for admins only", &idp.url] {
            assert!(!shown.contains(secret), "{page} shows {secret}:\n{shown}");
        }
    }
    browser.go(server, "/").await;
    assert_contains(&browser.main().await, "1 token in all");
    browser.fill("#q", &jti(&theirs)).await;
    browser.click("Search").await;
    assert_contains(&browser.main().await, "No such token is recorded");

    let tess = browser.by_hand(server).await;
    for page in
        ["/clusters", "/cluster?name=karmada", "/explain", "/tokens?namespace=team-b", "/revoke?namespace=team-b"]
    {
        assert_eq!(tess.get(page).await.status, 403, "{page}");
    }
    let question = [("trust", "corp"), ("target", "team-b/deployer"), ("claims", "{sub: x}")];
    tess.post("/explain", &question).await.expect(403);
    let (their_id, reason) = (jti(&theirs), ("reason", "test"));
    for (fields, status) in [
        (&[("tokenId", their_id.as_str()), reason][..], 404),
        (&[("target", "team-b/deployer"), reason], 403),
        (&[("username", "corp:neighbour"), reason], 403),
        (&[("trust", "corp"), ("subject", "neighbour"), reason], 403),
        (&[("cluster", "karmada"), reason], 403),
    ] {
        assert_eq!(tess.post("/revoke", fields).await.status, status, "{fields:?}");
    }
    tess.post("/lift", &[("id", &blocks[0]), reason]).await.expect(403);
    tess.post("/lift", &[("id", &blocks[1]), reason]).await.expect(404);
    browser.go(server, &format!("/token?id={}", jti(&own))).await;
    browser.click("Revoke this token").await;
    browser.fill("#reason", "ours").await;
    browser.click("Revoke now").await;
    assert!(!server.accepts("karmada", &own).await);

    browser.enter_as(server, "audrey", &format!("/token?id={their_id}")).await;
    browser.click("Preview revoking its subject").await;
    assert_contains(&browser.main().await, "1 live token would die");
    assert_eq!(browser.count("main form").await, 0);
    let audrey = browser.by_hand(server).await;
    audrey.get("/revocations").await.says(200, "for admins only");
    audrey.post("/revoke", &[("tokenId", &their_id), reason]).await.says(403, "brevet/auditor");
    audrey.post("/lift", &[("id", &blocks[1]), reason]).await.says(403, "brevet/auditor");
    assert!(server.accepts("karmada", &theirs).await);
    let log = Answer::to(server.http.get(format!("{}/admin/v1/revocations", server.url)).bearer_auth(&admin));
    assert_eq!(log.await.expect(200)["items"].as_array().unwrap().len(), 3);

    browser.enter_as(server, "nobody", "/").await;
    assert_contains(&browser.main().await, "no rule gives you brevet/admin");
    assert!(browser.session().await.is_none());
}
