//! A Vault with TLS and storage, so that it can be killed and come back. Its root token is only ever in memory.

use serde_json::{Value, json};

use crate::harness::{Answer, Ca, Folder, Idp, Process, eventually, free_port, http_client, tool};

/// The manual's policy.
const POLICY: &str = r#"
path "transit/encrypt/brevet" { capabilities = ["update"] }
path "transit/decrypt/brevet" { capabilities = ["update"] }
path "transit/hmac/brevet"    { capabilities = ["update"] }
"#;

pub struct Vault {
    pub process: Process,
    pub folder: Folder,
    pub idp: Idp,
    pub port: u16,
    url: String,
    http: reqwest::Client,
    root_token: String,
    unseal_key: String,
}

impl Vault {
    /// With the transit key `brevet`, a policy and a JWT role of that name, and a JWT for it in the file `jwt`.
    pub async fn start() -> Self {
        let (folder, ca, port, idp) = (Folder::default(), Ca::new("vault"), free_port(), Idp::start().await);
        let (url, serving) = (format!("https://127.0.0.1:{port}"), ca.server());
        let config = json!({
            "storage": {"file": {"path": folder.path("data")}},
            "listener": [{"tcp": {
                "address": format!("127.0.0.1:{port}"),
                "tls_cert_file": folder.write("tls.crt", serving.cert_pem),
                "tls_key_file": folder.write("tls.key", serving.key_pem),
            }}],
            "api_addr": url, "disable_mlock": true, "disable_clustering": true,
        });
        folder.write("vault.json", config.to_string());
        folder.write("ca.crt", &ca.cert_pem);
        folder.write("jwt", idp.jwt(json!({"aud": "vault"})) + "\n");
        let http = http_client(Some(&ca.cert_pem)).build().unwrap();
        let mut process = spawn(&folder);
        process.wait_for_port(port).await;
        let init = http.post(format!("{url}/v1/sys/init")).json(&json!({"secret_shares": 1, "secret_threshold": 1}));
        let secrets = Answer::to(init).await.expect(200);
        let [root_token, unseal_key] = [&secrets["root_token"], &secrets["keys"][0]].map(text);
        let vault = Self { process, folder, idp, port, url, http, root_token, unseal_key };
        vault.unseal().await;
        vault.write("sys/mounts/transit", json!({"type": "transit"})).await;
        vault.write("transit/keys/brevet", json!({})).await;
        vault.write("sys/policies/acl/brevet", json!({"policy": POLICY})).await;
        vault.write("sys/auth/jwt", json!({"type": "jwt"})).await;
        vault.write("auth/jwt/config", json!({"jwks_url": format!("{}/jwks", vault.idp.url)})).await;
        vault.add_role("brevet", "1h", "24h").await;
        vault
    }

    /// The value of `seal:`, with these changes to `vaultTransit`. A `tokenFile` replaces the JWT.
    pub fn seal(&self, changes: Value) -> Value {
        let mut transit = json!({"address": self.url, "key": "brevet", "caFile": self.folder.path("ca.crt")});
        if changes.get("tokenFile").is_none() {
            transit["jwt"] = json!({"file": self.folder.path("jwt"), "role": "brevet"});
        }
        transit.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        json!({"vaultTransit": transit})
    }

    pub async fn add_role(&self, name: &str, ttl: &str, max_ttl: &str) {
        let role = json!({
            "role_type": "jwt", "user_claim": "sub", "bound_audiences": ["vault"], "token_policies": ["brevet"],
            "token_ttl": ttl, "token_max_ttl": max_ttl,
        });
        self.write(&format!("auth/jwt/role/{name}"), role).await;
    }

    pub async fn new_token(&self, options: Value) -> String {
        text(&self.write("auth/token/create-orphan", options).await["auth"]["client_token"])
    }

    /// A request as root.
    pub async fn request(&self, method: &str, path: &str, body: Value) -> Answer {
        let request = self.http.request(method.parse().unwrap(), format!("{}/v1/{path}", self.url));
        Answer::to(request.header("x-vault-token", &self.root_token).json(&body)).await
    }

    /// A POST as root, which must succeed.
    pub async fn write(&self, path: &str, body: Value) -> Value {
        let answer = self.request("POST", path, body).await;
        assert!(answer.status < 300, "{path}: {}", answer.text);
        answer.json
    }

    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(&self.folder);
        self.unseal().await;
    }

    async fn unseal(&self) {
        let ask = || self.http.post(format!("{}/v1/sys/unseal", self.url)).json(&json!({"key": self.unseal_key}));
        eventually("Vault", async || Answer::try_to(ask()).await.ok()).await.expect(200);
    }
}

fn spawn(folder: &Folder) -> Process {
    Process::spawn(tool("vault").args(["server", "-config", &folder.path("vault.json")]).env("HOME", folder.root()))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
