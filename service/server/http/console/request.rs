//! What the console knows of a request before it knows who sent it: its fields, its cookies and where it came from.

use std::sync::Arc;

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use http::{
    HeaderName, HeaderValue, Method, StatusCode,
    header::{COOKIE, HOST, ORIGIN, SET_COOKIE},
};

use super::layout;
use crate::server::{
    Server,
    config::Config,
    http::{body, call::Call, problem::Problem},
};

const MOST_FIELDS: usize = 32;

pub struct Visit {
    pub server: Arc<Server>,
    pub call: Call,
    pub is_post: bool,
    /// The console's path, with no `/` at its end.
    pub root: String,
    /// The form of a POST, or else the query. Those that are empty are left out.
    pub fields: Vec<(String, String)>,
    cookies: String,
}

impl FromRequest<Arc<Server>> for Visit {
    type Rejection = Response;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        // HTTP/2 may send each cookie in a header of its own.
        let cookies = parts.headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let cookies = cookies.collect::<Vec<_>>().join("; ");
        let call = Call::from_request_parts(&mut parts, server).await.map_err(IntoResponse::into_response)?;
        // The body is read first, so that a thief cannot hold a request open past the session's revocation.
        let body = body::read(&call, body).await;
        let (settings, is_post) = (&call.context.config().settings, parts.method == Method::POST);
        if !settings.has_console {
            let off = Problem::new(StatusCode::NOT_FOUND, "the console is off: set `console: true` in the config");
            return Err(off.into_response());
        }
        let root = format!("{}/console", settings.base_path);
        let refuse = |problem: Problem| layout::failure(&root, &problem);
        let body = body.map_err(|error| refuse(error.into()))?;
        let written = if is_post { &body[..] } else { call.uri.query().unwrap_or_default().as_bytes() };
        let fields = form_urlencoded::parse(written).into_owned().filter(|(_, value)| !value.trim().is_empty());
        let fields: Vec<_> = fields.take(MOST_FIELDS + 1).collect();
        let is_repeated = |at: usize| fields[..at].iter().any(|(earlier, _)| *earlier == fields[at].0);
        if fields.len() > MOST_FIELDS || (0..fields.len()).any(is_repeated) {
            return Err(refuse(Problem::bad_request("the request repeats a field, or has too many")));
        }
        let visit = Self { server: Arc::clone(server), call, is_post, root, fields, cookies };
        if is_post && !visit.is_from_the_console() {
            let why = "this form was not sent from the console, so nothing was done";
            visit.audit_refusal(why);
            return Err(layout::failure(&visit.root, &Problem::new(StatusCode::FORBIDDEN, why)));
        }
        Ok(visit)
    }
}

impl Visit {
    pub fn config(&self) -> &Config {
        self.call.context.config()
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(key, _)| key == name).map(|(_, value)| value.trim())
    }

    /// The address of a page such as `/tokens`, with a query.
    pub fn link<K: AsRef<str>, V: AsRef<str>>(&self, page: &str, query: impl IntoIterator<Item = (K, V)>) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        format!("{}{page}{}{query}", self.root, if query.is_empty() { "" } else { "?" })
    }

    pub fn path(&self, page: &str) -> String {
        format!("{}{page}", self.root)
    }

    /// The console's address as the browser knows it, which need not be at the issuer's host. Only the IdP is told it,
    /// and the IdP sends a browser to no address but those that are registered.
    pub fn url(&self, page: &str) -> String {
        let scheme = if self.is_https() { "https" } else { "http" };
        format!("{scheme}://{}{}", self.host().unwrap_or_default(), self.path(page))
    }

    pub fn cookie(&self, name: &str) -> Option<String> {
        let name = self.cookie_name(name);
        let found = Cookie::split_parse(self.cookies.as_str()).flatten().find(|cookie| cookie.name() == name);
        found.map(|cookie| cookie.value().to_owned())
    }

    /// A life of no seconds deletes it. `Strict` would withhold it on the way back from the IdP, and from a link in an
    /// alert. `Lax` sends it with another site's links and not with its forms, and no GET changes anything.
    pub fn set_cookie(&self, response: &mut Response, name: &str, value: &str, seconds: i64) {
        let path = if self.config().settings.base_path.is_empty() && self.is_https() { "/" } else { &self.root };
        let cookie = Cookie::build((self.cookie_name(name), value)).path(path).secure(self.is_https()).http_only(true);
        let cookie = cookie.same_site(SameSite::Lax).max_age(cookie::time::Duration::seconds(seconds.max(0)));
        response.headers_mut().extend(HeaderValue::try_from(cookie.to_string()).ok().map(|line| (SET_COOKIE, line)));
    }

    /// Goes to `next` only if it is one of the console's pages, so that no link can use a sign-in to lead elsewhere.
    pub fn return_to(&self, next: Option<&str>) -> Response {
        let is_ours = |next: &&str| {
            let (path, is_plain) = (next.split('?').next().unwrap_or_default(), |byte: u8| byte.is_ascii_graphic());
            let page = path.strip_prefix(&self.root).and_then(|page| page.strip_prefix('/'));
            page.is_some_and(|page| !page.contains(['.', '%', '\\'])) && next.bytes().all(is_plain)
        };
        Redirect::to(next.filter(is_ours).unwrap_or(&self.path("/"))).into_response()
    }

    /// For a caller who has not signed in.
    pub fn audit_refusal(&self, reason: &str) {
        self.call.context.audit_refusal(&[], "console.refused", serde_json::json!({ "reason": reason }));
    }

    /// The prefix `__Host-` keeps a neighbouring host from planting the cookie, but demands the path `/`. Where the
    /// issuer has a path, other applications on the same host would then be sent the session.
    fn cookie_name(&self, name: &str) -> String {
        match (self.is_https(), self.config().settings.base_path.is_empty()) {
            (true, true) => format!("__Host-brevet-{name}"),
            (true, false) => format!("__Secure-brevet-{name}"),
            (false, _) => format!("brevet-{name}"),
        }
    }

    fn is_https(&self) -> bool {
        let settings = &self.config().settings;
        settings.has_tls || settings.issuer.starts_with("https:")
    }

    fn host(&self) -> Option<&str> {
        self.call.uri.authority().map(|authority| authority.as_str()).or_else(|| self.call.header(&HOST))
    }

    /// No page can set these headers. A sibling host counts as foreign, though `SameSite` would let it through.
    fn is_from_the_console(&self) -> bool {
        match self.call.header(&HeaderName::from_static("sec-fetch-site")) {
            Some(site) => site == "same-origin",
            None => {
                let origin = self.call.header(&ORIGIN).and_then(|origin| origin.split_once("://"));
                origin.is_some_and(|(_, host)| Some(host) == self.host())
            }
        }
    }
}
