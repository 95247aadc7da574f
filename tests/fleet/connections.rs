//! Which connections a stale replica ends, so that their callers reach another.

use hyper_util::client::legacy::connect::HttpInfo;
use serde_json::{Value, json};

use crate::harness::{Brevet, Idp, Postgres, Setup, brevet::token_review, free_port, http_client, until};

/// A client with one connection.
struct Caller<'a>(&'a Brevet, reqwest::Client);

impl<'a> Caller<'a> {
    fn new(brevet: &'a Brevet, is_http2: bool) -> Self {
        let builder = http_client(Some(&brevet.setup.ca.cert_pem));
        Self(brevet, if is_http2 { builder } else { builder.http1_only() }.build().unwrap())
    }

    /// The port that it asked from.
    async fn ask(&self, webhook: &str, review: &Value, status: u16) -> u16 {
        let url = format!("{}/clusters/karmada/{webhook}", self.0.url);
        let response = self.1.post(url).json(review).send().await.unwrap();
        let port = response.extensions().get::<HttpInfo>().unwrap().local_addr().port();
        assert_eq!(response.status(), status);
        response.text().await.map(|_| port).unwrap()
    }
}

#[tokio::test]
async fn a_stale_replica_sends_on_those_it_turns_away_but_keeps_an_apiserver_whose_access_it_judges() {
    let idp = Idp::start().await;
    let stale = Setup::new(&idp).set("database", Postgres::url_at(free_port())).spawn();
    stale.process.logged("listening").await;
    let (ready, review) = (Setup::new(&idp).start().await, token_review(""));
    let access = json!({"apiVersion": "authorization.k8s.io/v1", "spec": {"user": "has-a-certificate"}});
    for is_http2 in [true, false] {
        let [content, judged, turned_away] = [&ready, &stale, &stale].map(|brevet| Caller::new(brevet, is_http2));
        let kept =
            [content.ask("tokenreview", &review, 200).await, judged.ask("subjectaccessreview", &access, 200).await];
        let first = turned_away.ask("tokenreview", &review, 503).await;
        let others =
            async || [content.ask("tokenreview", &review, 200).await, judged.ask("tokenreview", &review, 503).await];
        until("a new connection", async || {
            assert_eq!(others().await, kept);
            turned_away.ask("tokenreview", &review, 503).await != first
        })
        .await;
        assert_eq!([others().await, others().await], [kept; 2]);
    }
}
