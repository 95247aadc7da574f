//! An exchange's audit line.

use std::net::IpAddr;

use serde::Serialize;

use crate::targets::Target;

/// The fields of an exchange's audit line, filled in as far as the exchange gets.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trail<'a> {
    request_id: &'a str,
    address: Option<IpAddr>,
    config: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) trust: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) subject_jti: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) target: Option<Target>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rule: Option<&'a str>,
    /// Why rules did not match, which the caller is never told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) detail: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Granted<'a> {
    #[serde(flatten)]
    pub(super) trail: &'a Trail<'a>,
    pub(super) cluster: Option<&'a str>,
    pub(super) username: &'a str,
    pub(super) audience: &'a str,
    pub(super) jti: &'a str,
    pub(super) kid: &'a str,
    pub(super) exp: i64,
}

impl<'a> Trail<'a> {
    pub fn new(request_id: &'a str, address: Option<IpAddr>, config: &'a str) -> Self {
        Self { request_id, address, config, ..Self::default() }
    }
}
