use proptest::{collection::vec, option, prelude::*, sample::subsequence};
use serde_json::{Value, json};

use super::*;

const MEMBERS: [&str; 5] = ["m0", "m1", "m2", "m3", "m4"];
const NAMESPACES: [&str; 4] = ["team-a", "team-b", "ml-1", "kube-system"];

/// For each of [`MEMBERS`], the namespaces that it is open to, if it has a list.
type Fleet = Vec<Option<Vec<&'static str>>>;

fn list(namespaces: &[&str], cluster_scoped: &[&str]) -> List {
    let owned = |texts: &[&str]| texts.iter().map(|text| (*text).to_owned()).collect::<Vec<_>>();
    List::new(&owned(namespaces), &owned(cluster_scoped), false).unwrap()
}

fn lists(fleet: &Fleet) -> Lists {
    let mut lists = Lists::default();
    MEMBERS.iter().zip(fleet).for_each(|(member, open)| lists.add(member, open.as_ref().map(|open| list(open, &[]))));
    lists
}

fn is_open(fleet: &Fleet, member: &str, namespace: &str) -> bool {
    let open = &fleet[MEMBERS.iter().position(|known| *known == member).unwrap()];
    open.as_ref().is_none_or(|open| open.contains(&namespace))
}

fn fleet() -> impl Strategy<Value = Fleet> {
    vec(option::weighted(0.7, subsequence(&NAMESPACES[..], 0..=3)), MEMBERS.len())
}

fn namespace() -> impl Strategy<Value = &'static str> {
    proptest::sample::select(&NAMESPACES[..])
}

fn placement() -> impl Strategy<Value = Value> {
    let affinity = || {
        let names = || option::of(subsequence(&MEMBERS[..], 1..=3));
        (names(), names()).prop_map(|(names, exclude)| {
            let fields = [("clusterNames", names), ("exclude", exclude)];
            Value::Object(fields.into_iter().filter_map(|(key, names)| Some((key.to_owned(), json!(names?)))).collect())
        })
    };
    let term = (affinity(), vec(affinity(), 0..2)).prop_map(|(mut term, overflow)| {
        term["overflowAffinities"] = overflow.into();
        term
    });
    let affinities = prop_oneof![
        Just(json!({})),
        affinity().prop_map(|affinity| json!({"clusterAffinity": affinity})),
        vec(term, 1..3).prop_map(|terms| json!({"clusterAffinities": terms})),
    ];
    (affinities, any::<bool>()).prop_map(|(mut placement, tolerates_all)| {
        placement["replicaScheduling"] = json!({"replicaSchedulingType": "Divided"});
        if tolerates_all {
            placement["clusterTolerations"] = json!([{"operator": "Exists"}]);
        }
        placement
    })
}

fn binding(namespace: &str, placement: &Value) -> Value {
    let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": namespace, "name": "web"});
    json!({"metadata": {}, "spec": {"resource": resource, "placement": placement}})
}

/// What the apiserver stores for this write, or `None` if it is refused.
fn write(lists: &Lists, new: &Value, old: Option<&Value>) -> Option<Value> {
    let read = |object: &Value| serde_json::from_str::<binding::Binding>(&object.to_string()).unwrap();
    let namespace = new["spec"]["resource"]["namespace"].as_str().unwrap();
    let (verdict, patch) = binding::steer(lists, namespace, &read(new), old.map(read).as_ref());
    let mut stored = new.clone();
    for operation in patch {
        let (parent, key) = operation["path"].as_str().unwrap().rsplit_once('/').unwrap();
        let (parent, key) = (stored.pointer_mut(parent).unwrap().as_object_mut().unwrap(), key.replace("~1", "/"));
        match operation.get("value") {
            Some(value) => drop(parent.insert(key, value.clone())),
            None => assert!(parent.remove(&key).is_some()),
        }
    }
    (!matches!(verdict, Verdict::Refuse(_))).then_some(stored)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn shares(binding: &Value) -> Vec<(String, i64)> {
    let share = |share: &Value| (share["name"].as_str().unwrap().to_owned(), share["replicas"].as_i64().unwrap());
    items(&binding["spec"]["clusters"]).map(share).collect()
}

/// Karmada's filters for affinity and taints, over all terms at once.
fn eligible(binding: &Value, members: &[&str], is_tainted: impl Fn(&str) -> bool) -> Vec<String> {
    let placement = &binding["spec"]["placement"];
    let terms = items(&placement["clusterAffinities"]);
    let mut affinities: Vec<_> =
        terms.clone().flat_map(|term| items(&term["overflowAffinities"])).chain(terms).collect();
    affinities.extend(affinities.is_empty().then_some(&placement["clusterAffinity"]));
    let fits = |member: &str| {
        let has = |names: &Value| items(names).any(|name| name == member);
        let tolerates = |toleration: &Value| toleration["operator"] == "Exists" || toleration["value"] == member;
        affinities
            .iter()
            .any(|each| !has(&each["exclude"]) && (each["clusterNames"].is_null() || has(&each["clusterNames"])))
            && (!is_tainted(member)
                || shares(binding).iter().any(|(name, _)| name == member)
                || items(&placement["clusterTolerations"]).any(tolerates))
    };
    members.iter().filter(|member| fits(member)).map(|member| (*member).to_owned()).collect()
}

/// Lets a scheduler divide the replicas evenly, again and again until nothing changes, as Karmada's does.
fn settle(lists: &Lists, mut stored: Value, members: &[&str], replicas: usize, tainted: bool) -> Value {
    for _ in 0..4 {
        let fitting = eligible(&stored, members, |member| tainted && lists.get(member).is_some());
        let share = |turn: usize| (replicas + fitting.len() - 1 - turn) / fitting.len();
        let result: Value =
            fitting.iter().enumerate().map(|(turn, name)| json!({"name": name, "replicas": share(turn)})).collect();
        let mut new = stored.clone();
        new["spec"]["clusters"] = result;
        new["metadata"]["annotations"] = json!({"policy.karmada.io/applied-placement": "scheduled"});
        let written = write(lists, &new, Some(&stored)).expect("the scheduler's result was refused");
        if written == stored {
            return stored;
        }
        stored = written;
    }
    panic!("the scheduler and the webhook never agree: {stored}");
}

fn judge_work(lists: &Lists, member: &str, new: &Value, old: Option<&Value>) -> Verdict {
    let (new, old) = (new.to_string(), old.map(Value::to_string));
    let old: Option<work::Work<'_>> = old.as_deref().map(|old| serde_json::from_str(old).unwrap());
    work::judge(lists, &format!("karmada-es-{member}"), &serde_json::from_str(&new).unwrap(), old.as_ref())
}

fn work(origin: Option<&str>, manifests: Value) -> Value {
    let annotations = json!({"resourcebinding.karmada.io/namespace": origin});
    json!({"metadata": {"annotations": annotations}, "spec": {"workload": {"manifests": manifests}}})
}

fn manifest(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    /// The binding was last steered under other lists, as when members have joined since.
    #[test]
    fn every_replica_lands_on_the_selected_members_that_are_open(
        fleet in fleet(), earlier in fleet(), namespace in namespace(), placement in placement(), tainted: bool,
    ) {
        let (plain, now) = (binding(namespace, &placement), lists(&fleet));
        let stale = write(&lists(&earlier), &plain, None).unwrap();
        let picks = shares(&settle(&now, stale.clone(), &MEMBERS, 60, tainted));
        prop_assert!(picks.iter().all(|(member, _)| is_open(&fleet, member, namespace)));

        let refreshed = write(&now, &stale, Some(&stale)).unwrap();
        prop_assert_eq!(&write(&now, &refreshed, Some(&refreshed)).unwrap(), &refreshed);
        let picks = shares(&settle(&now, refreshed, &MEMBERS, 60, tainted));
        let mut wanted = eligible(&plain, &MEMBERS, |_| false);
        wanted.retain(|member| is_open(&fleet, member, namespace));
        prop_assert_eq!(picks.iter().map(|(_, replicas)| replicas).sum::<i64>(), if wanted.is_empty() { 0 } else { 60 });
        prop_assert_eq!(picks.into_iter().map(|(member, _)| member).collect::<Vec<_>>(), wanted);
    }

    #[test]
    fn narrowing_takes_no_member_away_and_new_replicas_go_to_the_open_ones(
        fleet in fleet(), earlier in fleet(), namespace in namespace(), placement in placement(),
    ) {
        let (before, now) = (lists(&earlier), lists(&fleet));
        let running = settle(&before, write(&before, &binding(namespace, &placement), None).unwrap(), &MEMBERS, 60, true);
        // The detector puts the policy's placement back whenever the workload changes.
        let mut rewritten = running.clone();
        rewritten["spec"]["placement"] = placement;
        let scaled = shares(&settle(&now, write(&now, &rewritten, Some(&running)).unwrap(), &MEMBERS, 600, true));
        let has_open = scaled.iter().any(|(member, _)| is_open(&fleet, member, namespace));
        for (member, replicas) in shares(&running) {
            let share = scaled.iter().find(|(name, _)| *name == member);
            prop_assert!(share.is_some(), "{} was taken away", member);
            prop_assert!(is_open(&fleet, &member, namespace) || !has_open || share.unwrap().1 == replicas);
        }
        prop_assert!(scaled.is_empty() || scaled.iter().map(|(_, replicas)| replicas).sum::<i64>() == 600);
    }

    #[test]
    fn a_work_enters_only_if_its_origin_and_all_of_its_manifests_are_open(
        fleet in fleet(), origin in option::of(namespace()), inside in vec(namespace(), 1..4), is_update: bool,
    ) {
        let new = work(origin, inside.iter().map(|namespace| manifest("v1", "Secret", namespace, "db")).collect());
        let old = is_update.then(|| work(origin, json!([])));
        for member in MEMBERS {
            let wanted = inside.iter().chain(&origin).all(|namespace| is_open(&fleet, member, namespace));
            prop_assert_eq!(judge_work(&lists(&fleet), member, &new, old.as_ref()) == Verdict::Admit, wanted);
            prop_assert_eq!(judge_work(&lists(&fleet), member, &new, Some(&new)), Verdict::Admit);
        }
    }

    #[test]
    fn a_policy_is_refused_only_when_it_newly_names_a_closed_member(
        fleet in fleet(), namespace in namespace(), placement in placement(),
    ) {
        let terms = items(&placement["clusterAffinities"]);
        let overflow = terms.clone().flat_map(|term| items(&term["overflowAffinities"]));
        let names_closed = overflow.chain(terms).chain([&placement["clusterAffinity"]]).any(|affinity| {
            let mut named = items(&affinity["clusterNames"]).filter(|name| !items(&affinity["exclude"]).any(|other| other == *name));
            named.any(|name| !is_open(&fleet, name.as_str().unwrap(), namespace))
        });
        let new: policy::Policy = serde_json::from_value(json!({"spec": {"placement": placement}})).unwrap();
        let judge = |old| policy::judge(&lists(&fleet), namespace, &new, old);
        prop_assert_eq!(matches!(judge(None), Verdict::Refuse(_)), names_closed);
        prop_assert_eq!(matches!(judge(Some(&new)), Verdict::Warn(_)), names_closed);
    }
}

#[test]
fn in_a_large_fleet_a_binding_names_only_its_own_members() {
    let names: Vec<_> = (0..1000).map(|number| format!("m{number}")).collect();
    let (members, mut lists) = (names.iter().map(String::as_str).collect::<Vec<_>>(), Lists::default());
    members.iter().for_each(|member| lists.add(member, Some(list(&[&format!("team-{member}")], &[]))));
    let steered = write(&lists, &binding("team-m7", &json!({})), None).unwrap();
    assert!(steered.to_string().len() < 400, "{steered}");
    for tainted in [true, false] {
        assert_eq!(shares(&settle(&lists, steered.clone(), &members, 5, tainted)), [("m7".to_owned(), 5)]);
    }
}

#[test]
fn a_wildcard_opens_no_platform_namespace_and_no_path() {
    let list = list(&["*", "kube-public"], &[]);
    let opens = |name| list.opens(Subject::Namespace(name));
    assert!(opens("team-a") && opens("default") && opens("kube-public"));
    assert!(!["kube-system", "karmada-system", "karmada-es-m1", "a/../kube-system", ""].into_iter().any(opens));
}

#[test]
fn a_cluster_scoped_object_needs_its_entry_and_may_not_come_from_a_tenant() {
    let mut lists = Lists::default();
    lists.add("lab", Some(list(&["team-a"], &["ClusterRole.rbac.authorization.k8s.io/lab-*"])));
    let judge = |origin, manifest: Value| judge_work(&lists, "lab", &work(origin, json!([manifest])), None);
    let role = |namespace, name| manifest("rbac.authorization.k8s.io/v1", "ClusterRole", namespace, name);
    assert_eq!(judge(None, role("", "lab-viewer")), Verdict::Admit);
    assert_eq!(judge(None, manifest("v1", "Namespace", "", "team-a")), Verdict::Admit);
    assert!(matches!(judge(None, manifest("v1", "Namespace", "team-a", "team-b")), Verdict::Withhold(_)));
    for (origin, manifest) in [
        (None, role("", "karmada-impersonator")),
        (None, role("team-a", "admin")),
        (None, manifest("example.com/v1", "ClusterRole", "", "lab-viewer")),
        (None, json!(["v1", "Secret", {"namespace": "team-a"}])),
        (Some("team-a"), role("", "lab-viewer")),
        (Some("team-a"), manifest("v1", "Namespace", "", "team-a")),
    ] {
        assert!(matches!(judge(origin, manifest.clone()), Verdict::Refuse(_)), "{manifest}");
    }
}
