use proptest::{collection::vec, prelude::*};

use super::*;

fn connect(budget: &Arc<Budget>, address: &str, bytes: usize) -> Hold {
    budget.open(address.parse().unwrap(), usize::MAX).hold(bytes)
}

fn evicted(holds: &[Hold]) -> usize {
    holds.iter().filter(|hold| hold.account.is_evicted()).count()
}

#[test]
fn many_small_connections_of_one_network_go_before_a_neighbours_large_one() {
    let budget = Budget::new(1000, 1000);
    let neighbour = [connect(&budget, "2001:db8:0:1::1", 300)];
    let flood: Vec<_> = (0..500).map(|host| connect(&budget, &format!("2001:db8::{host:x}"), 10)).collect();
    assert_eq!(evicted(&neighbour), 0);
    assert!(evicted(&flood) >= 430);
}

#[test]
fn at_one_address_a_connection_that_waits_goes_before_a_larger_one_that_was_just_answered() {
    let budget = Budget::new(1000, 1000);
    let flood: Vec<_> = (0..90).map(|_| connect(&budget, "192.0.2.1", 10)).collect();
    flood.iter().for_each(|hold| hold.account.state.lock().last_answer -= Duration::from_secs(2));
    let honest = [connect(&budget, "192.0.2.1", 110)];
    assert_eq!((evicted(&honest), evicted(&flood)), (0, 14));
}

#[test]
fn strangers_never_evict_an_authenticated_caller_and_a_tenant_evicts_only_itself() {
    let budget = Budget::new(1000, 1000);
    let signed_in = |name: &str, bytes: usize| {
        let hold = connect(&budget, "192.0.2.1", bytes);
        hold.account.identify(name);
        hold
    };
    let apiserver = [signed_in("apiserver", 100)];
    let strangers: Vec<_> = (0..250).map(|host| connect(&budget, &format!("198.51.100.{host}"), 10)).collect();
    let tenant: Vec<_> = (0..250).map(|_| signed_in("tenant", 10)).collect();
    assert_eq!(evicted(&apiserver), 0);
    assert!(evicted(&strangers) >= 150 && evicted(&tenant) >= 160);
}

#[test]
fn past_the_number_of_connections_the_newcomer_gets_in() {
    let budget = Budget::new(usize::MAX, usize::MAX);
    let open = |address: &str| budget.open(address.parse().unwrap(), 16).hold(10);
    let mut apiserver = [open("192.0.2.3")];
    apiserver[0].account.identify("karmada");
    apiserver[0].set(1000);
    let flood: Vec<_> = (0..100).map(|_| open("192.0.2.1")).collect();
    let newcomer = [open("192.0.2.2")];
    assert_eq!((evicted(&newcomer), evicted(&apiserver)), (0, 0));
    assert!(evicted(&flood) >= 85);
}

#[test]
fn readers_wait_until_evicted_connections_have_closed() {
    let budget = Budget::new(1000, 1000);
    let (reader, large) = (connect(&budget, "192.0.2.1", 10), connect(&budget, "192.0.2.2", 1000));
    assert!(large.account.is_evicted() && reader.account.must_wait());
    large.account.note_task_ended();
    assert!(!reader.account.must_wait());
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn the_pools_stay_within_their_limits_and_end_empty(steps in vec((0..12_usize, 0..4_u8, 0..400_usize), 0..80)) {
        let budget = Budget::new(1000, 600);
        let mut holds: Vec<_> = (0..12).map(|host| connect(&budget, &format!("192.0.2.{}", host % 3), 0)).collect();
        for (index, action, bytes) in steps {
            match action {
                0 => holds[index].account.identify(index % 2),
                1 => holds[index] = connect(&budget, "192.0.2.9", bytes),
                _ => holds[index].set(bytes),
            }
            for (number, pool) in budget.pools.iter().enumerate() {
                let counts = |hold: &&Hold| !hold.account.is_evicted() && hold.account.owner().pool() == number;
                let held: usize = holds.iter().filter(counts).map(|hold| hold.bytes).sum();
                prop_assert_eq!(pool.used.load(Relaxed), held);
                prop_assert!(held <= pool.limit.load(Relaxed));
            }
        }
        drop(holds);
        prop_assert_eq!((budget.open.load(Relaxed), budget.accounts.lock().len()), (0, 0));
    }
}
