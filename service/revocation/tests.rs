use proptest::prelude::*;

use super::*;
use crate::{support::seeded, tokens::OWN_TRUST};

/// Names that run together when joined carelessly.
fn name() -> impl Strategy<Value = &'static str> + Clone {
    proptest::sample::select(&["a", "a-a", "aa"][..])
}

fn any_selector() -> impl Strategy<Value = Selector> {
    let text = || name().prop_map(str::to_owned);
    let cluster = || proptest::option::of(text());
    prop_oneof![
        text().prop_map(Selector::Token),
        text().prop_map(Selector::Key),
        (text(), text()).prop_map(|(trust, subject)| Selector::Subject { trust, subject }),
        (text(), cluster()).prop_map(|(username, cluster)| Selector::Username { username, cluster }),
        (text(), text(), cluster()).prop_map(|(namespace, secret, cluster)| Selector::Target {
            namespace,
            secret,
            cluster
        }),
        (text(), cluster()).prop_map(|(namespace, cluster)| Selector::Namespace { namespace, cluster }),
    ]
}

fn any_token() -> impl Strategy<Value = Facts<'static>> {
    (proptest::array::uniform7(name()), proptest::option::of(name()), 0..8_i64, proptest::bool::weighted(0.2)).prop_map(
        |([id, key, trust, subject, username, namespace, secret], cluster, position, is_admin)| {
            let trust = if is_admin { OWN_TRUST } else { trust };
            Facts {
                id,
                key,
                trust,
                subject,
                username,
                namespace,
                secret,
                cluster,
                position,
                expires: 0,
                confined: false,
            }
        },
    )
}

/// A log as a replica that keeps up reads it: revocations, blocks, and lifts of the oldest block in force.
fn any_log() -> impl Strategy<Value = Vec<Entry>> {
    proptest::collection::vec((any_selector(), 0..3), 0..7).prop_map(|steps| {
        let (mut log, mut in_force) = (Vec::<Entry>::new(), Vec::<Entry>::new());
        for (position, (selector, step)) in (1..).zip(steps) {
            let mut entry = entry(position, selector, Effect::Kill);
            if step == 1 && !entry.selector.is_final() {
                entry.effect = Effect::Block { lifted_by: None };
                in_force.push(entry.clone());
            } else if step == 2 && !in_force.is_empty() {
                let block = in_force.remove(0);
                (entry.selector, entry.effect) = (block.selector, Effect::Lift(block.position));
            }
            log.push(entry);
        }
        log
    })
}

fn entry(position: i64, selector: Selector, effect: Effect) -> Entry {
    Entry { position, selector, effect, cutoff: None, expires: None }
}

fn index_of<'a>(log: impl IntoIterator<Item = &'a Entry>) -> Index {
    let mut index = Index::default();
    log.into_iter().for_each(|entry| index.apply(entry));
    index
}

fn lift_of(log: &[Entry], block: &Entry) -> Option<i64> {
    log.iter().find(|entry| entry.effect == Effect::Lift(block.position)).map(|lift| lift.position)
}

/// The manual's table, read literally.
fn is_dead(log: &[Entry], token: &Facts<'_>) -> bool {
    log.iter().any(|entry| {
        let at = |cluster: &Option<String>| cluster.is_none() || cluster.as_deref() == token.cluster;
        let matches = match &entry.selector {
            Selector::Token(id) => return id == token.id,
            Selector::Key(key) => return key == token.key,
            Selector::Subject { trust, subject } => trust == token.trust && subject == token.subject,
            Selector::Username { username, cluster } => username == token.username && at(cluster),
            Selector::Target { namespace, secret, cluster } => {
                namespace == token.namespace && secret == token.secret && at(cluster)
            }
            Selector::Namespace { namespace, cluster } => namespace == token.namespace && at(cluster),
        };
        let blocks = matches!(entry.effect, Effect::Block { .. }) && lift_of(log, entry).is_none();
        let kills = !matches!(entry.effect, Effect::Lift(_)) && token.position < entry.position;
        matches && (kills || (blocks && token.trust != OWN_TRUST))
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_index_agrees_with_a_scan_of_the_log(log in any_log(), tokens in proptest::collection::vec(any_token(), 8)) {
        // A replica that starts later reads blocks with their lifts noted, and the lifts may have been swept.
        let later: Vec<Entry> = log.iter().filter_map(|entry| match entry.effect {
            Effect::Lift(_) => None,
            Effect::Block { .. } => Some(Entry { effect: Effect::Block { lifted_by: lift_of(&log, entry) }, ..entry.clone() }),
            _ => Some(entry.clone()),
        }).collect();
        for index in [index_of(&log), index_of(&later)] {
            for token in &tokens {
                prop_assert_eq!(index.check(token).is_err(), is_dead(&log, token), "{:?}", token);
            }
        }
    }
}

#[test]
fn the_latest_cutoff_holds_even_if_a_later_entry_has_an_earlier_one_and_survives_a_sweep() {
    let selector = Selector::Subject { trust: "corp".into(), subject: "ci".into() };
    let cut = |position, cutoff| Entry {
        cutoff: Some(cutoff),
        expires: Some(0),
        ..entry(position, selector.clone(), Effect::Kill)
    };
    let mut index = index_of(&[cut(1, 160), cut(2, 110)]);
    index.sweep(i64::MAX);
    for issued_at in [None, Some(0), Some(160)] {
        assert_eq!(index.check_cutoff("corp", "ci", issued_at), Err(Refusal::Cutoff(160)));
    }
    assert_eq!(index.check_cutoff("corp", "ci", Some(161)), Ok(()));
    assert_eq!(index.check_cutoff("other", "ci", None), Ok(()));
}

#[test]
fn an_entry_is_swept_only_after_its_tokens_have_been_expired_for_the_margin() {
    let mut index = index_of(&[Entry { expires: Some(1000), ..entry(1, Selector::Token("a".into()), Effect::Kill) }]);
    index.sweep(1000 + SWEEP_MARGIN - 1);
    assert_eq!(index.size(), 1);
    index.sweep(1000 + SWEEP_MARGIN);
    assert_eq!((index.size(), index.position()), (0, 1));
}
