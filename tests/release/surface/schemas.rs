//! Config keys, chart values and routes, which each have a schema.

use serde_json::{Value, json};

use super::{Build, Facts};
use crate::harness::{Answer, Folder, Idp, Setup, run};

/// The keys come from the committed schemas, which the library's tests hold equal to what the source generates.
/// A key counts only if the program, given a file with that key, does not call it unknown.
pub async fn observe_configs(build: Build) -> Facts {
    let (mut facts, folder) = (Facts::default(), Folder::default());
    for (name, schema, prefix, words) in [
        ("serve", "config", "", "check"),
        ("approver", "approver", "", "approver check"),
        ("kms", "config", ".seal", "kms --socket kms.sock"),
    ] {
        let knows = async |path: &str| {
            let file = folder.write("config.yaml", with_only(path).to_string());
            let mut command = build.command();
            command.args(words.split(' ')).args(["--config", &file]).current_dir(folder.root());
            !run(&mut command).await.failed().contains("unknown key")
        };
        assert!(!knows(&format!("{prefix}.noSuchKey")).await, "this test cannot tell an unknown key any more");
        let schema: Value = serde_json::from_str(&build.file(&format!("openapi/{schema}.schema.json")).await).unwrap();
        let mut fields = fields(&schema, &schema, "");
        fields.retain(|(path, _)| path.starts_with(prefix));
        fields.sort();
        for same_key in fields.chunk_by(|one, other| one.0 == other.0) {
            let path = &same_key[0].0;
            if path.is_empty() || path.ends_with("[]") || knows(path).await {
                same_key.iter().for_each(|(path, fact)| facts.add(format!("{name} {path}{fact}")));
            }
        }
    }
    facts
}

/// A document with this one key, such as `.rules[].name`, and a value that no key accepts.
fn with_only(path: &str) -> Value {
    path.rsplit('.').filter(|key| !key.is_empty()).fold(json!([[[]]]), |inner, key| match key.strip_suffix("[]") {
        Some(key) => json!({key: [inner]}),
        None => json!({key: inner}),
    })
}

/// Helm refuses values that the chart's schema lacks, and takes the defaults from `values.yaml`.
pub async fn observe_chart(build: Build) -> Facts {
    let mut facts = Facts::default();
    let schema: Value = serde_json::from_str(&build.file("helm/brevet/values.schema.json").await).unwrap();
    fields(&schema, &schema, "").iter().for_each(|(path, fact)| facts.add(format!("chart {path}{fact}")));
    let defaults: Value = serde_saphyr::from_str(&build.file("helm/brevet/values.yaml").await).unwrap();
    let mut values = vec![(String::new(), &defaults)];
    while let Some((path, value)) = values.pop() {
        match value {
            Value::Object(keys) => values.extend(keys.iter().map(|(key, value)| (format!("{path}.{key}"), value))),
            // Requests and limits follow what each version needs.
            _ if path.contains(".resources.") => {}
            _ => facts.add(format!("chart {path} defaults to {value}")),
        }
    }
    facts
}

/// From the document that a running server serves. A route counts only if that server answers it.
pub async fn observe_routes(build: Build) -> Facts {
    let (mut facts, idp) = (Facts::default(), Idp::start().await);
    let setup = Setup::new(&idp).run_by(build.program());
    let issuer = format!("{}/sts", setup.config["issuer"].as_str().unwrap());
    let server = setup.set("issuer", issuer).start().await;
    let answers = async |method: &str, path: &str| {
        let path = path.replace("{name}", "karmada").replace("{id}", "1");
        let url = format!("{}{path}", server.url.strip_suffix("/sts").unwrap());
        !matches!(Answer::to(server.http.request(method.parse().unwrap(), url)).await.status, 404 | 405)
    };
    for path in
        "/healthz /readyz /metrics /.well-known/oauth-authorization-server/sts /sts/docs /sts/docs/ /sts/openapi.json"
            .split(' ')
    {
        if answers("GET", path).await {
            facts.add(format!("GET {}", path.replace("/sts", "/{issuer path}")));
        }
    }
    let api = server.get("/openapi.json").await.expect(200);
    for (path, operations) in members(&api["paths"]) {
        for (method, operation) in members(operations) {
            let method = method.to_uppercase();
            if answers(&method, &format!("/sts{path}")).await {
                let route = format!("{method} /{{issuer path}}{path}");
                describe(&api, operation).iter().for_each(|fact| facts.add(format!("{route} {fact}")));
                facts.add(route);
            }
        }
    }
    facts
}

fn describe(api: &Value, operation: &Value) -> Vec<String> {
    let body = |body: &Value| -> Vec<_> {
        members(&body["content"]).flat_map(|(_, content)| fields(api, &content["schema"], "")).collect()
    };
    let mut facts: Vec<_> =
        body(&operation["requestBody"]).iter().map(|(path, fact)| format!("takes {path}{fact}")).collect();
    for parameter in items(&operation["parameters"]).filter(|parameter| parameter["in"] == "query") {
        facts.push(format!("takes ?{}", parameter["name"].as_str().unwrap()));
    }
    for (status, response) in members(&operation["responses"]) {
        // An answer's field may become required, which breaks no reader.
        let fields = body(response).into_iter().filter(|(_, fact)| fact != OPTIONAL);
        facts.extend(fields.map(|(path, fact)| format!("gives {status} {path}{fact}")));
    }
    facts
}

const OPTIONAL: &str = " is optional";

/// What a JSON Schema says of each field under `path`: its types, its words, its default, and whether it is optional.
fn fields(root: &Value, schema: &Value, path: &str) -> Vec<(String, String)> {
    let types = items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
    let types = types.filter(|name| !["null", "object", "array"].contains(name)).map(|name| format!(": {name}"));
    let words = items(&schema["enum"]).chain(schema.get("const")).map(|word| format!(" may be {word}"));
    let default = schema.get("default").filter(|value| !value.is_null()).map(|value| format!(" defaults to {value}"));
    let mut found: Vec<_> = types.chain(words).chain(default).map(|fact| (path.to_owned(), fact)).collect();

    let referred = schema["$ref"].as_str().map(|pointer| root.pointer(&pointer[1..]).unwrap());
    for part in ["allOf", "anyOf", "oneOf"].iter().flat_map(|key| items(&schema[key])).chain(referred) {
        found.extend(fields(root, part, path));
    }
    if let Some(item) = schema.get("items") {
        found.extend(fields(root, item, &format!("{path}[]")));
    }
    for (name, property) in members(&schema["properties"]) {
        let path = format!("{path}.{name}");
        found.extend(fields(root, property, &path));
        if !items(&schema["required"]).any(|required| required == name) {
            found.push((path.clone(), OPTIONAL.to_owned()));
        }
        found.push((path, String::new()));
    }
    found
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
