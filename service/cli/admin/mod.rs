//! The commands that call the admin API, and how they sign in.

pub mod audiences;
pub mod keys;
pub mod revocations;
pub mod revoke;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use super::output::Format;
use crate::{
    client::{Client, ServerArgs, SourceArgs},
    routes::admin::Page,
    support::files,
};

#[derive(clap::Args)]
pub struct Access {
    #[command(flatten)]
    server: ServerArgs,
    /// A file with a brevet/admin token, or - for standard input. Without it, a company JWT is exchanged for one
    #[arg(long, env = "BREVET_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

struct Session {
    client: Client,
    token: Zeroizing<String>,
}

impl Access {
    async fn sign_in(&self) -> Result<Session> {
        let client = self.server.client()?;
        let token = match (self.source.optional()?, &self.token_file) {
            (Some(source), _) => client.obtain(&source, "brevet/admin", None).await?.token,
            (None, Some(path)) => read_token(path)?,
            (None, None) => bail!(
                "sign in with a company JWT that policy gives brevet/admin (--from-file), or, if the IdP is down, \
                 with `brevet admin-token --config FILE | brevet … --token-file -`"
            ),
        };
        Ok(Session { client, token })
    }
}

impl Session {
    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.client.request(method, &format!("/admin/v1{route}")).bearer_auth(&*self.token)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        Ok(self.client.json(request).await?)
    }

    /// Reads pages until there are `most` items. `next` is set if there are more.
    async fn list<T: DeserializeOwned>(&self, route: &str, most: usize) -> Result<Page<T>> {
        let mut all = Page { items: Vec::new(), next: None };
        loop {
            let limit = (most - all.items.len()).min(200).to_string();
            let request = self.request(Method::GET, route).query(&[("limit", Some(limit)), ("cursor", all.next)]);
            let page: Page<T> = self.send(request).await?;
            all.items.extend(page.items);
            all.next = page.next;
            if all.next.is_none() || all.items.len() >= most {
                return Ok(all);
            }
        }
    }
}

/// A Brevet token from a file, or from standard input for `-`.
pub fn read_token(path: &Path) -> Result<Zeroizing<String>> {
    let token = files::read_secret(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })?;
    ensure!(
        token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one token and nothing else",
        files::shown(path)
    );
    Ok(token)
}
