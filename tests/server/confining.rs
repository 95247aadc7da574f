//! A rule that cannot be evaluated never widens what a caller gets.

use serde_json::{Value, json};

use super::{TARGET, start};
use crate::harness::{Brevet, Idp, Setup, assert_contains, claims_of, run};

const CONTRACTORS: &str = "'contractors' in claims.groups";
const GUARDED: &str = "has(claims.groups) && 'contractors' in claims.groups";

fn confining_then_wide(setup: Setup, when: &str) -> Setup {
    let confining = json!({"name": "contractors", "trust": "corp", "targets": [TARGET], "when": when, "confine": true});
    let wide = json!({"name": "staff", "trust": "corp", "targets": ["*/deployer"], "when": true});
    setup.set("rules", json!([confining, wide]))
}

/// The exchange and `explain` must both refuse, in either form of the target.
async fn assert_refused(idp: &Idp, brevet: &Brevet, claims: Value, to_the_caller: &str, to_the_operator: &str) {
    for target in [TARGET, "team-a-deployer"] {
        let answer = brevet.exchange(&idp.jwt(claims.clone()), target).await.says(400, to_the_caller);
        assert_eq!(answer["error"], "invalid_target");
        assert!(!answer.to_string().contains("contractors"), "{answer}");
        let words = ["explain", "--target", target, "--claims", &idp.claims(claims.clone()).to_string()];
        let explained = run(&mut brevet.setup.command(&words)).await.ok();
        assert_contains(&explained, "denied: the rule contractors");
        assert_contains(&explained, to_the_operator);
    }
    let has_cause = |line: &Value| line["detail"].as_str().is_some_and(|detail| detail.contains(to_the_operator));
    brevet.process.audited("exchange.refused", has_cause).await;
}

#[tokio::test]
async fn withheld_groups_give_no_unconfined_token() {
    for when in [CONTRACTORS, GUARDED] {
        let (idp, brevet) = start(|setup| confining_then_wide(setup, when)).await;
        let overage = json!({"groups": null, "_claim_names": {"groups": "src1"}});
        assert_refused(&idp, &brevet, overage, "Azure's pointer", "the issuer withheld 'groups'").await;
        for (group, confined) in [("contractors", json!(true)), ("staff", Value::Null)] {
            let token = brevet.token(&idp.jwt(json!({"groups": [group]})), TARGET).await;
            assert_eq!(claims_of(&token)["brevet"]["confined"], confined);
        }
    }
}

#[tokio::test]
async fn a_claim_of_the_wrong_type_gives_no_unconfined_token_and_a_missing_one_skips_the_rule() {
    let (idp, brevet) = start(|setup| confining_then_wide(setup, CONTRACTORS)).await;
    assert_refused(&idp, &brevet, json!({"groups": 5}), "does not have the form", "`when` failed").await;
    assert_eq!(claims_of(&brevet.token(&idp.jwt(json!({"groups": null})), TARGET).await)["brevet"]["rule"], "staff");
}

#[tokio::test]
async fn a_spent_budget_gives_no_token_from_a_later_rule() {
    let when = "claims.groups.exists(a, claims.groups.exists(b, a + b == 'contractors'))";
    let (idp, brevet) = start(|setup| confining_then_wide(setup, when)).await;
    let groups: Vec<String> = (0..500).map(|number| number.to_string()).collect();
    assert_refused(&idp, &brevet, json!({ "groups": groups }), "500000 steps", "500000 steps").await;
}

#[tokio::test]
async fn check_warns_of_a_confining_rule_that_depends_on_a_claim_which_may_be_missing() {
    let idp = Idp::start().await;
    let warnings = async |setup: Setup| run(&mut setup.command(&["check"])).await.stderr;
    let setup = |when: &str| confining_then_wide(Setup::new(&idp), when);
    for when in [CONTRACTORS, GUARDED] {
        assert_contains(&warnings(setup(when)).await, "a JWT without 'groups' can skip the confining rule contractors");
    }

    let mut nothing_wider = setup(GUARDED);
    nothing_wider.config["rules"][1]["targets"] = json!(["*/other"]);
    for harmless in [nothing_wider, setup("claims.sub.startsWith('ext-')")] {
        let warnings = warnings(harmless).await;
        assert!(!warnings.contains("confining rule"), "{warnings}");
    }
}
