//! The CSR API, as a requester and an administrator use it by hand.

use base64::prelude::*;
use serde_json::{Value, json};

use super::cluster::{Approver, Cluster};
use crate::harness::{Answer, Process, eventually, http_client};

pub const PATH: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

impl Cluster {
    pub async fn file(&self, name: &str, spec: Value) {
        self.file_as(&self.token, json!({"name": name}), spec).await;
    }

    pub async fn file_as(&self, token: &str, metadata: Value, spec: Value) {
        let answer =
            self.apiserver.request(token, "POST", PATH, Some(json!({"metadata": metadata, "spec": spec}))).await;
        assert_eq!(answer.status, 201, "{metadata}: {}", answer.text);
    }

    pub async fn as_admin(&self, method: &str, path: &str, body: Option<Value>) -> Value {
        self.apiserver.request(&self.apiserver.admin_token, method, &format!("{PATH}/{path}"), body).await.expect(200)
    }

    pub async fn approve_by_hand(&self, name: &str) {
        let status = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
        self.as_admin("PATCH", &format!("{name}/approval"), Some(status)).await;
    }

    pub async fn status(&self, name: &str) -> Value {
        self.as_admin("GET", name, None).await["status"].take()
    }

    /// Waits for a condition of this type, which must come without a certificate, and returns its reason.
    pub async fn refusal(&self, name: &str, kind: &str) -> Value {
        eventually(&format!("{name} to be {kind}"), async || {
            let status = self.status(name).await;
            assert!(status["certificate"].is_null(), "{name} was signed");
            status["conditions"].as_array()?.iter().find(|it| it["type"] == kind).map(|it| it["reason"].clone())
        })
        .await
    }

    pub async fn certificate(&self, name: &str) -> String {
        let signed = async || self.status(name).await["certificate"].as_str().map(String::from);
        let encoded = eventually(&format!("{name} to be signed"), signed).await;
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
    }
}

impl Approver {
    pub async fn metric(&self, series: &str) -> f64 {
        metric(&self.ops, series).await
    }
}

pub async fn get(ops: &str, route: &str) -> Answer {
    Answer::to(http_client(None).build().unwrap().get(format!("{ops}{route}"))).await
}

pub async fn metric(ops: &str, series: &str) -> f64 {
    let exposition = get(ops, "/metrics").await.text;
    crate::harness::metric(&exposition, series).unwrap_or_else(|| panic!("no {series} in:\n{exposition}"))
}

/// The name of the request that `brevet cert` says it is waiting on, once that is not `other`.
pub async fn awaited(cert: &Process, other: &str) -> String {
    eventually("a request to be filed", async || {
        let log = cert.stderr();
        Some(log.rsplit_once(" waits for an approver")?.0.rsplit_once(' ')?.1.to_owned()).filter(|name| name != other)
    })
    .await
}
