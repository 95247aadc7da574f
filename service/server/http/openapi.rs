//! What the OpenAPI document says of many routes at once, and what `utoipa` cannot derive from the handlers.

use utoipa::openapi::{
    Components, Content, Header, Object, OpenApi, Ref, RefOr, Response, Schema, Type, path::Operation,
};

use super::problem;

/// The failures of reading a body, from `body::BodyError`.
const BODY: [(&str, &str); 3] = [
    ("408", "The body did not arrive whole within 10 s"),
    ("413", "The body is over the route's limit"),
    ("503", "This replica is busy, or cannot use its database; try again"),
];
/// The refusals of `admin::Admin`, which every admin handler takes.
const ADMIN: [(&str, &str); 5] = [
    ("401", "The bearer is not a live token of this Brevet"),
    ("403", "The bearer is not for a role that may do this"),
    ("429", "Too many requests of auditors and tenants are waiting"),
    ("500", "Brevet failed; its log says where"),
    ("default", "Any other error"),
];

pub fn complete(api: &mut OpenApi) {
    for (path, item) in &mut api.paths.paths {
        let operations = [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            add_shared_errors(path, operation);
            for (status, response) in &mut operation.responses.responses {
                if let RefOr::T(response) = response {
                    complete_error(status, response);
                }
            }
        }
    }
    if let Some(components) = &mut api.components {
        make_flattened_options_optional(components);
    }
}

/// A status that the handler describes itself keeps that description.
fn add_shared_errors(path: &str, operation: &mut Operation) {
    let (errors, schema) = match path {
        // An access review that cannot be read is denied, with the status 200.
        _ if path.ends_with("/subjectaccessreview") => return,
        _ if path.starts_with("/admin/") => ([&BODY[..], &ADMIN].concat(), "Problem"),
        _ if path.starts_with("/clusters/") => (BODY.to_vec(), "Problem"),
        _ if operation.request_body.is_some() => (BODY.to_vec(), "OauthError"),
        _ => return,
    };
    for (status, description) in errors {
        let mut response = Response::new(description);
        response.content.insert("application/json".to_owned(), json_of(schema));
        operation.responses.responses.entry(status.to_owned()).or_insert(response.into());
    }
}

/// Gives an error the media type and the headers that `Problem` and `OauthError` send it with.
fn complete_error(status: &str, response: &mut Response) {
    let Some(content) = response.content.get("application/json") else { return };
    if *content == json_of("Problem") {
        response.content.clear();
        response.content.insert(problem::MEDIA_TYPE.to_owned(), json_of("Problem"));
    }
    let (name, kind, description) = match status {
        "401" => ("WWW-Authenticate", Type::String, "Bearer"),
        "429" | "503" => ("Retry-After", Type::Integer, "How many seconds to wait before trying again"),
        _ => return,
    };
    let mut header = Header::new(Object::with_type(kind));
    header.description = Some(description.to_owned());
    response.headers.insert(name.to_owned(), RefOr::T(header));
}

fn json_of(schema: &str) -> RefOr<Content> {
    RefOr::T(Content::new(Some(Ref::from_schema_name(schema))))
}

/// For a flattened `Option<T>`, `utoipa` writes "a `T` or null". An object without the fields of `T` is neither, so
/// `{"active": false}` would not be valid. This lists those fields as optional instead.
fn make_flattened_options_optional(components: &mut Components) {
    let named = components.schemas.clone();
    let fields_of = |choice: &RefOr<Schema>| match choice {
        RefOr::Ref(reference) => match named.get(reference.ref_location.rsplit('/').next()?)? {
            RefOr::T(Schema::Object(object)) => Some((object.clone(), reference.description.clone())),
            _ => None,
        },
        RefOr::T(_) => None,
    };
    for schema in components.schemas.values_mut() {
        let RefOr::T(Schema::AllOf(whole)) = schema else { continue };
        for part in &mut whole.items {
            if let RefOr::T(Schema::OneOf(option)) = part
                && let [some, RefOr::T(Schema::Object(none))] = &option.items[..]
                && none.schema_type == Type::Null.into()
                && let Some((mut fields, description)) = fields_of(some)
            {
                fields.required.clear();
                fields.description = Some(description);
                *part = RefOr::T(Schema::Object(fields));
            }
        }
    }
}
