//! The commands that call the admin API, and how they sign in.

pub mod access;
pub mod audiences;
pub mod followers;
mod held;
mod impact;
pub mod keys;
mod log_file;
mod no_database;
mod refile;
pub mod revocations;
pub mod revoke;
pub mod tokens;
pub mod why;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use super::output;
use crate::{
    client::{Client, Kind, ServerArgs, Source, SourceArgs},
    domain::roles::AdminRole,
    infra::files,
    server::{
        inventory::{Filter, Found, Incomplete},
        paging::Page,
    },
};

/// The roles that a command tries, in this order.
const READERS: &[AdminRole] = &AdminRole::ALL;
const REVOKERS: &[AdminRole] = &[AdminRole::Admin, AdminRole::Tenant];
const ADMINISTRATORS: &[AdminRole] = &[AdminRole::Admin];

#[derive(clap::Args)]
pub struct Access {
    #[command(flatten)]
    server: ServerArgs,
    /// A file with a token for one of the roles, or - for standard input. Without it, a company JWT is exchanged for one
    #[arg(long, env = "BREVET_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The role to exchange the company JWT for. Without it, the highest that policy gives
    #[arg(long, value_enum)]
    role: Option<AdminRole>,
    #[command(flatten)]
    source: SourceArgs,
}

/// A client that has signed in to the admin API.
pub struct Session {
    pub client: Client,
    token: Zeroizing<String>,
    /// Where the token came from, unless that was a file.
    origin: Option<(Source, AdminRole)>,
}

impl Access {
    async fn sign_in(&self, roles: &[AdminRole]) -> Result<Session> {
        let roles = self.role.as_ref().map_or(roles, std::slice::from_ref);
        Session::open_as(roles, &self.server, &self.source, self.token_file.as_deref()).await
    }
}

impl Session {
    /// Signs in as an administrator.
    pub async fn open(server: &ServerArgs, source: &SourceArgs, token_file: Option<&Path>) -> Result<Self> {
        Self::open_as(ADMINISTRATORS, server, source, token_file).await
    }

    async fn open_as(
        roles: &[AdminRole],
        server: &ServerArgs,
        source: &SourceArgs,
        file: Option<&Path>,
    ) -> Result<Self> {
        let client = server.client_for(source.is_named() || file.is_some())?;
        let source = match (source.optional()?, file) {
            (Some(source), _) => source,
            (None, Some(path)) => return Ok(Self { client, token: read_token(path)?, origin: None }),
            (None, None) => Source::login(client.url()).context(
                "sign in with `brevet login`, with a company JWT that policy gives brevet/admin (--from-file), or, \
                 if the IdP is down, with `brevet admin-token --config FILE | brevet … --token-file -`",
            )?,
        };
        Self::with_first_granted(roles, client, source).await
    }

    async fn with_first_granted(roles: &[AdminRole], client: Client, source: Source) -> Result<Self> {
        let mut refusals = Vec::new();
        for role in roles {
            match client.obtain(&source, &role.target(), None).await {
                Ok(issued) => return Ok(Self { client, token: issued.token, origin: Some((source, *role)) }),
                Err(refusal) if refusal.kind == Kind::Target => refusals.push(refusal),
                Err(error) => return Err(error.into()),
            }
        }
        // A block says more than that no rule matches.
        let refusal = refusals.into_iter().min_by_key(|refusal| !refusal.to_string().contains("blocked"));
        let refusal = anyhow::Error::from(refusal.context("no role to sign in with")?);
        let names: Vec<_> = roles.iter().map(|role| role.name()).collect();
        Err(if names.len() > 1 {
            refusal.context(format!("cannot sign in as {}", names.join(" or ")))
        } else {
            refusal
        })
    }

    /// Replaces a token that has been revoked, and says whether it could.
    async fn sign_in_again(&mut self) -> Result<bool> {
        let Some((source, role)) = &self.origin else { return Ok(false) };
        self.token = self.client.obtain(source, &role.target(), None).await?.token;
        Ok(true)
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.client.request(method, &format!("/admin/v1{route}")).bearer_auth(&*self.token)
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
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

    /// The same for the inventory. `fold` may shorten the items after each page.
    async fn search<T: DeserializeOwned>(
        &self,
        route: &str,
        filter: &Filter,
        most: usize,
        fold: fn(Vec<T>) -> Vec<T>,
    ) -> Result<Found<T>> {
        let mut all = Found { items: Vec::new(), next: None, incomplete: Vec::new() };
        loop {
            let limit = Some((most - all.items.len()).min(1000) as i64);
            let filter = Filter { limit, cursor: all.next, ..filter.clone() };
            let page: Found<T> = self.send(self.request(Method::GET, route).query(&filter)).await?;
            all.items.extend(page.items);
            (all.items, all.next) = (fold(all.items), page.next);
            // Each page tells of the whole period.
            if !page.incomplete.is_empty() {
                all.incomplete = page.incomplete;
            }
            if all.next.is_none() || all.items.len() >= most {
                return Ok(all);
            }
        }
    }
}

fn warn_if_incomplete(gaps: &[Incomplete]) {
    gaps.iter().for_each(|gap| output::warn(format_args!("this may be incomplete: {gap}")));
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
