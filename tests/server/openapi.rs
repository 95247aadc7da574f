//! The server does what its OpenAPI document says. schemathesis makes up requests from the document, and checks each
//! answer against it. `schemathesis.toml` has its settings.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{TARGET, start};
use crate::harness::{
    Answer, Brevet, Idp, Setup,
    brevet::{EXCHANGE, JWT, token_review},
    follower,
    members::signer,
    run, tool,
};

/// Answers that no made-up request would get, as a route and a part of the body.
const RARE_ANSWERS: [(&str, &str); 13] = [
    ("/token", r#""access_token":"#),
    ("/introspect", r#""active":true"#),
    ("/introspect", r#"{"active":false}"#),
    ("/tokenreview", r#""authenticated":true"#),
    ("/tokenreview", "was revoked"),
    ("/subjectaccessreview", r#""denied":true"#),
    ("/admissionreview", r#""allowed":true"#),
    ("/explain", r#""allowed":true"#),
    ("/explain", r#""allowed":false"#),
    ("/revocations", r#""freshFrom":"#),
    ("/audiences", TARGET),
    ("/tokens", TARGET),
    ("/holders", TARGET),
];

#[tokio::test]
#[ignore = "needs schemathesis: tests/run"]
async fn schemathesis_finds_no_answer_that_the_document_rules_out() {
    let (idp, mut brevet) = start(|setup| with_members(setup.without_tls())).await;
    let admin = brevet.admin_token(&idp).await;
    // schemathesis shows one bearer everywhere, so that one must open the feed too.
    brevet.setup.config["clusters"][0]["followerTokenHashes"] = json!([follower::hash_of(&admin)]);
    brevet.setup.config["blocks"] = json!([{"namespace": "team-z"}]);
    brevet.setup.save();
    brevet.process.audited("config.loaded", |line| line["blocks"] == 1).await;
    let folder = &brevet.setup.folder;
    let mut api = brevet.get("/openapi.json").await.expect(200);
    add_examples(&mut api, &idp, &brevet, &admin).await;
    folder.write("openapi.json", api.to_string());
    folder.write("schemathesis.toml", include_str!("schemathesis.toml"));

    let mut command = tool("schemathesis");
    command.args(["run", "openapi.json", "--url", &brevet.url, "--report-har-path", "requests.har"]);
    let output = run(command.env("ADMIN_TOKEN", &admin).current_dir(folder.root())).await;
    assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);

    // A documented refusal passes every check, so a run that was refused everything would pass too. Nothing brings a
    // token back to life, so an admin token that works now has worked all along.
    brevet.revoke(&admin, json!({"tokenId": "0"})).await;
    let recording: Value = serde_json::from_str(&folder.read("requests.har")).unwrap();
    let successes: Vec<_> = recording["log"]["entries"].as_array().unwrap().iter().filter_map(Success::of).collect();
    for (path, methods) in api["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            assert!(successes.iter().any(|success| success.is_for(method, path)), "{method} {path} never succeeded");
        }
    }
    for (route, part) in RARE_ANSWERS {
        let is_it = |success: &Success| success.path.ends_with(route) && success.body.contains(part);
        assert!(successes.iter().any(is_it), "{route} never answered {part}");
    }
}

/// schemathesis has only an admin's token and a real cluster's name, and sends small bodies.
#[tokio::test]
async fn the_document_has_the_refusals_that_schemathesis_does_not_reach() {
    let (idp, brevet) = start(|setup| setup).await;
    let tenant = brevet.token(&idp.jwt(json!({})), TARGET).await;
    let api = brevet.get("/openapi.json").await.expect(200);
    let mut seen = BTreeSet::new();
    for (path, methods) in api["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let has_small_limit = method == "post" && !path.starts_with("/clusters/");
            for size in if has_small_limit { &[0, 65 << 10][..] } else { &[0] } {
                let url = format!("{}{}", brevet.url, path.replace(['{', '}'], ""));
                let request = brevet.http.request(method.to_uppercase().parse().unwrap(), url);
                let answer = Answer::to(request.bearer_auth(&tenant).body(vec![b' '; *size])).await;
                let media_type = answer.headers["content-type"].to_str().unwrap().split(';').next().unwrap();
                let documented = &operation["responses"][answer.status.to_string()]["content"][media_type];
                assert!(documented.is_object(), "{method} {path}: {} as {media_type}", answer.status);
                seen.insert(answer.status);
            }
        }
    }
    assert_eq!(seen, [200, 400, 403, 404, 413].into());
}

#[tokio::test]
async fn an_array_does_not_pass_for_an_object() {
    let (idp, brevet) = start(|setup| setup).await;
    let admin = brevet.admin_token(&idp).await;
    let access = |spec: Value| json!({"apiVersion": "authorization.k8s.io/v1", "spec": spec});
    let request = json!({"uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}, "userInfo": []});
    for (path, body) in [
        ("/clusters/karmada/tokenreview", json!(["authentication.k8s.io/v1", {"token": "a"}])),
        ("/clusters/karmada/subjectaccessreview", access(json!({"extra": []}))),
        ("/clusters/karmada/subjectaccessreview", access(json!({"resourceAttributes": []}))),
        ("/clusters/karmada/admissionreview", json!({"apiVersion": "admission.k8s.io/v1", "request": request})),
        ("/admin/v1/keys/rotate", json!([null])),
    ] {
        Answer::to(brevet.post(path).bearer_auth(&admin).json(&body)).await.expect(400);
    }
}

fn with_members(mut setup: Setup) -> Setup {
    setup.folder.write("lab.jwks", json!({"keys": [signer(0).jwk()]}).to_string());
    setup = setup.with("clusters", json!({"name": "east", "authorizes": true, "agents": true}));
    // The webhooks are tried for the cluster `karmada`, and the one for placement needs a member.
    let own = json!({"cluster": "karmada", "projector": {"trust": "corp", "subject": "projector"}});
    setup.set("karmada", json!({"cluster": "east", "projector": {"trust": "corp", "subject": "projector"}})).set(
        "members",
        json!([{"name": "prod", "mode": "push", "namespaces": ["team-a"], "karmada": own}, {"name": "lab", "mode": "pull", "jwksFile": "lab.jwks"}]),
    )
}

/// schemathesis sends each example once. These hold what it cannot make up: real tokens, names and ids.
async fn add_examples(api: &mut Value, idp: &Idp, brevet: &Brevet, admin: &str) {
    let jwt = idp.jwt(json!({}));
    let [live, dead, spare] =
        [brevet.token(&jwt, TARGET).await, brevet.token(&jwt, TARGET).await, brevet.token(&jwt, TARGET).await];
    brevet.revoke(admin, json!({"tokenId": super::jti(&dead)})).await;
    let block = brevet.revoke(admin, json!({"namespace": "team-b", "block": true})).await;
    let user = brevet.review("karmada", &live).await.expect(200)["status"]["user"].take();

    let exchange = json!({"grant_type": EXCHANGE, "subject_token_type": JWT, "subject_token": jwt, "audience": TARGET});
    let access = |extra: &Value| {
        let spec = json!({"user": user["username"], "extra": extra, "resourceAttributes": {"verb": "get"}});
        json!({"apiVersion": "authorization.k8s.io/v1", "spec": spec})
    };
    let request = json!({"uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}, "userInfo": user});
    let question = |target| json!({"trust": "corp", "claims": {"sub": "ci", "groups": ["team-a"]}, "target": target});
    let bodies = [
        ("/token", vec![exchange]),
        ("/revoke", vec![json!({"token": spare})]),
        ("/introspect", vec![json!({"token": live}), json!({"token": dead})]),
        ("/clusters/{name}/tokenreview", vec![token_review(&live), token_review(&dead)]),
        (
            "/clusters/{name}/subjectaccessreview",
            vec![access(&user["extra"]), access(&json!({"brevet.dev/state": [""]}))],
        ),
        ("/clusters/{name}/admissionreview", vec![json!({"apiVersion": "admission.k8s.io/v1", "request": request})]),
        ("/clusters/{name}/placementreview", vec![json!({"apiVersion": "admission.k8s.io/v1", "request": request})]),
        ("/clusters/{name}/feed", vec![json!({"version": 1, "name": "a", "release": "1"})]),
        ("/admin/v1/explain", vec![question(TARGET), question("team-c/deployer")]),
        ("/admin/v1/revocations", vec![json!({"trust": "corp", "subject": "other", "reason": "a test"})]),
        ("/admin/v1/refilings", vec![block.clone()]),
        ("/admin/v1/why", vec![json!({"jwt": idp.jwt(json!({"sub": "operator"})), "target": TARGET})]),
    ];
    for (path, bodies) in bodies {
        let content = api["paths"][path]["post"]["requestBody"]["content"].as_object_mut().unwrap();
        let examples = bodies.into_iter().enumerate().map(|(name, body)| (name.to_string(), json!({"value": body})));
        content.values_mut().next().unwrap()["examples"] = examples.collect();
    }
    api["paths"]["/admin/v1/revocations/{id}"]["delete"]["parameters"][0]["example"] = block["id"].clone();
    api["paths"]["/admin/v1/members/{name}"]["get"]["parameters"][0]["example"] = "lab".into();
    api["paths"]["/admin/v1/clusters/{name}/rules"]["get"]["parameters"][0]["example"] = "karmada".into();
    brevet.token(&idp.jwt(json!({"groups": ["team-d"]})), "team-d/deployer").await;
    api["paths"]["/admin/v1/audiences/{audience}"]["delete"]["parameters"][0]["example"] = "team-d-deployer".into();
}

/// A recorded request whose answer had a 2xx status.
struct Success {
    method: String,
    path: String,
    body: String,
}

impl Success {
    fn of(entry: &Value) -> Option<Self> {
        let (request, response) = (&entry["request"], &entry["response"]);
        (response["status"].as_u64()? / 100 == 2).then(|| Self {
            method: request["method"].as_str().unwrap().to_lowercase(),
            path: url::Url::parse(request["url"].as_str().unwrap()).unwrap().path().to_owned(),
            body: response["content"]["text"].as_str().unwrap_or_default().to_owned(),
        })
    }

    /// `template` is a path of the document, such as `/clusters/{name}/tokenreview`.
    fn is_for(&self, method: &str, template: &str) -> bool {
        let (wanted, sent) = (template.split('/'), self.path.split('/'));
        self.method == method
            && wanted.clone().count() == sent.clone().count()
            && wanted.zip(sent).all(|(wanted, sent)| wanted == sent || wanted.starts_with('{'))
    }
}
