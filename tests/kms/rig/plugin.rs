//! `brevet kms`, and the calls that an apiserver makes.

use std::process::Command;

use ::brevet::infra::seal::kms_v2::{
    DecryptRequest, EncryptRequest, EncryptResponse, StatusRequest,
    key_management_service_client::KeyManagementServiceClient,
};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};

use crate::harness::{Folder, Process, brevet, eventually};

pub type Client = KeyManagementServiceClient<Channel>;

pub struct Plugin {
    pub socket: String,
    pub process: Process,
    pub command: Command,
    pub folder: Folder,
}

impl Plugin {
    /// `command` is the binary, with the environment that its back end needs.
    pub fn spawn(mut command: Command, config: &str, flags: &[&str]) -> Self {
        let folder = Folder::default();
        let socket = folder.path("kms.sock");
        command.args(["kms", "--socket", &socket, "--config", config]).args(flags);
        Self { socket, process: Process::spawn(&mut command), command, folder }
    }

    pub async fn start(config: &str) -> Self {
        let mut plugin = Self::spawn(brevet(), config, &[]);
        plugin.wait_ready().await;
        plugin
    }

    pub async fn wait_ready(&mut self) {
        let socket = &self.socket;
        self.process.wait_until("the plugin", async || status(socket).await.is_ok()).await;
    }

    /// `kill -9`, which leaves the socket behind, and a new start.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.wait_ready().await;
    }

    pub async fn key_id(&self) -> String {
        patiently(async || status(&self.socket).await).await.unwrap()
    }

    /// Waits for Status to name another key, and returns its id.
    pub async fn key_id_after(&self, old: &str) -> String {
        eventually("a new key id", async || status(&self.socket).await.ok().filter(|id| id != old)).await
    }

    /// Waits for Status to fail with these words.
    pub async fn fails_with(&self, words: &str) -> Status {
        let ask = async || status(&self.socket).await.err().filter(|error| error.message().contains(words));
        eventually(&format!("Status to fail with {words:?}"), ask).await
    }

    pub async fn encrypt(&self, plaintext: &[u8]) -> Result<EncryptResponse, Status> {
        patiently(async || encrypt(&mut client(&self.socket), plaintext).await).await
    }

    pub async fn decrypt(&self, sealed: &EncryptResponse) -> Result<Vec<u8>, Status> {
        patiently(async || decrypt(&mut client(&self.socket), sealed).await).await
    }

    /// The message of a Decrypt that must be refused.
    pub async fn refusal(&self, sealed: &EncryptResponse) -> String {
        let error = self.decrypt(sealed).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument, "{error}");
        error.message().to_owned()
    }

    /// All that it has printed.
    pub fn output(&self) -> String {
        self.process.stdout() + &self.process.stderr()
    }
}

pub fn client(socket: &str) -> Client {
    let socket = socket.to_owned();
    let connector = tower::service_fn(move |_| {
        let socket = socket.clone();
        async move { UnixStream::connect(socket).await.map(TokioIo::new) }
    });
    Client::new(Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector))
}

/// The key id.
pub async fn status(socket: &str) -> Result<String, Status> {
    let answer = client(socket).status(StatusRequest {}).await?.into_inner();
    assert_eq!((&*answer.version, &*answer.healthz), ("v2", "ok"));
    Ok(answer.key_id)
}

pub async fn encrypt(client: &mut Client, plaintext: &[u8]) -> Result<EncryptResponse, Status> {
    let request = EncryptRequest { plaintext: plaintext.to_vec(), uid: "test-uid".to_owned() };
    Ok(client.encrypt(request).await?.into_inner())
}

pub async fn decrypt(client: &mut Client, sealed: &EncryptResponse) -> Result<Vec<u8>, Status> {
    let EncryptResponse { ciphertext, key_id, annotations } = sealed.clone();
    let request = DecryptRequest { ciphertext, uid: "test-uid".to_owned(), key_id, annotations };
    Ok(client.decrypt(request).await?.into_inner().plaintext)
}

/// On a busy machine a healthy back end can miss the plugin's time limit.
async fn patiently<T>(call: impl AsyncFn() -> Result<T, Status>) -> Result<T, Status> {
    let is_late = |outcome: &Result<T, Status>| outcome.as_ref().is_err_and(|e| e.message().contains("gave no answer"));
    eventually("an answer in time", async || Some(call().await).filter(|outcome| !is_late(outcome))).await
}
