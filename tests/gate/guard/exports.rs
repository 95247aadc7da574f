//! An agent's reports of EndpointSlices. No admission webhook runs here, so each refusal is the gate's.

use serde_json::{Value, json};

use super::plane::{Plane, define};
use crate::{
    authorization::works::{report, work_of},
    harness::Answer,
};

const WORKS: &str = "/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-member2/works";
const NO_EXPORT: &str = "Karmada has placed no such ServiceExport";

fn path(work: &Value) -> String {
    format!("{WORKS}/{}", work["metadata"]["name"].as_str().unwrap())
}

pub async fn it_reports_only_on_services_that_it_was_asked_to_export(plane: &Plane) {
    define(&plane.apiserver, "work.karmada.io", "Work").await;
    plane.admin("POST", "/api/v1/namespaces", Some(json!({"metadata": {"name": "karmada-es-member2"}}))).await;
    let mut export = work_of("ServiceExport", "team-a", "web");
    export["metadata"]["finalizers"] = json!(["karmada.io/execution-controller"]);
    let mut lookalike = work_of("ServiceExport", "team-b", "web");
    lookalike["metadata"] = json!({"name": export["metadata"]["name"]});

    plane.send("POST", WORKS, &report("web-1")).await.says(403, NO_EXPORT);
    plane.admin("POST", WORKS, Some(lookalike)).await;
    plane.send("POST", WORKS, &report("web-1")).await.says(403, NO_EXPORT);
    plane.admin("DELETE", &path(&export), None).await;
    plane.admin("POST", WORKS, Some(export.clone())).await;
    let mut slice = plane.send("POST", WORKS, &report("web-1")).await.expect(201);
    let at = path(&slice);

    slice["metadata"]["labels"]["multiclusterservice.karmada.io/namespace"] = "team-a".into();
    slice["metadata"]["labels"]["multiclusterservice.karmada.io/name"] = "web".into();
    plane.send("PUT", &at, &slice).await.says(403, "no such MultiClusterService");
    no_form_of_a_write_hides_its_labels(plane, &slice).await;
    plane.admin("POST", WORKS, Some(work_of("MultiClusterService", "team-a", "web"))).await;
    let slice = plane.send("PUT", &at, &slice).await.expect(200);

    // The agent holds the finalizer of a withdrawn export, and must gain nothing by keeping it.
    let mut going = plane.admin("DELETE", &path(&export), None).await;
    plane.send("PUT", &at, &slice).await.says(403, NO_EXPORT);
    plane.send("PUT", &format!("{at}/status"), &slice).await.expect(200);
    plane.send("DELETE", &at, &json!({})).await.expect(200);
    // A consumer's Works have such labels too, and it must be able to let those go.
    (going["metadata"]["finalizers"], going["metadata"]["labels"]) = (json!([]), slice["metadata"]["labels"].clone());
    plane.send("PUT", &path(&export), &going).await.expect(200);
}

/// `slice` is a stored report, with labels added that the gate must refuse.
async fn no_form_of_a_write_hides_its_labels(plane: &Plane, slice: &Value) {
    let (at, text) = (path(slice), slice.to_string());
    let send = async |method: &str, form: &str, body: String| {
        Answer::to(plane.request(method, &at).header("content-type", form).body(body)).await
    };
    send("PATCH", "application/merge-patch+json", text.clone()).await.says(403, "may not patch a Work");
    send("PUT", "application/yaml", text.clone()).await.says(415, "application/json");
    for repeated in
        [text.replacen('{', r#"{"metadata":{},"#, 1), text.replace(r#""labels":"#, r#""labels":{},"labels":"#)]
    {
        send("PUT", "application/json", repeated).await.says(400, "repeats a key");
    }
    send("PUT", "application/json", text.replace("multicluster", r"multi\u0063luster"))
        .await
        .says(403, "no such Multi");
    send("PUT", "application/json", text.replace(r#""web""#, r#""../web""#)).await.says(403, "not a Service's name");

    for (time, status) in [("0001-01-01T00:00:00Z", 403), ("2001-01-01T00:00:00Z", 422)] {
        let mut feigning = slice.clone();
        feigning["metadata"]["deletionTimestamp"] = time.into();
        plane.send("PUT", &at, &feigning).await.expect(status);
        plane.send("POST", WORKS, &feigning).await.expect(403);
    }
}
