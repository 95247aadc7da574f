//! The `pkcs11` back end. The format: version (1), the IV (12), AES-GCM by the HSM over the purpose and the secret.

mod keys;
mod library;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use tokio::sync::Mutex;
use zeroize::Zeroizing;

use self::{
    keys::{Keys, Opened},
    library::Library,
};
use super::{Pkcs11Config, Purpose, Seal, SealError, Sealed, body_of};
use crate::{
    domain::text::quoted,
    infra::{files, linking},
};

const VERSION: u8 = 1;

pub struct Pkcs11Seal {
    config: Arc<Pkcs11Config>,
    library: Arc<Mutex<Library>>,
}

impl Pkcs11Seal {
    pub fn open(config: &Pkcs11Config) -> Result<Self> {
        ensure!(
            !linking::is_static(),
            "this is the static build of Brevet, which lacks PKCS#11: use the normal one, which is /usr/local/bin/brevet \
             in the image, and brevet-linux-<arch>.tar.gz in a release"
        );
        files::read_secret(&config.pin_file).context("no PIN for the HSM")?;
        Ok(Self { config: Arc::new(config.clone()), library: Library::shared(&config.module)? })
    }

    /// PKCS#11 calls block, and cannot be cancelled. Callers queue here, where they can give up, so an HSM that
    /// hangs holds one thread and no more.
    async fn run<T: Send + 'static>(
        &self,
        job: impl Fn(&mut Keys) -> Result<T> + Send + 'static,
    ) -> Result<T, SealError> {
        let (mut library, config) = (Arc::clone(&self.library).lock_owned().await, Arc::clone(&self.config));
        let done = tokio::task::spawn_blocking(move || library.run(&config, job)).await;
        done.context("the call to the HSM was cut short").flatten().map_err(SealError::unavailable)
    }
}

#[async_trait]
impl Seal for Pkcs11Seal {
    async fn key_id(&self) -> Result<String, SealError> {
        self.run(Keys::newest_id).await
    }

    async fn seal(&self, purpose: Purpose, secret: &[u8]) -> Result<Sealed, SealError> {
        let secret = Zeroizing::new(secret.to_vec());
        let (key_id, body) = self.run(move |keys| keys.encrypt(purpose.label(), &secret)).await?;
        Ok(Sealed { key_id, ciphertext: [vec![VERSION], body].concat() })
    }

    async fn unseal(&self, purpose: Purpose, sealed: &Sealed) -> Result<Zeroizing<Vec<u8>>, SealError> {
        let refused = |why: &str| SealError::Refused(format!("the seal key {} {why}", quoted(&sealed.key_id)));
        if !sealed.key_id.starts_with(keys::PREFIX) {
            return Err(refused("is not an HSM's: use the back end that holds it"));
        }
        let (key_id, body) = (sealed.key_id.clone(), body_of(sealed, VERSION)?.to_vec());
        match self.run(move |keys| keys.decrypt(&key_id, purpose.label(), &body)).await? {
            Opened::Secret(secret) => Ok(secret),
            Opened::Damaged => Err(SealError::damaged(&sealed.key_id)),
            Opened::UnknownKey => Err(refused(&format!(
                "is not among the listed keys on the token {}: put its label back in pkcs11.keys, in any place",
                quoted(&self.config.token)
            ))),
        }
    }
}
