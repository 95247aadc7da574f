//! The OpenAPI document, and a page that browses it with no network.

use std::sync::Arc;

use axum::{
    extract::Path,
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use bytes::Bytes;
use http::{StatusCode, header::CONTENT_TYPE};
use utoipa::{
    OpenApi,
    openapi::{
        self,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use super::{Routes, admin, discovery, feed, oauth, reviews, token};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Brevet",
        description = "Short-lived, single-audience, revocable tokens. Every route is under the issuer's path."
    ),
    paths(
        token::exchange,
        oauth::revoke,
        oauth::introspect,
        reviews::token::review,
        reviews::access::review,
        reviews::admission::review,
        reviews::placement::review,
        feed::subscribe,
        discovery::openid,
        discovery::oauth,
        discovery::jwks,
        discovery::login,
        admin::tokens::list,
        admin::tokens::holders,
        admin::revocations::create,
        admin::revocations::list,
        admin::revocations::lift,
        admin::revocations::refile,
        admin::config_blocks::list,
        admin::keys::list,
        admin::keys::rotate,
        admin::audiences::list,
        admin::audiences::release,
        admin::clusters::rules,
        admin::followers::list,
        admin::members::list,
        admin::members::show,
        admin::explain::explain,
        admin::caller::whoami,
        admin::caller::why,
    )
)]
struct Api;

pub fn openapi() -> openapi::OpenApi {
    let mut api = Api::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("bearer", bearer);
    let (ready, stale) = (("200", "It can"), ("503", "The reason why it cannot"));
    let operations: [(&str, &str, &str, &[_]); 3] = [
        ("/healthz", "Whether the process runs", "text/plain", &[("200", "It does")]),
        ("/readyz", "Whether this replica can answer", "text/plain", &[ready, stale]),
        ("/metrics", "Prometheus metrics", "application/openmetrics-text", &[("200", "The metrics")]),
    ];
    for (path, summary, media_type, responses) in operations {
        let mut operation = openapi::path::OperationBuilder::new()
            .tag("operations")
            .operation_id(Some(&path[1..]))
            .summary(Some(summary))
            .description(Some("If the config sets `opsListen`, this route is served there instead."));
        for (status, description) in responses {
            let text = openapi::Content::new(Some(openapi::Object::with_type(openapi::Type::String)));
            let response = openapi::ResponseBuilder::new().description(*description).content(media_type, text);
            operation = operation.response(*status, response);
        }
        api.paths.add_path_operation(path, vec![openapi::HttpMethod::Get], operation);
    }
    // `utoipa` can make a body optional only by allowing `null` for it, which the route refuses.
    let rotate = api.paths.paths.get_mut("/admin/v1/keys/rotate").and_then(|item| item.post.as_mut());
    if let Some(openapi::RefOr::T(body)) = rotate.and_then(|operation| operation.request_body.as_mut()) {
        body.required = Some(openapi::Required::False);
    }
    super::openapi::complete(&mut api);
    api
}

pub fn routes(base: &str) -> Routes {
    let mut api = openapi();
    api.servers = Some(vec![openapi::Server::new(format!("{base}/"))]);
    // Written once, since anybody may ask for it.
    let document = ([(CONTENT_TYPE, "application/json")], Bytes::from(api.to_json().unwrap_or_default()));
    Routes::new()
        .route(&format!("{base}/openapi.json"), get(async move || document))
        .route(&format!("{base}/docs"), get(async || Redirect::temporary("docs/")))
        .route(&format!("{base}/docs/"), get(async || page("")))
        .route(&format!("{base}/docs/{{file}}"), get(async |Path(file): Path<String>| page(&file)))
}

fn page(file: &str) -> Response {
    // By default the page would send the document's address to a public validator.
    let config = utoipa_swagger_ui::Config::new(["../openapi.json"]).use_base_layout().validator_url("none");
    let is_plain = !file.contains(['/', '\\']) && !file.starts_with('.');
    match is_plain.then(|| utoipa_swagger_ui::serve(file, Arc::new(config))) {
        Some(Ok(Some(file))) => ([(CONTENT_TYPE, file.content_type)], file.bytes).into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::assert_spec_is_current;

    #[test]
    fn the_committed_specs_are_what_the_source_generates() {
        assert_spec_is_current("openapi.json", &super::openapi());
        assert_spec_is_current("config.schema.json", &schemars::schema_for!(crate::server::config::file::ConfigFile));
        assert_spec_is_current(
            "include.schema.json",
            &schemars::schema_for!(crate::server::config::fleet::IncludedFile),
        );
    }
}
