//! The drill's checker can fail: each kind of wrong history is caught, and its nearest right one is not.

use std::time::{Duration, Instant};

use super::drill::{
    history::{Bounds, History, Review, Revocation, Scope, Span, Token, Trouble},
    inventory::{Tally, tally},
};

/// Replica 0 issues a token at `issued` and acknowledges a revocation of its team at 1000 ms; replica 2 is cut off.
fn findings(issued: u64, (replica, at, accepted): (usize, u64, bool), is_stored: bool) -> [usize; 3] {
    let zero = Instant::now();
    let span = |replica, at| Span {
        replica,
        started: zero + Duration::from_millis(at - 5),
        ended: zero + Duration::from_millis(at),
    };
    let history = History {
        tokens: vec![Token { span: span(0, issued), team: 1, id: "a".into(), key: "k".into(), text: String::new() }],
        revocations: vec![Revocation { span: span(0, 1000), scope: Scope::Team(1, 0), id: Some(7) }],
        reviews: vec![Review { span: span(replica, at), token: 0, accepted }],
        troubles: vec![Trouble { replica: 2, from: zero, until: None }],
        ..History::default()
    };
    let bounds = Bounds { calm: Duration::from_secs(1), troubled: Duration::from_secs(2) };
    let found = history.check(bounds, &is_stored.then_some(7).into_iter().collect());
    [found.lost.len(), found.accepted_late.len(), found.refused_wrongly.len()]
}

#[test]
fn the_checker_tells_wrong_histories_from_right_ones() {
    for right in [(0, 500, true), (0, 1010, false), (1, 1900, true), (2, 2900, true)] {
        assert_eq!(findings(100, right, true), [0, 0, 0], "{right:?}");
    }
    for late in [(0, 1010, true), (1, 2100, true), (2, 3100, true)] {
        assert_eq!(findings(100, late, true), [0, 1, 0], "{late:?}");
    }
    assert_eq!(findings(100, (0, 500, true), false), [1, 0, 0]);
    assert_eq!(findings(100, (0, 500, false), true), [0, 0, 1]);
    assert_eq!(findings(1010, (0, 1020, false), true), [0, 0, 1]);
    assert_eq!(findings(1010, (0, 9000, true), true), [0, 0, 0]);
}

#[test]
fn only_trouble_at_that_replica_and_time_excuses_a_503() {
    let zero = Instant::now();
    let at = |seconds| zero + Duration::from_secs(seconds);
    let outage =
        |(replica, second)| (Span { replica, started: at(second), ended: at(second) }, format!("503 at {second}"));
    let history = History {
        troubles: vec![Trouble { replica: 0, from: at(1), until: Some(at(3)) }],
        unavailable: [(0, 2), (1, 2), (0, 4)].map(outage).into(),
        ..History::default()
    };
    let unexcused: Vec<_> = history.unexcused_outages().collect();
    assert_eq!(unexcused, ["replica 1 was well, and gave 503 at 2", "replica 0 was well, and gave 503 at 4"]);
}

#[test]
fn a_token_with_no_row_is_excused_only_by_a_gap() {
    let tokens =
        [("kept", 5), ("before", 8), ("inside", 15), ("after", 21)].map(|(id, at)| (id.to_owned(), at, at + 1));
    let found = tally(&tokens, &["kept".to_owned()].into(), &[(10, 20)]);
    assert_eq!(found, Tally { promised: 3, broken: vec!["before".into(), "after".into()], admitted_missing: 1 });
}
