//! `kmsPlugin` against what the protocol allows other people's plugins to do.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use brevet::infra::seal::{
    self, Purpose, Seal, SealError,
    kms_v2::{
        DecryptRequest, DecryptResponse, EncryptRequest, EncryptResponse, StatusRequest, StatusResponse,
        key_management_service_server::{KeyManagementService, KeyManagementServiceServer},
    },
};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Request, Response, Status, transport::Server};

use super::rig::Plugin;
use crate::harness::{Folder, assert_contains};

const PAD: &str = "pad.kms.example.com";

/// It has the longest key id, needs a large annotation back, and authenticates nothing.
#[derive(Clone)]
struct Awkward {
    healthz: Arc<Mutex<&'static str>>,
}

fn long_id() -> String {
    "k".repeat(1024)
}

fn xor(bytes: &[u8], pad: &[u8]) -> Vec<u8> {
    bytes.iter().zip(pad).map(|(a, b)| a ^ b).collect()
}

#[async_trait]
impl KeyManagementService for Awkward {
    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<StatusResponse>, Status> {
        let healthz = self.healthz.lock().unwrap().to_string();
        Ok(Response::new(StatusResponse { version: "v2beta1".to_owned(), healthz, key_id: long_id() }))
    }

    async fn encrypt(&self, request: Request<EncryptRequest>) -> Result<Response<EncryptResponse>, Status> {
        let pad: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(4096).collect();
        let ciphertext = xor(&request.get_ref().plaintext, &pad);
        let annotations = HashMap::from([(PAD.to_owned(), pad)]);
        Ok(Response::new(EncryptResponse { ciphertext, key_id: long_id(), annotations }))
    }

    async fn decrypt(&self, request: Request<DecryptRequest>) -> Result<Response<DecryptResponse>, Status> {
        let request = request.into_inner();
        let is_well = request.key_id == long_id() && *self.healthz.lock().unwrap() == "ok";
        let pad = request.annotations.get(PAD).filter(|_| is_well).ok_or(Status::unknown("failed to decrypt"))?;
        Ok(Response::new(DecryptResponse { plaintext: xor(&request.ciphertext, pad) }))
    }
}

/// Serves it on an abstract socket, and returns it with a config file that names it.
fn serve(folder: &Folder) -> (Awkward, String) {
    let (awkward, name) = (Awkward { healthz: Arc::new("ok".into()) }, format!("brevet-test-{}", fastrand::u64(..)));
    let connections = UnixListenerStream::new(UnixListener::bind(format!("\0{name}")).unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(KeyManagementServiceServer::new(awkward.clone()), connections));
    (awkward, folder.write("kms.yaml", format!("seal: {{kmsPlugin: {{socket: 'unix:///@{name}'}}}}")))
}

fn open(config: &str) -> Arc<dyn Seal> {
    seal::load_file(config.as_ref()).unwrap().open().unwrap()
}

#[tokio::test]
async fn its_annotations_and_long_key_id_go_back_to_it_within_the_apiservers_limits() {
    let folder = Folder::default();
    let plugin = Plugin::start(&serve(&folder).1).await;
    let sealed = plugin.encrypt(b"seed").await.unwrap();
    assert!(sealed.ciphertext.len() <= 1024 && sealed.key_id.len() <= 1024);
    assert_eq!(sealed.annotations.keys().collect::<Vec<_>>(), ["overflow.kms.brevet.dev"]);
    assert_eq!(sealed.key_id, plugin.key_id().await);
    assert_eq!(plugin.decrypt(&sealed).await.unwrap(), b"seed");
}

#[tokio::test]
async fn tampering_and_a_wrong_purpose_are_refused_though_it_checks_neither() {
    let folder = Folder::default();
    let seal = open(&serve(&folder).1);
    let mut sealed = seal.seal(Purpose::SigningKeys, b"data key").await.unwrap();
    assert_eq!(*seal.unseal(Purpose::SigningKeys, &sealed).await.unwrap(), b"data key");
    assert!(matches!(seal.unseal(Purpose::Kubernetes, &sealed).await, Err(SealError::Refused(_))));
    sealed.ciphertext[4] ^= 1;
    assert!(matches!(seal.unseal(Purpose::SigningKeys, &sealed).await, Err(SealError::Refused(_))));
}

#[tokio::test]
async fn its_own_failures_are_an_outage_and_not_a_refusal() {
    let folder = Folder::default();
    let (awkward, config) = serve(&folder);
    let seal = open(&config);
    let sealed = seal.seal(Purpose::SigningKeys, b"data key").await.unwrap();
    *awkward.healthz.lock().unwrap() = "quota exceeded";
    assert_contains(&seal.key_id().await.unwrap_err().to_string(), "not healthy: quota exceeded");
    assert!(matches!(seal.unseal(Purpose::SigningKeys, &sealed).await, Err(SealError::Unavailable(_))));
}
