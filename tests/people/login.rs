//! `brevet login`, `whoami` and `logout`.

use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    browser::Browser,
    rig::{Company, Laptop, address},
};
use crate::harness::{Answer, Apiserver, Process, Setup, assert_contains, claims_of, run, tool};

const TOKEN: [&str; 3] = ["token", "--target", "team-a/deployer"];

#[tokio::test]
#[ignore = "needs oidc-provider, Chromium and kube-apiserver: tests/run"]
async fn both_flows_end_in_a_working_kubectl_and_brevet_tokens_across_a_refresh() {
    let (company, browser) = tokio::join!(Company::start(|setup| setup), Browser::start());
    let apiserver = Apiserver::start(&company.brevet.apiserver_flags("karmada")).await;

    // With a browser, which the command starts.
    let desk = Laptop::default();
    let opener = desk.home.write("opener", r#"echo "  $1" > opened"#);
    let words = ["login", "--server", &company.brevet.url, "--ca-file", &company.brevet.ca_file()];
    let mut login = Process::spawn(desk.brevet(&words).env("BROWSER", format!("sh {opener}")));
    browser.open(&address(|| std::fs::read_to_string(desk.home.path("opened")).unwrap_or_default(), 0).await).await;
    assert!(browser.sign_in("ada").await);
    assert_contains(&browser.text("body").await, "go back to the terminal");
    assert!(login.exit().await.success(), "{}", login.stderr());
    assert_contains(&login.stdout(), "as ada (admin");

    // With none, the device flow is chosen.
    let remote = Laptop::default();
    let mut login = Process::spawn(&mut remote.brevet(&words));
    browser.step(json!(["forget"])).await;
    browser.open(&address(|| login.stderr(), 0).await).await;
    browser.step(json!(["wait", "code"])).await;
    assert_contains(&login.stderr(), &format!("confirm the code {}", browser.text("code").await.trim()));
    browser.click("Continue").await;
    assert!(browser.sign_in("ada").await);
    assert!(login.exit().await.success(), "{}", login.stderr());

    let ca = apiserver.folder.path("ca.crt");
    for (number, (laptop, at_once)) in [(&desk, 20), (&remote, 1)].into_iter().enumerate() {
        let cluster = ["--apiserver", &apiserver.url, "--apiserver-ca-file", &ca];
        laptop.run(&[&["kubeconfig", "--merge", "--target", "team-a/deployer"][..], &cluster].concat()).await.ok();
        let works = async || {
            let whoami = ["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"];
            assert_eq!(run(laptop.at_home(tool("kubectl")).args(whoami)).await.ok(), "people:ada");
        };
        works().await;
        laptop.lists("team-a/deployer").await;
        assert_eq!(company.refreshes(), [2 * number, 0]);

        // The provider ends a login whose refresh token is used twice.
        laptop.let_minutes_pass(61);
        join_all((0..at_once).map(|_| works())).await;
        assert_eq!(company.refreshes(), [2 * number + 1, 0]);
        laptop.let_minutes_pass(61);
        laptop.lists("team-a/deployer").await;
        assert_eq!(company.refreshes(), [2 * number + 2, 0]);
    }

    // Only the IdP's tokens are on disk, and only their owner can read them.
    let file = desk.login_file();
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&file), mode(file.parent().unwrap())), (0o600, 0o700));
    let jwts =
        run(desk.at_home(tool("grep")).args(["-rhoE", r"eyJ[[:alnum:]_-]+\.eyJ[[:alnum:]_.-]+", "."])).await.ok();
    assert_eq!(
        jwts.lines().map(|jwt| claims_of(jwt)["iss"].clone()).collect::<Vec<_>>(),
        [json!(company.provider_url)]
    );
    assert!(!desk.home.read(".kube/config").contains(desk.saved()["refreshToken"].as_str().unwrap()));
}

#[tokio::test]
#[ignore = "needs oidc-provider and Chromium: tests/run"]
async fn a_login_serves_only_its_own_server_and_yields_to_every_flag() {
    let (company, browser) = tokio::join!(Company::start(|setup| setup), Browser::start());
    let (laptop, first) = (Laptop::default(), &company.brevet);
    assert_contains(&laptop.run(&TOKEN).await.failed(), "brevet login --server URL");
    laptop.log_in(first, &browser, "ada").await;
    let subject = |token: String| claims_of(token.trim())["sub"].clone();
    assert_eq!(subject(laptop.run(&TOKEN).await.ok()), "people:ada");

    let jwt = laptop.home.write("jwt", company.idp.jwt(json!({})));
    let at_first = |words: &[&str]| {
        let mut command = laptop.brevet(words);
        command.env("BREVET_SERVER", &first.url).env("BREVET_CA_FILE", first.ca_file());
        command
    };
    assert_eq!(subject(run(at_first(&TOKEN).args(["--from-file", &jwt])).await.ok()), "corp:ci");
    let not_a_token = laptop.home.write("not-a-token", "x");
    assert_contains(&run(&mut at_first(&["keys", "--token-file", &not_a_token])).await.failed(), "401");
    assert_contains(&run(at_first(&["keys"]).env("BREVET_TOKEN_FILE", &not_a_token)).await.failed(), "401");

    // A script's own credential goes neither to the login's server, nor to one that only the login's CA vouches for.
    for words in [&[&TOKEN[..], &["--from-file", &jwt]].concat()[..], &["keys", "--token-file", &not_a_token]] {
        assert_eq!(laptop.run(words).await.code, Some(2));
        assert_contains(&run(laptop.brevet(words).args(["--server", &first.url])).await.failed(), "certificate");
    }
    assert_contains(&run(laptop.brevet(&["keys"]).env("BREVET_SERVER", "")).await.failed(), "cannot use --server");

    // A component takes neither the server nor the JWT.
    assert_contains(&laptop.run(&["projector"]).await.failed(), "--server");
    assert_contains(&laptop.run(&["gate"]).await.failed(), "--server");
    let projector = laptop.run(&["projector", "--server", &first.url]).await;
    assert_contains(&projector.failed(), "say where the company JWT is");

    // This server trusts the same IdP, and would accept the ID token.
    let lists = ["trust", "rules"].map(|key| first.setup.config[key].clone());
    let second = Setup::new(&company.idp).set("trust", lists[0].clone()).set("rules", lists[1].clone());
    second.folder.write("client-secret", "unused");
    let second = second.start().await;
    let at_second =
        run(laptop.brevet(&TOKEN).env("BREVET_SERVER", &second.url).env("BREVET_CA_FILE", second.ca_file())).await;
    assert_contains(&at_second.failed(), &format!("brevet login --server {}", second.url));
    assert_eq!(second.metric(r#"brevet_exchanges_total{result="granted"}"#).await, 0.0);

    browser.step(json!(["forget"])).await;
    laptop.log_in(&second, &browser, "tess").await;
    let whoami = async || serde_json::from_str::<Value>(&laptop.run(&["whoami", "-o", "json"]).await.ok()).unwrap();
    let tess = whoami().await;
    assert_eq!((&tess["subject"], &tess["otherLogins"]), (&json!("tess"), &json!([first.url])));
    let with_a_slash = format!("{}/", first.url);
    assert_eq!(subject(run(laptop.brevet(&TOKEN).args(["--server", &with_a_slash])).await.ok()), "people:ada");
    laptop.run(&["login", "--switch", "--server", &first.url]).await.ok();
    assert_eq!(whoami().await["roles"][0], "admin");

    // After a logout no command goes to the other server in its place.
    assert_contains(&laptop.run(&["logout"]).await.ok(), &format!("signed out of {}", first.url));
    assert_contains(&laptop.run(&TOKEN).await.failed(), "name the server");
    let (file, copy) = (laptop.login_file(), laptop.saved());
    assert_contains(&laptop.run(&["logout", "--all"]).await.ok(), &second.url);
    assert!(!file.exists());

    // The IdP has ended the refresh token, so a copy of it is worthless.
    std::fs::write(file, copy.to_string()).unwrap();
    laptop.let_minutes_pass(61);
    let refusal = run(laptop.brevet(&TOKEN).args(["--server", &second.url])).await.failed();
    assert_contains(&refusal, "has ended (the IdP refused: 'invalid_grant");
    assert_contains(&refusal, "run `brevet login --server");
}

#[tokio::test]
#[ignore = "needs oidc-provider and Chromium: tests/run"]
async fn a_forged_answer_is_refused_and_an_idp_that_is_down_ends_no_login() {
    let (mut company, browser) = tokio::join!(Company::start(|setup| setup), Browser::start());
    let laptop = Laptop::default();
    let start = async || {
        let login = laptop.start_login(&company.brevet, "--browser");
        let url = url::Url::parse(&address(|| login.stderr(), 0).await).unwrap();
        let [callback, state] = ["redirect_uri", "state"]
            .map(|name| url.query_pairs().find(|(key, _)| key == name).unwrap().1.into_owned());
        (login, url, callback, state)
    };
    let call = async |url: String| Answer::to(company.brevet.http.get(url)).await;
    for (query, words) in [
        ("error=access_denied&error_description=No%1B[2J", r"the IdP refused: 'No\u{1b}[2J'"),
        ("code=stolen&iss=https://other.example.com", "from another IdP"),
        ("code=stolen", "from an unnamed IdP"),
        (&format!("code=guessed&iss={}", company.provider_url), "invalid_grant"),
    ] {
        let (mut login, _, callback, state) = start().await;
        call(format!("{callback}?state={state}&{query}")).await.expect(200);
        assert!(!login.exit().await.success());
        assert_contains(&login.stderr(), words);
    }
    assert!(!laptop.home.root().join(".config").exists());

    // An answer with another state neither counts nor ends the wait.
    let (mut login, url, callback, _) = start().await;
    call(format!("{callback}?state=forged&code=x")).await.says(400, "not for the sign-in");
    browser.open(url.as_str()).await;
    browser.sign_in("tess").await;
    assert!(login.exit().await.success(), "{}", login.stderr());

    company.provider.kill();
    laptop.let_minutes_pass(31);
    laptop.run(&TOKEN).await.ok();
    laptop.let_minutes_pass(30);
    assert_contains(&laptop.run(&TOKEN).await.failed(), "cannot refresh the login: cannot reach the IdP");
    assert!(laptop.saved()["refreshToken"].is_string());
    let logout = laptop.run(&["logout"]).await;
    assert_contains(&logout.stderr, "a copy of it would still work");
    assert_contains(&logout.ok(), "signed out");
}
