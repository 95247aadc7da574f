//! Filing a CertificateSigningRequest and waiting for its answer.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use tokio::time::{Instant, sleep};

use crate::{
    domain::{
        text::{printable, quoted},
        time::Span,
    },
    infra::kubernetes::call::{CallError, call},
};

const REMIND_EVERY: Duration = Duration::from_secs(10);

/// Returns the signer's PEM. It polls: that needs no right to list or watch, and has no stream to lose.
pub async fn obtain(client: Client, spec: CertificateSigningRequestSpec, timeout: Span) -> Result<Vec<u8>> {
    let mut filing = Filing {
        api: Api::all(client),
        spec,
        filed: None,
        saw_outage: false,
        progress: "waiting for the apiserver".to_owned(),
        reported: Instant::now(),
    };
    let answer = tokio::time::timeout(timeout.0, filing.wait()).await;
    answer.unwrap_or_else(|_| Err(anyhow!("no certificate after {timeout}: {}", filing.progress)))
}

struct Filing {
    api: Api<CertificateSigningRequest>,
    spec: CertificateSigningRequestSpec,
    /// The name and the UID.
    filed: Option<(String, Option<String>)>,
    saw_outage: bool,
    progress: String,
    reported: Instant,
}

impl Filing {
    async fn wait(&mut self) -> Result<Vec<u8>> {
        let started = Instant::now();
        loop {
            match self.fetch().await {
                Ok(request) => {
                    if let Some(certificate) = self.answer_in(request)? {
                        return Ok(certificate);
                    }
                }
                // A refusal to create the request is final, except for a 401 or 403 after an outage: an apiserver that
                // has just started refuses everyone until it has loaded its RBAC roles.
                Err(error @ CallError::Refused { code, .. })
                    if self.filed.is_none() && !(self.saw_outage && matches!(code, 401 | 403)) =>
                {
                    bail!("cannot file the request: {error}")
                }
                Err(error) => {
                    self.saw_outage = true;
                    self.report(error.to_string());
                }
            }
            sleep((started.elapsed() / 2).clamp(Duration::from_millis(20), Duration::from_secs(2))).await;
        }
    }

    /// The request as it stands, filed first if need be.
    async fn fetch(&mut self) -> Result<CertificateSigningRequest, CallError> {
        if let Some((name, uid)) = &self.filed {
            // The UID is compared, because anyone could reuse the name of a deleted request, with a signer of their
            // choice.
            match call(self.api.get_opt(name)).await? {
                Some(request) if request.metadata.uid == *uid => return Ok(request),
                _ => tracing::warn!("the request {name} was deleted; filing it again"),
            }
            self.filed = None;
        }
        let metadata = ObjectMeta { generate_name: Some("brevet-".to_owned()), ..Default::default() };
        let request = CertificateSigningRequest { metadata, spec: self.spec.clone(), status: None };
        let request = call(self.api.create(&Default::default(), &request)).await?;
        self.filed = Some((request.name_any(), request.uid()));
        Ok(request)
    }

    fn answer_in(&mut self, request: CertificateSigningRequest) -> Result<Option<Vec<u8>>> {
        let (name, status) = (request.name_any(), request.status.unwrap_or_default());
        let conditions = status.conditions.unwrap_or_default();
        let condition = |kind: &str| conditions.iter().find(|found| found.type_ == kind && found.status == "True");
        for (kind, outcome) in [("Denied", "was denied"), ("Failed", "was approved, but its signer refused it")] {
            if let Some(found) = condition(kind) {
                let (reason, message) = (found.reason.as_deref(), found.message.as_deref());
                let why = format!("({}): {}", reason.unwrap_or(kind), message.unwrap_or("no reason was given"));
                bail!("the request {name} {outcome} {}", printable(&why));
            }
        }
        if let Some(certificate) = status.certificate.filter(|pem| !pem.0.is_empty()) {
            return Ok(Some(certificate.0));
        }
        let signer = quoted(&self.spec.signer_name);
        self.report(match condition("Approved") {
            Some(_) => format!("the request {name} is approved, and waits for the signer {signer}"),
            None => format!("the request {name} waits for an approver of the signer {signer}"),
        });
        Ok(None)
    }

    fn report(&mut self, progress: String) {
        if progress != self.progress || self.reported.elapsed() >= REMIND_EVERY {
            tracing::info!("{progress}");
            (self.progress, self.reported) = (progress, Instant::now());
        }
    }
}
