//! The alert rules, the dashboard and their manual page.

use regex::Regex;
use serde_json::{Value, json};

use super::chart::{Objects, Release, items, path, read, text};
use crate::harness::{Folder, assert_contains, run, tool};

const ALERTS: &str = "helm/brevet/files/alerts.yaml";

/// Each alert, and series that raise it. Before a `|` is a series in good health, and after it the same in trouble.
const CASES: &[(&str, &[(&str, &str)])] = &[
    ("Down", &[("ready", "1+0|0+0")]),
    ("ReplicaNotReady", &[("ready", "1+0|0+0")]),
    ("RevocationsStale", &[("mirror_age_seconds", "0.2+0|100+0"), ("mirror_max_age_seconds", "300+0")]),
    ("FollowerBehind", &[(r#"follower_lag_seconds{follows="east",version="0.1.0"}"#, "0.2+0|90+0")]),
    ("RevocationsLost", &[("mirror_resets_total", "1+0|0+1")]),
    ("DatabaseNotWritable", &[("database_writable", "1+0|0+0")]),
    (
        "ExchangesFailing",
        &[(r#"exchanges_total{result="shed"}"#, "0+1|0+50"), ("exchanges_total{result=\"granted\"}", "0+999")],
    ),
    (
        "ReviewsFailing",
        &[(r#"reviews_total{result="unavailable"}"#, "0+1|0+50"), ("reviews_total{result=\"accepted\"}", "0+999")],
    ),
    (
        "ReviewsSlow",
        &[
            (r#"http_request_duration_seconds_bucket{route="tokenreview",le="0.1"}"#, "0+100|0+90"),
            (r#"http_request_duration_seconds_bucket{route="tokenreview",le="0.5"}"#, "0+100"),
            (r#"http_request_duration_seconds_bucket{route="tokenreview",le="+Inf"}"#, "0+100"),
        ],
    ),
    (
        "WebhookCallerRefused",
        &[
            (r#"reviews_total{result="unauthorized"}"#, "3+0"),
            (r#"access_reviews_total{result="unauthorized"}"#, "0+0|0+1"),
            (r#"admission_reviews_total{result="unauthorized"}"#, "0+0"),
        ],
    ),
    ("RateLimiting", &[(r#"exchanges_total{result="rate_limited"}"#, "5+0|0+1")]),
    ("AudienceQuotaReached", &[(r#"exchanges_total{result="over_quota"}"#, "5+0|0+1")]),
    ("IssuerUnreachable", &[(r#"issuer_up{trust="corp"}"#, "1+0|0+0")]),
    ("ConfigReloadFailed", &[("config_last_reload_successful", "1+0|0+0")]),
    ("SealUnreachable", &[("seal_up", "1+0|0+0")]),
    (
        "KeyRotationOverdue",
        &[(r#"key_age_seconds{algorithm="ES256"}"#, "86400+0|90000+0"), ("key_max_age_seconds", "86400+0")],
    ),
    (
        "InventoryBehind",
        &[("inventory_lag_seconds", "1+0|90+0"), (r#"inventory_records_total{result="dropped"}"#, "3+0")],
    ),
    ("RedisUnreachable", &[("redis_up", "1+0|0+0")]),
    ("ClockSkewed", &[("clock_offset_seconds", "1+0|-60+0")]),
    ("ProcessDown", &[("up", "1+0|0+0"), ("audit_stalled", "0+0")]),
    ("EvictingConnections", &[(r#"connections_evicted_total{pool="anonymous"}"#, "4+0|0+1")]),
    ("AuditStalled", &[("audit_stalled", "0+0|1+0")]),
    ("AuditLinesLost", &[("audit_lost_lines_total", "7+0|0+1")]),
    ("RefusalFlood", &[("audit_suppressed_lines_total", "7+0|0+1")]),
    ("ProjectedTokenDead", &[("projector_expired_secrets", "0+0|1+0")]),
    ("ProjectorFailing", &[(r#"projector_secrets{state="failing"}"#, "0+0|1+0")]),
    ("ProjectorDown", &[("projector_expired_secrets", "0+0|0+0x60 _")]),
    ("ProjectorCannotWatch", &[("projector_watch_errors_total", "2+0|0+1")]),
    ("ProjectorSharedUsername", &[("projector_shared_usernames", "0+0|1+0")]),
    ("GateCutOff", &[("gate_server_reachable", "1+0|0+0")]),
    (
        "GateApiserverErrors",
        &[
            (r#"gate_requests_total{result="apiserver_error"}"#, "0+1|0+50"),
            (r#"gate_requests_total{result="forwarded"}"#, "0+99"),
        ],
    ),
    (
        "CertificateNotRenewed",
        &[("cert_expiry_timestamp_seconds", "86400+0"), ("cert_renewal_failures_total", "1+0|0+1")],
    ),
    ("SignerExpiring", &[(r#"approver_ca_expiry_timestamp_seconds{signer="s"}"#, "9000000+0|90000+0")]),
    ("ApproverFailing", &[("approver_errors_total", "2+0|0+1")]),
    ("ApproverReloadFailed", &[("approver_reload_failures_total", "1+0|0+1")]),
    ("KmsBackEndDown", &[("kms_back_end_up", "1+0|0+0")]),
];

fn rules() -> Vec<Value> {
    let file = Objects::parse(&read(ALERTS)).0.remove(0);
    items(&file["groups"]).iter().flat_map(|group| items(&group["rules"]).to_vec()).collect()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read("helm/brevet/files/dashboard.json")).unwrap();
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    targets.map(|target| text(&target["expr"]).replace("$__rate_interval", "5m")).collect()
}

#[test]
fn every_alert_has_a_case_here_and_a_remedy_in_the_manual() {
    let manual = read("docs/alerts.md");
    let names: Vec<_> = rules().iter().map(|rule| text(&rule["alert"]).to_owned()).collect();
    assert_eq!(names, CASES.iter().map(|(name, _)| format!("Brevet{name}")).collect::<Vec<_>>());
    names.iter().for_each(|name| assert_contains(&manual, &format!("| `{name}` |")));
}

#[tokio::test]
#[ignore = "needs Helm and promtool: tests/run"]
async fn promtool_accepts_the_rules_as_rendered_and_the_dashboards_queries() {
    let (folder, objects) = (Folder::default(), Release::of(&["production"], json!({})).render().await);
    let rendered = &objects.get("PrometheusRule", "brevet-monitoring")["spec"];
    assert_eq!(*rendered, Objects::parse(&read(ALERTS)).0[0]);
    let queries: Value = dashboard_queries().iter().map(|query| json!({"record": "panel", "expr": query})).collect();
    let panels = folder.write("panels.json", json!({"groups": [{"name": "panels", "rules": queries}]}).to_string());
    let files = [folder.write("rules.json", rendered.to_string()), panels];
    run(tool("promtool").args(["check", "rules", "--lint=none"]).args(files)).await.ok();
}

#[tokio::test]
#[ignore = "needs promtool: tests/run"]
async fn each_alert_fires_in_trouble_and_not_in_health() {
    // Each case is a job of its own, so that one run serves them all.
    let tests = [true, false].map(|fires| {
        let (mut input, mut checks) = (Vec::new(), Vec::new());
        for (job, series) in CASES {
            for (series, values) in *series {
                let (healthy, troubled) = values.split_once('|').unwrap_or((values, values));
                let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
                let series = format!(r#"{}{name}{{job="{job}",{labels}"#, if name == "up" { "" } else { "brevet_" });
                input.push(
                    json!({"series": series, "values": format!("{}x70", if fires { troubled } else { healthy })}),
                );
            }
            let query =
                format!(r#"count(ALERTS{{alertname="Brevet{job}",job="{job}",alertstate="firing"}}) or vector(0)"#);
            let expected = json!([{"labels": "{}", "value": u8::from(fires)}]);
            checks.push(json!({"expr": query, "eval_time": "70m", "exp_samples": expected}));
        }
        json!({"interval": "1m", "input_series": input, "promql_expr_test": checks})
    });
    let (folder, file) = (Folder::default(), json!({"rule_files": [path(ALERTS)], "tests": tests}));
    run(tool("promtool").args(["test", "rules", &folder.write("tests.json", file.to_string())])).await.ok();
}

/// Checks the metrics that the alerts and the dashboard use against the `/metrics` pages of running processes. Label
/// values count too, since a misspelt one silences an alert.
pub fn all_that_is_named_is_exposed(pages: &[String]) {
    let exposed = pages.concat();
    let selector = Regex::new(r"(brevet_[a-z_]+)(\{[^}]*\})?").unwrap();
    let matcher = Regex::new(r#"([a-z]+)=~?"([a-z_|]+)""#).unwrap();
    let alerts = rules().into_iter().map(|rule| text(&rule["expr"]).to_owned());
    let queries = alerts.chain(dashboard_queries()).collect::<Vec<_>>().join("\n");
    for found in selector.captures_iter(&queries) {
        let series: Vec<_> = exposed.lines().filter(|line| line.split([' ', '{']).next() == Some(&found[1])).collect();
        assert!(!series.is_empty(), "no process exposes {}", &found[1]);
        for wanted in matcher.captures_iter(&found[0]) {
            for value in wanted[2].split('|') {
                assert_contains(&series.join("\n"), &format!(r#"{}="{value}""#, &wanted[1]));
            }
        }
    }

    let manual = read("docs/alerts.md");
    for page in pages.iter().filter(|page| page.contains("brevet_exchanges_total")) {
        let names = page.lines().filter_map(|line| line.strip_prefix("# TYPE brevet_")?.split(' ').next());
        names.for_each(|name| assert_contains(&manual, &format!("| `{name}")));
    }
}
