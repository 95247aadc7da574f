//! What the console refuses: forged sign-ins, other sites' forms, and sessions that have ended.

use axum::{Router, response::Html};
use futures_util::future::join_all;
use serde_json::json;

use super::{ByHand, COOKIE, jti, with_console};
use crate::{
    harness::{Answer, Idp, Setup, assert_contains, idp::DISCOVERY, until},
    people::{browser::Browser, rig::Company},
};

#[tokio::test]
#[ignore = "needs oidc-provider and Chromium: tests/run"]
async fn a_forged_state_another_sites_form_and_a_revoked_session_are_refused() {
    let (company, browser) = tokio::join!(Company::start(with_console), Browser::start());
    let server = &company.brevet;
    let victim = server.token(&company.idp.jwt(json!({})), "team-a/deployer").await;

    // Somebody else starts a sign-in, and has this browser finish it: once idle, once with a sign-in of its own.
    let stranger = ByHand::new(server, "").await;
    for has_started in [false, true] {
        if has_started {
            browser.go(server, "/sign-in?trust=people").await;
        }
        let theirs = stranger.get("/sign-in?trust=people&fresh=1").await;
        browser.open(theirs.headers["location"].to_str().unwrap()).await;
        browser.sign_in("ada").await;
        assert_contains(&browser.main().await, "This browser has not started that sign-in");
        assert!(browser.session().await.is_none());
        browser.step(json!(["forget"])).await;
    }
    server.process.audited("console.refused", |_| true).await;

    browser.enter_as(server, "ada", "/").await;
    let cookie = browser.session().await.unwrap();
    assert_eq!(
        [&cookie["httpOnly"], &cookie["secure"], &cookie["sameSite"]],
        [&json!(true), &json!(true), &json!("Lax")]
    );

    // Even a page that knows the form token, on another site and on another port of the same one.
    let ada = browser.by_hand(server).await;
    let form = format!(
        r#"<form method="post" action="{}/console/revoke"><input name="csrf" value="{}">
           <input name="namespace" value="team-a"><input name="reason" value="x"><button>Win</button></form>"#,
        server.url, ada.csrf
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, site) = (listener.local_addr().unwrap().port(), Router::new().fallback(async move || Html(form)));
    tokio::spawn(async { axum::serve(listener, site).await });
    for host in ["localhost", "127.0.0.1"] {
        browser.open(&format!("http://{host}:{port}/")).await;
        browser.click("Win").await;
        assert_eq!(browser.step(json!(["status"])).await, 403);
        assert_contains(&browser.main().await, "was not sent from the console");
    }

    // A form that is open when the session is revoked does nothing, and leads back to its preview.
    browser.go(server, "/revoke?namespace=team-a").await;
    company.revoke_person("ada").await;
    browser.fill("#reason", "too late").await;
    browser.click("Revoke now").await;
    assert_contains(&browser.main().await, "was revoked. Nothing was done.");
    ada.get("/tokens").await.says(401, "Your session has ended");
    // The IdP still knows the browser, which is not enough.
    browser.click("Sign in with people").await;
    assert!(browser.sign_in("ada").await);
    assert_contains(&browser.text("h1").await, "Revoke the namespace team-a?");
    assert!(server.accepts("karmada", &victim).await);
    browser.go(server, "/revoke?trust=people&subject=tess").await;
    assert_contains(&browser.main().await, "Only a block is sure to hold");

    let copy = browser.by_hand(server).await;
    browser.click("Sign out").await;
    assert!(browser.session().await.is_none());
    copy.get("/").await.expect(401);
}

#[tokio::test]
async fn a_post_needs_both_the_consoles_origin_and_the_sessions_form_token() {
    let idp = Idp::start().await;
    let server = Setup::new(&idp).set("console", true).start().await;
    let victim = server.token(&idp.jwt(json!({})), "team-a/deployer").await;
    let admin = ByHand::new(&server, &server.admin_token(&idp).await).await;
    let other = ByHand::new(&server, &server.admin_token(&idp).await).await;
    let send = async |page: &str, (name, value): (&str, &str), csrf: &str| {
        let fields = [("tokenId", &*jti(&victim)), ("reason", "test"), ("csrf", csrf), ("token", &other.token)];
        Answer::to(admin.request("POST", page).header(name, value).form(&fields)).await.status
    };
    for page in ["/revoke", "/lift", "/search", "/explain", "/sign-out", "/sign-in"] {
        for header in
            [("origin", "https://127.0.0.1:1"), ("origin", "null"), ("sec-fetch-site", "same-site"), ("x", "y")]
        {
            assert_eq!(send(page, header, &admin.csrf).await, 403, "{page} {header:?}");
        }
        for csrf in ["", &other.csrf].into_iter().filter(|_| page != "/sign-in") {
            assert_eq!(send(page, ("origin", &server.url), csrf).await, 403, "{page}");
        }
    }
    admin.get(&format!("/revoke?tokenId={}&reason=test&csrf={}", jti(&victim), admin.csrf)).await.expect(200);
    admin.post("/revoke", &[("tokenId", &jti(&victim)), ("reason", " ")]).await.says(400, "give a reason");
    admin.post("/revoke", &[("namespace", "a"), ("namespace", "team-a"), ("reason", "x")]).await.says(400, "repeats");
    assert!(server.accepts("karmada", &victim).await);
    assert_eq!(send("/revoke", ("origin", &server.url), &admin.csrf).await, 200);
    assert!(!server.accepts("karmada", &victim).await);

    // The cookie opens only the console, and only a role's token is a session.
    let api =
        admin.http.get(format!("{}/admin/v1/keys", server.url)).header("cookie", format!("{COOKIE}={}", admin.token));
    Answer::to(api).await.expect(401);
    let workload = ByHand::new(&server, &server.token(&idp.jwt(json!({})), "team-a/deployer").await).await;
    workload.get("/").await.expect(401);
    let refusal = workload.post("/sign-in", &[("token", &workload.token)]).await;
    assert!(refusal.status == 401 && !refusal.text.contains(&workload.token));
    let pasted = admin.post("/search", &[("q", &workload.token)]).await;
    assert_eq!(pasted.headers["location"], format!("/console/token?id={}", jti(&workload.token)));
    let jwt = idp.jwt(json!({}));
    let explained = admin.post("/explain", &[("trust", "corp"), ("target", "team-a/deployer"), ("claims", &jwt)]).await;
    assert!(!explained.text.contains(&jwt));
    explained.says(200, "The rule teams matches");
}

#[tokio::test]
async fn the_console_is_off_unless_configured_and_keeps_to_the_issuers_path() {
    let idp = Idp::start().await;
    let mut setup = Setup::new(&idp);
    setup.config["issuer"] = format!("{}/sts", setup.config["issuer"].as_str().unwrap()).into();
    let mut server = setup.start().await;
    for page in ["", "/", "/style.css", "/sign-in", "/callback"] {
        server.get(&format!("/console{page}")).await.says(404, "the console is off");
    }
    server.setup.config["console"] = true.into();
    server.setup.save();
    until("the reload", async || server.get("/console/style.css").await.status == 200).await;
    let page = server.get("/console").await;
    assert_contains(page.headers["content-security-policy"].to_str().unwrap(), "default-src 'none'; style-src 'self'");
    assert_eq!([&page.headers["cache-control"], &page.headers["x-frame-options"]], ["no-store", "DENY"]);
    page.says(401, r#"action="/sts/console/sign-in""#);

    let (client, token) = (ByHand::new(&server, "").await, server.admin_token(&idp).await);
    let elsewhere = [
        "https://example.com/sts/console/",
        "//example.com",
        "/sts/console/../..//example.com",
        "/sts/console/%2e%2e/x",
    ];
    let own = "/sts/console/tokens?subject=a.b%2Fc";
    for (next, location) in elsewhere.map(|next| (next, "/sts/console/")).into_iter().chain([(own, own)]) {
        let answer = client.post("/sign-in", &[("token", &token), ("next", next)]).await;
        assert_eq!(answer.headers["location"], location, "{next}");
        let cookie = answer.headers["set-cookie"].to_str().unwrap();
        assert!(cookie.starts_with("__Secure-brevet-session=") && cookie.contains("; Path=/sts/console;"), "{cookie}");
    }
}

#[tokio::test]
async fn a_stranger_cannot_make_the_console_flood_the_idp() {
    let idp = Idp::start().await;
    let mut setup = Setup::new(&idp).set("console", true).set("trustedProxies", json!(["127.0.0.1"]));
    // The keys come from elsewhere, so each request for discovery is the console's.
    setup.config["trust"][0]["jwksUri"] = format!("{}/jwks", idp.url).into();
    setup.config["trust"][0]["login"] = json!({"clientId": "brevet"});
    let endpoint = format!("{}/endpoint", idp.url);
    idp.publish(DISCOVERY, &json!({"issuer": idp.url, "authorization_endpoint": endpoint, "token_endpoint": endpoint}));
    let server = setup.start().await;
    let stranger = ByHand::new(&server, "").await;
    let start = async |from: &str| {
        Answer::to(stranger.request("GET", "/sign-in?trust=corp").header("x-forwarded-for", from)).await.status
    };
    until("a refusal", async || join_all((0..50).map(|_| start("192.0.2.1"))).await.contains(&429)).await;
    assert_eq!((start("192.0.2.2").await, idp.requests_for(DISCOVERY)), (303, 1));

    // A stranger can start a sign-in, and then bring one false code after another.
    let started = stranger.get("/sign-in?trust=corp").await;
    let cookie = started.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let location = url::Url::parse(started.headers["location"].to_str().unwrap()).unwrap();
    let state = location.query_pairs().find(|(name, _)| name == "state").unwrap().1;
    let finish = async |from: String| {
        let request = stranger.http.get(format!("{}/console/callback?code=x&state={state}", server.url));
        let answer = Answer::to(request.header("cookie", cookie).header("x-forwarded-for", from)).await;
        assert!(!answer.text.contains("/endpoint"), "{}", answer.text);
        answer.status
    };
    let mut codes = 0;
    while finish("192.0.2.3".into()).await != 429 {
        codes += 1;
    }
    assert!((30..100).contains(&codes) && idp.requests_for("/endpoint") == codes, "{codes}");
    while finish(format!("10.0.{}.{}", codes / 256, codes % 256)).await != 429 {
        codes += 1;
        assert!(codes < 5000, "many addresses together have no limit");
    }
    assert!(codes >= 600 && idp.requests_for("/endpoint") == codes, "{codes}");
}
