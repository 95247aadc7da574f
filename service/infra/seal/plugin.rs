//! The `kmsPlugin` back end. The format: version (1), then the plugin's whole `EncryptResponse` as protobuf, since
//! a plugin may need its key id and annotations back.

use std::{error::Error, path::PathBuf};

use async_trait::async_trait;
use aws_lc_rs::digest;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::net::UnixStream;
use tonic::{
    Code, Status,
    transport::{Channel, Endpoint},
};
use zeroize::Zeroizing;

use super::{
    KmsPluginConfig, Purpose, Seal, SealError, Sealed, binding, body_of,
    kms_v2::{
        self, DecryptRequest, EncryptRequest, EncryptResponse, StatusRequest,
        key_management_service_client::KeyManagementServiceClient,
    },
};
use crate::{
    domain::text::{printable, quoted},
    infra::files::shown,
};

const VERSION: u8 = 1;
const PREFIX: &str = "plugin:";
/// Kubernetes allows 1 KiB each of ciphertext and key id, and 32 KiB of annotations.
const LARGEST_ANSWER: usize = 64 << 10;

pub struct PluginSeal {
    socket: PathBuf,
}

impl PluginSeal {
    pub fn new(config: &KmsPluginConfig) -> Self {
        Self { socket: config.socket.clone() }
    }

    /// A connection for each call: calls are rare, and none can then meet a connection that died with its plugin.
    async fn connect(&self) -> Result<KeyManagementServiceClient<Channel>, SealError> {
        let address =
            kms_v2::abstract_name(&self.socket).map_or(self.socket.clone(), |name| format!("\0{name}").into());
        let connector = tower::service_fn(move |_| {
            let address = address.clone();
            async move { UnixStream::connect(address).await.map(TokioIo::new) }
        });
        match Endpoint::from_static("http://localhost").connect_with_connector(connector).await {
            Ok(channel) => Ok(KeyManagementServiceClient::new(channel).max_decoding_message_size(LARGEST_ANSWER)),
            Err(error) => {
                let root = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
                let cause = root.map(ToString::to_string).unwrap_or_default();
                Err(SealError::Unavailable(format!("cannot reach the KMS plugin at {}: {cause}", shown(&self.socket))))
            }
        }
    }

    fn says(&self, words: &str) -> String {
        let words = printable(&words[..words.floor_char_boundary(600)]);
        format!("the KMS plugin at {} answered: {words}", shown(&self.socket))
    }

    fn failed(&self, status: &Status) -> SealError {
        SealError::Unavailable(match status.code() {
            Code::Unimplemented => format!("the socket {} does not speak KMS v2", shown(&self.socket)),
            code if status.message().is_empty() => self.says(code.description()),
            _ => self.says(status.message()),
        })
    }
}

#[async_trait]
impl Seal for PluginSeal {
    async fn key_id(&self) -> Result<String, SealError> {
        let answer = self.connect().await?.status(StatusRequest {}).await;
        let status = answer.map_err(|status| self.failed(&status))?.into_inner();
        let fault = match (&*status.version, &*status.healthz, &*status.key_id) {
            ("v2" | "v2beta1", "ok", "") => "no key id".to_owned(),
            ("v2" | "v2beta1", "ok", id) => return Ok(id_of(id)),
            ("v2" | "v2beta1", health, _) => format!("not healthy: {health}"),
            (version, ..) => format!("the version {}, not v2", quoted(version)),
        };
        Err(SealError::Unavailable(self.says(&fault)))
    }

    async fn seal(&self, purpose: Purpose, secret: &[u8]) -> Result<Sealed, SealError> {
        let request = EncryptRequest { plaintext: binding::bind(purpose, secret).to_vec(), uid: uid() };
        let answer = self.connect().await?.encrypt(request).await.map_err(|status| self.failed(&status))?.into_inner();
        if answer.key_id.is_empty() || answer.ciphertext.is_empty() {
            return Err(SealError::Unavailable(self.says("no key id, or no ciphertext")));
        }
        Ok(Sealed { key_id: id_of(&answer.key_id), ciphertext: [vec![VERSION], answer.encode_to_vec()].concat() })
    }

    async fn unseal(&self, purpose: Purpose, sealed: &Sealed) -> Result<Zeroizing<Vec<u8>>, SealError> {
        let EncryptResponse { ciphertext, key_id, annotations } = parse(sealed)?;
        let request = DecryptRequest { ciphertext, uid: uid(), key_id, annotations };
        let answer = self.connect().await?.decrypt(request).await.map_err(|status| match status.code() {
            Code::InvalidArgument | Code::NotFound | Code::DataLoss => SealError::Refused(self.says(status.message())),
            // Many plugins give one code for every fault, so any other code counts as "unavailable". Retrying loses
            // nothing, whereas a mistaken refusal stops a server.
            _ => self.failed(&status),
        })?;
        let bound = Zeroizing::new(answer.into_inner().plaintext);
        binding::release(purpose, &bound).ok_or_else(|| SealError::damaged(&sealed.key_id))
    }
}

/// What the plugin answered when it sealed this.
pub fn parse(sealed: &Sealed) -> Result<EncryptResponse, SealError> {
    let refused = |why: &str| SealError::Refused(format!("the seal key {} {why}", quoted(&sealed.key_id)));
    if !sealed.key_id.starts_with(PREFIX) {
        return Err(refused("is not a KMS plugin's: use the back end that holds it"));
    }
    let stored = EncryptResponse::decode(body_of(sealed, VERSION)?).map_err(|_| SealError::damaged(&sealed.key_id))?;
    if id_of(&stored.key_id) != sealed.key_id {
        return Err(refused("is not the one that this ciphertext names: one of the two is damaged"));
    }
    Ok(stored)
}

/// The plugin's own id where it is fit to store and show, and else its digest.
fn id_of(theirs: &str) -> String {
    if theirs.len() <= 256 && theirs.bytes().all(|byte| byte.is_ascii_graphic()) {
        return format!("{PREFIX}{theirs}");
    }
    format!("{PREFIX}sha256:{}", hex::encode(digest::digest(&digest::SHA256, theirs.as_bytes())))
}

fn uid() -> String {
    format!("brevet-{:016x}", fastrand::u64(..))
}
