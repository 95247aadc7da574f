//! A fleet in the config: `include`, `karmada` and `members`.

mod admin;
mod including;
mod mistakes;
mod reloading;
mod tokens;
mod tools;

use serde_json::{Value, json};

use crate::harness::{
    Brevet, Folder, Idp, Output, Setup, brevet,
    members::{ISSUER, signer},
    now, run,
};

const PROJECTOR: &str = "system:serviceaccount:karmada-system:brevet-projector";
const AGENT_TARGET: &str = "karmada-system/karmada-kubeconfig@karmada";

const MAIN: &str = r#"issuer: https://sts.example.com
include: [members/*.yaml]
trust:
  - {name: corp, issuer: "https://idp.example.com", audiences: [brevet]}
  - {name: host, issuer: "https://kubernetes.default.svc.cluster.local", audiences: [brevet]}
rules:
  - {name: admins, trust: corp, targets: [brevet/admin], when: '"platform" in claims.groups'}
clusters:
  - {name: karmada, accepts: ["*/deployer"], authorizes: true, agents: true}
karmada:
  cluster: karmada
  projector: {trust: host, subject: projector}
"#;

/// A folder with [`MAIN`] as `brevet.yaml`, and these files.
fn folder_with(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::default();
    folder.write("brevet.yaml", MAIN);
    for (name, content) in files {
        folder.write(name, content);
    }
    folder
}

async fn on(folder: &Folder, words: &[&str]) -> Output {
    run(brevet().args(words).args(["--config", &folder.path("brevet.yaml")])).await
}

/// What policy makes of this subject.
async fn explain(folder: &Folder, trust: &str, subject: &str, target: &str) -> Value {
    let claims = json!({"sub": subject}).to_string();
    let words = ["explain", "--trust", trust, "--claims", &claims, "--target", target, "-o", "json"];
    serde_json::from_str(&on(folder, &words).await.ok()).unwrap()
}

/// A server's config that includes `members/*.yaml`. The projector is the subject `projector` at the IdP.
fn fleet(idp: &Idp) -> Setup {
    let karmada = json!({"name": "karmada", "accepts": ["*/deployer"], "authorizes": true, "agents": true});
    Setup::new(idp)
        .set("include", json!(["members/*.yaml"]))
        .set("clusters", json!([karmada]))
        .set("karmada", json!({"cluster": "karmada", "projector": {"trust": "corp", "subject": "projector"}}))
}

fn push(name: &str) -> String {
    format!("members:\n  - {{name: {name}, mode: push}}\n")
}

/// Writes a pull member whose pinned key is the one of this number.
fn write_pull(folder: &Folder, name: &str, number: usize) {
    folder.write(&format!("members/{name}.jwks"), json!({"keys": [signer(number).jwk()]}).to_string());
    let entry = format!("members:\n  - {{name: {name}, mode: pull, jwksFile: {name}.jwks}}\n");
    folder.write(&format!("members/{name}.yaml"), entry);
}

/// A service-account token of the member that has the key of this number.
fn account_token(number: usize, subject: &str) -> String {
    signer(number).sign(&json!({"iss": ISSUER, "sub": subject, "aud": ["brevet"], "exp": now() + 3600}))
}

async fn admin_get(server: &Brevet, admin: &str, path: &str) -> crate::harness::Answer {
    crate::harness::Answer::to(server.http.get(format!("{}/admin/v1/{path}", server.url)).bearer_auth(admin)).await
}
