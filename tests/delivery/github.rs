//! `--from-github-actions`.

use serde_json::json;

use super::Desk;
use crate::harness::{
    assert_contains, run,
    runner::{JOBS_SECRET, Runner},
};

#[tokio::test]
async fn each_exchange_has_a_new_jwt_for_the_audience_that_is_asked() {
    let desk = Desk::with(|mut setup| {
        setup.config["trust"][0]["singleUse"] = json!(true);
        setup
    })
    .await;
    let runner = Runner::start(desk.idp.claims(json!({}))).await;
    let token = async |flags: &[&str]| run(desk.command("token", flags).envs(runner.variables())).await;
    for _ in 0..2 {
        assert!(desk.works(&token(&["--from-github-actions"]).await.ok()).await);
    }
    token(&["--from-file", "jwt"]).await.ok();
    assert_contains(&token(&["--from-file", "jwt"]).await.failed(), "exchanged already");
    assert_contains(&token(&["--from-github-actions", "--github-audience", "a&b=c"]).await.failed(), "a&b=c");
    assert_contains(&token(&["--from-file", "jwt", "--github-audience", "a"]).await.failed(), "needs --from-github");
}

#[tokio::test]
async fn a_job_that_cannot_get_a_jwt_is_told_why_and_its_secret_stays_secret() {
    let desk = Desk::new().await;
    let runner = Runner::start(desk.idp.claims(json!({}))).await;
    for (variable, value, words) in [
        ("ACTIONS_ID_TOKEN_REQUEST_URL", "", "id-token: write"),
        ("ACTIONS_ID_TOKEN_REQUEST_URL", "http://runner.invalid/idtoken", "https"),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", &format!("{JOBS_SECRET}-of-yesterday"), "only while its job runs"),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", &format!("{JOBS_SECRET}\nHost: other"), "is no token"),
    ] {
        let mut command = desk.command("token", &["--from-github-actions"]);
        let said = run(command.envs(runner.variables()).env(variable, value)).await.failed();
        assert!(said.contains(words) && !said.contains(JOBS_SECRET), "{said}");
    }
}
