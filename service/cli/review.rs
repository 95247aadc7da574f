//! `brevet review`: sends a TokenReview as an apiserver would, and shows the reason for a refusal, which an apiserver
//! does not pass on to its client.

use std::path::PathBuf;

use anyhow::{Result, bail};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    admin::read_token,
    output::{self, Format},
};
use crate::{
    client::ServerArgs,
    domain::{targets, text::printable},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    /// The cluster's name in Brevet's config
    #[arg(long, value_name = "NAME")]
    cluster: String,
    /// A file with the token to ask about, or - for standard input
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// A file with the cluster's caller token, if its webhooks demand one
    #[arg(long, value_name = "FILE")]
    caller_token_file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> Result<()> {
    targets::check_cluster(&args.cluster)?;
    let (client, token) = (args.server.client()?, read_token(&args.token_file)?);
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": *token}});
    let mut request = client.request(Method::POST, &format!("/clusters/{}/tokenreview", args.cluster)).json(&review);
    if let Some(path) = &args.caller_token_file {
        request = request.bearer_auth(&*read_token(path)?);
    }
    let answer: Value = client.json(request).await?;
    let (status, text) =
        (&answer["status"], |value: &Value| printable(value.as_str().unwrap_or_default()).into_owned());
    let is_accepted = status["authenticated"] == true;
    if args.format.is_json() {
        output::json(status)?;
    } else if is_accepted {
        let groups: Vec<String> = status["user"]["groups"].as_array().into_iter().flatten().map(text).collect();
        output::line(format_args!(
            "accepted as {}, in the groups {}",
            text(&status["user"]["username"]),
            groups.join(", ")
        ))?;
    }
    if !is_accepted {
        bail!("{}", status["error"].as_str().unwrap_or("Brevet refuses the token: it is not one of this Brevet's"));
    }
    Ok(())
}
