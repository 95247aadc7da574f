//! What `init` needs to know, from flags, from a sample JWT, or by asking on a terminal.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Result, bail, ensure};

use crate::domain::text::{is_unprintable, looks_like_token};

#[derive(clap::Args)]
pub struct Answers {
    /// Brevet's own URL [default: http://127.0.0.1:8443, for a trial]
    #[arg(long, value_name = "URL")]
    pub issuer: Option<String>,
    /// The first cluster's name [default: karmada]
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// What the first tokens are for [default: team-a/deployer]
    #[arg(long, value_name = "NAMESPACE/SECRET")]
    pub target: Option<String>,

    /// Who signs the callers' JWTs: github, gitlab, entra, okta, keycloak, kubernetes, or any issuer's URL
    #[arg(long, help_heading = "The IdP", value_name = "NAME|URL")]
    pub idp: Option<String>,
    /// The `iss` of its JWTs, where --idp is a name
    #[arg(long, help_heading = "The IdP", value_name = "URL")]
    pub idp_issuer: Option<String>,
    /// The `aud` of its JWTs [default: brevet; with entra, give the app's client id]
    #[arg(long, help_heading = "The IdP", value_name = "NAME")]
    pub audience: Option<String>,
    /// The CA of its TLS certificate [default: the system's CAs]
    #[arg(long, help_heading = "The IdP", value_name = "FILE", conflicts_with = "idp_jwks_file")]
    pub idp_ca_file: Option<PathBuf>,
    /// Its public keys, if Brevet cannot fetch them
    #[arg(long, help_heading = "The IdP", value_name = "FILE")]
    pub idp_jwks_file: Option<PathBuf>,

    /// The id of your GitHub organisation, your GitLab group or your Entra tenant
    #[arg(long, help_heading = "Who gets tokens", value_name = "ID")]
    pub org_id: Option<String>,
    /// With github and gitlab: the jobs of this OWNER/NAME
    #[arg(long, help_heading = "Who gets tokens", value_name = "PATH")]
    pub repository: Option<String>,
    /// With github and gitlab: on this branch [default: main]
    #[arg(long, help_heading = "Who gets tokens", value_name = "NAME")]
    pub branch: Option<String>,
    /// With other IdPs: the JWTs with this `sub` [default: with kubernetes, the service account named as the target]
    #[arg(long, help_heading = "Who gets tokens", value_name = "SUB", conflicts_with = "group")]
    pub subject: Option<String>,
    /// Or the members of this group, or of this app role of Entra [default: the target's namespace]
    #[arg(long, help_heading = "Who gets tokens", value_name = "NAME")]
    pub group: Option<String>,
    /// The group or the app role of Brevet's administrators [default: brevet-admins]
    #[arg(long, help_heading = "Who gets tokens", value_name = "NAME")]
    pub admin_group: Option<String>,
}

pub struct Questions {
    is_terminal: bool,
    /// Whoever has named the IdP knows the flags, and is not asked for what has a default.
    asks_all: bool,
}

impl Questions {
    pub fn new(asks_all: bool) -> Self {
        Self { is_terminal: io::stdin().is_terminal() && io::stderr().is_terminal(), asks_all }
    }

    /// Takes the answer out of `given`, or else asks for it.
    pub fn take(
        &self,
        given: &mut Option<String>,
        flag: &str,
        question: &str,
        default: Option<&str>,
    ) -> Result<String> {
        let answer = match (given.take(), default) {
            (Some(answer), _) => answer,
            (None, Some(default)) if !(self.is_terminal && self.asks_all) => default.to_owned(),
            (None, _) if self.is_terminal => ask(question, default)?,
            (None, _) => bail!("{flag} is needed. {question}"),
        };
        ensure!(!answer.trim().is_empty(), "{flag} is empty. {question}");
        ensure!(!answer.contains(is_unprintable), "{flag} holds a control character");
        ensure!(!looks_like_token(&answer), "{flag} holds a token: put it in a file, and give that to --sample-jwt");
        Ok(answer.trim().to_owned())
    }
}

fn ask(question: &str, default: Option<&str>) -> Result<String> {
    loop {
        write!(io::stderr(), "{question}{}: ", default.map(|default| format!(" [{default}]")).unwrap_or_default())?;
        let mut line = String::new();
        ensure!(io::stdin().read_line(&mut line)? > 0, "nothing was written");
        if let Some(answer) = Some(line.trim()).filter(|answer| !answer.is_empty()).or(default) {
            return Ok(answer.to_owned());
        }
    }
}
