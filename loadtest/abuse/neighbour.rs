//! The well-behaved caller: every one of its requests must succeed, whatever the others do.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::{
    gate::rig::{Gate, POD, Sts},
    harness::{
        Answer,
        brevet::{exchange_form, token_review},
        claims_of, http_client,
    },
    latency::Latencies,
};

/// The times and the failures of each kind of request.
#[derive(Default)]
pub struct Results(pub BTreeMap<&'static str, (Latencies, Vec<String>)>);

pub struct Neighbour<'a> {
    pub sts: &'a Sts,
    pub gate: &'a Gate,
    pub admin_token: String,
}

impl Neighbour<'_> {
    /// An apiserver and an administrator keep their connections. A CI job opens a new one each time.
    pub async fn work(&self, duration: Duration) -> Results {
        let (started, mut results, Sts { idp, brevet }) = (Instant::now(), Results::default(), self.sts);
        let new_client = || -> Client { http_client(Some(&brevet.setup.ca.cert_pem)).build().unwrap() };
        let (apiserver, administrator) = (new_client(), new_client());
        let url = |path: &str| format!("{}{path}", brevet.url);
        let groups: Vec<String> = (0..200).map(|index| format!("{index:036}")).chain(["team-a".to_owned()]).collect();
        let jwt = idp.jwt(json!({"groups": groups}));
        let stranger = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "spec": {"user": "alice", "groups": vec!["x".repeat(100); 205], "resourceAttributes": {"verb": "get"}},
        });
        for round in (0..).take_while(|_| started.elapsed() < duration) {
            tokio::time::sleep(Duration::from_millis(20)).await;
            let job = new_client();
            let exchange = |target: &str| job.post(url("/token")).form(&exchange_form(&jwt, target));
            let has_token = |answer: &Value| answer["access_token"].is_string();
            let usual = results.time("exchange, on a new connection", exchange("team-a/deployer"), has_token).await;
            let first =
                results.time("an audience's first token", exchange(&format!("team-a/s{round}")), has_token).await;
            let (Some(usual), Some(first)) = (usual["access_token"].as_str(), first["access_token"].as_str()) else {
                continue;
            };
            let review = || apiserver.post(url("/clusters/member1/tokenreview")).json(&token_review(usual));
            results.time("token review", review(), |answer| answer["status"]["authenticated"] == true).await;
            let access = apiserver.post(url("/clusters/member1/subjectaccessreview")).json(&stranger);
            results
                .time("access review of 21 KB", access, |answer| answer["status"] == json!({"allowed": false}))
                .await;
            let through_gate = self.gate.request(&self.gate.http2, usual, POD);
            results.time("request through the gate", through_gate, |pod| pod["kind"] == "Pod").await;
            results.time("/revoke", job.post(url("/revoke")).form(&[("token", usual)]), |_| true).await;
            results.time("token review", review(), |answer| answer["status"]["authenticated"] == false).await;
            let revoke = administrator.post(url("/admin/v1/revocations")).bearer_auth(&self.admin_token);
            let revoke = revoke.json(&json!({"tokenId": claims_of(first)["jti"]}));
            results.time("an administrator's revocation", revoke, |entry| entry["id"].is_number()).await;
        }
        results
    }
}

impl Results {
    async fn time(&mut self, kind: &'static str, request: RequestBuilder, is_right: impl Fn(&Value) -> bool) -> Value {
        let ((times, failures), started) = (self.0.entry(kind).or_default(), Instant::now());
        let answer = Answer::try_to(request.timeout(Duration::from_secs(15))).await;
        times.record(started.elapsed());
        match answer {
            Ok(answer) if answer.status < 300 && is_right(&answer.json) => return answer.json,
            Ok(answer) => failures.push(format!("{} {}", answer.status, answer.text)),
            Err(error) => failures.push(format!("{:#}", anyhow::Error::new(error))),
        }
        Value::Null
    }
}
