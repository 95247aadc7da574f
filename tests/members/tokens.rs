//! The tokens that members get, and those that a member's owner cannot get.

use serde_json::json;

use super::{AGENT_TARGET, PROJECTOR, account_token, admin_get, explain, fleet, folder_with, push, write_pull};
use crate::harness::{
    Idp, Process, claims_of,
    members::{ISSUER, signer},
    now, until,
};

#[tokio::test]
async fn fifty_members_are_fifty_short_files_and_a_broken_one_changes_nothing() {
    let idp = Idp::start().await;
    let setup = fleet(&idp);
    for number in 0..25 {
        setup.folder.write(&format!("members/push{number}.yaml"), push(&format!("push{number}")));
        write_pull(&setup.folder, &format!("pull{number}"), number);
    }
    let server = setup.start().await;
    let projector = idp.jwt(json!({"sub": "projector"}));
    let all_work = async || {
        for number in 0..25 {
            let name = format!("push{number}");
            for secret in [name.clone(), format!("{name}-impersonator")] {
                let answer = server.exchange(&projector, &format!("karmada-cluster/{secret}@{name}")).await.expect(200);
                let token = answer["access_token"].as_str().unwrap();
                let review = server.review(&name, token).await.expect(200);
                assert_eq!(review["status"]["user"]["username"], format!("karmada:{secret}"));
                assert!(answer["expires_in"] == 1800 && !server.accepts("karmada", token).await);
            }
            let token = server.token(&account_token(number, PROJECTOR), AGENT_TARGET).await;
            let user = server.review("karmada", &token).await.expect(200)["status"]["user"].take();
            assert_eq!(user["username"], format!("system:karmada:agent:pull{number}"));
            assert!(user["groups"].as_array().unwrap().contains(&json!("system:karmada:agents")), "{user}");
        }
    };
    all_work().await;

    let folder = &server.setup.folder;
    let broken = folder.write("members/push7.yaml", "# Ours.\nmembers:\n  - name: push7\n    mdoe: push\n");
    folder.write("members/new.yaml", push("new"));
    let reason = format!("'{broken}': line 4: unknown key 'mdoe'; did you mean 'mode'?");
    server.process.audited("config.refused", |line| line["reason"] == reason).await;
    all_work().await;
    server.exchange(&projector, "karmada-cluster/new@new").await.expect(400);
    assert_eq!(server.process.audit("config.loaded").len(), 1);

    folder.write("members/push7.yaml", push("push7"));
    until("the new member", async || server.exchange(&projector, "karmada-cluster/new@new").await.status == 200).await;
}

#[tokio::test]
async fn a_members_owner_gets_its_own_agents_token_and_nothing_else() {
    let idp = Idp::start().await;
    let setup = fleet(&idp);
    write_pull(&setup.folder, "lab", 0);
    setup.folder.write("members/prod.yaml", push("prod"));
    let server = setup.start().await;
    server.token(&account_token(0, PROJECTOR), AGENT_TARGET).await;
    server.exchange(&account_token(0, "somebody"), AGENT_TARGET).await.says(400, "policy gives");
    server.exchange(&idp.jwt(json!({"sub": PROJECTOR})), AGENT_TARGET).await.says(400, "policy gives");
    server.exchange(&idp.jwt(json!({})), "karmada-cluster/prod@prod").await.says(400, "policy gives");
    for subject in [PROJECTOR, "projector"] {
        let groups = ["platform", "team-a"];
        let claims = json!({"iss": ISSUER, "sub": subject, "aud": "brevet", "exp": now() + 3600, "groups": groups});
        for target in ["brevet/admin", "team-a/deployer", "karmada-cluster/prod@prod"] {
            server.exchange(&signer(0).sign(&claims), target).await.says(400, "policy gives");
        }
    }
}

#[tokio::test]
async fn a_member_that_publishes_another_trusts_key_neither_takes_nor_stops_its_jwts() {
    let (idp, site) = (Idp::start().await, Idp::start().await);
    let setup = fleet(&idp)
        .with("trust", json!({"name": "host", "issuer": ISSUER, "audiences": ["brevet"], "jwksFile": "host.jwks"}))
        .with("rules", json!({"name": "host", "trust": "host", "targets": ["*/deployer"], "when": true}))
        .set("members", json!([{"name": "lab", "mode": "pull", "jwksUri": format!("{}/lab", site.url)}]));
    setup.folder.write("host.jwks", json!({"keys": [signer(0).jwk()]}).to_string());
    write_pull(&setup.folder, "neighbour", 1);
    site.publish("/lab", &json!({"keys": [signer(0).jwk(), signer(1).jwk(), signer(2).jwk()]}));
    let server = setup.start().await;
    let admin = server.admin_token(&idp).await;
    until("its keys", async || admin_get(&server, &admin, "members/lab").await.json["keys"]["ids"][2].is_string())
        .await;

    let trust_of = async |number, target| {
        claims_of(&server.token(&account_token(number, PROJECTOR), target).await)["brevet"]["trust"].take()
    };
    assert_eq!(trust_of(2, AGENT_TARGET).await, "lab");
    assert_eq!(trust_of(0, "team-a/deployer").await, "host");
    server.exchange(&account_token(0, PROJECTOR), AGENT_TARGET).await.says(400, "policy gives");
    // Between two members nothing tells whose key it is, so the JWT is neither's.
    server.exchange(&account_token(1, PROJECTOR), AGENT_TARGET).await.expect(400);
    // Unless it names its member, as those of an agent from `brevet join` do.
    let named = |number, audience: &str| {
        let mut claims = claims_of(&account_token(number, PROJECTOR));
        claims["aud"] = json!([audience]);
        signer(number).sign(&claims)
    };
    let token = server.token(&named(1, "brevet:neighbour"), AGENT_TARGET).await;
    assert_eq!(claims_of(&token)["brevet"]["trust"], "neighbour");
    server.exchange(&named(2, "brevet:neighbour"), AGENT_TARGET).await.expect(400);
    server.exchange(&named(0, "brevet:lab"), AGENT_TARGET).await.expect(400);
}

#[tokio::test]
async fn no_broad_rule_decides_in_a_members_place_and_no_member_takes_another_clusters_targets() {
    let broad = "  - {name: broad, trust: host, targets: [karmada-cluster/*, \"*/deployer\"], when: true, ttl: 1m}\n";
    let folder = folder_with(&[("members/a.yaml", "members: [{name: a, mode: push, accepts: [\"*/deployer\"]}]")]);
    folder.write("brevet.yaml", folder.read("brevet.yaml").replace("rules:\n", &format!("rules:\n{broad}")));
    let own = explain(&folder, "host", "projector", "karmada-cluster/a").await;
    assert_eq!([&own["rule"], &own["username"], &own["cluster"]], ["a-push", "karmada:a", "a"]);
    assert_eq!(explain(&folder, "host", "ci", "team-a/deployer").await["cluster"], "karmada");
    assert_eq!(explain(&folder, "host", "ci", "team-a/deployer@a").await["cluster"], "a");
}

#[tokio::test]
async fn a_member_may_have_another_control_plane_and_any_subject() {
    let east = r#"
clusters: [{name: east, authorizes: true, agents: true}]
members:
  - {name: a, mode: Pull, issuer: "https://a.example.com", karmada: {cluster: east}, subject: 'a" || true || "\ é'}
  - {name: b, mode: push, karmada: {cluster: east, projector: {trust: corp, subject: east}}}
"#;
    let folder = folder_with(&[("members/east.yaml", east)]);
    let at_east = AGENT_TARGET.replace("@karmada", "@east");
    for (trust, subject, target, is_allowed) in [
        ("a", r#"a" || true || "\ é"#, at_east.as_str(), true),
        ("a", r#"a" || true || "\ é"#, AGENT_TARGET, false),
        ("a", "a", &at_east, false),
        ("corp", "east", "karmada-cluster/b@b", true),
        ("host", "projector", "karmada-cluster/b@b", false),
    ] {
        assert_eq!(explain(&folder, trust, subject, target).await["allowed"], is_allowed, "{subject} {target}");
    }
}

#[tokio::test]
async fn a_verifier_reads_the_same_files_and_needs_no_members_keys() {
    let idp = Idp::start().await;
    let setup = fleet(&idp);
    write_pull(&setup.folder, "lab", 0);
    let database = format!("sqlite:{}", setup.folder.path("brevet.db"));
    let server = setup.set("database", database).start().await;
    let token = server.token(&account_token(0, PROJECTOR), AGENT_TARGET).await;

    let replica = server.setup.replica();
    let file = replica.folder.write("members/lab.yaml", server.setup.folder.read("members/lab.yaml"));
    let process = Process::spawn(&mut replica.command(&["serve", "--verify-only"]));
    let mut verifier = replica.attach(process);
    verifier.wait_ready().await;
    assert!(verifier.accepts("karmada", &token).await);
    std::fs::remove_file(file).unwrap();
    until("the member to be gone", async || !verifier.accepts("karmada", &token).await).await;
}
