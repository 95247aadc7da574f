//! Asking Brevet which members its config has.

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, StatusCode};
use serde_json::Value;

use crate::{
    cli::{admin::Session, kube_api::sanitized},
    infra::net::outbound,
    server::members::{MemberList, MemberView},
};

/// What one replica knows of one member.
pub struct Known {
    pub member: Option<MemberView>,
    /// Why the replica refused the latest change of its config, if it did.
    pub config_error: Option<String>,
}

pub async fn known(brevet: &Session, name: &str) -> Result<Known> {
    let response = brevet.client.send(brevet.request(Method::GET, &format!("/members/{name}"))).await?;
    let status = response.status();
    let body: Value = serde_json::from_slice(&outbound::body(response, 1 << 20).await?).unwrap_or_default();
    let config_error = body["configError"].as_str().map(sanitized);
    let member = match status {
        StatusCode::OK => Some(serde_json::from_value(body).context("Brevet's answer about the member is unreadable")?),
        // A 404 for the route itself lacks this field, and must not pass for a member that is gone.
        StatusCode::NOT_FOUND => {
            ensure!(body.get("configError").is_some(), "{} knows no members: upgrade it", brevet.client.url());
            None
        }
        _ => bail!("Brevet answered {status}: {}", sanitized(body["detail"].as_str().unwrap_or_default())),
    };
    Ok(Known { member, config_error })
}

/// The settings that all members share, and up to `most` of the members.
pub async fn list(brevet: &Session, most: usize) -> Result<MemberList> {
    let page = async |cursor: Option<String>| -> Result<MemberList> {
        let query = [("limit", Some(most.min(200).to_string())), ("cursor", cursor)];
        brevet.send(brevet.request(Method::GET, "/members").query(&query)).await
    };
    let mut all = page(None).await?;
    while all.items.len() < most && all.next.is_some() {
        let more = page(all.next.take()).await?;
        all.items.extend(more.items);
        all.next = more.next;
    }
    Ok(all)
}
