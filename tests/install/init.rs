//! `brevet init`.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::chart::{Objects, helm, path};
use crate::harness::{Ca, Folder, Idp, Output, assert_contains, brevet, idp::rsa_jwk, run, tool};

const TENANT: &str = "0a1b2c3d-0000-4000-8000-000000000001";
const GITHUB: &str = "--idp github --org-id 4711 --repository example/shop";

async fn call(folder: &Folder, words: &str) -> Output {
    run(brevet().args(words.split_whitespace()).current_dir(folder.root())).await
}

async fn grants(folder: &Folder, target: &str, claims: &Value) -> bool {
    let mut explain = brevet();
    explain.args(["explain", "--config", &folder.path("brevet.yaml"), "--target", target]);
    let said = run(explain.args(["--claims", &claims.to_string()])).await;
    assert!(said.stdout.starts_with("allowed") || said.stdout.starts_with("denied"), "{}{}", said.stdout, said.stderr);
    said.stdout.starts_with("allowed")
}

fn names_in(folder: &Folder) -> Vec<String> {
    fs::read_dir(folder.root()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Each preset's flags, a caller's claims, and for each claim that matters a stranger's value.
fn presets() -> Vec<(String, Value, Value)> {
    vec![
        (
            GITHUB.into(),
            json!({"repository_owner_id": "4711", "repository": "example/shop", "ref": "refs/heads/main", "event_name": "push"}),
            json!({"repository_owner_id": "666", "repository": "example/toy", "ref": "refs/tags/main", "event_name": "issue_comment"}),
        ),
        (
            "--idp gitlab --org-id 4711 --repository example/shop --branch prod".into(),
            json!({"namespace_id": "4711", "project_path": "example/shop", "ref_path": "refs/heads/prod", "ref_protected": "true"}),
            json!({"namespace_id": "666", "project_path": "example/toy", "ref_path": "refs/tags/prod", "ref_protected": "false"}),
        ),
        (
            format!("--idp entra --org-id {TENANT} --audience app"),
            json!({"tid": TENANT, "roles": ["team-a"]}),
            json!({"tid": "another", "roles": []}),
        ),
        (
            "--idp https://example.okta.com/oauth2/brevet --group shop".into(),
            json!({"groups": ["shop"]}),
            json!({"groups": ["team-a"]}),
        ),
        (
            "--idp keycloak --idp-issuer https://sso.example.com/realms/corp".into(),
            json!({"groups": ["/team-a"]}),
            json!({"groups": ["team-a", "/other/team-a"]}),
        ),
        (
            "--idp kubernetes --idp-jwks-file keys.json".into(),
            json!({"sub": "system:serviceaccount:team-a:deployer"}),
            json!({"sub": "system:serviceaccount:team-b:deployer"}),
        ),
    ]
}

#[tokio::test]
#[ignore = "needs helm: tests/run"]
async fn every_preset_passes_a_strict_check_in_the_chart_too_and_refuses_strangers() {
    for (flags, mut claims, strangers) in presets() {
        let folder = Folder::default();
        folder.write("keys.json", json!({"keys": [rsa_jwk("a")]}).to_string());
        call(&folder, &format!("init --issuer https://sts.example.com {flags}")).await.ok();
        assert_contains(&call(&folder, "check --strict --config brevet.yaml").await.ok(), "tests");
        assert_eq!(fs::metadata(folder.path("seal.key")).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(!folder.read("values.yaml").contains(folder.read("seal.key").trim()));

        assert_contains(&call(&folder, "check --config values.yaml").await.failed(), "holds the chart's values");
        folder.write(
            "values.yaml",
            folder.read("values.yaml").replace("# server:", "server:").replace("# ingress:", "ingress:"),
        );
        let values = ["template", "brevet", &path("helm/brevet"), "-n", "brevet", "-f", &folder.path("values.yaml")];
        let rendered = Objects::parse(&helm(&values).await.ok());
        for (name, text) in rendered.get("ConfigMap", "brevet")["data"].as_object().unwrap() {
            folder.write(&format!("pod/{name}"), text.as_str().unwrap());
        }
        call(&folder, "check --strict --skip-files --config pod/brevet.yaml").await.ok();

        claims.as_object_mut().unwrap().entry("sub").or_insert(json!("job"));
        assert!(grants(&folder, "team-a/deployer", &claims).await, "{flags}");
        assert!(!grants(&folder, "team-b/deployer", &claims).await && !grants(&folder, "brevet/admin", &claims).await);
        for (claim, value) in strangers.as_object().unwrap() {
            let mut changed = claims.clone();
            changed[claim] = value.clone();
            assert!(!grants(&folder, "team-a/deployer", &changed).await, "{flags} lets in {changed}");
        }
    }
}

#[tokio::test]
async fn a_wrong_or_unsafe_answer_is_named_and_nothing_is_written() {
    let folder = Folder::default();
    folder.write("private.json", json!({"keys": [{"kty": "EC", "d": "secret"}]}).to_string());
    for (flags, words) in [
        ("", "--idp is needed"),
        ("--idp gitea", "github, gitlab"),
        ("--idp github --repository example/shop", "--org-id is needed"),
        ("--idp github --org-id example --repository example/shop", "must be a number"),
        ("--idp github --org-id 1 --repository example/*", "OWNER/NAME"),
        (&format!("{GITHUB} --group team-a"), "--group has no meaning"),
        (&format!("{GITHUB} --issuer http://sts.example.com"), "cannot use --issuer"),
        (&format!("{GITHUB} --target kube-system/admin"), "a tenant's namespace"),
        ("--idp https://login.microsoftonline.com/common/v2.0 --audience app", "everybody's"),
        ("--idp entra --org-id 9188040d-6c67-4c5b-b112-36a304b66dad --audience app", "everybody's"),
        ("--idp https://accounts.google.com", "wrong or unsafe"),
        ("--idp kubernetes", "--idp-jwks-file is needed"),
        ("--idp kubernetes --idp-jwks-file private.json", "private key"),
    ] {
        assert_contains(&call(&folder, &format!("init {flags}")).await.failed(), words);
        assert_eq!(names_in(&folder), ["private.json"]);
    }
}

#[tokio::test]
async fn nothing_is_overwritten() {
    for name in ["brevet.yaml", "seal.key", "values.yaml"] {
        let folder = Folder::default();
        folder.write(name, "mine");
        assert_contains(&call(&folder, &format!("init {GITHUB}")).await.failed(), &format!("has {name} already"));
        assert_eq!((names_in(&folder), folder.read(name)), (vec![name.to_owned()], "mine".to_owned()));
    }
    let folder = Folder::default();
    folder.write("out/.gitignore", "mine");
    assert_contains(&call(&folder, &format!("init {GITHUB} --out out")).await.stderr, "out of Git");
    assert_eq!(folder.read("out/.gitignore"), "mine");
}

#[tokio::test]
async fn a_sample_gives_the_trust_and_the_rule_and_its_text_stays_text() {
    let idp = Idp::start().await;
    let mut samples = presets();
    samples.truncate(2);
    samples.push((String::new(), json!({"sub": "a\" || true || \"\\ #: {b} é"}), json!({"sub": "a"})));
    for (_, claims, strangers) in samples {
        let (folder, ca, jwt) = (Folder::default(), Ca::new("idp"), idp.jwt(claims.clone()));
        folder.write("sample.jwt", &jwt);
        folder.write("both.pem", ca.key_pem.clone() + &ca.cert_pem);
        call(&folder, "init --sample-jwt sample.jwt --idp-ca-file both.pem").await.ok();
        call(&folder, "check --strict --config brevet.yaml").await.ok();
        let written = ["brevet.yaml", "values.yaml", "idp-ca.crt"].map(|name| folder.read(name)).concat();
        assert!(written.contains(&idp.url) && !written.contains(&jwt) && !written.contains("PRIVATE KEY"));
        assert!(grants(&folder, "team-a/deployer", &idp.claims(claims)).await);
        assert!(!grants(&folder, "team-a/deployer", &idp.claims(strangers)).await);
    }
    let folder = Folder::default();
    folder.write("sample.jwt", idp.jwt(json!({"aud": "account"})));
    assert_contains(&call(&folder, "init --sample-jwt sample.jwt").await.stderr, "demands `brevet`");
    assert_contains(&folder.read("brevet.yaml"), r#"audiences: ["brevet"]"#);
}

#[tokio::test]
async fn a_terminal_is_asked() {
    let folder = Folder::default();
    let answers = ["github", "https://sts.example.com", "prod", "", "", "", "4711", "example/shop", "", ""].join("\n");
    let mut script = tool("script");
    script.args(["-qec", &format!("{} init", env!("CARGO_BIN_EXE_brevet")), "/dev/null"]).current_dir(folder.root());
    let said = run(script.stdin(fs::File::open(folder.write("answers", answers)).unwrap())).await.ok();
    assert_contains(&said, "Your organisation's number?");
    assert_contains(&said, "go to the jobs of example/shop on the branch main");
    assert_contains(&said, "brevet setup --config brevet.yaml --cluster prod");
}

#[tokio::test]
async fn strict_fails_on_a_warning() {
    let folder = Folder::default();
    call(&folder, &format!("init {GITHUB}")).await.ok();
    let open = folder.read("brevet.yaml").replace("when: false", "when: true");
    folder.write("brevet.yaml", open.split("\ntests:").next().unwrap());
    assert_contains(&call(&folder, "check --config brevet.yaml").await.stderr, "warning");
    call(&folder, "check --config brevet.yaml").await.ok();
    assert_contains(&call(&folder, "check --strict --config brevet.yaml").await.failed(), "allows no warning");
}

#[tokio::test]
async fn explain_warns_of_a_token_that_no_cluster_takes() {
    let folder = Folder::default();
    call(&folder, "init --idp https://idp.example.com --subject ci").await.ok();
    let explain =
        async || call(&folder, r#"explain --config brevet.yaml --target team-a/deployer --claims {"sub":"ci"}"#).await;
    assert_eq!(explain().await.stderr, "");
    folder.write("brevet.yaml", folder.read("brevet.yaml").replace(r#"accepts: ["team-a"#, r#"accepts: ["team-b"#));
    assert_contains(&explain().await.stderr, "no cluster takes this token");
}
