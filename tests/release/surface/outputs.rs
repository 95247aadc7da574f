//! What the commands print for programs to read.

use serde_json::{Value, json};

use super::{Build, Facts};
use crate::harness::{Brevet, Idp, Output, run};

pub async fn observe(facts: &mut Facts, build: Build, server: &Brevet, idp: &Idp) {
    let folder = &server.setup.folder;
    folder.write("jwt", idp.jwt(json!({"groups": ["team-a", "platform"]})));
    folder.write("token", server.token(&idp.jwt(json!({})), "team-a/deployer").await);
    let mut call = async |name: &str, flags: &str| {
        printed(facts, name, run(&mut build.client(server, &format!("{name} {flags}"))).await)
    };
    call("credential", "--from-file jwt --target team-a/deployer").await;
    call("review", "--cluster karmada --token-file token -o json").await;
    call("revoke", "--this-token token -o json").await;
    call("review", "--cluster karmada --token-file token -o json").await;
    let block = call("revoke", "--from-file jwt --trust corp --subject thief --block --reason leaked -o json").await;
    call("revocations", &format!("lift {} --from-file jwt -o json", block["id"])).await;
    for name in ["revocations", "keys", "audiences"] {
        call(name, "--from-file jwt -o json").await;
    }
    call("doctor", "--from-file jwt --target team-b/deployer --skip cluster -o json").await;

    let signer = "kubernetes.io/kube-apiserver-client";
    let rule = |name: &str, when: bool| {
        json!({
            "name": name, "signers": [signer], "when": when,
            "usages": ["digital signature", "client auth"], "allow": ["commonName"], "maxLifetime": "1h",
        })
    };
    folder.write("approver.yaml", json!({"rules": [rule("never", false), rule("always", true)]}).to_string());
    let request = &format!("--config approver.yaml --signer {signer} --username ci --usage client --common-name ci");
    let offline = async |words: &str| run(build.command().args(words.split(' ')).current_dir(folder.root())).await;
    for (name, flags) in [
        ("explain", "-c brevet.yaml --from-file jwt --target team-a/deployer"),
        ("explain --agent member1", "-c brevet.yaml --cluster karmada"),
        ("explain --agent member1 list works", "-c brevet.yaml --cluster karmada -n karmada-es-member1"),
        ("approver explain", request),
        ("approver explain", &format!("{request} --organization a --dns-name a --ip-address ::1 --uri spiffe://a/b")),
    ] {
        printed(facts, name, offline(&format!("{name} {flags} -o json")).await);
    }
    // Help does not list these other spellings.
    for (flag, value) in [("--output", "text"), ("--usage", "server auth"), ("--usage", "client auth")] {
        let mut command = build.command();
        command.args(["approver", "explain", flag, value]).args(request.split(' ')).current_dir(folder.root());
        if run(&mut command).await.code == Some(0) {
            facts.add(format!("alias {flag} '{value}'"));
        }
    }
}

pub fn printed(facts: &mut Facts, command: &str, output: Output) -> Value {
    let value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{command} printed {output:#?}"));
    facts.json(&format!("output {command} (exit {})", output.code.unwrap()), &value);
    value
}
