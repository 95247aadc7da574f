//! A real OpenID provider, a Brevet that people sign in to there, and a person's own machine.

use std::process::Command;

use serde_json::{Value, json};

use super::browser::Browser;
use crate::harness::{
    Answer, Brevet, Folder, Idp, Output, Process, Setup, brevet, claims_of, eventually, free_port, run, tool, until,
};

pub fn script(name: &str) -> Command {
    let mut node = tool("node");
    node.arg(format!("{}/tests/people/browser/{name}", env!("CARGO_MANIFEST_DIR")));
    node
}

pub struct Company {
    /// The issuer of the trust `people`. Its accounts are in `browser/provider.cjs`.
    pub provider: Process,
    pub provider_url: String,
    /// The issuer of the trust `corp`, for machines.
    pub idp: Idp,
    pub brevet: Brevet,
}

impl Company {
    pub async fn start(change: impl FnOnce(Setup) -> Setup) -> Self {
        let (idp, port) = (Idp::start().await, free_port());
        let (setup, provider_url) = (Setup::new(&idp), format!("http://127.0.0.1:{port}"));
        setup.folder.write("client-secret", "a+secret/of:the console\n");
        let login = json!({
            "clientId": "brevet", "scopes": ["openid", "groups", "offline_access"],
            "consoleClientId": "brevet-console", "clientSecretFile": "client-secret",
        });
        let audiences = ["brevet", "brevet-console"];
        let trust = json!({
            "name": "people", "issuer": provider_url, "audiences": audiences, "clockSkew": "0s", "login": login,
        });
        let rule = |name: &str, target: &str, when: &str| {
            json!({
                "name": name, "trust": "people", "targets": [target], "when": when,
            })
        };
        let setup = change(
            setup
                .with("trust", trust)
                .with("rules", rule("developers", "*/deployer", "target.namespace in claims.groups"))
                .with("rules", rule("on-call", "brevet/admin", "'platform' in claims.groups")),
        );
        let redirect = format!("{}/console/callback", setup.config["issuer"].as_str().unwrap());
        let mut provider = Process::spawn(script("provider.cjs").args([port.to_string(), redirect]));
        provider.wait_for_port(port).await;
        Self { provider, provider_url, idp, brevet: setup.start().await }
    }

    /// How many refresh tokens the provider has accepted, and how many it has refused.
    pub fn refreshes(&self) -> [usize; 2] {
        let is_refresh = |line: &&Value| line["type"] == "refresh_token";
        ["grant.success", "grant.error"].map(|event| self.provider.audit(event).iter().filter(is_refresh).count())
    }

    /// Waits for the inventory, which is written after the answer has gone.
    pub async fn has_recorded(&self, tokens: &[&str]) {
        let (admin, url) = (self.brevet.admin_token(&self.idp).await, format!("{}/admin/v1/tokens", self.brevet.url));
        for id in tokens.iter().map(|token| claims_of(token)["jti"].take()) {
            let ask = || self.brevet.http.get(&url).query(&[("tokenId", &id)]).bearer_auth(&admin);
            until("its record", async || Answer::to(ask()).await.json["items"][0]["tokenId"] == id).await;
        }
    }

    /// Revokes a person's subject, and waits until a new sign-in would count as later.
    pub async fn revoke_person(&self, name: &str) {
        let admin = self.brevet.admin_token(&self.idp).await;
        let entry = self.brevet.revoke(&admin, json!({"trust": "people", "subject": name})).await;
        let from: jiff::Timestamp = entry["freshFrom"].as_str().unwrap().parse().unwrap();
        until("the cutoff to pass", async || jiff::Timestamp::now() > from).await;
    }
}

/// A machine with no screen, and a home folder of its own.
#[derive(Default)]
pub struct Laptop {
    pub home: Folder,
}

impl Laptop {
    pub fn at_home(&self, mut command: Command) -> Command {
        for name in ["BREVET_LOGIN_DIR", "KUBECONFIG", "XDG_CONFIG_HOME", "BROWSER", "DISPLAY", "WAYLAND_DISPLAY"] {
            command.env_remove(name);
        }
        // So that kubectl runs the binary under test, and no other that is installed.
        let binary = std::path::Path::new(env!("CARGO_BIN_EXE_brevet")).parent().unwrap().display();
        command.env("PATH", format!("{binary}:{}", std::env::var("PATH").unwrap()));
        command.env("HOME", self.home.root()).env("SSH_CONNECTION", "test").current_dir(self.home.root());
        command
    }

    pub fn brevet(&self, words: &[&str]) -> Command {
        let mut command = self.at_home(brevet());
        command.args(words);
        command
    }

    pub async fn run(&self, words: &[&str]) -> Output {
        run(&mut self.brevet(words)).await
    }

    pub fn start_login(&self, server: &Brevet, flag: &str) -> Process {
        Process::spawn(&mut self.brevet(&["login", "--server", &server.url, "--ca-file", &server.ca_file(), flag]))
    }

    /// The code flow from start to end.
    pub async fn log_in(&self, server: &Brevet, browser: &Browser, name: &str) {
        let mut login = self.start_login(server, "--browser");
        browser.open(&address(|| login.stderr(), 0).await).await;
        browser.sign_in(name).await;
        assert!(login.exit().await.success(), "{}", login.stderr());
    }

    /// Waits for `brevet tokens` to show these words. It must never fail.
    pub async fn lists(&self, words: &str) {
        until(words, async || self.run(&["tokens"]).await.ok().contains(words)).await;
    }

    /// The path of the one saved login.
    pub fn login_file(&self) -> std::path::PathBuf {
        let folders = std::fs::read_dir(self.home.path(".config/brevet/logins")).unwrap();
        let mut files = folders.map(|folder| folder.unwrap().path().join("login.json")).filter(|file| file.exists());
        files.next().unwrap()
    }

    pub fn saved(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.login_file()).unwrap()).unwrap()
    }

    /// Makes the login look as it will in so many minutes. Its ID token lives for 60.
    pub fn let_minutes_pass(&self, minutes: i64) {
        let mut saved = self.saved();
        for time in ["obtainedAt", "refreshAt", "expiresAt"] {
            saved[time] = (saved[time].as_i64().unwrap() - minutes * 60).into();
        }
        std::fs::write(self.login_file(), saved.to_string()).unwrap();
    }
}

/// Waits for the nth address that a command asks a person to open.
pub async fn address(printed: impl Fn() -> String, nth: usize) -> String {
    eventually("an address to open", async || {
        let printed = printed();
        let mut lines = printed.split_inclusive('\n').filter(|line| line.starts_with("  http") && line.ends_with('\n'));
        lines.nth(nth).map(|line| line.trim().to_owned())
    })
    .await
}
