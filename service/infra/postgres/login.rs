//! Logging in, by no weaker a method than `require_auth` and `channel_binding` allow.

use anyhow::{Result, ensure};
use md5::{Digest, Md5};
use zeroize::Zeroizing;

use super::{
    failure::{Failure, Kind},
    hosts::Host,
    passfile,
    scram::{self, Binding},
    tls::Session,
    url::Parameters,
    wire::{Wire, not_postgres},
};

const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];
const PROTOCOL_3_0: [u8; 4] = [0, 3, 0, 0];

pub struct Login {
    user: String,
    database: String,
    password: Option<Zeroizing<String>>,
    passfile: Option<String>,
    application: String,
    options: Option<String>,
    methods: Vec<&'static str>,
    binding: ChannelBinding,
}

#[derive(Clone, Copy, PartialEq)]
enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

impl Login {
    pub fn new(given: &Parameters, user: String) -> Result<Self> {
        use ChannelBinding::{Disable, Prefer, Require};
        let binding =
            given.choice("channel_binding", &[("disable", Disable), ("prefer", Prefer), ("require", Require)])?;
        let application = given.get("application_name").or(given.get("fallback_application_name"));
        Ok(Self {
            database: given.get("dbname").unwrap_or(&user).to_owned(),
            user,
            password: given.text("password").map(Zeroizing::new),
            passfile: given.text("passfile"),
            application: application.unwrap_or("brevet").to_owned(),
            options: given.text("options"),
            methods: allowed_methods(&given.list("require_auth"))?,
            binding: binding.unwrap_or(Prefer),
        })
    }

    /// Afterwards the server waits for a query.
    pub async fn run(&self, wire: &mut Wire, host: &Host, tls: Option<&Session>) -> Result<(), Failure> {
        wire.send(b"", &self.startup()).await?;
        let (code, request) = next_request(wire).await?;
        let offers = |name: &str| request.split(|byte| *byte == 0).any(|offered| offered == name.as_bytes());
        let method = match code {
            0 => "none",
            3 => "password",
            5 => "md5",
            10 if offers("SCRAM-SHA-256") || offers("SCRAM-SHA-256-PLUS") => "scram-sha-256",
            _ => {
                let why = "it asks for GSSAPI, SSPI or OAuth, which Brevet lacks: allow scram-sha-256 in pg_hba.conf";
                return Err(Kind::Refused.because(why));
            }
        };
        let certificate = tls.and_then(|tls| tls.end_point.as_deref());
        let binding = match certificate.filter(|_| self.binding != ChannelBinding::Disable) {
            Some(certificate) if code == 10 && offers("SCRAM-SHA-256-PLUS") => Binding::To(certificate),
            Some(_) => Binding::NotOffered,
            None => Binding::Off,
        };
        // Before the password is sent in any form.
        self.check(method, &binding, tls).map_err(|why| Kind::Refused.because(why.to_string()))?;
        match method {
            "none" => return wire.until_ready().await.map(drop),
            "password" => wire.send(b"p", format!("{}\0", *self.password(host)?).as_bytes()).await?,
            "md5" => {
                let md5 = |a: &[u8], b: &[u8]| hex::encode(Md5::digest([a, b].concat()));
                let stored = md5(self.password(host)?.as_bytes(), self.user.as_bytes());
                wire.send(b"p", format!("md5{}\0", md5(stored.as_bytes(), &request)).as_bytes()).await?;
            }
            _ => scram::authenticate(wire, self.password(host)?, binding).await?,
        }
        match next_request(wire).await? {
            (0, _) => wire.until_ready().await.map(drop),
            _ => Err(not_postgres()),
        }
    }

    pub fn call_itself_verifier(&mut self) {
        if self.application == "brevet" {
            self.application = "brevet-verifier".to_owned();
        }
    }

    fn startup(&self) -> Vec<u8> {
        // PgBouncer refuses most other settings here.
        let fixed = [("user", &self.user), ("database", &self.database), ("application_name", &self.application)];
        let settings = fixed.into_iter().chain(self.options.as_ref().map(|options| ("options", options)));
        let settings: String = settings.map(|(name, value)| format!("{name}\0{value}\0")).collect();
        [&PROTOCOL_3_0, settings.as_bytes(), b"client_encoding\0UTF8\0\0"].concat()
    }

    fn check(&self, method: &str, binding: &Binding<'_>, tls: Option<&Session>) -> Result<()> {
        ensure!(
            self.methods.contains(&method),
            "its way to log in is '{method}', which require_auth does not allow: change pg_hba.conf or require_auth"
        );
        ensure!(
            self.binding != ChannelBinding::Require || matches!(binding, Binding::To(_)),
            "channel_binding=require needs scram-sha-256 over TLS, with an RSA or ECDSA certificate and a server that \
             offers binding. This connection has '{method}' {} TLS",
            if tls.is_some() { "over" } else { "without" }
        );
        Ok(())
    }

    fn password(&self, host: &Host) -> Result<Zeroizing<String>, Failure> {
        let from_file = || passfile::find(self.passfile.as_deref(), host, &self.database, &self.user);
        self.password.clone().map_or_else(from_file, Ok).map_err(|why| Kind::Refused.because(why.to_string()))
    }
}

/// The code of the server's next authentication message, and the rest of it.
async fn next_request(wire: &mut Wire) -> Result<(u32, Vec<u8>), Failure> {
    loop {
        let (tag, body) = wire.receive().await?;
        match (tag, body.split_first_chunk()) {
            (b'R', Some((code, rest))) => return Ok((u32::from_be_bytes(*code), rest.to_vec())),
            // A notice.
            (b'N', _) => {}
            _ => return Err(not_postgres()),
        }
    }
}

/// `require_auth` lists either the methods to allow or, each after a `!`, those to refuse.
fn allowed_methods(listed: &[&str]) -> Result<Vec<&'static str>> {
    let refused: Vec<&str> = listed.iter().filter_map(|method| method.strip_prefix('!')).collect();
    let is_refusal = refused.len() == listed.len();
    let named = if is_refusal { &refused } else { listed };
    ensure!(
        named.iter().all(|method| METHODS.contains(method)),
        "require_auth must list some of {}, with a ! before all of them or before none",
        METHODS.join(", ")
    );
    Ok(METHODS.into_iter().filter(|method| named.contains(method) != is_refusal).collect())
}
