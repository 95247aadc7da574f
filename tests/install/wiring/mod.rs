//! `setup` and `doctor`.

mod brevet_alone;
mod files;
mod following;
mod from_setup;
mod joining;
mod members;
mod mistakes;
mod operator;
mod proxy;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Apiserver, Brevet, Folder, Idp, Output, Setup, brevet, run};

/// Where `setup` writes, in the config's folder.
const OUT: &str = "out";
const PROJECTOR: &str = "system:serviceaccount:karmada-system:brevet-projector";

/// `brevet setup`, with the mounted files read from where they are written.
async fn setup(config: &Setup, out: &str, flags: &[&str]) -> Output {
    let (out, ca) = (config.folder.path(out), config.folder.path("ca.crt"));
    let mounted = format!("{out}/mounted");
    run(config.command(&["setup"]).args(["--out", &out, "--mount-path", &mounted, "--ca-file", &ca]).args(flags)).await
}

fn lines(folder: &Folder, name: &str) -> Vec<String> {
    folder.read(name).lines().map(str::to_owned).collect()
}

fn documents(folder: &Folder, name: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&folder.read(name)).unwrap()
}

/// Does what the reader is told to do with `rules.yaml`.
fn merge_rules(config: &mut Setup, out: &str) {
    for (list, entries) in documents(&config.folder, &format!("{out}/rules.yaml"))[0].as_object().unwrap() {
        let old = config.config[list].as_array().cloned().unwrap_or_default();
        config.config[list] = entries.as_array().unwrap().iter().cloned().chain(old).collect();
    }
}

/// `brevet doctor` for a target, with a company JWT that the usual rules accept.
fn doctor_command(server: &Brevet, idp: &Idp, target: &str) -> Command {
    let jwt = idp.jwt(json!({"sub": PROJECTOR, "groups": ["team-a", "team-b", "team-c"]}));
    let mut command = brevet();
    command.args(["doctor", "--server", &server.url, "--ca-file", &server.ca_file(), "--target", target]);
    command.args(["--from-env", "JWT"]).env("JWT", jwt);
    command
}

/// A live installation.
struct Site<'a> {
    server: &'a Brevet,
    idp: &'a Idp,
    apiserver: &'a Apiserver,
}

impl Site<'_> {
    async fn doctor(&self, target: &str, flags: &[&str]) -> Diagnosis {
        let mut command = doctor_command(self.server, self.idp, target);
        Diagnosis::of(command.args(["--kubeconfig", &self.apiserver.admin_kubeconfig()]).args(flags)).await
    }
}

#[derive(Debug)]
struct Diagnosis {
    checks: Vec<Value>,
    output: Output,
}

impl Diagnosis {
    async fn of(command: &mut Command) -> Self {
        let output = run(command.args(["-o", "json"])).await;
        let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"));
        assert_eq!(output.code, Some(if report["ok"] == true { 0 } else { 1 }), "{output:#?}");
        assert!(!output.stdout.contains("eyJ") && !output.stderr.contains("eyJ"), "a token was printed");
        Self { checks: report["checks"].as_array().unwrap().clone(), output }
    }

    #[track_caller]
    fn check(&self, name: &str, status: &str) -> &Value {
        let check = self.checks.iter().find(|check| check["name"] == name && check["status"] == status);
        check.unwrap_or_else(|| panic!("{name} is not {status}:\n{}", self.output.stdout))
    }

    /// Exactly these checks failed, each with its cause, and the exit code says so.
    #[track_caller]
    fn fails(&self, expected: &[(&str, &str)]) -> &Self {
        let failed = self.checks.iter().filter(|check| check["status"] == "failed");
        let failed: Vec<_> =
            failed.map(|check| (check["name"].as_str().unwrap(), check["cause"].as_str().unwrap())).collect();
        assert_eq!(failed, expected, "{}", self.output.stdout);
        assert_eq!(self.output.code, Some(i32::from(!expected.is_empty())), "{}", self.output.stdout);
        self
    }

    #[track_caller]
    fn says(&self, words: &str) -> &Self {
        crate::harness::assert_contains(&self.output.stdout, words);
        self
    }
}
