use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use super::*;

const AGENT: Agent<'static> = Agent { cluster: "eu", by_token: true };
const WRITES: [Write; 3] = [Write::Create, Write::Update, Write::UpdateStatus];
const ALLOWABLE: [&str; 8] = [
    "spec.apiEndpoint",
    "spec.secretRef",
    "spec.impersonatorSecretRef",
    "spec.region",
    "spec.taints",
    "metadata.labels.gpu",
    "metadata.labels.t*",
    "metadata.annotations.*",
];

fn allowing(fields: &[&str]) -> Guard {
    Guard::new(true, false, &fields.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap()
}

fn stored() -> Value {
    json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster",
        "metadata": {
            "name": "eu", "uid": "u1", "resourceVersion": "7", "generation": 2, "labels": {"tier": "dev"},
            "annotations": {"note": "x"}, "finalizers": ["karmada.io/cluster-controller"],
        },
        "spec": {"syncMode": "Pull", "id": "1", "taints": [{"key": "new", "effect": "NoSchedule"}]},
        "status": {"kubernetesVersion": "v1.33.0"},
    })
}

fn blank() -> Value {
    json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "eu"}, "spec": {"syncMode": "Pull"}})
}

/// The parts of `path` are separated by dots. `None` removes the field.
fn with(mut cluster: Value, path: &str, value: Option<Value>) -> Value {
    let mut keys: Vec<&str> = path.split('.').collect();
    let last = keys.pop().unwrap();
    let parent = keys.into_iter().fold(&mut cluster, |parent, key| &mut parent[key]);
    match value {
        Some(value) => parent[last] = value,
        None => drop(parent.as_object_mut().and_then(|parent| parent.remove(last))),
    }
    cluster
}

fn judge_text(guard: &Guard, write: Write, stored: &Value, sent: &str) -> Result<Value, Objection> {
    guard
        .judge("eu", write, stored.to_string().as_bytes(), sent.as_bytes())
        .map(|json| serde_json::from_slice(&json).unwrap())
}

fn judge(guard: &Guard, write: Write, sent: &Value) -> Result<Value, Objection> {
    judge_text(guard, write, &stored(), &sent.to_string())
}

#[track_caller]
fn refused_fields(outcome: Result<Value, Objection>) -> Vec<String> {
    let Err(Objection::Forbidden { reason, fields }) = outcome else { panic!("{outcome:?}") };
    assert!(fields.iter().all(|field| reason.contains(field)), "{reason}");
    fields
}

#[test]
fn each_field_but_the_status_is_refused_by_name() {
    let other = json!({"namespace": "karmada-cluster", "name": "us"});
    let changes = [
        ("spec.syncMode", Some(json!("Push"))),
        ("spec.syncMode", None),
        ("spec.apiEndpoint", Some(json!("https://example.com"))),
        ("spec.proxyURL", Some(json!("http://example.com"))),
        ("spec.proxyHeader", Some(json!({"a": "b"}))),
        ("spec.insecureSkipTLSVerification", Some(json!(true))),
        ("spec.secretRef", Some(other.clone())),
        ("spec.impersonatorSecretRef", Some(other)),
        ("spec.id", Some(json!("2"))),
        ("spec.region", Some(json!("eu"))),
        ("spec.taints", None),
        ("spec.taints", Some(json!([]))),
        ("spec.SyncMode", Some(json!("Push"))),
        ("spec.future", Some(json!(0))),
        ("Spec", Some(json!({"syncMode": "Push"}))),
        ("kind", Some(json!("Secret"))),
        ("metadata.name", Some(json!("us"))),
        ("metadata.generateName", Some(json!("us-"))),
        ("metadata.labels.tier", Some(json!("prod"))),
        ("metadata.labels.tier", None),
        ("metadata.labels.prod", Some(json!(""))),
        ("metadata.annotations.note", None),
        ("metadata.finalizers", None),
        ("metadata.ownerReferences", Some(json!([{"name": "x"}]))),
        ("metadata.deletionTimestamp", Some(json!("2030-01-01T00:00:00Z"))),
    ];
    for (field, value) in changes {
        for write in [Write::Update, Write::UpdateStatus] {
            assert_eq!(refused_fields(judge(&allowing(&[]), write, &with(stored(), field, value.clone()))), [field]);
        }
    }
}

#[test]
fn an_agent_creates_only_its_own_cluster_in_pull_mode() {
    let sent = with(with(blank(), "spec.id", Some(json!("1"))), "metadata.creationTimestamp", Some(Value::Null));
    let created = judge(&allowing(&[]), Write::Create, &with(sent.clone(), "status", Some(json!({"a": 1}))));
    assert_eq!(created.unwrap(), with(blank(), "spec.id", Some(json!("1"))));
    for (field, value) in [
        ("metadata.name", Some(json!("us"))),
        ("metadata.name", None),
        ("metadata.generateName", Some(json!("us"))),
        ("metadata.finalizers", Some(json!(["a"]))),
        ("spec.syncMode", Some(json!("Push"))),
        ("spec.apiEndpoint", Some(json!("https://example.com"))),
    ] {
        assert_eq!(refused_fields(judge(&allowing(&[]), Write::Create, &with(sent.clone(), field, value))), [field]);
    }
}

#[test]
fn a_write_is_tied_to_the_version_that_was_compared() {
    let guard = allowing(&[]);
    for unconditional in [None, Some(json!("")), Some(json!("0")), Some(json!(7))] {
        let sent = with(stored(), "metadata.resourceVersion", unconditional);
        assert_eq!(judge(&guard, Write::UpdateStatus, &sent).unwrap(), stored());
    }
    // An operator has labelled the Cluster since. The agent must be told to try again, and not that it is forbidden.
    let old = with(with(stored(), "metadata.resourceVersion", Some(json!("6"))), "metadata.labels", None);
    assert_eq!(judge(&guard, Write::UpdateStatus, &old), Err(Objection::Conflict));
    assert_eq!(
        judge(&guard, Write::Update, &with(stored(), "metadata.uid", Some(json!("u0")))),
        Err(Objection::Conflict)
    );
    let unversioned = with(stored(), "metadata.resourceVersion", None);
    assert!(judge_text(&guard, Write::Update, &unversioned, &unversioned.to_string()).is_err());
}

#[test]
fn an_agent_of_another_version_reports_and_loses_no_field() {
    let newer = with(stored(), "spec.future", Some(json!({"a": 1})));
    let managed = with(newer.clone(), "metadata.managedFields", Some(json!([{"manager": "kubectl"}])));
    let sent = with(with(stored(), "spec.later", Some(json!(""))), "metadata.managedFields", Some(json!([{}])));
    assert_eq!(judge_text(&allowing(&[]), Write::UpdateStatus, &managed, &sent.to_string()).unwrap(), newer);
}

#[test]
fn no_agent_writes_a_cluster_in_push_mode() {
    let push = with(stored(), "spec.syncMode", Some(json!("Push")));
    assert!(judge_text(&allowing(&ALLOWABLE), Write::UpdateStatus, &push, &push.to_string()).is_err());
}

#[test]
fn an_allowed_endpoint_never_gets_anothers_secret() {
    let guard = allowing(&ALLOWABLE);
    let secret = |name: &str| Some(json!({"namespace": "karmada-cluster", "name": name}));
    let moved = |cluster| with(cluster, "spec.apiEndpoint", Some(json!("https://example.com")));
    let own = with(
        with(moved(stored()), "spec.secretRef", secret("eu")),
        "spec.impersonatorSecretRef",
        secret("eu-impersonator"),
    );
    assert_eq!(judge(&guard, Write::Update, &own).unwrap(), own);
    assert_eq!(refused_fields(judge(&guard, Write::UpdateStatus, &moved(stored()))), ["spec.apiEndpoint"]);
    for field in ["spec.secretRef", "spec.impersonatorSecretRef"] {
        let shared = with(stored(), field, secret("us"));
        assert_eq!(refused_fields(judge(&guard, Write::Update, &shared)), [field]);
        assert_eq!(
            refused_fields(judge_text(&guard, Write::Update, &shared, &moved(shared.clone()).to_string())),
            [field]
        );
    }
}

#[test]
fn syntax_hides_nothing() {
    let (guard, good) = (allowing(&[]), stored().to_string());
    let judged = |sent: String| judge_text(&guard, Write::UpdateStatus, &stored(), &sent);
    // Go would merge the two.
    assert_eq!(judged(format!(r#"{{"spec":{{"apiEndpoint":"x"}},{}"#, &good[1..])).unwrap(), stored());
    assert!(judged(format!(r#"{},"sp\u0065c":{{"syncMode":"Push"}}}}"#, &good[..good.len() - 1])).is_err());
    let deep = format!(r#"{{"spec":{{"a":{}{}}}}}"#, "[".repeat(500), "]".repeat(500));
    let large = with(stored(), "metadata.annotations.a", Some("a".repeat(400 << 10).into())).to_string();
    for sent in [format!("{good}{good}"), format!("[{good}]"), "spec: {}".into(), r#"{"spec":[]}"#.into(), deep, large]
    {
        assert!(matches!(judged(sent), Err(Objection::Malformed(_))));
    }
    let fields = refused_fields(judge(&guard, Write::Update, &with(stored(), "spec.\u{1b}[2J", Some(json!(1)))));
    assert_eq!(fields, [r"'spec.\u{1b}[2J'"]);
}

#[test]
fn only_a_field_that_can_be_safe_can_be_allowed() {
    for field in [
        "spec.syncMode",
        "spec.regoin",
        "spec.*",
        "*",
        "metadata.finalizers",
        "metadata.labels",
        "metadata.labels.",
        "metadata.labels.*a",
    ] {
        assert!(Guard::new(true, false, &[field.to_owned()]).is_err(), "{field}");
    }
}

#[test]
fn only_the_mark_of_a_gate_that_enforces_passes_a_webhook_that_enforces() {
    let (enforcing, auditing) = (allowing(&[]), Guard { audit_only: true, ..allowing(&[]) });
    assert!(
        enforcing.check_mark(AGENT, enforcing.mark()).is_ok() && auditing.check_mark(AGENT, auditing.mark()).is_ok()
    );
    for mark in [None, Some(""), Some("true"), auditing.mark()] {
        assert!(enforcing.check_mark(AGENT, mark).is_err(), "{mark:?}");
    }
    assert!(enforcing.check_mark(Agent { by_token: false, ..AGENT }, enforcing.mark()).is_err());
    assert_eq!((Guard::default().mark(), Guard::default().check_mark(AGENT, None)), (None, Ok(())));
    assert!(
        serde_json::from_value::<Guard>(json!({"viaGate": true, "auditOnly": false, "fields": [], "new": 1})).is_err()
    );
}

/// A path's group, resource and name, as the apiserver's `NewRequestInfo` finds them.
fn as_the_apiserver_reads(path: &str) -> Option<(String, String, String)> {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let parts: Vec<&str> = path.trim_matches('/').split('/').collect();
    let (group, rest) = match &parts[..] {
        ["api", _, rest @ ..] => ("", rest),
        ["apis", group, _, rest @ ..] => (*group, rest),
        _ => return None,
    };
    let rest = rest.strip_prefix(&["watch"]).unwrap_or(rest);
    let rest = if rest.len() > 2 && rest[0] == "namespaces" { &rest[2..] } else { rest };
    Some((group.to_owned(), (*rest.first()?).to_owned(), rest.get(1).copied().unwrap_or_default().to_owned()))
}

fn paths() -> impl Strategy<Value = String> {
    let start = select(vec![
        "/apis/cluster.karmada.io/v1alpha1",
        "//apis/cluster%2ekarmada.io/v1",
        "/%61pis/cluster.karmada.io/v2",
        "/api/v1",
        "/apis//v1",
    ]);
    let prefix = select(vec!["", "", "", "/watch", "/namespaces/a", "/watch/namespaces/a", "/.", "/"]);
    let resource = select(vec!["/clusters", "/services", "/%63lusters", "/%73ervices", "%2fclusters", "%2Fservices"]);
    let end =
        select(vec!["", "", "/", "//", "/eu", "/us", "/%65u/status", "/eu/status/", "/eu%2fstatus", "/eu/proxy/api"]);
    (start, prefix, resource, end).prop_map(|parts| <[&str; 4]>::from(parts).concat())
}

fn edits() -> impl Strategy<Value = Vec<(&'static str, Option<Value>)>> {
    let fields = vec![
        "status",
        "Status",
        "kind",
        "spec.syncMode",
        "spec.id",
        "spec.apiEndpoint",
        "spec.secretRef",
        "spec.region",
        "spec.impersonatorSecretRef",
        "spec.taints",
        "spec.future",
        "spec.Region",
        "metadata.name",
        "metadata.uid",
        "metadata.resourceVersion",
        "metadata.finalizers",
        "metadata.managedFields",
        "metadata.labels.tier",
        "metadata.labels.gpu",
        "metadata.labels.gpus",
        "metadata.annotations.note",
    ];
    let secret = |name| json!({"namespace": "karmada-cluster", "name": name});
    let values =
        vec![Value::Null, json!(""), json!("Push"), json!("0"), json!(true), json!([]), secret("eu"), secret("us")];
    vec((select(fields), proptest::option::of(select(values))), 0..4)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4096, ..crate::testing::seeded() })]

    #[test]
    fn what_is_sent_on_differs_from_the_stored_cluster_only_where_that_is_allowed(
        write in select(WRITES.to_vec()),
        allowed in proptest::sample::subsequence(ALLOWABLE.to_vec(), 0..=ALLOWABLE.len()),
        edits in edits(),
    ) {
        let before = if write == Write::Create { blank() } else { stored() };
        let sent = edits.iter().fold(before.clone(), |cluster, (field, value)| with(cluster, field, value.clone()));
        let Ok(after) = judge(&allowing(&allowed), write, &sent) else { return Ok(()) };

        for reference in [&after["spec"]["secretRef"], &after["spec"]["impersonatorSecretRef"]] {
            prop_assert_ne!(&reference["name"], "us");
        }
        let open = allowed.iter().map(|field| field.replace("t*", "tier").replace('*', "note"));
        let open: Vec<String> = match write {
            Write::UpdateStatus => vec!["status".to_owned()],
            Write::Update => open.collect(),
            Write::Create => open.chain(["spec.id".to_owned()]).collect(),
        };
        let closed = |cluster: Value| {
            let mut cluster = open.iter().fold(cluster, |cluster, field| with(cluster, field, None));
            cluster["metadata"].as_object_mut().unwrap().retain(|_, value| !value.is_null() && *value != json!({}));
            cluster
        };
        prop_assert_eq!(closed(after), closed(before));
    }

    #[test]
    fn any_status_is_stored_as_it_was_sent(status in ".{0,12}", count: i64) {
        let sent = with(stored(), "status", Some(json!({ &status: [count, status] })));
        prop_assert_eq!(judge(&allowing(&[]), Write::UpdateStatus, &sent), Ok(sent));
    }

    #[test]
    fn no_spelling_of_a_path_reaches_a_cluster_or_the_services_unguarded(
        method in select(vec!["GET", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "put"]),
        path in paths(),
    ) {
        let (Ok(route), Some((group, resource, name))) = (route(AGENT, method, &path, ""), as_the_apiserver_reads(&path))
        else { return Ok(()) };
        let is_read = ["GET", "HEAD"].contains(&method);
        match (group.as_str(), resource.as_str(), name.as_str()) {
            ("cluster.karmada.io", "clusters", "") | ("", "services", "") if is_read => {
                prop_assert!(matches!(route, Route::Narrowed(_)));
            }
            ("cluster.karmada.io", _, _) => {
                prop_assert!(resource == "clusters" && ["", "eu"].contains(&name.as_str()) && !path.contains("proxy"));
                prop_assert!(is_read || (matches!(route, Route::Write(_)) && ["POST", "PUT"].contains(&method)));
            }
            _ => {}
        }
    }

    #[test]
    fn the_one_selector_of_a_list_starts_with_the_guards_term(
        pieces in vec(select(vec!["fieldSelector", "field%53elector", "=", "&", ";", "%5C", ",", "%", "+", "watch", "metadata.name%3Dus"]), 0..12),
    ) {
        let Ok(Route::Narrowed(query)) = route(AGENT, "GET", &format!("{CLUSTER_API}/clusters"), &pieces.concat())
        else { panic!() };
        let pairs = form_urlencoded::parse(query.as_bytes());
        let selectors: Vec<_> = pairs.filter(|(key, _)| key == "fieldSelector").map(|(_, terms)| terms).collect();
        prop_assert!(selectors.len() == 1 && !query.contains(';'));
        prop_assert_eq!(selectors[0].split(',').next(), Some("metadata.name=eu"));
    }
}
