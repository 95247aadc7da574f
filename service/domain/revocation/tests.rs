use proptest::prelude::*;

use super::*;
use crate::{domain::tokens::OWN_TRUST, testing::seeded};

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
        text().prop_map(Selector::Trust),
        text().prop_map(Selector::Cluster),
        text().prop_map(Selector::Rule),
    ]
}

fn any_token() -> impl Strategy<Value = TokenFacts<'static>> {
    (proptest::array::uniform8(name()), proptest::option::of(name()), 0..8_i64, proptest::bool::weighted(0.2)).prop_map(
        |([id, key, trust, subject, username, namespace, secret, rule], cluster, position, is_admin)| {
            let trust = if is_admin { OWN_TRUST } else { trust };
            TokenFacts {
                id,
                key,
                trust,
                subject,
                username,
                namespace,
                secret,
                cluster,
                rule,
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
    Entry { position, selector, effect, cutoff: None, expires: None, token_cluster: None }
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
fn is_dead(log: &[Entry], token: &TokenFacts<'_>) -> bool {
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
            Selector::Trust(trust) => trust == token.trust,
            Selector::Cluster(cluster) => Some(cluster.as_str()) == token.cluster,
            Selector::Rule(rule) => rule == token.rule,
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

    #[test]
    fn a_follower_and_a_full_server_agree_at_every_position_however_the_feed_is_cut_up(
        log in any_log(),
        cluster in name(),
        // For each entry: whether the follower reads after it, and whether it starts anew. It may join late.
        turns in proptest::array::uniform7((any::<bool>(), proptest::bool::weighted(0.2))),
        tokens in proptest::collection::vec(any_token(), 16),
    ) {
        // Here a token's id tells its cluster, as a holder's revocation knows it.
        let tokens = tokens.into_iter().map(|token| TokenFacts { id: cluster, cluster: Some(cluster), ..token });
        let tokens: Vec<_> = tokens.collect();
        let (mut full, mut journal, mut follower) = (Index::default(), Journal::default(), Index::default());
        for (mut entry, (reads, starts_anew)) in log.into_iter().zip(turns) {
            if let Selector::Token(id) = &entry.selector {
                entry.token_cluster = Some(id.clone());
            }
            full.apply(&entry);
            journal.push(&entry);
            if starts_anew {
                follower = Index::default();
            }
            if reads {
                prop_assert!(journal.can_resume(follower.position()));
                let page = journal.page(cluster, follower.position());
                let sent: Vec<Change> = serde_json::from_str(&serde_json::to_string(&page.changes).unwrap()).unwrap();
                let elsewhere = entry.selector.as_deref().cluster().or(entry.token_cluster.as_deref());
                let is_sent = sent.iter().any(|change| change.position == entry.position);
                prop_assert_eq!(is_sent, elsewhere.is_none_or(|only| only == cluster));
                follower.follow(&sent, page.position);
                prop_assert_eq!(follower.position(), full.position());
                for token in &tokens {
                    prop_assert_eq!(follower.check(token), full.check(token), "{:?}", token);
                }
            }
        }
    }

    #[test]
    fn a_follower_that_starts_after_a_sweep_revives_no_token(
        log in any_log(),
        token in any_token(),
        now in 0..200_000_i64,
    ) {
        let (mut journal, mut follower) = (Journal::default(), Index::default());
        log.iter().for_each(|entry| journal.push(entry));
        journal.sweep(now);
        let page = journal.page("a", 0);
        follower.follow(&page.changes, page.position);
        follower.note_swept(journal.swept());
        // Nobody can revoke a token's id before the token is issued.
        let is_revoked = |entry: &Entry| entry.selector == Selector::Token(token.id.into());
        let position = if log.iter().any(is_revoked) { 0 } else { token.position };
        let token = TokenFacts { cluster: Some("a"), position, ..token };
        prop_assert!(!is_dead(&log, &token) || follower.check(&token).is_err());
    }

    #[test]
    fn a_block_in_the_config_refuses_what_one_in_the_log_does(selector in any_selector(), token in any_token()) {
        let effect = if selector.is_final() { Effect::Kill } else { Effect::Block { lifted_by: None } };
        let mut blocks = Blocks::default();
        blocks.add(selector.as_deref());
        let token = TokenFacts { position: 9, ..token };
        let is_dead = is_dead(&[entry(1, selector, effect)], &token);
        prop_assert_eq!(blocks.check(&token).is_err(), is_dead);
        if let Some(cluster) = token.cluster {
            prop_assert_eq!(Blocks::from_iter(blocks.at(cluster)).check(&token).is_err(), is_dead);
        }
    }

    #[test]
    fn leaving_a_selector_out_of_a_check_is_leaving_its_entries_out_of_the_log(log in any_log(), token in any_token()) {
        for ignored in log.iter().map(|entry| &entry.selector) {
            let rest: Vec<Entry> = log.iter().filter(|entry| entry.selector != *ignored).cloned().collect();
            prop_assert_eq!(index_of(&log).check_apart_from(&token, ignored.as_deref()).is_err(), is_dead(&rest, &token));
        }
    }

    #[test]
    fn a_reread_changes_no_answer_until_it_ends_and_then_agrees_with_the_new_log(
        old in any_log(),
        kept in 0..7_usize,
        added in proptest::collection::vec(any_selector(), 0..3),
        cutoffs in proptest::array::uniform16(0..9_i64),
        tokens in proptest::collection::vec(any_token(), 8),
    ) {
        let with_cutoff = |entry: Entry| {
            let has_cutoff = matches!(entry.selector, Selector::Subject { .. });
            Entry { cutoff: has_cutoff.then_some(cutoffs[entry.position as usize]), ..entry }
        };
        let old: Vec<Entry> = old.into_iter().map(with_cutoff).collect();
        let added = (7..).zip(added).map(|(position, selector)| with_cutoff(entry(position, selector, Effect::Kill)));
        let new: Vec<Entry> = old.iter().take(kept).cloned().chain(added).collect();
        let answers = |index: &Index| -> Vec<_> {
            tokens.iter().map(|token| (index.check(token), index.check_cutoff(token.trust, token.subject, None))).collect()
        };
        let mut index = index_of(&old);
        // An attempt that failed half-way must leave nothing behind.
        let mut failed = index.start_reread();
        old.iter().for_each(|entry| index.reread(&mut failed, entry));
        let mut reread = index.start_reread();
        new.iter().for_each(|entry| index.reread(&mut reread, entry));
        prop_assert_eq!(answers(&index), answers(&index_of(&old)));
        index.finish_reread(reread);
        let fresh = index_of(&new);
        prop_assert_eq!((answers(&index), index.position(), index.size()), (answers(&fresh), fresh.position(), fresh.size()));
    }

    #[test]
    fn a_sweep_at_any_time_revives_no_token_and_spares_those_issued_after_it(
        selector in any_selector(),
        token in any_token(),
        (token_expires, expires) in (0..200_000_i64, 0..90_000_i64),
        now in 0..300_000_i64,
    ) {
        // Only a holder's revocation ends before the horizon, and then with its token.
        let (token_expires, expires) = match selector {
            Selector::Token(_) => (expires, expires),
            _ => (token_expires, HORIZON),
        };
        let token = TokenFacts { expires: token_expires, ..token };
        let mut index = index_of(&[Entry { expires: Some(expires), ..entry(8, selector, Effect::Kill) }]);
        let was_dead = index.check(&token).is_err();
        index.sweep(now);
        prop_assert!(!was_dead || index.check(&token).is_err());
        prop_assert_eq!(index.check(&TokenFacts { id: "new", key: "new", position: 8, ..token }), Ok(()));
    }
}

#[test]
fn a_reread_holds_no_second_copy_of_what_the_index_has() {
    let log: Vec<Entry> = (1..100).map(|id| entry(id, Selector::Token(id.to_string()), Effect::Kill)).collect();
    let mut index = index_of(&log[1..]);
    let mut reread = index.start_reread();
    log.iter().for_each(|entry| index.reread(&mut reread, entry));
    assert_eq!(reread.size(), 1);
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

/// A follower of one release reads the feed of another.
#[test]
fn a_change_is_written_as_version_1_has_it() {
    let selector = Selector::Target { namespace: "team-a".into(), secret: "db".into(), cluster: Some("east".into()) };
    let written = serde_json::to_string(&Change::of(&entry(9, selector, Effect::Lift(7)))).unwrap();
    let expected =
        r#"{"position":9,"shape":7,"digest":"90457d5a3506470bb5376adc9864b121","step":{"lift":7},"expires":null}"#;
    assert_eq!(written, expected);
    for (known, newer) in [(r#""shape":7"#, r#""shape":12"#), ("lift", "pause"), ("null", r#"null,"more":1"#)] {
        assert!(serde_json::from_str::<Change>(&written.replace(known, newer)).is_err(), "{newer}");
    }
}

#[test]
fn a_long_log_comes_in_pages_and_only_a_position_of_this_log_can_be_resumed() {
    let mut journal = Journal::default();
    (1..=1200).for_each(|number| journal.push(&entry(2 * number, Selector::Token(number.to_string()), Effect::Kill)));
    let pages =
        [0, 1000, 2000, 2400].map(|after| journal.page("a", after)).map(|page| (page.changes.len(), page.position));
    assert_eq!(pages, [(500, 1000), (500, 2000), (200, 2400), (0, 2400)]);
    assert_eq!(
        [0, 1000, 1001, 2400, 2402].map(|position| journal.can_resume(position)),
        [true, true, false, true, false]
    );
}
