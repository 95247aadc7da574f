//! The three calls of KMS v2.

use std::{collections::HashMap, sync::Arc, time::Instant};

use async_trait::async_trait;
use serde_json::json;
use tonic::{Code, Request, Response, Status};
use zeroize::Zeroizing;

use super::{back_end::BackEnd, metrics::Metrics};
use crate::infra::{
    observe::audit,
    seal::{
        SealError, Sealed,
        kms_v2::{
            DecryptRequest, DecryptResponse, EncryptRequest, EncryptResponse, StatusRequest, StatusResponse,
            key_management_service_server::KeyManagementService,
        },
    },
};

/// An apiserver sends 32 bytes.
const LARGEST_PLAINTEXT: usize = 512;
/// The apiserver's limits.
const LARGEST_CIPHERTEXT: usize = 1024;
const LARGEST_ANNOTATIONS: usize = 32 << 10;
/// The annotation that holds the part of a ciphertext beyond `LARGEST_CIPHERTEXT`. Only the `kmsPlugin` back end makes
/// one that long. The name is stored in etcd, so it must never change.
const OVERFLOW: &str = "overflow.kms.brevet.dev";

pub struct Service {
    pub back_end: Arc<BackEnd>,
    pub metrics: Metrics,
}

#[async_trait]
impl KeyManagementService for Service {
    /// A failure is a gRPC error, and not a `healthz` text. Such a text would come with a key id, which would let the
    /// apiserver keep writing for ever under a key that may be gone.
    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<StatusResponse>, Status> {
        let started = Instant::now();
        let outcome = self.back_end.status().await.map_err(status_of);
        self.metrics.count_call("status", result_of(&outcome), started);
        Ok(Response::new(StatusResponse { version: "v2".to_owned(), healthz: "ok".to_owned(), key_id: outcome? }))
    }

    async fn encrypt(&self, request: Request<EncryptRequest>) -> Result<Response<EncryptResponse>, Status> {
        let (started, EncryptRequest { plaintext, uid }) = (Instant::now(), request.into_inner());
        let outcome = self.seal(Zeroizing::new(plaintext)).await;
        self.metrics.count_call("encrypt", result_of(&outcome), started);
        record("kms.encrypt", &uid, outcome.as_ref().map_or("", |answer| &answer.key_id), &outcome);
        outcome.map(Response::new)
    }

    async fn decrypt(&self, request: Request<DecryptRequest>) -> Result<Response<DecryptResponse>, Status> {
        let started = Instant::now();
        let DecryptRequest { mut ciphertext, uid, key_id, mut annotations } = request.into_inner();
        ciphertext.extend(annotations.remove(OVERFLOW).unwrap_or_default());
        let outcome = self.back_end.decrypt(Sealed { key_id: key_id.clone(), ciphertext }).await.map_err(status_of);
        self.metrics.count_call("decrypt", result_of(&outcome), started);
        record("kms.decrypt", &uid, &key_id, &outcome);
        Ok(Response::new(DecryptResponse { plaintext: std::mem::take(&mut *outcome?) }))
    }
}

impl Service {
    async fn seal(&self, plaintext: Zeroizing<Vec<u8>>) -> Result<EncryptResponse, Status> {
        if !(1..=LARGEST_PLAINTEXT).contains(&plaintext.len()) {
            return Err(Status::invalid_argument(format!("the plaintext must be 1 to {LARGEST_PLAINTEXT} bytes")));
        }
        let Sealed { key_id, mut ciphertext } = self.back_end.encrypt(plaintext).await.map_err(status_of)?;
        if ciphertext.len() > LARGEST_CIPHERTEXT + LARGEST_ANNOTATIONS - OVERFLOW.len() {
            return Err(Status::unavailable("the back end's ciphertext is more than an apiserver can store"));
        }
        let mut annotations = HashMap::new();
        if ciphertext.len() > LARGEST_CIPHERTEXT {
            annotations.insert(OVERFLOW.to_owned(), ciphertext.split_off(LARGEST_CIPHERTEXT));
        }
        Ok(EncryptResponse { ciphertext, key_id, annotations })
    }
}

fn status_of(error: SealError) -> Status {
    match error {
        SealError::Unavailable(_) => Status::unavailable(error.to_string()),
        SealError::Refused(why) => Status::invalid_argument(why),
    }
}

fn result_of<T>(outcome: &Result<T, Status>) -> &'static str {
    match outcome.as_ref().map_err(Status::code) {
        Ok(_) => "ok",
        Err(Code::InvalidArgument) => "refused",
        Err(_) => "unavailable",
    }
}

/// Audits a call. The call goes ahead even if the line is dropped: a stalled log collector must not make a cluster's
/// Secrets unreadable.
fn record<T>(event: &'static str, uid: &str, key_id: &str, outcome: &Result<T, Status>) {
    let [uid, key_id] = [uid, key_id].map(|text| &text[..text.floor_char_boundary(300)]);
    let mut fields = json!({"uid": uid, "keyId": key_id, "result": result_of(outcome)});
    if let Err(status) = outcome {
        fields["reason"] = status.message().into();
    }
    audit::note(event, &fields);
}
