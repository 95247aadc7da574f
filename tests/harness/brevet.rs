//! `brevet serve`, and the requests that its users make.

use std::{path::PathBuf, process::Command};

use reqwest::{RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};

use super::{Ca, Folder, Idp, Process, apiserver::kubeconfig, brevet, free_port, http_client, process};

pub const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
pub const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";

/// A config and the files that it names, before a server starts on them.
pub struct Setup {
    /// Written to `brevet.yaml`. Change it freely.
    pub config: Value,
    pub folder: Folder,
    /// Signs the serving certificate; on disk as `ca.crt`.
    pub ca: Ca,
    /// The binary to run. By default, the one under test.
    pub program: PathBuf,
}

impl Setup {
    /// TLS and SQLite. The trust `corp` is this IdP, with no clock skew. The rule `teams` gives `*/deployer` to the
    /// members of the namespace's group, `admins` gives `brevet/admin` to the group `platform`, and the cluster
    /// `karmada` accepts `*/deployer`.
    pub fn new(idp: &Idp) -> Self {
        let (folder, ca, port) = (Folder::default(), Ca::new("brevet"), free_port());
        let serving = ca.server();
        folder.write("ca.crt", &ca.cert_pem);
        folder.write("tls.crt", serving.cert_pem);
        folder.write("tls.key", serving.key_pem);
        folder.write("seal.key", "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=\n");
        let config = json!({
            "issuer": format!("https://127.0.0.1:{port}"),
            "listen": format!("127.0.0.1:{port}"),
            "tls": {"certFile": "tls.crt", "keyFile": "tls.key"},
            "seal": {"file": "seal.key"},
            "trust": [{"name": "corp", "issuer": idp.url, "audiences": ["brevet"], "clockSkew": "0s"}],
            "rules": [
                {"name": "teams", "trust": "corp", "targets": ["*/deployer"], "when": "target.namespace in claims.groups"},
                {"name": "admins", "trust": "corp", "targets": ["brevet/admin"], "when": "'platform' in claims.groups"},
            ],
            "clusters": [{"name": "karmada", "accepts": ["*/deployer"]}],
        });
        Self { config, folder, ca, program: brevet().get_program().into() }
    }

    /// Runs another binary, such as the released one.
    pub fn run_by(self, program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..self }
    }

    /// Sets a top-level key.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config[key] = value.into();
        self
    }

    /// Adds an entry at the end of `trust`, `rules` or `clusters`.
    pub fn with(mut self, list: &str, entry: Value) -> Self {
        self.config[list].as_array_mut().unwrap().push(entry);
        self
    }

    pub fn without_tls(mut self) -> Self {
        self.config.as_object_mut().unwrap().remove("tls");
        let issuer = self.config["issuer"].as_str().unwrap().replace("https:", "http:");
        self.set("issuer", issuer)
    }

    /// The same config and files in a new folder, on a new port: another replica.
    pub fn replica(&self) -> Self {
        let folder = Folder::default();
        for name in ["ca.crt", "tls.crt", "tls.key", "seal.key"] {
            folder.write(name, self.folder.read(name));
        }
        let replica =
            Self { config: self.config.clone(), folder, ca: Ca::new("unused"), program: self.program.clone() };
        replica.set("listen", format!("127.0.0.1:{}", free_port()))
    }

    /// Writes the config file, and returns its path.
    pub fn save(&self) -> String {
        self.folder.write("brevet.yaml", format!("{:#}", self.config))
    }

    /// `brevet <words> --config <the config file>`.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = process::command(&self.program);
        command.args(words).args(["--config", &self.save()]);
        command
    }

    pub fn spawn(self) -> Brevet {
        let process = Process::spawn(&mut self.command(&["serve"]));
        self.attach(process)
    }

    /// For a server that the test started in a way of its own.
    pub fn attach(self, process: Process) -> Brevet {
        let scheme = if self.config.get("tls").is_some() { "https" } else { "http" };
        let issuer = url::Url::parse(self.config["issuer"].as_str().unwrap()).unwrap();
        let url =
            format!("{scheme}://{}{}", self.config["listen"].as_str().unwrap(), issuer.path().trim_end_matches('/'));
        let http = http_client(Some(&self.folder.read("ca.crt"))).build().unwrap();
        Brevet { url, http, process, setup: self }
    }

    pub async fn start(self) -> Brevet {
        let mut server = self.spawn();
        server.wait_ready().await;
        server
    }
}

pub struct Brevet {
    pub url: String,
    pub http: reqwest::Client,
    pub process: Process,
    pub setup: Setup,
}

impl Brevet {
    pub async fn wait_ready(&mut self) {
        let ops =
            self.setup.config["opsListen"].as_str().map_or(self.url.clone(), |address| format!("http://{address}"));
        let ask = || self.http.get(format!("{ops}/readyz")).send();
        self.process.wait_until("Brevet", async || ask().await.is_ok_and(|answer| answer.status() == 200)).await;
    }

    /// `kill -9`, and a new start on `setup.config` as it is now.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.setup.command(&["serve"]));
        self.wait_ready().await;
    }

    pub fn ca_file(&self) -> String {
        self.setup.folder.path("ca.crt")
    }

    /// Writes the kubeconfig of one of a cluster's webhooks, such as `tokenreview`, and returns its path.
    pub fn webhook_kubeconfig(&self, cluster: &str, route: &str, user: Value) -> String {
        let url = format!("{}/clusters/{cluster}/{route}", self.url);
        let config = kubeconfig(&url, Some(&self.setup.folder.read("ca.crt")), user);
        self.setup.folder.write(&format!("{cluster}-{route}.kubeconfig"), config)
    }

    /// The flags that make an apiserver this cluster, with the token webhook uncached.
    pub fn apiserver_flags(&self, cluster: &str) -> Vec<String> {
        let file = self.webhook_kubeconfig(cluster, "tokenreview", json!({}));
        vec![
            format!("--authentication-token-webhook-config-file={file}"),
            "--authentication-token-webhook-cache-ttl=0s".to_owned(),
        ]
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::to(self.http.get(format!("{}{path}", self.url))).await
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.url))
    }

    pub async fn exchange(&self, jwt: &str, target: &str) -> Answer {
        Answer::to(self.post("/token").form(&exchange_form(jwt, target))).await
    }

    /// An exchange that must succeed.
    pub async fn token(&self, jwt: &str, target: &str) -> String {
        self.exchange(jwt, target).await.expect(200)["access_token"].as_str().unwrap().to_owned()
    }

    pub async fn review(&self, cluster: &str, token: &str) -> Answer {
        Answer::to(self.post(&format!("/clusters/{cluster}/tokenreview")).json(&token_review(token))).await
    }

    /// The webhook's yes or no. Any other answer fails the test.
    pub async fn accepts(&self, cluster: &str, token: &str) -> bool {
        self.review(cluster, token).await.expect(200)["status"]["authenticated"].as_bool().unwrap()
    }

    /// By the default rule `admins`.
    pub async fn admin_token(&self, idp: &Idp) -> String {
        self.token(&idp.jwt(json!({"sub": "operator", "groups": ["platform"]})), "brevet/admin").await
    }

    /// Files a revocation, such as `{"tokenId": …}`, and returns the entry.
    pub async fn revoke(&self, admin_token: &str, body: Value) -> Value {
        Answer::to(self.post("/admin/v1/revocations").bearer_auth(admin_token).json(&body)).await.expect(201)
    }

    /// Revokes a token as its holder does.
    pub async fn revoke_held(&self, token: &str) -> Answer {
        Answer::to(self.post("/revoke").form(&[("token", token)])).await
    }

    pub async fn metric(&self, series: &str) -> f64 {
        let exposition = self.get("/metrics").await.text;
        super::metric(&exposition, series).unwrap_or_else(|| panic!("no {series} in:\n{exposition}"))
    }
}

pub fn exchange_form<'a>(jwt: &'a str, target: &'a str) -> [(&'a str, &'a str); 4] {
    [("grant_type", EXCHANGE), ("subject_token_type", JWT), ("subject_token", jwt), ("audience", target)]
}

pub fn token_review(token: &str) -> Value {
    json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}})
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// Null unless the body is JSON.
    pub json: Value,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        Self::try_to(request).await.unwrap()
    }

    pub async fn try_to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }

    /// The JSON of an answer that must have this status.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    /// Checks the status, and that the body holds these words.
    #[track_caller]
    pub fn says(self, status: u16, words: &str) -> Value {
        super::assert_contains(&self.text, words);
        self.expect(status)
    }
}
