//! The search box: working out what was typed or pasted, and going to the page for it.

use std::sync::Arc;

use axum::response::{IntoResponse, Redirect, Response};
use serde_json::{Value, json};

use crate::{
    domain::{
        targets::{Name, Wanted},
        text::{checked_name, looks_like_token},
        tokens::{id, jws::unverified_claims},
    },
    server::{
        http::console::session::Session,
        inventory::{Filter, State},
        roles::AdminError,
    },
};

#[derive(Debug, PartialEq)]
enum Meant {
    Token(String),
    /// A name, and the filters to try it with, the likeliest first.
    Name(String, &'static [&'static str]),
}

pub async fn find(session: Arc<Session>) -> Result<Response, AdminError> {
    let go = |page: &str, query: &[(&str, &str)]| {
        Redirect::to(&session.visit.link(page, query.iter().copied())).into_response()
    };
    let Some(typed) = session.visit.field("q") else { return Ok(go("/tokens", &[])) };
    let (name, filters) = match meant(typed).map_err(AdminError::Invalid)? {
        Meant::Token(id) => return Ok(go("/token", &[("id", &id)])),
        Meant::Name(name, filters) => (name, filters),
    };
    for field in filters {
        let filter: Filter =
            serde_json::from_value(json!({*field: name, "state": "all", "limit": 1})).unwrap_or_default();
        match session.server().find_tokens(&session.operator, &filter).await.map(|found| found.items.into_iter().next())
        {
            Ok(Some(newest)) if newest.state == State::Live => return Ok(go("/tokens", &[(field, &name)])),
            Ok(Some(_)) => return Ok(go("/tokens", &[(field, &name), ("state", "all")])),
            // It is not a name of this kind, or not one that this role may ask about.
            Ok(None) | Err(AdminError::Invalid(_) | AdminError::Forbidden(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(go("/tokens", &[(filters.first().unwrap_or(&"username"), &name), ("state", "all")]))
}

/// A pasted JWT is not verified: it only says what to look for.
fn meant(typed: &str) -> Result<Meant, String> {
    let pasted = id::pasted(typed)?;
    if id::is_well_formed(&pasted) {
        return Ok(Meant::Token(pasted));
    }
    // A log collector may have put a time or a pod's name before the line.
    let line = typed.find('{').and_then(|start| serde_json::from_str::<Value>(&typed[start..]).ok());
    let jwt =
        looks_like_token(typed).then(|| unverified_claims::<Value>(typed.trim_start_matches("Bearer "))).flatten();
    let (name, filters): (_, &[_]) = match (&line, &jwt) {
        (Some(own), _) | (_, Some(own)) if own["jti"].as_str().is_some_and(id::is_well_formed) && is_brevets(own) => {
            return Ok(Meant::Token(own["jti"].as_str().unwrap_or_default().to_owned()));
        }
        (_, Some(claims)) => (claims["sub"].as_str(), &["subject"]),
        (Some(line), _) => {
            (line["impersonatedUser"]["username"].as_str().or(line["user"]["username"].as_str()), &["username"])
        }
        _ if matches!(typed.parse(), Ok(Wanted { name: Name::Pair(_), .. })) => {
            (Some(typed), &["target", "username", "subject"])
        }
        _ => (Some(typed), &["username", "subject", "namespace", "cluster"]),
    };
    let unknown =
        || "there is no token id of Brevet's in that, and no name: look for JTI= in the audit line".to_owned();
    Ok(Meant::Name(checked_name("the search", name).ok().flatten().ok_or_else(unknown)?, filters))
}

/// One of Brevet's tokens, or a line of its own audit log. A company JWT has a `jti` too.
fn is_brevets(fields: &Value) -> bool {
    fields["brevet"].is_object() || fields["event"].is_string()
}

#[cfg(test)]
mod tests {
    use base64::Engine;

    use super::*;
    use crate::domain::tokens::{extra::CREDENTIAL_ID, jws::BASE64};

    #[test]
    fn each_kind_of_paste_is_recognised_and_no_token_gets_into_an_address() {
        let id = "0123456789abcdef0123456789abcdef";
        let jwt = |claims: Value| format!("eyJhbGciOiJFUzI1NiJ9.{}.c2ln", BASE64.encode(claims.to_string()));
        let line = json!({"user": {"username": "gate", "extra": {CREDENTIAL_ID: [format!("JTI={id}")]}}}).to_string();
        let own_line = json!({"event": "exchange.granted", "jti": id}).to_string();
        for text in [id.to_owned(), line, own_line, format!("Bearer {}", jwt(json!({"jti": id, "brevet": {}})))] {
            assert_eq!(meant(&text), Ok(Meant::Token(id.to_owned())), "{text}");
        }
        let name = |text: &str| match meant(text) {
            Ok(Meant::Name(name, filters)) => Some((name, filters[0])),
            _ => None,
        };
        assert_eq!(name(&jwt(json!({"jti": id, "sub": "ci"}))), Some(("ci".into(), "subject")));
        assert_eq!(name(r#"12:00 {"user": {"username": "corp:ci"}}"#), Some(("corp:ci".into(), "username")));
        assert_eq!(name("team-a/db@east"), Some(("team-a/db@east".into(), "target")));
        assert_eq!(name("repo:org/name"), Some(("repo:org/name".into(), "username")));
        assert_eq!(
            name(&format!("token={}&", jwt(json!({"sub": "ci"})))).filter(|(name, _)| name.contains("eyJ")),
            None
        );
        assert_eq!(name(r#"{"kind": "Event"}"#), None);
    }
}
