//! `brevet login` and `brevet logout`.

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, StatusCode};

use super::{output, whoami};
use crate::{
    client::{
        Client, Kind, ServerArgs,
        login::{
            Login, LoginOffer, LoginOffers,
            flows::{self, Flow},
            provider::Provider,
            store::{self, Place, Saved},
        },
    },
    domain::{certificates::bundle, text::printable},
    infra::net::tls,
    server::config::unknown,
};

#[derive(clap::Args)]
pub struct LoginArgs {
    #[command(flatten)]
    server: ServerArgs,
    /// Sign in on another device, with a code [default: where there is no browser]
    #[arg(long, conflicts_with = "browser")]
    device: bool,
    /// Sign in with a browser on this machine, even if none is found
    #[arg(long)]
    browser: bool,
    /// The trust to sign in at, if several have a login
    #[arg(long, value_name = "NAME")]
    trust: Option<String>,
    /// Have the IdP ask who you are even if it knows your browser, such as to change accounts
    #[arg(long)]
    fresh: bool,
    /// Do not sign in: make the login that is saved for --server the current one
    #[arg(long, conflicts_with_all = ["device", "browser", "trust", "fresh"])]
    switch: bool,
}

#[derive(clap::Args)]
pub struct LogoutArgs {
    /// Brevet's URL [default: that of the current login]
    #[arg(long, env = "BREVET_SERVER", value_name = "URL", hide_env_values = true)]
    server: Option<String>,
    /// Sign out of every server
    #[arg(long)]
    all: bool,
}

pub async fn login(args: LoginArgs) -> Result<()> {
    let client = args.server.client()?;
    let place = Place::of(client.url()).context("there is no home folder for the login: set BREVET_LOGIN_DIR")?;
    if args.switch {
        place.read().and_then(|_| place.make_current())?;
        return output::line(format_args!("commands now use {}", client.url()));
    }
    let before = place.read().ok();
    let offer = choose(offers(&client).await?, args.trust.as_deref(), before.as_ref())?;
    let flow = args.device.then_some(Flow::Device).or(args.browser.then_some(Flow::Browser));
    let mut afresh = args.fresh || before.is_some_and(|before| before.revoked.is_some());
    let (saved, identity) = loop {
        let tokens = flows::sign_in(&offer, flow, afresh).await?;
        let saved = Saved::signed_in(client.url(), offer.clone(), flow, tokens)?;
        match whoami::identify(&client, saved.id_token.as_deref().unwrap_or_default()).await {
            Ok(identity) => break (saved, identity),
            // The IdP has answered from a session that began before the revocation.
            Err(error) if error.demands_sign_in() && !afresh => flows::say(&error.to_string()),
            Err(error) if error.kind == Kind::CompanyJwt => bail!("the IdP signed you in, but {error}"),
            Err(error) => return Err(error.into()),
        }
        afresh = true;
    };

    let ca = client.ca_file().map(tls::certificates).transpose()?.map(bundle::to_pem);
    let login = Login { place };
    login.replace(&saved).await?;
    login.place.keep_ca(ca.as_deref())?;
    login.place.make_current()?;
    if saved.refresh_token.is_none() {
        output::warn("the IdP gave no refresh token, so this login ends with its ID token: see docs/login.md");
    }
    output::line(format_args!("signed in to {} as {}", client.url(), printable(&identity.summary())))
}

pub async fn logout(args: LogoutArgs) -> Result<()> {
    let servers = match args.server {
        _ if args.all => store::servers(),
        Some(server) => vec![ServerArgs::url_or_current(Some(&server))?],
        None => Vec::from_iter(store::current()),
    };
    let logins: Vec<_> = servers.iter().filter_map(|server| Some((server, Login::find(server)?))).collect();
    if logins.is_empty() {
        return output::line("you are not signed in");
    }
    for (server, login) in logins {
        // The files go first, so that an IdP that is down does not keep anybody signed in.
        if let Some(Saved { offer, refresh_token: Some(token), .. }) = login.forget().await?
            && let Err(why) = async { Provider::discover(offer).await?.revoke(&token).await }.await
        {
            output::warn(format_args!("the refresh token is deleted, but a copy of it would still work: {why:#}"));
        }
        output::line(format_args!("signed out of {}", printable(server)))?;
    }
    Ok(())
}

/// The ways to sign in at a server. One from before `brevet login` has none.
pub async fn offers(client: &Client) -> Result<Vec<LoginOffer>> {
    let request = || client.request(Method::GET, "/login");
    if client.send(request()).await?.status() == StatusCode::NOT_FOUND {
        client.json::<serde_json::Value>(client.request(Method::GET, "/.well-known/openid-configuration")).await?;
        return Ok(Vec::new());
    }
    Ok(client.json::<LoginOffers>(request()).await?.logins)
}

fn choose(mut offers: Vec<LoginOffer>, asked: Option<&str>, before: Option<&Saved>) -> Result<LoginOffer> {
    ensure!(
        !offers.is_empty(),
        "nobody can sign in at this server: give a trust in its config `login` (docs/login.md)"
    );
    let names = || offers.iter().map(|offer| offer.trust.as_str());
    let position = |wanted: &str| names().position(|name| name == wanted);
    let chosen = match asked {
        Some(asked) => position(asked).with_context(|| unknown("trust with a login", asked, names()))?,
        None if offers.len() == 1 => 0,
        None => before.and_then(|before| position(&before.offer.trust)).with_context(|| {
            format!("say where to sign in with --trust: one of {}", names().collect::<Vec<_>>().join(", "))
        })?,
    };
    Ok(offers.swap_remove(chosen))
}
