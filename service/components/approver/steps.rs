//! Taking one request a step further: approving, denying, signing or failing it.

use anyhow::{Result, bail};
use base64::prelude::*;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{
    config::Loaded,
    decision::{Decision, Verdict},
    metrics::Metrics,
    object::{Object, Open},
};
use crate::{
    domain::{certificates::refusal::Refusal, text::quoted, time::rfc3339},
    infra::{
        clock,
        kubernetes::call::{CallError, call},
        observe::audit,
    },
};

/// Takes the next step, if it is ours to take. After an error it may be tried again.
pub async fn advance(api: &Api<Object>, loaded: &Loaded, metrics: &Metrics, object: &Object) -> Result<()> {
    let Some(open) = &object.open else { return Ok(()) };
    let signer = &open.spec.signer_name;
    let has_rules = loaded.policy.rules.iter().any(|rule| rule.signers.contains(signer));
    if !loaded.policy.signs(signer) && (open.is_approved || !has_rules) {
        return Ok(());
    }
    // The rules are checked again before signing, because someone other than Brevet may have approved the request.
    let decision = loaded.policy.decide(&open.spec);
    let Some(step) = Step::after(&decision, loaded, object, open, clock::now()) else { return Ok(()) };

    if step.is_grant {
        audit::require(step.event, &step.record)?;
    }
    let (name, options) = (object.name_any(), Default::default());
    let subresource = if open.is_approved { "status" } else { "approval" };
    match call(api.replace_subresource(subresource, &name, &options, &step.object)).await {
        Ok(_) => {
            if !step.is_grant {
                audit::note(step.event, &step.record);
            }
            metrics.count(step.event);
            Ok(())
        }
        Err(error @ CallError::Refused { code, .. }) => {
            if step.is_grant {
                let (uid, serial, message) = (object.uid(), &step.record["serial"], error.to_string());
                let record =
                    json!({"name": name, "uid": uid, "voids": step.event, "serial": serial, "message": message});
                audit::note("csr.unwritten", &record);
            }
            // The request was deleted, or changed by someone else. The watch will deliver its new state, so there is no
            // need to retry.
            if matches!(code, 404 | 409) { Ok(()) } else { bail!(error) }
        }
        Err(error) => bail!(error),
    }
}

struct Step {
    event: &'static str,
    /// Whether the step approves or signs. Such a step is audited before it is written, so that none can happen without
    /// a record.
    is_grant: bool,
    record: Value,
    object: Value,
}

impl Step {
    fn after(decision: &Decision<'_>, loaded: &Loaded, object: &Object, open: &Open, now: i64) -> Option<Self> {
        let mut record = record(decision, object, open);
        let refusal = match &decision.verdict {
            Verdict::Leave(why) => {
                tracing::info!("leaving the request {} to other approvers: {why}", quoted(&object.name_any()));
                return None;
            }
            Verdict::Refuse(refusal) => refusal.clone(),
            Verdict::Permit(_) if !open.is_approved => {
                let message = format!("permitted by the rule {}", quoted(decision.rule.unwrap_or_default()));
                let object = open.with_condition("Approved", "BrevetRule", &message, now);
                return Some(Self { event: "csr.approved", is_grant: true, record, object });
            }
            Verdict::Permit(permit) => match loaded.authority.as_ref()?.sign(permit, now) {
                Ok(issued) => {
                    record["serial"] = issued.serial.into();
                    record["expires"] = rfc3339(issued.not_after).into();
                    let object = open.with_status("certificate", BASE64_STANDARD.encode(issued.pem).into());
                    return Some(Self { event: "csr.signed", is_grant: true, record, object });
                }
                Err(error) => {
                    tracing::error!("cannot sign: {error:#}");
                    Refusal::Signer(format!("{error:#}"))
                }
            },
        };
        let (event, kind) = if open.is_approved { ("csr.failed", "Failed") } else { ("csr.denied", "Denied") };
        let (reason, message) = (refusal.reason(), refusal.to_string());
        let object = open.with_condition(kind, reason, &message, now);
        (record["reason"], record["message"], record["skipped"]) =
            (reason.into(), message.into(), json!(decision.skipped));
        Some(Self { event, is_grant: false, record, object })
    }
}

fn record(decision: &Decision<'_>, object: &Object, open: &Open) -> Value {
    let spec = &open.spec;
    let credential = spec.extra.as_ref().and_then(|extra| extra.get("authentication.kubernetes.io/credential-id"));
    json!({
        "name": object.name_any(),
        "uid": object.uid(),
        "signer": spec.signer_name,
        "username": spec.username,
        "credentialId": credential.and_then(|ids| ids.first()),
        "rule": decision.rule,
        "names": decision.names,
        "usages": spec.usages,
        "expirationSeconds": spec.expiration_seconds,
    })
}
