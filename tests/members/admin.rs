//! `/admin/v1/members`.

use serde_json::json;

use super::{AGENT_TARGET, PROJECTOR, admin_get, fleet, push, write_pull};
use crate::harness::{Idp, Setup, assert_contains, eventually, members::ISSUER, until};

#[tokio::test]
async fn an_administrator_and_nobody_else_pages_through_the_members() {
    let idp = Idp::start().await;
    let mut setup = fleet(&idp).set("members", json!([{"name": "c", "mode": "push"}]));
    setup.config["clusters"][0]["agentsViaGate"] = true.into();
    let mut karmada = setup.config["karmada"].clone();
    karmada["agentsViaGate"] = true.into();
    setup.folder.write("members/z.yaml", push("a"));
    write_pull(&setup.folder, "b", 7);
    let server = setup.start().await;
    let (admin, folder) = (server.admin_token(&idp).await, &server.setup.folder);

    let a = json!({
        "name": "a", "mode": "push", "controlPlane": "karmada", "file": folder.path("members/z.yaml"),
        "trust": "corp", "subject": "projector", "usernames": ["karmada:a", "karmada:a-impersonator"],
        "targets": ["karmada-cluster/a@a", "karmada-cluster/a-impersonator@a"],
    });
    let mut b = json!({
        "name": "b", "mode": "pull", "controlPlane": "karmada", "file": folder.path("members/b.yaml"),
        "trust": "b", "subject": PROJECTOR, "usernames": ["system:karmada:agent:b"], "targets": [AGENT_TARGET],
        "issuer": ISSUER, "keys": {"source": "file", "ids": ["key-7-0"], "error": null}, "agentsViaGate": true,
    });
    assert_eq!(
        admin_get(&server, &admin, "members?limit=2").await.expect(200),
        json!({"items": [a, b], "next": "b", "karmada": karmada, "configError": null})
    );
    let last = admin_get(&server, &admin, "members?limit=1&cursor=b").await.expect(200);
    assert!(last["items"][0]["file"] == folder.path("brevet.yaml") && last["next"].is_null(), "{last}");
    b["configError"] = json!(null);
    assert_eq!(admin_get(&server, &admin, "members/b").await.expect(200), b);
    admin_get(&server, &admin, "members?limit=0").await.expect(400);
    server.process.audited("admin.read", |line| line["what"] == "members").await;

    let tenant = server.token(&idp.jwt(json!({})), "team-a/deployer").await;
    for path in ["members", "members/b", "members/missing"] {
        assert!(admin_get(&server, &tenant, path).await.expect(403).get("configError").is_none());
        admin_get(&server, "nonsense", path).await.expect(401);
    }
}

#[tokio::test]
async fn every_answer_says_why_the_latest_change_was_refused_until_one_is_taken() {
    let idp = Idp::start().await;
    let setup = fleet(&idp);
    setup.folder.write("members/a.yaml", push("a"));
    let server = setup.start().await;
    let admin = server.admin_token(&idp).await;
    let missing = admin_get(&server, &admin, "members/b").await.says(404, "the config has no member 'b'");
    assert_eq!(missing.get("configError"), Some(&json!(null)));

    server.setup.folder.write("members/b.yaml", "members: [{name: b, mode: pull}]");
    server.process.audited("config.refused", |_| true).await;
    for (path, status) in [("members", 200), ("members/a", 200), ("members/b", 404)] {
        let answer = admin_get(&server, &admin, path).await.expect(status);
        assert_contains(answer["configError"].as_str().unwrap(), "members/b.yaml': line 1: member 'b': ");
    }
    server.setup.folder.write("members/b.yaml", push("b"));
    until("the member", async || admin_get(&server, &admin, "members/b").await.status == 200).await;
    assert!(admin_get(&server, &admin, "members").await.expect(200)["configError"].is_null());
}

#[tokio::test]
async fn asking_for_a_member_with_no_keys_fetches_them_or_says_why_not() {
    let (idp, issuer) = (Idp::start().await, Idp::start().await);
    issuer.set_down(true);
    let server = fleet(&idp).set("members", json!([{"name": "a", "mode": "pull", "issuer": issuer.url}])).start().await;
    let admin = server.admin_token(&idp).await;
    let keys = async || admin_get(&server, &admin, "members/a").await.expect(200)["keys"].take();
    let failed =
        eventually("a failed fetch", async || Some(keys().await).filter(|keys| keys["error"].is_string())).await;
    assert_contains(failed["error"].as_str().unwrap(), "503");
    assert_eq!(failed["ids"], json!([]));

    issuer.set_down(false);
    until("its keys", async || keys().await == json!({"source": "discovery", "ids": ["rsa"], "error": null})).await;
    server.token(&issuer.jwt(json!({"sub": PROJECTOR})), AGENT_TARGET).await;
}

#[tokio::test]
async fn a_config_without_a_fleet_has_no_members() {
    let idp = Idp::start().await;
    let server = Setup::new(&idp).start().await;
    let list = admin_get(&server, &server.admin_token(&idp).await, "members").await.expect(200);
    assert_eq!(list, json!({"items": [], "karmada": null, "configError": null}));
}
