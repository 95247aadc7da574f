//! What real token endpoints answer, put in the one form that `openidconnect` reads.

use http::StatusCode;
use openidconnect::HttpResponse;
use serde_json::{Value, json};

use crate::domain::text;

/// A JSON object, whatever its content type says, and with or without a BOM.
pub fn json(body: &[u8]) -> Option<Value> {
    serde_json::from_str(&text::decode(body).ok()?).ok().filter(Value::is_object)
}

/// Keeps only the fields that Brevet uses, since the crate refuses a whole answer for a `scope` that is a list, say.
pub fn standard(answer: &HttpResponse) -> Result<HttpResponse, String> {
    let (status, body) = (answer.status(), answer.body());
    let fields = fields(body);
    let text = |names: &[&str]| names.iter().find_map(|name| fields[*name].as_str().filter(|text| !text.is_empty()));
    // The second name of each pair is Okta's.
    let code = text(&["error", "errorCode"]);
    let (status, fields) = match text(&["access_token"]) {
        Some(token) if status.is_success() => {
            let seconds = fields["expires_in"].as_f64().or_else(|| text(&["expires_in"])?.trim().parse().ok());
            let seconds = seconds.filter(|seconds| *seconds >= 1.0).map(|seconds| seconds.min(1e9) as u64);
            (StatusCode::OK, json!({"access_token": token, "token_type": "bearer", "expires_in": seconds}))
        }
        _ if code.is_some() || matches!(status.as_u16(), 400 | 401 | 403) => {
            let why = text(&["error_description", "errorSummary"]);
            let code = code.map_or_else(|| status.to_string(), str::to_owned);
            (StatusCode::BAD_REQUEST, json!({"error": code, "error_description": why}))
        }
        _ if status.is_redirection() => {
            return Err(format!("the IdP's token endpoint answered {status}, and the secret follows no redirect"));
        }
        _ => return Err(format!("the IdP's token endpoint answered {status}, with no access_token")),
    };
    let mut answer = HttpResponse::new(fields.to_string().into_bytes());
    *answer.status_mut() = status;
    Ok(answer)
}

/// The same for a person's sign-in, with the ID token, or nothing, in place of the access token, which Brevet has no
/// use for. Under its own name the crate would parse the ID token, and refuse it for a claim that Brevet never reads.
pub fn for_person(answer: &HttpResponse) -> Result<HttpResponse, String> {
    let mut standard = standard(answer)?;
    if standard.status().is_success() {
        let fields = fields(answer.body());
        let (id, refresh) = (fields["id_token"].as_str(), fields["refresh_token"].as_str().filter(|it| !it.is_empty()));
        let tokens = json!({"access_token": id.unwrap_or_default(), "token_type": "bearer", "refresh_token": refresh});
        *standard.body_mut() = tokens.to_string().into_bytes();
    }
    Ok(standard)
}

fn fields(body: &[u8]) -> Value {
    json(body).unwrap_or_else(|| form_urlencoded::parse(body).into_owned().collect())
}
