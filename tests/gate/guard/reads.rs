//! What an agent can list and watch.

use serde_json::{Value, json};

use super::plane::{CLUSTERS, OWN, Plane};
use crate::harness::{Answer, assert_contains, run};

pub async fn it_sees_only_its_own_cluster(plane: &Plane) {
    for query in
        ["", "/", "?fieldSelector=", "?fieldSelector=&fieldSelector=", "?limit=1", "?a=b;fieldSelector=", "?%zz"]
    {
        assert_eq!(plane.names(&format!("{CLUSTERS}{query}")).await, ["member2"], "{query}");
    }
    for query in ["fieldSelector=metadata.name%3Dmember1", "field%53elector=&fieldSelector=metadata.name!%3Dmember2"] {
        assert_eq!(plane.names(&format!("{CLUSTERS}?{query}")).await, [""; 0], "{query}");
    }
    let escaping = plane.gate.get(&plane.token, &format!("{CLUSTERS}?fieldSelector=metadata.name!%3Dx%5C")).await;
    assert!(!escaping.text.contains("member1"), "{escaping:?}");
    let crowded = format!("{CLUSTERS}?{}", "a&".repeat(10_000));
    plane.gate.get(&plane.token, &crowded).await.says(400, "at most 64 parameters");
    let old_watch = CLUSTERS.replace("/clusters", "/watch/clusters");
    for path in [format!("{CLUSTERS}/member1"), format!("{old_watch}/member1"), old_watch, format!("{OWN}/proxy/api")] {
        plane.gate.get(&plane.token, &path).await.says(403, "brevet gate:");
    }
    let websocket = plane.gate.request(&plane.gate.http1, &plane.token, &format!("{CLUSTERS}?watch=true"));
    Answer::to(websocket.header("connection", "Upgrade").header("upgrade", "websocket")).await.says(403, "upgrade");

    let version = plane.admin("GET", CLUSTERS, None).await["metadata"]["resourceVersion"].take();
    let path = format!("{CLUSTERS}?watch=true&resourceVersion={}", version.as_str().unwrap());
    let mut watch = plane.request("GET", &path).send().await.unwrap();
    for path in [format!("{CLUSTERS}/member1"), OWN.to_owned()] {
        plane.admin("PATCH", &path, Some(json!({"metadata": {"labels": {"seen": "yes"}}}))).await;
    }
    let mut events = Vec::new();
    while !events.contains(&b'\n') {
        events.extend(watch.chunk().await.unwrap().unwrap());
    }
    let first: Value = serde_json::from_slice(events.split(|byte| *byte == b'\n').next().unwrap()).unwrap();
    assert_eq!(first["object"]["metadata"]["name"], "member2");

    let kubeconfig = crate::harness::apiserver::kubeconfig(
        &plane.gate.url,
        Some(&plane.gate.ca.cert_pem),
        json!({"token": plane.token}),
    );
    let mut kubectl = plane.apiserver.kubectl_command(&plane.gate.folder.write("agent.kubeconfig", kubeconfig));
    let table = run(kubectl.args(["get", "clusters"])).await.ok();
    assert_contains(&table, "member2");
    assert!(!table.contains("member1"), "{table}");
}

pub async fn it_sees_only_labelled_services(plane: &Plane) {
    let in_default = "/api/v1/namespaces/default/services";
    for (name, labels) in [("interpreter", json!({"brevet.dev/agents": "true"})), ("tenant", json!({"app": "a"}))] {
        let spec = json!({"type": "ExternalName", "externalName": "example.test"});
        plane
            .admin("POST", in_default, Some(json!({"metadata": {"name": name, "labels": labels}, "spec": spec})))
            .await;
    }
    for path in ["/api/v1/services", "/api/v1/%73ervices/?labelSelector=", in_default] {
        assert_eq!(plane.names(path).await, ["interpreter"], "{path}");
    }
    for query in ["labelSelector=app%3Da", "labelSelector=!brevet.dev/agents", "fieldSelector=metadata.name%3Dtenant"] {
        assert_eq!(plane.names(&format!("{in_default}?{query}")).await, [""; 0], "{query}");
    }
    for path in [
        "/api/v1/watch/services",
        "/api/v1/watch/namespaces/default/services/tenant",
        "/api/v1/namespaces/default/services/tenant",
    ] {
        plane.gate.get(&plane.token, path).await.expect(403);
    }
}
