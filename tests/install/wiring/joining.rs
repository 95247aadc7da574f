//! The sidecar from `setup`, as members join and leave. It gets the same members' files as the full server.

use serde_json::{Value, json};

use super::{OUT, PROJECTOR, documents, setup};
use crate::{
    harness::{
        Answer, Idp, Postgres, Process, Setup, assert_contains, brevet, brevet::token_review, free_port, http_client,
        idp::rsa_jwk, process::command, run, until,
    },
    release::RELEASED,
};

const OPERATOR: [&str; 4] = ["--cluster", "karmada", "--for", "karmada-operator"];

/// Puts a member's file where the server and the sidecar each look.
fn join(config: &Setup, member: Value) {
    for folder in ["members", "out/mounted-members"] {
        let file = format!("{folder}/{}.yaml", member["name"].as_str().unwrap());
        config.folder.write(&file, json!({"members": [member]}).to_string());
    }
}

fn pull(name: &str) -> Value {
    json!({"name": name, "mode": "pull", "issuer": format!("https://{name}.example.com"), "jwksFile": "keys.jwks"})
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn the_sidecar_follows_its_own_pull_members_and_no_other_members_file_stops_it() {
    let (idp, postgres) = (Idp::start().await, Postgres::start().await);
    let plane = |name: &str| json!({"name": name, "authorizes": true, "agents": true});
    let config = Setup::new(&idp)
        .set("database", postgres.url())
        .set("clusters", json!([plane("karmada"), plane("other")]))
        .set("karmada", json!({"cluster": "karmada", "projector": {"trust": "corp", "subject": "ci"}}))
        .set("include", json!(["members/*.yaml"]));
    config.folder.write("members/keys.jwks", json!({"keys": [rsa_jwk("rsa")]}).to_string());
    let (port, ops) = (free_port().to_string(), format!("127.0.0.1:{}", free_port()));
    let flags = [&OPERATOR[..], &["--force", "--sidecar-port", &port, "--sidecar-ops-listen", &ops]].concat();
    setup(&config, OUT, &flags).await.ok();
    let server = config.start().await;
    let (config, extract) = (&server.setup, server.setup.folder.path("out/mounted/brevet.yaml"));
    let start = || {
        let mut command = brevet();
        Process::spawn(
            command.args(["serve", "--verify-only", "-c", &extract]).env("BREVET_DATABASE_URL", postgres.url()),
        )
    };
    let mut sidecar = start();
    sidecar.logged("loaded the config").await;

    let http = http_client(Some(&config.folder.read("out/mounted/loopback.crt"))).build().unwrap();
    let says = async |token: &str, expected: bool| {
        let url = format!("https://127.0.0.1:{port}/clusters/karmada/tokenreview");
        let ask = async || Answer::try_to(http.post(&url).json(&token_review(token))).await;
        until("the sidecar", async || ask().await.is_ok_and(|it| it.json["status"]["authenticated"] == expected)).await;
    };
    let agent = async |name: &str| {
        let jwt = idp.jwt(json!({"iss": format!("https://{name}.example.com"), "sub": PROJECTOR}));
        let target = "karmada-system/karmada-kubeconfig";
        until("the server", async || server.exchange(&jwt, target).await.status == 200).await;
        server.token(&jwt, target).await
    };
    let mut elsewhere = pull("elsewhere");
    elsewhere["karmada"] = json!({"cluster": "other"});
    join(config, elsewhere);
    config.folder.write("members/caller.token", "hunter2");
    join(config, json!({"name": "pushed", "mode": "push", "callerTokenFile": "caller.token"}));
    // A team's file, of whose entries each would make the sidecar refuse its config.
    let team = json!({
        "trust": [{"name": "corp", "issuer": idp.url, "audiences": ["brevet"]}],
        "rules": [{"name": "team", "trust": "absent", "targets": ["team/*"], "when": "true"}],
        "clusters": [{"name": "team", "callerTokenFile": "absent"}],
        "tests": [{"trust": "absent", "claims": {}, "target": "team/a", "expect": "team"}],
    });
    config.folder.write("out/mounted-members/team.yaml", team.to_string());
    join(config, pull("first"));
    let first = agent("first").await;
    says(&first, true).await;

    // A new extract has the trust of `first`, and so does the mounted folder.
    setup(config, OUT, &flags).await.ok();
    sidecar.kill();
    let _sidecar = start();
    join(config, pull("second"));
    let second = agent("second").await;
    says(&second, true).await;
    says(&first, true).await;
    std::fs::remove_file(config.folder.path("out/mounted-members/second.yaml")).unwrap();
    says(&second, false).await;

    let full = run(brevet().args(["serve", "-c", &extract])).await.failed();
    assert_contains(&full, "verifyOnlyCluster: it is for `serve --verify-only`");
}

#[tokio::test]
#[ignore = "needs the released binary: tests/run"]
async fn without_karmada_in_the_config_the_released_image_still_takes_the_sidecars_config() {
    let config = Setup::new(&Idp::start().await);
    setup(&config, OUT, &OPERATOR).await.ok();
    let extract = config.folder.path("out/mounted/brevet.yaml");
    run(command(&RELEASED).args(["check", "--skip-files", "--config", &extract])).await.ok();
    assert!(!documents(&config.folder, "out/karmada-patch.yaml")[0].to_string().contains("brevet-members"));
}
