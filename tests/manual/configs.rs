//! Every config that a page shows passes `brevet check`. Most are a few keys, which are laid over a small whole one.

use serde_json::{Value, json};

use super::Page;
use crate::{
    harness::{Ca, Folder, brevet, idp::rsa_jwk, run},
    install::chart::Release,
};

/// By a key that no config of Brevet's has: Kubernetes objects and parts of them, and pipelines.
const FOREIGN: [&str; 5] = ["apiVersion", "serviceAccountName", "users", "jobs", "deploy"];

/// Entries of a list replace those with the same name.
fn lay_over(mut base: Value, part: &Value) -> Value {
    for (key, value) in part.as_object().unwrap() {
        match (base[key].as_array_mut(), value.as_array()) {
            (Some(entries), Some(more)) => {
                entries.retain(|entry| more.iter().all(|new| new["name"] != entry["name"]));
                entries.splice(..0, more.iter().cloned());
            }
            _ => base[key] = value.clone(),
        }
    }
    base
}

fn server_config(part: &Value) -> Value {
    let mut cluster = json!({"name": "karmada", "accepts": ["*/deployer"]});
    if part.get("members").or(part.get("agentGrants")).or(part.get("agentClusterFields")).is_some() {
        cluster = lay_over(cluster, &json!({"authorizes": true, "agents": true, "agentsViaGate": true}));
    }
    let is_of_a_cluster = part.as_object().unwrap().keys().all(|key| key.starts_with("agent"));
    let mut base = json!({
        "issuer": "https://sts.example.com",
        "trust": [{"name": "corp", "issuer": "https://idp.example.com", "audiences": ["brevet"]}],
        "clusters": [if is_of_a_cluster { lay_over(cluster, part) } else { cluster }],
    });
    if part.get("members").is_some() {
        base["karmada"] = json!({"cluster": "karmada", "projector": {"trust": "corp", "subject": "projector"}});
    }
    if part.get("blocks").is_some() {
        base = lay_over(base, &json!({"clusters": [{"name": "member1", "accepts": ["team-a/deployer"]}]}));
    }
    if is_of_a_cluster { base } else { lay_over(base, part) }
}

#[tokio::test]
#[ignore = "needs helm: tests/run"]
async fn every_config_passes_check() {
    let (folder, ca) = (Folder::default(), Ca::new("signer"));
    folder.write("ca.crt", &ca.cert_pem);
    folder.write("ca.key", &ca.key_pem);
    folder.write("lab.jwks", json!({"keys": [rsa_jwk("lab")]}).to_string());
    let (mut refused, mut count) = (Vec::new(), 0);
    for page in Page::all() {
        for text in page.blocks_in("yaml").filter(|text| !text.starts_with("apiVersion:")) {
            let part: Value = serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"));
            if part.is_array() || FOREIGN.iter().any(|key| part.get(key).is_some()) {
                continue;
            }
            let (words, config) = if part.get("config").is_some() {
                let rendered = Release::of(&["production"], part).render().await;
                (
                    "check --skip-files",
                    rendered.get("ConfigMap", "brevet")["data"]["brevet.yaml"].as_str().unwrap().into(),
                )
            } else if part["rules"][0].get("signers").is_some() {
                ("approver check", part.to_string())
            } else {
                ("check --skip-files", server_config(&part).to_string())
            };
            let outcome =
                run(brevet().args(words.split(' ')).args(["--config", &folder.write("brevet.yaml", config)])).await;
            refused.extend((outcome.code != Some(0)).then(|| format!("{}:\n{text}{}", page.name(), outcome.stderr)));
            count += 1;
        }
    }
    assert!(count > 20 && refused.is_empty(), "of {count} configs:\n{}", refused.join("\n"));
}
