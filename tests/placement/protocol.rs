//! The route, the config's keys and `explain`, with no apiserver.

use serde_json::{Value, json};

use super::{manifest, naming, policy, secret, setup, work};
use crate::harness::{Answer, Brevet, Idp, Postgres, Process, Setup, assert_contains, run};

async fn review(brevet: &Brevet, group: &str, resource: &str, object: &Value) -> Answer {
    let request = json!({
        "uid": "1", "operation": "CREATE", "resource": {"group": group, "resource": resource}, "object": object,
        "namespace": object["metadata"]["namespace"].as_str().unwrap_or_default(), "userInfo": {"username": "karmada"},
    });
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    Answer::to(brevet.post("/clusters/karmada/placementreview").json(&review)).await
}

async fn review_work(brevet: &Brevet, member: &str, manifest: Value) -> Answer {
    review(brevet, "work.karmada.io", "works", &work(member, "w", &[manifest])).await
}

#[tokio::test]
async fn a_refusal_is_audited_and_counted_and_shows_neither_the_object_nor_the_list() {
    let idp = Idp::start().await;
    let brevet = setup(&idp).start().await;
    let refused = review_work(&brevet, "lab", secret("team-b")).await;
    assert!(!refused.text.contains("team-a"), "{}", refused.text);
    assert_eq!(refused.says(200, "closed to the namespace 'team-b'")["response"]["allowed"], false);
    let line = brevet.process.audited("placement.denied", |_| true).await;
    assert_eq!(line["request"], "create works.work.karmada.io w in karmada-es-lab");

    let long = review_work(&brevet, "lab", secret(&"\u{1b}[2J".repeat(100_000))).await;
    assert!(long.text.len() < 1500 && !long.text.contains("\\u001b"), "{}", long.text);
    review_work(&brevet, "lab", manifest("v1", "Namespace", "", "team-b")).await.says(200, r#""allowed":false"#);
    brevet.process.audited("placement.withheld", |_| true).await;
    assert!(!brevet.process.stdout().contains("hunter2") && !brevet.process.stderr().contains("hunter2"));
    for (result, count) in [("denied", 2.0), ("withheld", 1.0), ("allowed", 0.0)] {
        assert_eq!(brevet.metric(&format!(r#"brevet_placement_reviews_total{{result="{result}"}}"#)).await, count);
    }
}

#[tokio::test]
async fn what_cannot_be_judged_is_refused() {
    let idp = Idp::start().await;
    let brevet = setup(&idp).start().await;
    let many = policy("team-a", "p", json!({"clusterAffinities": vec![json!({}); 101]}));
    for (answer, words) in [
        (review(&brevet, "policy.karmada.io", "propagationpolicies", &many).await, "over 100 affinities"),
        (review(&brevet, "work.karmada.io", "works", &json!([])).await, "cannot be judged"),
        (review(&brevet, "", "secrets", &secret("team-a")).await, "does not judge"),
        (review_work(&brevet, "lab", json!({"metadata": {"namespace": "team-a"}})).await, "closed"),
        (review_work(&brevet, "newcomer", secret("team-a")).await, "no member 'newcomer'"),
    ] {
        assert_eq!(answer.says(200, words)["response"]["allowed"], false);
    }
    let without_members = Setup::new(&idp).start().await;
    review_work(&without_members, "lab", secret("team-b")).await.says(404, "no member of the cluster karmada");
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_verifying_replica_with_the_members_decides_as_a_full_one_does() {
    let (idp, postgres) = (Idp::start().await, Postgres::start().await);
    let full = setup(&idp).set("database", postgres.url()).start().await;
    let replica = full.setup.replica();
    let process = Process::spawn(&mut replica.command(&["serve", "--verify-only"]));
    let mut verifier = replica.attach(process);
    verifier.wait_ready().await;
    review_work(&verifier, "lab", secret("team-a")).await.says(200, r#""allowed":true"#);
    review_work(&verifier, "lab", secret("team-b")).await.says(200, r#""allowed":false"#);

    // Neither of these can tell a control plane that has no members from one whose members it was not given.
    for (key, value) in [("members", json!([])), ("verifyOnlyCluster", json!("karmada"))] {
        let partial = full.setup.replica().set(key, value);
        let process = Process::spawn(&mut partial.command(&["serve", "--verify-only"]));
        let mut verifier = partial.attach(process);
        verifier.wait_ready().await;
        review_work(&verifier, "lab", secret("team-a")).await.says(404, "no member of the cluster karmada");
    }
}

#[tokio::test]
async fn after_the_last_member_has_left_its_bindings_can_change_and_no_work_gets_in() {
    let brevet = setup(&Idp::start().await).set("members", json!([])).start().await;
    let mut binding = manifest("work.karmada.io/v1alpha2", "ResourceBinding", "team-a", "b");
    binding["spec"] = json!({"placement": naming(&["lab"]), "clusters": []});
    review(&brevet, "work.karmada.io", "resourcebindings", &binding).await.says(200, r#""allowed":true"#);
    let work = review_work(&brevet, "lab", secret("team-a")).await;
    assert_eq!(work.says(200, "no member 'lab'")["response"]["allowed"], false);
}

#[tokio::test]
async fn audit_only_on_a_member_or_its_control_plane_warns_and_admits() {
    let idp = Idp::start().await;
    let cluster = json!({"name": "karmada", "accepts": ["*/deployer"], "authorizes": true, "auditOnly": true});
    for (config, member) in [(setup(&idp), "trial"), (setup(&idp).set("clusters", json!([cluster])), "edge")] {
        let brevet = config.start().await;
        let named = policy("team-a", "p", naming(&[member]));
        for answer in [
            review_work(&brevet, member, secret("team-a")).await,
            review(&brevet, "policy.karmada.io", "propagationpolicies", &named).await,
        ] {
            assert_eq!(answer.says(200, "Brevet would deny this")["response"]["allowed"], true);
        }
        brevet.process.audited("placement.would_deny", |line| line["cluster"] == "karmada").await;
    }
}

#[tokio::test]
async fn the_admin_api_shows_each_members_list() {
    let idp = Idp::start().await;
    let brevet = setup(&idp).start().await;
    let request =
        brevet.http.get(format!("{}/admin/v1/members", brevet.url)).bearer_auth(brevet.admin_token(&idp).await);
    let members = Answer::to(request).await.expect(200);
    let keys = |member: &Value| json!([member["namespaces"], member["clusterScoped"], member["auditOnly"]]);
    let wanted = json!([
        [["team-b"], null, null],
        [["team-a", "ml-*"], ["PriorityClass.scheduling.k8s.io/batch-*"], null],
        [null, null, null],
        [["team-b"], null, true],
    ]);
    assert_eq!(members["items"].as_array().unwrap().iter().map(keys).collect::<Value>(), wanted);
}

#[tokio::test]
async fn explain_says_which_members_are_open() {
    let config = setup(&Idp::start().await);
    let explain = async |words: &[&str]| run(config.command(&["explain"]).arg("--place").args(words)).await;
    let all: Value = serde_json::from_str(&explain(&["ml-7", "-o", "json"]).await.ok()).unwrap();
    let allowed = all["members"].as_array().unwrap().iter().filter(|member| member["allowed"] == true);
    assert_eq!(allowed.map(|member| &member["name"]).collect::<Vec<_>>(), ["lab", "shared"]);
    assert_contains(&explain(&["team-a", "--on", "trial"]).await.ok(), "With auditOnly this is only logged");
    for (name, word) in [("batch-low", "allowed: "), ("critical", "denied: ")] {
        let class = format!("PriorityClass.scheduling.k8s.io/{name}");
        assert!(explain(&[&class, "--on", "lab"]).await.ok().starts_with(word));
    }
    assert_contains(&explain(&["team-a", "--on", "labb"]).await.failed(), "'lab'");
}

#[tokio::test]
async fn a_list_with_a_mistake_is_refused_and_an_empty_one_closes_the_member() {
    let idp = Idp::start().await;
    let with = |keys: Value| {
        let mut member = json!({"name": "lab", "mode": "push"});
        member.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        setup(&idp).set("members", json!([member]))
    };
    for (keys, words) in [
        (json!({"namespaces": ["a,b"]}), "'a,b' is not a namespace"),
        (json!({"clusterScoped": ["PersistentVolume"]}), "clusterScoped needs `namespaces`"),
        (json!({"namespaces": [], "clusterScoped": ["clusterroles"]}), "write Kind.group"),
        (json!({"namespaces": [], "clusterScoped": ["ClusterRole"]}), "ClusterRole.rbac.authorization.k8s.io"),
        (json!({"namespaces": [], "clusterScoped": ["Namespace"]}), "list it there"),
    ] {
        assert_contains(&run(&mut with(keys).command(&["check"])).await.failed(), words);
    }
    for empty in [json!([]), Value::Null] {
        let config = with(json!({"namespaces": empty}));
        assert!(run(config.command(&["explain"]).args(["--place", "team-a"])).await.ok().starts_with("denied: "));
    }
}

#[tokio::test]
async fn check_warns_where_auditing_a_list_also_turns_confinement_off() {
    let idp = Idp::start().await;
    for (authorizes, audit_only) in [(true, true), (true, false), (false, true)] {
        let member = json!({
            "name": "lab", "mode": "push", "namespaces": ["team-a"], "authorizes": authorizes, "auditOnly": audit_only,
        });
        let output = run(&mut setup(&idp).set("members", json!([member])).command(&["check"])).await;
        let warns = output.stderr.contains("auditOnly on the member lab also turns off the confinement");
        assert_eq!((output.code, warns), (Some(0), authorizes && audit_only), "{output:?}");
    }
}
