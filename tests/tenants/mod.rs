//! What one tenant, or a stranger, can and cannot cost its neighbours. Every caller here has the same address.

mod audiences;
mod audit;
mod exchanges;
mod revoking;
mod versions;

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::harness::{Answer, Brevet, Idp, Setup};

/// Any Secret of a namespace is for the members of its group.
fn setup(idp: &Idp) -> Setup {
    let mut setup = Setup::new(idp).set("rateLimit", "off");
    setup.config["rules"][0]["targets"] = json!(["*/*"]);
    setup.config["clusters"][0]["accepts"] = json!(["*/*"]);
    setup
}

fn member(idp: &Idp, subject: &str, namespace: &str) -> String {
    idp.jwt(json!({"sub": subject, "groups": [namespace]}))
}

/// Makes `count` requests, 50 at a time.
async fn repeat<T>(count: usize, request: impl AsyncFn(usize) -> T) -> Vec<T> {
    stream::iter(0..count).map(async |n| request(n).await).buffer_unordered(50).collect().await
}

/// Makes 50 requests at a time until one gets this status, and returns all the answers. It gives up after 20,000.
async fn repeat_until(status: u16, request: impl AsyncFn(usize) -> Answer) -> Vec<Answer> {
    let mut answers = Vec::new();
    while count(&answers, status) == 0 {
        let made = answers.len();
        assert!(made < 20_000, "no request got {status}");
        answers.extend(repeat(50, async |n| request(made + n).await).await);
    }
    answers
}

fn count(answers: &[Answer], status: u16) -> usize {
    answers.iter().filter(|answer| answer.status == status).count()
}

/// Clients with one open connection each, so that one connection's limit on streams is not what is tested. A client with
/// no connection yet would dial once for each request of a flood, and the server would close some to stay in its budget.
async fn connections(server: &Brevet, count: usize) -> Vec<reqwest::Client> {
    let connect = async |_| {
        let client = crate::harness::http_client(Some(&server.setup.folder.read("ca.crt"))).build().unwrap();
        Answer::to(client.get(format!("{}/healthz", server.url))).await.expect(200);
        client
    };
    stream::iter(0..count).then(connect).collect().await
}
