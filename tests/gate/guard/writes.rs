//! An agent's writes to Clusters.

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::plane::{AGENT, CLUSTERS, OWN, Plane, STATUS, cluster, redirected};
use crate::harness::{Answer, until};

pub async fn an_agent_registers_only_itself(plane: &Plane) {
    let own = cluster("member2", json!({"syncMode": "Pull", "id": "2"}));
    plane.send("PUT", OWN, &own).await.says(404, "cannot read the Cluster member2");
    plane.send("POST", CLUSTERS, &cluster("member3", own["spec"].clone())).await.says(403, "may not set metadata.name");
    plane.send("POST", CLUSTERS, &redirected(own.clone())).await.says(403, "spec.secretRef, spec.syncMode");
    let mut generated = own.clone();
    generated["metadata"] = json!({"generateName": "member2", "labels": {"tier": "prod"}});
    plane
        .send("POST", CLUSTERS, &generated)
        .await
        .says(403, "metadata.generateName, metadata.name, metadata.labels.tier");
    assert_eq!(plane.admin("GET", CLUSTERS, None).await["items"].as_array().unwrap().len(), 1);
    assert_eq!(plane.send("POST", CLUSTERS, &own).await.expect(201)["spec"], own["spec"]);
}

pub async fn it_changes_its_status_and_the_allowed_fields(plane: &Plane) {
    let mut sent = plane.admin("PATCH", OWN, Some(json!({"metadata": {"labels": {"tier": "dev"}}}))).await;
    let managers = |cluster: &Value| cluster["metadata"]["managedFields"].as_array().unwrap().len();
    let before = managers(&sent);
    // This would clear the record of who set which field.
    sent["metadata"]["managedFields"] = json!([{}]);
    (sent["spec"]["region"], sent["metadata"]["labels"]["example.com/gpu"]) = ("eu".into(), "yes".into());
    plane.send("PUT", STATUS, &sent).await.says(403, "an update of the status may change nothing else");
    plane.send("PUT", OWN, &sent).await.expect(200);
    plane.send("PUT", OWN, &sent).await.says(409, r#""reason":"Conflict""#);

    let mut sent = plane.stored().await;
    assert!(managers(&sent) >= before);
    assert_eq!(
        (&sent["spec"]["region"], &sent["metadata"]["labels"]),
        (&json!("eu"), &json!({"tier": "dev", "example.com/gpu": "yes"}))
    );
    sent["status"] = json!({"resourceSummary": {"allocatableModelings": [{"grade": 0, "count": 2_000_000_000}]}});
    plane.send("PUT", STATUS, &sent).await.says(403, "at most 100000 nodes");
    sent["status"] = json!({"kubernetesVersion": "v1.34.0"});
    plane.send("PUT", STATUS, &sent).await.expect(200);
    let mut sent = plane.stored().await;
    assert_eq!(sent["status"]["kubernetesVersion"], "v1.34.0");

    sent["metadata"]["labels"]["tier"] = "prod".into();
    plane.send("PUT", OWN, &sent).await.says(403, "may not change metadata.labels.tier");
    let is_it = |line: &Value| line["username"] == AGENT && line["fields"] == json!(["metadata.labels.tier"]);
    assert_eq!(plane.gate.process.audited("gate.refused", is_it).await["request"], format!("'PUT {OWN}'"));
}

pub async fn the_redirect_fails_by_every_verb_and_encoding(plane: &Plane) {
    let before = plane.stored().await;
    let (good, evil) = (before.to_string(), redirected(before.clone()));
    let spec = &evil["spec"];
    let operations = json!([{"op": "replace", "path": "/spec", "value": spec}]);
    let attempts = [
        ("PUT", "application/json", evil.to_string(), 403),
        ("PUT", "APPLICATION/JSON; charset=utf-8", evil.to_string(), 403),
        ("PUT", "application/json", format!(r#"{{"Spec":{spec},{}"#, &good[1..]), 403),
        ("PUT", "application/json", format!(r#"{},"spec":{spec}}}"#, &good[..good.len() - 1]), 403),
        ("PUT", "application/json", format!("{good}{evil}"), 400),
        ("PUT", "application/json", serde_saphyr::to_string(&evil).unwrap(), 400),
        ("PUT", "application/yaml", evil.to_string(), 415),
        ("PUT", "application/cbor", evil.to_string(), 415),
        ("PUT", "application/vnd.kubernetes.protobuf", evil.to_string(), 415),
        ("PATCH", "application/merge-patch+json", evil.to_string(), 403),
        ("PATCH", "application/strategic-merge-patch+json", evil.to_string(), 403),
        ("PATCH", "application/json-patch+json", operations.to_string(), 403),
        ("PATCH", "application/apply-patch+yaml", evil.to_string(), 403),
        ("PATCH", "application/apply-patch+cbor", evil.to_string(), 403),
        ("POST", "application/json", evil.to_string(), 403),
        ("DELETE", "application/json", "{}".to_owned(), 403),
    ];
    for path in [OWN, STATUS] {
        for (method, kind, body, status) in &attempts {
            let request = plane.request(method, &format!("{path}?fieldManager=a")).header("content-type", *kind);
            let answer = Answer::to(request.body(body.clone())).await;
            assert_eq!(
                (answer.status, answer.text.contains("brevet gate:")),
                (*status, true),
                "{method} {kind}: {answer:?}"
            );
        }
        Answer::to(plane.request("PUT", path).body(evil.to_string())).await.says(403, "spec.apiEndpoint");
        Answer::to(plane.request("PUT", path).header("content-encoding", "gzip").json(&evil))
            .await
            .says(415, "uncompressed");
    }
    for (path, status) in [
        (format!("{OWN}/"), 403),
        (OWN.replace("clusters", "%63lusters"), 403),
        (OWN.replace("v1alpha1", "v1"), 403),
        (OWN.replace("/clusters", "//clusters"), 400),
        (OWN.replace("/member2", "%2Fmember2"), 400),
        (format!("{OWN}/proxy/api"), 403),
        (format!("{CLUSTERS}/member1"), 403),
    ] {
        plane.send("PUT", &path, &evil).await.says(status, "brevet gate:");
    }
    Answer::to(plane.request("DELETE", CLUSTERS)).await.says(403, "may not delete");
    // An apiserver merges a key that comes twice. The gate reads the last, and sends only that.
    let twice = format!(r#"{{"spec":{spec},{}"#, &good[1..]);
    Answer::to(plane.request("PUT", OWN).header("content-type", "application/json").body(twice)).await.expect(200);
    assert_eq!(plane.stored().await, before);
    assert!(plane.gate.metric(r#"guard_objections_total{result="refused"}"#).await >= 32.0);
}

/// The agent writes without a `resourceVersion`, as fast as it can, while an administrator counts up in a label.
pub async fn no_write_undoes_an_administrators(plane: &Plane) {
    let is_done = std::cell::Cell::new(false);
    let administrator = async {
        for count in 0..40 {
            let count = count.to_string();
            plane.admin("PATCH", OWN, Some(json!({"metadata": {"labels": {"count": count}}}))).await;
            assert_eq!(plane.stored().await["metadata"]["labels"]["count"], count);
        }
        is_done.set(true);
    };
    let agent = async || {
        loop {
            let (is_last, mut sent) = (is_done.get(), plane.stored().await);
            sent["metadata"]["resourceVersion"].take();
            let answer = plane.send("PUT", OWN, &sent).await;
            let is_behind = answer.status == 409 || answer.text.contains("metadata.labels.count");
            assert!(answer.status == 200 || is_behind, "{answer:?}");
            if is_last && answer.status == 200 {
                return;
            }
        }
    };
    tokio::join!(administrator, agent(), agent());
    assert_eq!(plane.stored().await["metadata"]["labels"]["count"], "39");
}

pub async fn a_body_has_limits(plane: &Plane) {
    let mut large = plane.stored().await;
    large["status"] = "a".repeat(1536 << 10).into();
    plane.send("PUT", STATUS, &large).await.says(413, "over the limit of 1536 KiB");

    // Bodies that never end. The gate gives up on each after a while, so more are added for as long as it takes.
    let (mut stalled, own) = (Vec::new(), plane.stored().await);
    until("the agent's share of writes", async || {
        let frames = futures_util::stream::pending::<std::io::Result<http_body::Frame<bytes::Bytes>>>();
        let write = plane.request("PUT", STATUS).body(reqwest::Body::wrap(http_body_util::StreamBody::new(frames)));
        stalled.push(AbortOnDropHandle::new(tokio::spawn(write.send())));
        plane.send("PUT", STATUS, &own).await.status == 429
    })
    .await;
    let neighbour = crate::authorization::rig::agent_token(&plane.brevet, &plane.idp, "member3").await;
    let write = plane.gate.http2.put(format!("{}{CLUSTERS}/member3/status", plane.gate.url)).bearer_auth(neighbour);
    Answer::to(write.json(&own)).await.says(404, "member3");
    drop(stalled);
    until("the places to be given back", async || plane.send("PUT", STATUS, &plane.stored().await).await.status == 200)
        .await;
}
