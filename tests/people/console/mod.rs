//! The console.

mod guards;
mod incident;
mod pages;
mod roles;

use serde_json::{Value, json};

use super::browser::Browser;
use crate::harness::{Answer, Brevet, Setup, http_client};

pub const COOKIE: &str = "__Host-brevet-session";

/// Turns the console on, and gives the provider's other two accounts their roles.
fn with_console(setup: Setup) -> Setup {
    let auditors = json!({
        "name": "auditors", "trust": "people", "targets": ["brevet/auditor"], "when": "'auditors' in claims.groups",
    });
    let tenants = json!({
        "name": "tenants", "trust": "people", "targets": ["brevet/tenant"],
        "when": "'team-a' in claims.groups", "namespaces": "claims.groups",
    });
    setup.set("console", true).with("rules", auditors).with("rules", tenants)
}

impl Browser {
    async fn go(&self, server: &Brevet, page: &str) {
        self.open(&format!("{}/console{page}", server.url)).await;
    }

    /// As a new visitor, through the provider.
    async fn enter_as(&self, server: &Brevet, name: &str, page: &str) {
        self.step(json!(["forget"])).await;
        self.go(server, page).await;
        self.click("Sign in with people").await;
        assert!(self.sign_in(name).await);
    }

    async fn main(&self) -> String {
        self.text("main").await
    }

    async fn session(&self) -> Option<Value> {
        let cookies = self.step(json!(["cookies"])).await;
        cookies.as_array().unwrap().iter().find(|cookie| cookie["name"] == COOKIE).cloned()
    }

    /// The same session, for requests that no page of the console would make.
    async fn by_hand<'a>(&self, server: &'a Brevet) -> ByHand<'a> {
        ByHand::new(server, self.session().await.unwrap()["value"].as_str().unwrap()).await
    }
}

/// A client that has a session's cookie and its form token, and follows no redirect.
struct ByHand<'a> {
    server: &'a Brevet,
    http: reqwest::Client,
    token: String,
    csrf: String,
}

impl<'a> ByHand<'a> {
    async fn new(server: &'a Brevet, token: &str) -> Self {
        let http = http_client(Some(&server.setup.folder.read("ca.crt"))).redirect(reqwest::redirect::Policy::none());
        let mut client = Self { server, http: http.build().unwrap(), token: token.to_owned(), csrf: String::new() };
        let page = client.get("/revocations").await.text;
        client.csrf = page.split(r#"name="csrf" value=""#).nth(1).map_or("", |rest| &rest[..64]).to_owned();
        client
    }

    fn request(&self, method: &str, page: &str) -> reqwest::RequestBuilder {
        let request = self.http.request(method.parse().unwrap(), format!("{}/console{page}", self.server.url));
        request.header("cookie", format!("{COOKIE}={}", self.token))
    }

    async fn get(&self, page: &str) -> Answer {
        Answer::to(self.request("GET", page)).await
    }

    async fn post(&self, page: &str, fields: &[(&str, &str)]) -> Answer {
        let fields = [fields, &[("csrf", &self.csrf)]].concat();
        Answer::to(self.request("POST", page).header("sec-fetch-site", "same-origin").form(&fields)).await
    }
}

fn jti(token: &str) -> String {
    crate::harness::claims_of(token)["jti"].as_str().unwrap().to_owned()
}
