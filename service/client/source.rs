//! Where the company JWT comes from.

use std::{
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::{sync::Mutex, task::spawn_blocking};
use zeroize::Zeroizing;

use super::{
    Error, Kind, command,
    idp::{Idp, IdpArgs},
    renewal::Lease,
    schedule,
};
use crate::support::{files, text};

/// Well over the server's limit, which has the better message.
pub(super) const LARGEST: u64 = 1 << 20;
/// Long enough that a projector does not run the command once for each Secret.
const KEEP_COMMAND_OUTPUT: Duration = Duration::from_secs(10);
/// However badly things go, the command runs, or the IdP is asked, no more often than this.
const REST: Duration = Duration::from_secs(2);

/// At most one source may be named. None has to be, so a command for which it is optional flattens this as it is.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Company JWT")]
pub struct SourceArgs {
    /// Read it from this file, again for each exchange; `-` is standard input
    #[arg(long, value_name = "FILE", group = "source")]
    from_file: Option<PathBuf>,
    /// Read it from the environment variable with this name
    #[arg(long, value_name = "NAME", group = "source")]
    from_env: Option<String>,
    /// Take what this shell command prints
    #[arg(long, value_name = "COMMAND", group = "source")]
    from_command: Option<String>,
    /// Get it from this issuer, by the OAuth client-credentials grant
    #[arg(long, value_name = "URL", group = "source", requires_all = ["idp_client_id", "idp_client_secret_file"])]
    from_idp: Option<String>,
    #[command(flatten)]
    idp: IdpArgs,
}

impl SourceArgs {
    /// The source, if one is named.
    pub fn optional(&self) -> Result<Option<Source>> {
        ensure!(self.from_idp.is_some() || !self.idp.any(), "the --idp-* flags need --from-idp");
        let origin = match self {
            Self { from_file: Some(path), .. } if path == Path::new("-") => Origin::Stdin,
            Self { from_file: Some(path), .. } => Origin::File(path.clone()),
            Self { from_env: Some(name), .. } => Origin::Value(variable(name)?),
            Self { from_command: Some(line), .. } => Origin::Command(line.clone()),
            Self { from_idp: Some(issuer), .. } => Origin::Idp(Box::new(Idp::new(issuer, &self.idp)?)),
            _ => return Ok(None),
        };
        Ok(Some(Source { origin, kept: Mutex::new(None) }))
    }

    pub fn required(&self) -> Result<Source> {
        self.optional()?.context("say where the company JWT is: --from-file, --from-env, --from-command or --from-idp")
    }

    /// For a command that needs a JWT again and again, which standard input cannot give.
    pub fn repeatable(&self) -> Result<Source> {
        let source = self.required()?;
        ensure!(
            !matches!(source.origin, Origin::Stdin),
            "standard input can be read only once, and the company JWT is needed again: give --from-file a file"
        );
        Ok(source)
    }
}

pub struct Source {
    origin: Origin,
    kept: Mutex<Option<Kept>>,
}

/// The last outcome that cost something to get, in memory only. Failures are kept too, so that a projector with
/// thousands of Secrets does not hammer an IdP that is already in trouble.
struct Kept {
    outcome: Result<Zeroizing<String>, Error>,
    reuse: Lease,
}

enum Origin {
    File(PathBuf),
    Stdin,
    Value(Zeroizing<String>),
    Command(String),
    Idp(Box<Idp>),
}

impl Source {
    /// A company JWT. Callers that come at once share one run of the command, or one grant.
    pub async fn jwt(&self) -> Result<Zeroizing<String>, Error> {
        let mut kept = self.kept.lock().await;
        if let Some(kept) = kept.as_ref().filter(|kept| !kept.reuse.left().is_zero()) {
            return kept.outcome.clone();
        }
        let (outcome, keep) = match self.fetch().await {
            Ok((jwt, keep)) => (Ok(jwt), keep),
            Err(cause) => {
                let mut error = Error::new(Kind::CompanyJwt, format!("cannot get the company JWT: {cause:#}"));
                error.retry_after = Error::retry_after_in(&cause);
                let rest = schedule::retry_in(1, error.retry_after, Duration::ZERO, 0.0).max(REST);
                (Err(error), if self.is_costly() { rest } else { Duration::ZERO })
            }
        };
        *kept = (!keep.is_zero()).then(|| Kept { outcome: outcome.clone(), reuse: Lease::new(keep) });
        outcome
    }

    /// The file that `--from-file` names.
    pub fn file(&self) -> Option<&Path> {
        if let Origin::File(path) = &self.origin { Some(path) } else { None }
    }

    /// Stops reusing a JWT that the server has refused.
    pub(super) async fn forget(&self, refused: &str) {
        if self.is_costly()
            && let Some(Kept { outcome: Ok(jwt), reuse }) = &mut *self.kept.lock().await
            && jwt.as_str() == refused
        {
            *reuse = Lease::aged(REST, reuse.age());
        }
    }

    fn is_costly(&self) -> bool {
        matches!(self.origin, Origin::Command(_) | Origin::Idp(_))
    }

    /// The JWT, and how long it may be reused. Reads run on a thread, since a pipe can block for ever.
    async fn fetch(&self) -> Result<(Zeroizing<String>, Duration)> {
        match &self.origin {
            Origin::File(path) => {
                let path = path.clone();
                let read = move || tidy(files::read_secret(&path)?.as_bytes(), &files::shown(&path));
                Ok((spawn_blocking(read).await??, Duration::ZERO))
            }
            Origin::Stdin => Ok((spawn_blocking(standard_input).await??, Duration::MAX)),
            Origin::Value(jwt) => Ok((jwt.clone(), Duration::ZERO)),
            Origin::Command(line) => {
                Ok((tidy(&command::output(line).await?, "the output of --from-command")?, KEEP_COMMAND_OUTPUT))
            }
            Origin::Idp(idp) => {
                // A token ends no later than its company JWT, so an old JWT would buy short tokens.
                let (token, lifetime) = idp.grant().await?;
                Ok((tidy(token.as_bytes(), "the IdP's access token")?, lifetime / 4))
            }
        }
    }
}

fn variable(name: &str) -> Result<Zeroizing<String>> {
    let place = format!("the environment variable {}", text::quoted(name));
    let value = std::env::var_os(name).with_context(|| format!("{place} is not set: --from-env takes its name"))?;
    tidy(&Zeroizing::new(value.into_encoded_bytes()), &place)
}

fn standard_input() -> Result<Zeroizing<String>> {
    let mut bytes = Zeroizing::new(Vec::new());
    std::io::stdin().take(LARGEST).read_to_end(&mut bytes).context("cannot read standard input")?;
    tidy(&bytes, "standard input")
}

/// Only what has the shape of a JWT leaves this machine: a slip of the path must not send a private key to the server.
fn tidy(bytes: &[u8], place: &str) -> Result<Zeroizing<String>> {
    let text = text::decode(bytes).map_err(|why| anyhow!("cannot read {place}: {why}"))?;
    // `jq` without `-r` leaves the quotes on, and a copied header its scheme.
    let jwt = text.trim().trim_matches('"').trim_start_matches("Bearer ");
    ensure!(!jwt.is_empty(), "{place} is empty");
    if jwt.starts_with('{') {
        bail!("{place} is JSON, not a JWT: pick the token out of it, as `jq -r .access_token` does");
    }
    let is_base64 = jwt.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=+/".contains(&byte));
    ensure!(is_base64 && jwt.split('.').count() == 3, "{place} is not a JWT, which is one line with two dots in it");
    Ok(Zeroizing::new(jwt.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_shells_and_editors_add_is_taken_off() {
        for text in ["a.b.c", "a.b.c\r\n", "\u{feff}a.b.c", "\"a.b.c\"\n", "Bearer a.b.c"] {
            assert_eq!(tidy(text.as_bytes(), "it").unwrap().as_str(), "a.b.c", "{text:?}");
        }
    }

    #[test]
    fn what_is_not_a_jwt_is_neither_sent_nor_shown() {
        for text in ["hunter2", "{\"access_token\": \"hunter2.b.c\"}", "Logged in.\nhunter2.b", " \n"] {
            assert!(!tidy(text.as_bytes(), "it").unwrap_err().to_string().contains("hunter2"), "{text:?}");
        }
    }
}
