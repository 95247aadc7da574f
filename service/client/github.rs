//! Asking the runner of a GitHub Actions job for a JWT.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use url::Url;
use zeroize::Zeroizing;

use super::{idp::fetch, idp_answer};
use crate::infra::net::outbound;

const URL: &str = "ACTIONS_ID_TOKEN_REQUEST_URL";
const TOKEN: &str = "ACTIONS_ID_TOKEN_REQUEST_TOKEN";
/// One failure would fail the whole job.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

pub struct Runner {
    url: Url,
    bearer: Zeroizing<String>,
}

impl Runner {
    pub fn from_environment(audience: &str) -> Result<Self> {
        let variable = |name: &str| {
            std::env::var(name).ok().filter(|value| !value.is_empty()).map(Zeroizing::new).with_context(|| {
                format!(
                    "{name} is not set: --from-github-actions works in a job of GitHub Actions that has \
                     `permissions: {{id-token: write}}`"
                )
            })
        };
        let mut url = outbound::secure_url(&variable(URL)?).with_context(|| format!("cannot use {URL}"))?;
        url.query_pairs_mut().append_pair("audience", audience);
        Ok(Self { url, bearer: variable(TOKEN)? })
    }

    /// A JWT that nobody has used.
    pub async fn jwt(&self) -> Result<Zeroizing<String>> {
        let (http, mut pauses) = (outbound::builder(&self.url, None)?.build()?, PAUSES.into_iter());
        let answer = loop {
            let request = http.get(self.url.clone()).bearer_auth(self.bearer.as_str()).build();
            match (fetch(&http, request.ok().with_context(|| format!("{TOKEN} is no token"))?).await, pauses.next()) {
                (Err(_), Some(pause)) => tokio::time::sleep(pause).await,
                (outcome, _) => break outcome?,
            }
        };
        let status = answer.status();
        ensure!(status.is_success(), "GitHub answered {status}: {TOKEN} works only while its job runs");
        let document = idp_answer::json(answer.body()).unwrap_or_default();
        Ok(document["value"].as_str().context("GitHub's answer has no `value`")?.to_owned().into())
    }
}
