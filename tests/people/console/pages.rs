//! Every page, as a browser and an accessibility checker see it.

use serde_json::json;

use super::{jti, with_console};
use crate::{
    harness::{assert_contains, members::signer},
    people::{browser::Browser, rig::Company},
};

const HOSTILE: &str = r#""><script>alert(1)</script><img id="planted" src=x onerror=alert(2)></textarea>&amp;'"#;

impl Browser {
    /// axe finds no fault, and nothing scrolls sideways: on a desk in the light, and on a phone in the dark.
    pub(super) async fn audit(&self, what: &str) {
        for (width, scheme) in [(360, "dark"), (1280, "light")] {
            self.step(json!(["look", width, scheme])).await;
            let found = self.step(json!(["axe"])).await;
            assert!(found["faults"] == json!([]) && found["passes"].as_u64() > Some(10), "{what}, {scheme}: {found:#}");
            assert_eq!(self.step(json!(["overflows"])).await, false, "{what} at {width} px");
            if let Ok(folder) = std::env::var("CONSOLE_SCREENSHOTS") {
                let name = what.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
                self.step(json!(["screenshot", format!("{folder}/{name}-{scheme}.png")])).await;
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs oidc-provider, Chromium and axe: tests/run"]
async fn every_page_passes_axe_loads_only_its_own_files_and_shows_html_as_text() {
    let with_members = |setup| {
        let mut setup =
            with_console(setup).with("clusters", json!({"name": "east", "authorizes": true, "agents": true}));
        setup.config["trust"][0]["record"] = json!(["note"]);
        setup.config["rules"][0]["groups"] = "claims.groups".into();
        setup.folder.write("lab.jwks", json!({"keys": [signer(0).jwk()]}).to_string());
        let members =
            json!([{"name": "prod", "mode": "push"}, {"name": "lab", "mode": "pull", "jwksFile": "lab.jwks"}]);
        let karmada = json!({"cluster": "east", "projector": {"trust": "corp", "subject": "projector"}});
        setup.set("karmada", karmada).set("members", members)
    };
    let (company, browser) = tokio::join!(Company::start(with_members), Browser::start());
    let (server, idp) = (&company.brevet, &company.idp);
    let check = async |what: &str, words: &str| {
        assert_contains(&browser.main().await, words);
        assert_eq!(browser.count("#planted, script").await, 0, "{what}");
        let traffic = browser.step(json!(["traffic"])).await;
        let is_own = |url: &serde_json::Value| url.as_str().unwrap().starts_with(&format!("{}/console/", server.url));
        assert!(
            traffic["requests"].as_array().unwrap().iter().all(is_own) && traffic["complaints"] == json!([]),
            "{traffic}"
        );
        browser.audit(what).await;
        browser.step(json!(["traffic"])).await;
    };
    let visit = async |page: &str, words: &str| {
        browser.go(server, page).await;
        check(page.split('=').next().unwrap(), words).await;
    };
    visit("/sign-in", "Sign in with people").await;
    browser.enter_as(server, "ada", "/").await;
    browser.step(json!(["traffic"])).await;
    visit("/tokens?namespace=team-a", "No live token is recorded").await;

    let jwt = idp.jwt(json!({"sub": HOSTILE, "note": HOSTILE, "groups": ["team-a", HOSTILE]}));
    let token = server.token(&jwt, "team-a/deployer").await;
    company.has_recorded(&[&token, &server.token(&jwt, "team-a/deployer").await]).await;
    let subject: String = form_urlencoded::byte_serialize(HOSTILE.as_bytes()).collect();
    visit(&format!("/tokens?subject={subject}"), HOSTILE).await;
    visit(&format!("/token?id={}", jti(&token)), HOSTILE).await;
    visit("/cluster?name=karmada", HOSTILE).await;
    visit(&format!("/revoke?subject={subject}&trust=corp&block=true"), "2 live tokens would die").await;
    browser.fill("#reason", HOSTILE).await;
    browser.click("Block now").await;
    // The subject has come through the form unchanged.
    check("blocked", "It killed 2 live tokens").await;
    visit("/", HOSTILE).await;
    visit("/revocations", HOSTILE).await;
    browser.click("Lift").await;
    check("lift", HOSTILE).await;
    browser.fill("#reason", "done").await;
    browser.click("Lift now").await;
    check("lifted", HOSTILE).await;

    visit("/clusters", "Pull member of east").await;
    browser.click("lab").await;
    check("member", "system:karmada:agent:lab").await;
    browser.go(server, "/explain").await;
    browser.fill("#target", "team-a/deployer").await;
    browser.fill("#claims", &json!({"sub": "bob", "groups": ["team-a", HOSTILE]}).to_string()).await;
    browser.click("Find the rule").await;
    check("explain", HOSTILE).await;
    visit(&format!("/token?unknown=1&id={subject}"), "No such token is recorded").await;
    visit(&format!("/tokens?since={subject}"), "is not a time").await;

    // The first key that is pressed offers the way past the navigation.
    browser.step(json!(["press", "Tab"])).await;
    assert_eq!(browser.text(":focus").await, "Skip to the content");
}
