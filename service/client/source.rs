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
    github::Runner,
    idp::{Idp, IdpArgs},
    login::Login,
    renewal::Lease,
    schedule,
};
use crate::{domain::text, infra::files};

/// Well over the server's limit, so that an oversized JWT gets the server's clearer error.
const LARGEST: u64 = 1 << 20;
/// Long enough that a projector does not run the command once for each Secret.
const KEEP_COMMAND_OUTPUT: Duration = Duration::from_secs(10);
/// However badly things go, the command runs, or the IdP is asked, no more often than this.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(2);

const NAME_A_SOURCE: &str =
    "say where the company JWT is: --from-file, --from-env, --from-command, --from-github-actions or --from-idp";

const READ_ONCE: &str =
    "standard input can be read only once, and the company JWT is needed again: give --from-file a file";

/// At most one source may be named. clap requires none, since a person's saved login may stand in for it.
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
    /// Ask the runner of a GitHub Actions job for a new one each time
    #[arg(long, group = "source")]
    from_github_actions: bool,
    /// With --from-github-actions: the `aud` to ask for [default: brevet]
    #[arg(long, value_name = "NAME")]
    github_audience: Option<String>,
    /// Get it from this issuer, by the OAuth client-credentials grant
    #[arg(long, value_name = "URL", group = "source", requires_all = ["idp_client_id", "idp_client_secret_file"])]
    from_idp: Option<String>,
    #[command(flatten)]
    idp: IdpArgs,
}

impl SourceArgs {
    pub fn is_named(&self) -> bool {
        let texts = [&self.from_env, &self.from_command, &self.from_idp];
        self.from_file.is_some() || self.from_github_actions || texts.iter().any(|text| text.is_some())
    }

    /// The same flags, for a command that runs later and in another folder.
    pub fn flags(&self) -> Result<Vec<String>> {
        self.check_companions()?;
        ensure!(self.from_file.as_deref() != Some(Path::new("-")), "{READ_ONCE}");
        let file = self.from_file.as_deref().map(files::absolute_text).transpose()?;
        let named = [
            ("from-file", &file),
            ("from-env", &self.from_env),
            ("from-command", &self.from_command),
            ("github-audience", &self.github_audience),
            ("from-idp", &self.from_idp),
        ];
        let named = named.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?)));
        let switch = self.from_github_actions.then(|| "--from-github-actions".to_owned());
        Ok(switch.into_iter().chain(named).chain(self.idp.flags()?).collect())
    }

    fn check_companions(&self) -> Result<()> {
        ensure!(self.from_idp.is_some() || !self.idp.any(), "the --idp-* flags need --from-idp");
        ensure!(
            self.from_github_actions || self.github_audience.is_none(),
            "--github-audience needs --from-github-actions"
        );
        ensure!(
            !self.from_env.as_deref().is_some_and(text::looks_like_token),
            "--from-env was given a variable's value, and takes its name: drop the `$`"
        );
        Ok(())
    }

    /// The source, if one is named.
    pub fn optional(&self) -> Result<Option<Source>> {
        self.check_companions()?;
        let origin = match self {
            Self { from_file: Some(path), .. } if path == Path::new("-") => Origin::Stdin,
            Self { from_file: Some(path), .. } => Origin::File(path.clone()),
            Self { from_env: Some(name), .. } => Origin::Value(variable(name)?),
            Self { from_command: Some(line), .. } => Origin::Command(line.clone()),
            Self { from_idp: Some(issuer), .. } => Origin::Idp(Box::new(Idp::new(issuer, &self.idp)?)),
            Self { from_github_actions: true, github_audience: audience, .. } => {
                Origin::Github(Box::new(Runner::from_environment(audience.as_deref().unwrap_or("brevet"))?))
            }
            _ => return Ok(None),
        };
        Ok(Some(Source { origin, cached: Mutex::new(None) }))
    }

    /// For a long-running component, which must never act as the person who happens to have started it.
    pub fn required(&self) -> Result<Source> {
        self.optional()?.context(NAME_A_SOURCE)
    }

    /// The source that is named, or else the login that is saved for this server.
    pub(super) fn or_login(&self, server: &str) -> Result<Source> {
        let source = self.optional()?.or_else(|| Source::login(server));
        source.with_context(|| format!("sign in with `brevet login --server {server}`, or {NAME_A_SOURCE}"))
    }
}

pub struct Source {
    origin: Origin,
    cached: Mutex<Option<Cached>>,
}

/// The last result of the command, the IdP or standard input, kept in memory only. Failures of the first two are cached
/// too, so that a projector with thousands of Secrets does not hammer an IdP that is already in trouble.
struct Cached {
    outcome: Result<Zeroizing<String>, Error>,
    reuse: Lease,
}

enum Origin {
    File(PathBuf),
    Stdin,
    Value(Zeroizing<String>),
    Command(String),
    Idp(Box<Idp>),
    Github(Box<Runner>),
    Login(Box<Login>),
}

impl Source {
    /// The login that is saved for this server, whose JWTs must go to no other.
    pub fn login(server: &str) -> Option<Self> {
        Login::find(server).map(|login| Self { origin: Origin::Login(Box::new(login)), cached: Mutex::new(None) })
    }

    /// For a command that needs a JWT again and again, which standard input cannot give.
    pub fn repeatable(self) -> Result<Self> {
        ensure!(!matches!(self.origin, Origin::Stdin), "{READ_ONCE}");
        Ok(self)
    }

    /// Has `send` take a company JWT to the server. One that is refused is not used again, and a login then gets a
    /// second try: with a refreshed ID token, or after a new sign-in if its subject was revoked.
    pub async fn with_jwt<T, F>(&self, send: impl Fn(Zeroizing<String>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut tries_left = if matches!(self.origin, Origin::Login(_)) { 2 } else { 1 };
        loop {
            let jwt = self.jwt().await?;
            match send(jwt.clone()).await {
                Err(refusal) if refusal.kind == Kind::CompanyJwt => {
                    self.forget(&jwt, &refusal).await;
                    tries_left -= 1;
                    if tries_left == 0 {
                        return Err(refusal);
                    }
                }
                outcome => return outcome,
            }
        }
    }

    /// A company JWT. Callers that come at once share one run of the command, or one grant.
    pub async fn jwt(&self) -> Result<Zeroizing<String>, Error> {
        let mut cached = self.cached.lock().await;
        if let Some(cached) = cached.as_ref().filter(|cached| !cached.reuse.left().is_zero()) {
            return cached.outcome.clone();
        }
        let (outcome, keep) = match self.fetch().await {
            Ok((jwt, keep)) => (Ok(jwt), keep),
            Err(cause) => {
                let mut error = Error::new(Kind::CompanyJwt, format!("cannot get the company JWT: {cause:#}"));
                error.retry_after = Error::retry_after_in(&cause);
                let wait = schedule::retry_in(1, error.retry_after, Duration::ZERO, 0.0).max(MIN_FETCH_INTERVAL);
                (Err(error), if self.is_costly() { wait } else { Duration::ZERO })
            }
        };
        *cached = (!keep.is_zero()).then(|| Cached { outcome: outcome.clone(), reuse: Lease::new(keep) });
        outcome
    }

    /// The file that `--from-file` names.
    pub fn file(&self) -> Option<&Path> {
        if let Origin::File(path) = &self.origin { Some(path) } else { None }
    }

    /// Stops reusing a JWT that the server has refused.
    async fn forget(&self, refused: &str, refusal: &Error) {
        if let Origin::Login(login) = &self.origin {
            // If the login cannot be written, the next try fails with the cause.
            let _ = login.refused(refused, refusal.demands_sign_in().then(|| refusal.to_string())).await;
        }
        if self.is_costly()
            && let Some(Cached { outcome: Ok(jwt), reuse }) = &mut *self.cached.lock().await
            && jwt.as_str() == refused
        {
            *reuse = Lease::aged(MIN_FETCH_INTERVAL, reuse.age());
        }
    }

    fn is_costly(&self) -> bool {
        matches!(self.origin, Origin::Command(_) | Origin::Idp(_) | Origin::Github(_))
    }

    /// The JWT, and how long it may be reused. Reads run on a thread, since a pipe can block for ever.
    async fn fetch(&self) -> Result<(Zeroizing<String>, Duration)> {
        match &self.origin {
            Origin::File(path) => {
                let path = path.clone();
                Ok((spawn_blocking(move || read_jwt(&path)).await??, Duration::ZERO))
            }
            Origin::Stdin => Ok((spawn_blocking(standard_input).await??, Duration::MAX)),
            Origin::Login(login) => Ok((Box::pin(login.id_token()).await?, Duration::ZERO)),
            // Never reused, so that the trust can be `singleUse`.
            Origin::Github(runner) => {
                Ok((extract_jwt(Box::pin(runner.jwt()).await?.as_bytes(), "GitHub's answer")?, Duration::ZERO))
            }
            Origin::Value(jwt) => Ok((jwt.clone(), Duration::ZERO)),
            Origin::Command(line) => Ok((
                extract_jwt(&command::output(line, LARGEST).await?, "the output of --from-command")?,
                KEEP_COMMAND_OUTPUT,
            )),
            Origin::Idp(idp) => {
                // A token ends no later than its company JWT, so an old JWT would be exchanged for short-lived tokens.
                // The JWT is therefore reused for only a quarter of its lifetime.
                let (token, lifetime) = idp.grant().await?;
                Ok((extract_jwt(token.as_bytes(), "the IdP's access token")?, lifetime / 4))
            }
        }
    }
}

/// The JWT in a file or, for `-`, on standard input.
pub fn read_jwt(path: &Path) -> Result<Zeroizing<String>> {
    if path == Path::new("-") {
        return standard_input();
    }
    extract_jwt(files::read_secret(path)?.as_bytes(), &files::shown(path))
}

fn variable(name: &str) -> Result<Zeroizing<String>> {
    let source_name = format!("the environment variable {}", text::quoted(name));
    let value =
        std::env::var_os(name).with_context(|| format!("{source_name} is not set: --from-env takes its name"))?;
    extract_jwt(&Zeroizing::new(value.into_encoded_bytes()), &source_name)
}

fn standard_input() -> Result<Zeroizing<String>> {
    let mut bytes = Zeroizing::new(Vec::new());
    std::io::stdin().take(LARGEST).read_to_end(&mut bytes).context("cannot read standard input")?;
    extract_jwt(&bytes, "standard input")
}

/// Only what has the shape of a JWT leaves this machine: a mistyped path must not send a private key to the server.
fn extract_jwt(bytes: &[u8], source_name: &str) -> Result<Zeroizing<String>> {
    let text = text::decode(bytes).map_err(|why| anyhow!("cannot read {source_name}: {why}"))?;
    // `jq` without `-r` leaves the quotes on, and a value copied from a header starts with `Bearer`.
    let jwt = text.trim().trim_matches('"').trim_start_matches("Bearer ");
    ensure!(!jwt.is_empty(), "{source_name} is empty");
    if jwt.starts_with('{') {
        bail!("{source_name} is JSON, not a JWT: pick the token out of it, as `jq -r .access_token` does");
    }
    let is_base64 = jwt.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.=+/".contains(&byte));
    ensure!(
        is_base64 && jwt.split('.').count() == 3,
        "{source_name} is not a JWT, which is one line with two dots in it"
    );
    Ok(Zeroizing::new(jwt.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_shells_and_editors_add_is_taken_off() {
        for text in ["a.b.c", "a.b.c\r\n", "\u{feff}a.b.c", "\"a.b.c\"\n", "Bearer a.b.c"] {
            assert_eq!(extract_jwt(text.as_bytes(), "it").unwrap().as_str(), "a.b.c", "{text:?}");
        }
    }

    #[test]
    fn what_is_not_a_jwt_is_neither_sent_nor_shown() {
        for text in ["hunter2", "{\"access_token\": \"hunter2.b.c\"}", "Logged in.\nhunter2.b", " \n"] {
            assert!(!extract_jwt(text.as_bytes(), "it").unwrap_err().to_string().contains("hunter2"), "{text:?}");
        }
    }
}
