//! The OpenAPI document, and a page that browses it with no network.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use http::{StatusCode, header::CONTENT_TYPE};
use utoipa::{
    OpenApi,
    openapi::{
        self,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use super::{Routes, Shared, accessreview, admin, admissionreview, discovery, oauth, token, tokenreview};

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
        tokenreview::review,
        accessreview::review,
        admissionreview::review,
        discovery::openid,
        discovery::oauth,
        discovery::jwks,
        admin::revocations::create,
        admin::revocations::list,
        admin::revocations::lift,
        admin::keys::list,
        admin::keys::rotate,
        admin::audiences::list,
        admin::explain::explain,
    )
)]
struct Api;

pub fn openapi() -> openapi::OpenApi {
    let mut api = Api::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("bearer", bearer);
    let operations = [
        ("/healthz", "200 while the process runs"),
        ("/readyz", "200 while this replica can answer; else 503 and the reason"),
        ("/metrics", "Prometheus metrics"),
    ];
    for (path, summary) in operations {
        let operation = openapi::path::OperationBuilder::new()
            .tag("operations")
            .operation_id(Some(&path[1..]))
            .summary(Some(summary));
        api.paths.add_path_operation(
            path,
            vec![openapi::HttpMethod::Get],
            operation.response("200", openapi::Response::new("Text")),
        );
    }
    api
}

pub fn routes(base: &str) -> Routes {
    Routes::new()
        .route(&format!("{base}/openapi.json"), get(document))
        .route(&format!("{base}/docs"), get(async || Redirect::temporary("docs/")))
        .route(&format!("{base}/docs/"), get(async || page("")))
        .route(&format!("{base}/docs/{{file}}"), get(async |Path(file): Path<String>| page(&file)))
}

async fn document(State(app): Shared) -> Json<openapi::OpenApi> {
    let mut api = openapi();
    api.servers = Some(vec![openapi::Server::new(format!("{}/", app.server.live().config.settings.base_path))]);
    Json(api)
}

fn page(file: &str) -> Response {
    // By default the page would send the document's address to a public validator.
    let config = utoipa_swagger_ui::Config::new(["../openapi.json"]).use_base_layout().validator_url("none");
    let is_plain = !file.contains(['/', '\\']) && !file.starts_with('.');
    match is_plain.then(|| utoipa_swagger_ui::serve(file, Arc::new(config))) {
        Some(Ok(Some(file))) => ([(CONTENT_TYPE, file.content_type)], file.bytes.into_owned()).into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

#[cfg(test)]
mod tests {
    use crate::support::assert_spec_is_current;

    #[test]
    fn the_committed_specs_are_what_the_source_generates() {
        assert_spec_is_current("openapi.json", &super::openapi());
        assert_spec_is_current("config.schema.json", &schemars::schema_for!(crate::config::file::ConfigFile));
    }
}
