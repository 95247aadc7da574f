//! What an on-call engineer does in the console, on a good night and on a bad one.

use serde_json::json;

use super::{jti, with_console};
use crate::{
    harness::{
        Apiserver, Brevet, Folder, Idp, Link, Postgres, Process, Relay, Setup, assert_contains, brevet, eventually,
        free_port, run, until,
    },
    people::{
        browser::Browser,
        rig::{Company, Laptop, address},
    },
};

const AUDIT_POLICY: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: ['corp:ci']}]";

#[tokio::test]
#[ignore = "needs oidc-provider, Chromium and kube-apiserver: tests/run"]
async fn from_a_pasted_audit_line_three_clicks_revoke_the_subject_at_a_real_apiserver() {
    let (company, browser, folder) = (Company::start(with_console).await, Browser::start().await, Folder::default());
    let (server, idp) = (&company.brevet, &company.idp);
    let mut flags = server.apiserver_flags("karmada");
    flags.push(format!("--audit-policy-file={}", folder.write("policy.yaml", AUDIT_POLICY)));
    flags.push(format!("--audit-log-path={}", folder.write("audit.log", "")));
    let apiserver = Apiserver::start(&flags).await;
    let (stolen, bystander) = (idp.jwt(json!({})), idp.jwt(json!({"sub": "other"})));
    let leaked = server.token(&stolen, "team-a/deployer").await;
    let (second, innocent) =
        tokio::join!(server.token(&stolen, "team-a/deployer"), server.token(&bystander, "team-a/deployer"));
    let status = async |token: &str| apiserver.request(token, "GET", "/api", None).await.status;
    assert_eq!(status(&leaked).await, 200);
    let line =
        eventually("an audit line", async || Some(folder.read("audit.log").split_once('\n')?.0.to_owned())).await;
    company.has_recorded(&[&leaked, &second, &innocent]).await;
    browser.enter_as(server, "ada", "/").await;

    browser.fill("#q", &line).await;
    browser.click("Search").await;
    let page = browser.main().await;
    for words in [&jti(&leaked), "corp:ci", "team-a/deployer", &jti(&second)[24..]] {
        assert_contains(&page, words);
    }
    browser.click("Revoke its subject").await;
    assert_contains(&browser.main().await, "2 live tokens would die");
    assert!(server.accepts("karmada", &leaked).await);
    browser.fill("#reason", "seen in a build log").await;
    browser.click("Revoke now").await;
    assert_contains(&browser.main().await, "It killed 2 live tokens");

    until("the apiserver to refuse it", async || status(&leaked).await == 401).await;
    assert_eq!((status(&second).await, status(&innocent).await), (401, 200));
    server.exchange(&stolen, "team-a/deployer").await.says(400, "revoked");
    let line = server.process.audited("revocation.created", |_| true).await;
    assert_eq!((&line["by"], &line["reason"]), (&json!("people:ada"), &json!("seen in a build log")));

    // A slip is caught, and a block is made and lifted, by keyboard where there is a field.
    browser.search(server, "team-a/deploer").await;
    browser.click("Look for similar names").await;
    assert_contains(&browser.main().await, "No live token matches");
    browser.click("the target team-a/deployer").await;
    browser.click("Also block").await;
    browser.fill("#reason", "until we know more").await;
    browser.step(json!(["enter"])).await;
    server.exchange(&bystander, "team-a/deployer").await.says(400, "blocked");
    browser.go(server, "/").await;
    assert_contains(&browser.main().await, "until we know more");
    browser.click("Lift").await;
    browser.fill("#reason", "it was one job").await;
    browser.click("Lift now").await;
    company.has_recorded(&[&server.token(&bystander, "team-a/deployer").await]).await;

    // The search box takes a user name and a subject too, and leaves the filter in the address.
    for (typed, query) in [("corp:other", "username=corp%3Aother"), ("ci", "subject=ci&state=all")] {
        browser.search(server, typed).await;
        assert_eq!(browser.step(json!(["url"])).await, format!("{}/console/tokens?{query}", server.url));
    }
    browser.go(server, "/cluster?name=karmada").await;
    let page = browser.main().await;
    assert!(
        page.contains("corp:other") && !page.contains("corp:ci") && page.contains("target.namespace in claims.groups")
    );
    for (groups, words) in [("team-a", "The rule teams matches"), ("team-b", "No rule matches")] {
        browser.go(server, "/explain").await;
        browser.fill("#target", "team-a/deployer").await;
        browser.fill("#claims", &format!("{{sub: bob, groups: [{groups}]}}")).await;
        browser.click("Find the rule").await;
        assert_contains(&browser.main().await, words);
    }
}

#[tokio::test]
#[ignore = "needs Postgres and Chromium: tests/run"]
async fn an_admin_token_signs_in_without_the_idp_and_every_replica_says_how_it_stands() {
    let (idp, postgres, browser) = tokio::join!(Idp::start(), Postgres::start(), Browser::start());
    let mut setup = Setup::new(&idp).set("console", true).set("database", postgres.url());
    setup.config["trust"][0]["login"] = json!({"clientId": "brevet"});
    idp.set_down(true);
    let relay = Relay::start(postgres.port).await;
    let second = setup.replica().set("database", Postgres::url_at(relay.port));
    let (first, second) = (setup.start().await, second.start().await);

    browser.go(&first, "/revoke?namespace=team-a").await;
    browser.click("Sign in with corp").await;
    assert_contains(&browser.main().await, "The IdP cannot be reached");
    let token = run(&mut first.setup.command(&["admin-token", "--as", "night"])).await.ok();
    browser.step(json!(["unfold", "The IdP is down"])).await;
    browser.fill("input[name=token]", &token).await;
    browser.click("Use this token").await;
    assert_contains(&browser.text("h1").await, "Revoke the namespace team-a?");

    // A form of one replica's is good at the other.
    let (at_first, mut at_second) = (browser.by_hand(&first).await, browser.by_hand(&second).await);
    at_second.csrf = at_first.csrf;
    at_second.post("/revoke", &[("namespace", "team-a"), ("reason", "drill")]).await.says(200, "is in force");
    let shows = async |server: &Brevet, words: &str| {
        until(words, async || {
            browser.go(server, "/").await;
            browser.main().await.contains(words)
        })
        .await;
    };
    shows(&second, "1 failing").await;
    shows(&second, "It has every revocation").await;

    relay.set(Link::Cut);
    shows(&second, "This replica is cut off from the database").await;
    assert_contains(&browser.main().await, "The list cannot be read");
    browser.audit("the overview without a database").await;
    at_second
        .post("/revoke", &[("namespace", "team-a"), ("reason", "drill")])
        .await
        .says(503, "may not have been stored");
    let mut impatient = second.setup.config.clone();
    impatient["maxStaleness"] = "1s".into();
    second.setup.folder.write("brevet.yaml", impatient.to_string());
    until("it to go stale", async || second.get("/readyz").await.status == 503).await;
    browser.go(&second, "/").await;
    assert_contains(&browser.main().await, "cannot know what is revoked");
    browser.audit("a stale replica").await;
    shows(&first, "It has every revocation").await;
}

#[tokio::test]
#[ignore = "needs Chromium: tests/run"]
async fn dev_prints_a_console_where_each_role_can_sign_in() {
    let dev = Process::spawn(brevet().args(["dev", "--listen", &format!("127.0.0.1:{}", free_port())]));
    let browser = Browser::start().await;
    until("the link", async || dev.stdout().contains("Ctrl-C")).await;
    let link = dev.stdout().split_whitespace().find(|word| word.ends_with("/console/")).unwrap().to_owned();
    browser.open(&link).await;
    for (name, role) in [("ada", "admin"), ("audrey", "auditor"), ("tess", "tenant")] {
        browser.click("Sign in with corp").await;
        browser.click(name).await;
        assert_eq!((browser.text("h1").await.as_str(), browser.text(".who .badge").await.as_str()), ("Overview", role));
        browser.click("Sign out").await;
    }

    let laptop = Laptop::default();
    let mut login = Process::spawn(&mut laptop.brevet(&["login", "--server", link.trim_end_matches("/console/")]));
    browser.open(&address(|| login.stderr(), 0).await).await;
    browser.click("tess").await;
    assert!(login.exit().await.success(), "{}", login.stderr());
    laptop.let_minutes_pass(61);
    let whoami = laptop.run(&["whoami"]).await.ok();
    assert_contains(&whoami.split_whitespace().collect::<Vec<_>>().join(" "), "roles tenant namespaces team-a");
    laptop.run(&["token", "--target", "team-a/deployer"]).await.ok();
    laptop.lists("corp:tess").await;
}

impl Browser {
    async fn search(&self, server: &Brevet, search: &str) {
        self.go(server, "/tokens").await;
        self.fill("#q", search).await;
        self.step(json!(["enter"])).await;
    }
}
