//! A follower answers as its server does.

use serde_json::{Value, json};

use super::{TARGET, catch_up, reload, verdict};
use crate::{
    authorization::rig,
    harness::{
        Answer, Brevet, Idp, Link, Relay, Setup, assert_contains, brevet, claims_of, free_port, header_of, run, until,
    },
};

/// What the three webhooks say about a token, and about its user in a recorded agent's requests.
async fn answers(at: &Brevet, token: &str, user: &Value) -> Vec<Value> {
    let ask = async |route: &str, body: Value| {
        Answer::to(at.post(&format!("/clusters/karmada/{route}")).json(&body)).await.expect(200)
    };
    let mut answers = vec![at.review("karmada", token).await.expect(200)];
    let own = json!({"resourceAttributes": {"verb": "get", "resource": "pods", "namespace": "team-a"}});
    let granted = json!({"resourceAttributes": {"verb": "get", "resource": "nodes"}});
    for attributes in rig::recorded_requests().iter().step_by(4).chain([&own, &granted]) {
        answers.push(ask("subjectaccessreview", rig::access_review(user, attributes)).await);
    }
    for secret in ["member1", "member2"] {
        let request = json!({
            "uid": "7", "operation": "CREATE", "resource": {"resource": "secrets"}, "namespace": "karmada-cluster",
            "userInfo": {"username": user["user"], "extra": user["extra"]}, "object": {"metadata": {"name": secret}},
        });
        answers.push(ask("admissionreview", json!({"apiVersion": "admission.k8s.io/v1", "request": request})).await);
    }
    answers
}

#[tokio::test]
async fn all_three_webhooks_agree_through_seeded_revocations_and_changes_of_the_config() {
    let (idp, mut random) = (Idp::start().await, fastrand::Rng::with_seed(20));
    let mut setup = rig::setup(&idp, json!({})).with_followers();
    setup.config["issuer"] = format!("{}/sts", setup.config["issuer"].as_str().unwrap()).into();
    let mut server = setup.start().await;
    let (follower, original) = (server.follower("karmada").await, server.setup.config.clone());
    let (mut tokens, mut seen) = (Vec::new(), std::collections::BTreeSet::new());
    let mut steps: Vec<usize> = (0..13).collect();
    random.shuffle(&mut steps);
    for step in steps {
        let (team, subject) = (format!("team-{}", ["a", "b"][random.usize(..2)]), format!("ci-{step}"));
        let jwt = idp.jwt(json!({"sub": subject, "groups": [team]}));
        let token = server.token(&jwt, &format!("{team}/{}", ["deployer", "confined"][random.usize(..2)])).await;
        for token in [token.clone(), rig::agent_token(&server, &idp, "member1").await] {
            tokens.push((rig::user_of(&server, &token).await, token));
        }

        let (admin, claims, config) = (server.admin_token(&idp).await, claims_of(&token), &mut server.setup.config);
        let selection = match step {
            0 => json!({"tokenId": claims["jti"]}),
            1 => json!({"key": header_of(&token)["kid"]}),
            2 => json!({"trust": "corp", "subject": subject}),
            3 => json!({"username": claims["sub"], "cluster": "karmada"}),
            4 => json!({"namespace": team, "block": true}),
            5 => json!({"namespace": team, "cluster": "member1"}),
            6 => json!({"rule": "agents"}),
            7 => json!({"cluster": "karmada"}),
            _ => Value::Null,
        };
        match step {
            8 => {
                config["blocks"] =
                    json!([{"target": format!("{team}/{}", claims["brevet"]["secret"].as_str().unwrap())}])
            }
            9 => config["clusters"][0]["agentsViaGate"] = true.into(),
            10 => config["clusters"][0]["auditOnly"] = true.into(),
            11 => {
                config["clusters"][0]["agentGrants"] =
                    json!([{"verbs": ["get"], "apiGroups": [""], "resources": ["nodes"]}])
            }
            12 => config["clusters"][0]["accepts"] = json!(["marker/deployer"]),
            _ => {}
        }
        let entry = if selection.is_null() {
            reload(&server).await;
            Value::Null
        } else {
            server.revoke(&admin, selection).await
        };
        catch_up(&follower, &server, &idp).await;
        for (user, token) in tokens.iter().rev().take(4) {
            let expected = answers(&server, token, user).await;
            assert_eq!(answers(&follower, token, user).await, expected, "after step {step}");
            seen.extend(expected.iter().map(|answer| {
                [&answer["status"]["authenticated"], &answer["status"]["denied"], &answer["response"]["allowed"]]
                    .map(Value::as_bool)
            }));
        }
        if entry.is_null() {
            server.setup.config = original.clone();
            reload(&server).await;
        } else if entry["block"] == true {
            let lift = server.http.delete(format!("{}/admin/v1/revocations/{}", server.url, entry["id"]));
            Answer::to(lift.bearer_auth(&admin)).await.expect(200);
        }
    }
    assert_eq!(seen.len(), 6, "a yes and a no from each webhook: {seen:?}");

    // One that starts now reads the log from its start.
    let late = server.follower("karmada").await;
    for (_, token) in &tokens {
        // It never knew the revoked key, so its reason may be another.
        let user = async |at: &Brevet| at.review("karmada", token).await.expect(200)["status"]["user"].take();
        assert_eq!(user(&late).await, user(&server).await);
    }
}

#[tokio::test]
async fn a_new_key_or_trust_makes_it_catch_up_and_is_never_refused() {
    let (idp, other) = tokio::join!(Idp::start(), Idp::start());
    let mut server = Setup::new(&idp).with_followers().start().await;
    let relay = Relay::start(server.port()).await;
    let follower = server.follower_at("karmada", relay.port).await;
    let known = server.token(&idp.jwt(json!({})), TARGET).await;

    relay.set(Link::Frozen);
    let config = &mut server.setup.config;
    config["trust"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "other", "issuer": other.url, "audiences": ["brevet"]}));
    config["rules"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "other", "trust": "other", "targets": [TARGET], "when": true}));
    reload(&server).await;
    let of_new_trust = server.token(&other.jwt(json!({})), TARGET).await;
    let admin = server.admin_token(&idp).await;
    for _ in 0..2 {
        Answer::to(server.post("/admin/v1/keys/rotate").bearer_auth(&admin).json(&json!({"algorithm": "ES256"})))
            .await
            .expect(200);
    }
    let of_new_key = server.token(&idp.jwt(json!({})), TARGET).await;
    for (token, expected) in [(&known, Some(true)), (&of_new_trust, None), (&of_new_key, None)] {
        assert_eq!(verdict(&follower, "karmada", token).await, expected);
    }
    relay.set(Link::Up);
    for token in [&of_new_trust, &of_new_key] {
        assert!(crate::harness::eventually("a verdict", async || verdict(&follower, "karmada", token).await).await);
    }

    // Once it has caught up, a trust that is gone is a plain no.
    server.setup.config["trust"].as_array_mut().unwrap().pop();
    server.setup.config["rules"].as_array_mut().unwrap().pop();
    reload(&server).await;
    until("the no", async || follower.review("karmada", &of_new_trust).await.text.contains("has left the config"))
        .await;

    // And so is everything at a cluster that is gone, without waiting for maxStaleness.
    server.setup.config["clusters"][0]["name"] = "renamed".into();
    reload(&server).await;
    until("the end", async || follower.review("karmada", &known).await.text.contains("no longer has it")).await;
}

#[tokio::test]
async fn before_its_first_feed_it_accepts_nothing_and_leaves_no_agent_to_rbac() {
    let idp = Idp::start().await;
    let server = Setup::new(&idp).start().await;
    let mut follower = server.spawn_follower("karmada", free_port(), &[]);
    let port = follower.port();
    follower.process.wait_for_port(port).await;
    follower.get("/readyz").await.says(503, "has not read its server's feed");
    let token = server.token(&idp.jwt(json!({})), TARGET).await;
    assert_eq!(
        [verdict(&follower, "karmada", &token).await, verdict(&follower, "karmada", "foreign").await],
        [None, Some(false)]
    );
    let agent = json!({"user": rig::agent_name("member1")});
    for (user, is_denied) in
        [(rig::user_of(&server, &token).await, true), (agent, true), (json!({"user": "admin"}), false)]
    {
        let review = rig::access_review(&user, &json!({"resourceAttributes": {"verb": "get"}}));
        let answer = Answer::to(follower.post("/clusters/karmada/subjectaccessreview").json(&review)).await.expect(200);
        assert_eq!(answer["status"]["denied"] == true, is_denied, "{user}");
    }
}

#[tokio::test]
async fn flags_that_cannot_work_are_refused_with_the_fix() {
    let folder = crate::harness::Folder::default();
    let token = format!("--caller-token-file={}", folder.write("token", "a"));
    let follow = format!("--verify-only --cluster=karmada --follow=https://127.0.0.1:{}", free_port());
    for (flags, fix) in [
        (follow.clone(), "answers no anonymous caller"),
        (format!("{follow} {token} --listen=0.0.0.0:1"), "must be on loopback"),
        (format!("{follow} {token} --config=brevet.yaml"), "drop --config"),
        (format!("{follow} --from-file=-"), "standard input can be read only once"),
        (format!("{} {token}", follow.replace("https://127.0.0.1", "http://sts.example.com")), "cannot use --follow"),
        (format!("{} {token}", follow.replace("--verify-only ", "")), "--verify-only"),
        (format!("--config=brevet.yaml {token}"), "--follow"),
    ] {
        assert_contains(&run(brevet().arg("serve").args(flags.split(' '))).await.failed(), fix);
    }
}
