use proptest::prelude::*;

use super::{
    admission::{Content, admit},
    *,
};

/// `verb group resource[/subresource] namespace name`, with `-` for what is absent; or `verb path`.
fn parse(line: &str) -> Request<'_> {
    let words: Vec<_> = line.split(' ').map(|word| if word == "-" { "" } else { word }).collect();
    let [verb, group, kind, namespace, name] = words[..] else {
        return Request::Path { verb: words[0], path: words[1] };
    };
    let (resource, subresource) = kind.split_once('/').unwrap_or((kind, ""));
    Request::Resource(Resource { verb, group, resource, subresource, namespace, name })
}

fn allows(policy: &AgentPolicy, cluster: &str, line: &str) -> bool {
    policy.authorize(Agent { cluster, by_token: false }, &parse(line)).is_ok()
}

fn policy_with(grants: &str) -> Result<AgentPolicy, String> {
    AgentPolicy::new(true, &crate::infra::yaml::parse::<Vec<Grant>>(grants.as_bytes()).unwrap())
}

/// Written out apart from the table, so that a mistake there is not repeated here.
fn own_requests(c: &str) -> Vec<String> {
    let objects = [
        ("get update create", format!("cluster.karmada.io clusters - {c}")),
        ("update", format!("cluster.karmada.io clusters/status - {c}")),
        ("get update patch delete", format!("work.karmada.io works karmada-es-{c} w")),
        ("list watch create deletecollection", format!("work.karmada.io works karmada-es-{c} -")),
        ("update patch", format!("work.karmada.io works/status karmada-es-{c} w")),
        ("create patch update", format!("- events karmada-es-{c} e")),
        ("get patch create", format!("- secrets karmada-cluster {c}")),
        ("get patch create", format!("- secrets karmada-cluster {c}-impersonator")),
        ("get update create", format!("coordination.k8s.io leases karmada-cluster {c}")),
        ("get update create", format!("coordination.k8s.io leases karmada-system karmada-agent-{c}")),
        ("get create", format!("certificates.k8s.io certificatesigningrequests - {c}-b2x4z")),
    ];
    objects.iter().flat_map(|(verbs, object)| verbs.split(' ').map(move |verb| format!("{verb} {object}"))).collect()
}

/// Pairs that are close: one name is often the other with a prefix or suffix that the table uses.
fn two_clusters() -> impl Strategy<Value = (String, String)> {
    let name = "[ab1]{1,2}(-[ab1]{1,5})?";
    let (before, after) = ("(karmada-agent-|karmada-es-|a|)", "(-impersonator|-b2x4z|-a|1|0|)");
    let related = (name, before, after).prop_map(|(name, before, after)| (format!("{before}{name}{after}"), name));
    prop_oneof![1 => (name, name), 3 => related].prop_filter("two names", |(a, b)| a != b)
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn nothing_that_is_ones_own_is_allowed_to_another((a, b) in two_clusters()) {
        let policy = policy_with("[]").unwrap();
        for (owner, other) in [(&a, &b), (&b, &a)].into_iter().filter(|(owner, _)| !owner.ends_with("-impersonator")) {
            for line in own_requests(owner) {
                prop_assert!(allows(&policy, owner, &line), "{owner} may not {line}");
                prop_assert!(!allows(&policy, other, &line), "{other} may {line}");
            }
        }
    }
}

#[test]
fn an_agent_with_an_unsafe_name_is_denied_everything() {
    let policy = policy_with("[{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]").unwrap();
    for cluster in ["a-impersonator", "", "*", "?", "A", "a:b", "a.b", "<cluster>"] {
        for line in own_requests(cluster).iter().map(String::as_str).chain(["get /api", "list - services - -"]) {
            assert!(!allows(&policy, cluster, line), "{cluster} may {line}");
        }
    }
}

#[test]
fn what_is_near_the_table_is_not_in_it() {
    let policy = policy_with("[]").unwrap();
    for line in [
        "list - secrets karmada-cluster -",
        "watch - secrets karmada-cluster a",
        "get - secrets karmada-system a",
        "get - secrets karmada-cluster -",
        "* - secrets karmada-cluster a",
        "get * secrets karmada-cluster a",
        "get - * karmada-cluster a",
        "get example.com secrets karmada-cluster a",
        "list work.karmada.io works - -",
        "list work.karmada.io works * -",
        "get - secrets karmada-es-a a",
        "delete cluster.karmada.io clusters - a",
        "get cluster.karmada.io clusters/proxy - a",
        "create cluster.karmada.io clusters/proxy - -",
        "get - services/proxy default s",
        "get - namespaces kube-system kube-system",
        "update coordination.k8s.io leases karmada-system karmada-controller-manager",
        "create coordination.k8s.io leases kube-system -",
        "update certificates.k8s.io certificatesigningrequests/approval - a-b2x4z",
        "create certificates.k8s.io certificatesigningrequests/clusteragent - -",
        "create authorization.k8s.io subjectaccessreviews - -",
        "get /metrics",
        "get /apis/../metrics",
        "get /apiserver",
        "post /api",
    ] {
        assert!(!allows(&policy, "a", line), "{line}");
    }
}

#[test]
fn no_grant_is_wide_enough_to_impersonate_reach_another_cluster_or_trade_a_token() {
    let policy = policy_with("[{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]").unwrap();
    let by_token = |line| policy.authorize(Agent { cluster: "a", by_token: true }, &parse(line)).is_ok();
    assert!(by_token("create - pods/exec default p"));
    assert!(!by_token("impersonate - users - admin"));
    assert!(!by_token("impersonate:user-info authentication.k8s.io users - admin"));
    assert!(!by_token("get work.karmada.io works karmada-es-ab w"));
    assert!(!by_token("create certificates.k8s.io certificatesigningrequests - -"));
}

#[test]
fn a_grant_is_each_agents_own_at_admission_too() {
    let grant = "[{apiGroups: [''], resources: [configmaps], verbs: [get, create], namespaces: [x], resourceNames: [c-<cluster>]}]";
    let policy = policy_with(grant).unwrap();
    assert!(allows(&policy, "a", "get - configmaps x c-a") && allows(&policy, "a", "create - configmaps x -"));
    assert!(!allows(&policy, "a", "get - configmaps x c-ab") && !allows(&policy, "a", "get - configmaps y c-a"));
    let admits = |name| {
        let created = Resource { verb: "create", resource: "configmaps", namespace: "x", name, ..Resource::default() };
        admit(&policy, Agent { cluster: "a", by_token: true }, created, &Content::Other).is_ok()
    };
    assert_eq!(["c-a", "c-b", ""].map(admits), [true, false, false]);
}

#[test]
fn a_grant_that_would_mislead_is_refused() {
    for (grant, words) in [
        ("verbs: [get], resources: [pods]", "apiGroups with resources"),
        ("verbs: [], apiGroups: [''], resources: [pods]", "give verbs"),
        ("verbs: [get], nonResourceURLs: [/x], namespaces: [a]", "nonResourceURLs alone"),
        ("verbs: [get], nonResourceURLs: [metrics]", "must start with /"),
        ("verbs: [impersonate], apiGroups: [''], resources: [users]", "no agent may impersonate"),
        ("verbs: [get], apiGroups: [''], resources: [pods], resourceNames: ['<cluster>-*']", "only placeholder"),
        ("verbs: [get], apiGroups: [''], resources: [pods], namespaces: ['es-{cluster}']", "only placeholder"),
    ] {
        let why = policy_with(&format!("[{{{grant}}}]")).unwrap_err();
        assert!(why.starts_with("agentGrants entry 1: ") && why.contains(words), "{why}");
    }
}

#[test]
fn a_confined_token_has_its_namespace_discovery_and_self_reviews() {
    for line in [
        "* apps deployments team -",
        "create - pods/exec team p",
        "create - serviceaccounts team -",
        "get - namespaces team team",
        "create authorization.k8s.io localsubjectaccessreviews team -",
        "create authorization.k8s.io selfsubjectaccessreviews - -",
        "create authentication.k8s.io selfsubjectreviews - -",
        "get /openapi/v3/apis/apps/v1",
    ] {
        assert_eq!(confinement::check("team", &parse(line)), Ok(()), "{line}");
    }
    for line in [
        "get - pods team-b p",
        "list - pods - -",
        "watch - pods - team",
        "list - namespaces - -",
        "get - namespaces other other",
        "patch - namespaces team team",
        "update - namespaces/finalize team team",
        "delete example.com namespaces team team",
        "get cluster.karmada.io clusters/proxy - member1",
        "impersonate - serviceaccounts team s",
        "impersonate-on:serviceaccount:get - pods team -",
        "create - serviceaccounts/token team s",
        "* - serviceaccounts team -",
        "* * * team -",
        "create authorization.k8s.io subjectaccessreviews - -",
        "get /metrics",
    ] {
        assert!(confinement::check("team", &parse(line)).is_err(), "{line}");
    }
}

#[test]
fn the_manual_lists_every_resource_of_the_table() {
    let manual = include_str!("../../../docs/authorization.md");
    for resource in table::AGENT.iter().flat_map(|row| row.3.split(' ')) {
        assert!(manual.contains(&format!("`{resource}`")), "{resource}");
    }
}
