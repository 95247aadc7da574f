//! Steady exchanges, reviews and revocations, each at a replica picked by chance, and each written down.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::future::join_all;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    MAX_STALENESS, REPLICAS,
    history::{History, Review, Revocation, Scope, Span, Token, Trouble},
};
use crate::harness::{
    Answer, Brevet, Idp,
    brevet::{exchange_form, token_review},
    claims_of, eventually, header_of, http_client, idp, until,
};

/// Only the first half ever have anything of theirs revoked.
const TEAMS: usize = 40;

pub struct Traffic {
    /// The replicas', and then the followers', which are numbered on from them and only review.
    urls: Vec<String>,
    idp: Arc<Idp>,
    http: reqwest::Client,
    seed: u64,
    history: RefCell<History>,
    is_stopped: Cell<bool>,
}

impl Traffic {
    pub fn new(replicas: &[Brevet], followers: &[Brevet], idp: &Arc<Idp>, seed: u64) -> Self {
        let urls = replicas.iter().chain(followers).map(|replica| replica.url.clone()).collect();
        let http = http_client(None).timeout(Duration::from_secs(20)).build().unwrap();
        Self { urls, idp: Arc::clone(idp), http, seed, history: RefCell::default(), is_stopped: Cell::new(false) }
    }

    pub async fn run(&self, is_flat_out: bool) {
        let worker = async |number: u64| {
            let mut random = Rng::with_seed(self.seed * 100 + number);
            while !self.is_stopped.get() {
                let replica = random.usize(..REPLICAS);
                let pause = match (number % 4, self.recent_token(&mut random)) {
                    (0, _) | (_, None) => self.exchange(replica, random.usize(..TEAMS)).await.map_or(30, |_| 20),
                    (1, _) => self.revoke_something(replica, &mut random).await,
                    (_, Some(token)) => {
                        let answer = self.review(random.usize(..self.urls.len()), token).await;
                        answer.map_or(30, |_| if is_flat_out { 0 } else { 10 })
                    }
                };
                if pause > 0 {
                    sleep(Duration::from_millis(pause)).await;
                }
            }
        };
        join_all((0..12).map(worker)).await;
    }

    pub fn answers(&self) -> usize {
        self.history.borrow().reviews.len()
    }

    pub fn stop(&self) {
        self.is_stopped.set(true);
    }

    pub fn into_history(self) -> History {
        self.history.into_inner()
    }

    pub fn trouble_begins(&self, replicas: &[usize]) {
        let mut history = self.history.borrow_mut();
        history.faults += 1;
        history.troubles.extend(replicas.iter().map(|&replica| Trouble { replica, from: Instant::now(), until: None }));
    }

    pub fn trouble_ends(&self) {
        self.history
            .borrow_mut()
            .troubles
            .iter_mut()
            .for_each(|trouble| _ = trouble.until.get_or_insert(Instant::now()));
    }

    /// Waits until every replica issues, accepts and revokes again, and hears of the others' revocations at once.
    pub async fn await_service(&self) {
        for replica in 0..REPLICAS {
            let works = async || {
                let token = self.exchange(replica, TEAMS - 1).await?;
                self.review(replica, token).await?.then_some(())?;
                self.revoke(replica, Scope::Token(token)).await.map(|_| token)
            };
            let token = eventually("a replica to recover by itself", works).await;
            if let follower = REPLICAS + replica
                && follower < self.urls.len()
            {
                until("a follower to recover by itself", async || self.review(follower, token).await == Some(false))
                    .await;
            }
        }
    }

    /// A JWT with an unknown key makes each replica find out that the IdP is down.
    pub async fn provoke_refetch(&self) {
        let jwt = idp::sign(&json!({"alg": "RS256", "kid": "unknown"}), &self.idp.claims(json!({})));
        for replica in 0..REPLICAS {
            let _ = self.post(replica, "/token").form(&exchange_form(&jwt, "team-a/deployer")).send().await;
        }
    }

    /// The second rotation puts a key to work that the other replicas have had no time to hear of.
    pub async fn rotate_twice(&self, replica: usize) {
        for _ in 0..2 {
            let rotate = async || {
                self.as_admin(replica, "/admin/v1/keys/rotate", json!({"algorithm": "ES256"}), 200).await.is_some()
            };
            until("a rotation", rotate).await;
        }
        if let Some(token) = self.exchange(replica, TEAMS - 1).await {
            join_all((0..self.urls.len()).map(|other| self.review(other, token))).await;
        }
    }

    pub async fn revoke_key(&self, replica: usize) {
        let revoke = async || {
            let token = self.exchange(replica, TEAMS - 1).await?;
            let key = self.history.borrow().tokens[token].key.clone();
            self.revoke(replica, Scope::Key(key)).await
        };
        eventually("a key's revocation", revoke).await;
    }

    /// With all well again, every token is asked about once more.
    pub async fn last_look(&self) {
        sleep(MAX_STALENESS).await;
        let count = self.history.borrow().tokens.len();
        for token in 0..count {
            eventually("an answer", async || self.review(token % self.urls.len(), token).await).await;
        }
    }

    fn recent_token(&self, random: &mut Rng) -> Option<usize> {
        let count = self.history.borrow().tokens.len();
        (count > 0).then(|| count - 1 - random.usize(..count.min(if random.clone().bool() { 50 } else { 1000 })))
    }

    async fn exchange(&self, replica: usize, team: usize) -> Option<usize> {
        let jwt = self.idp.jwt(json!({"sub": format!("ci-{team}"), "groups": [format!("team-{team}")]}));
        let request = self.post(replica, "/token").form(&exchange_form(&jwt, &format!("team-{team}/deployer")));
        let (span, answer) = self.send(replica, request).await;
        let answer = answer.filter(|answer| team >= TEAMS / 2 || !answer.text.contains("subject was revoked"))?;
        let text = self.expect(answer, 200)?["access_token"].as_str()?.to_owned();
        let (id, key) = (claims_of(&text)["jti"].as_str()?.to_owned(), header_of(&text)["kid"].as_str()?.to_owned());
        let tokens = &mut self.history.borrow_mut().tokens;
        tokens.push(Token { span, team, id, key, text });
        Some(tokens.len() - 1)
    }

    async fn review(&self, replica: usize, token: usize) -> Option<bool> {
        let body = token_review(&self.history.borrow().tokens[token].text);
        let (span, answer) = self.send(replica, self.post(replica, "/clusters/karmada/tokenreview").json(&body)).await;
        let accepted = self.expect(answer?, 200)?["status"]["authenticated"] == true;
        self.history.borrow_mut().reviews.push(Review { span, token, accepted });
        Some(accepted)
    }

    /// Revokes a fresh token in one of the ways there are, and times how long the other replicas take to refuse it.
    async fn revoke_something(&self, replica: usize, random: &mut Rng) -> u64 {
        let team = random.usize(..TEAMS / 2);
        let Some(token) = self.exchange(replica, team).await else { return 50 };
        let scope = if random.bool() { Scope::Token(token) } else { Scope::Team(team, random.usize(..4)) };
        let Some(acknowledged) = self.revoke(replica, scope).await else { return 50 };
        let watch = async |other: usize| {
            while self.review(other, token).await? && acknowledged.elapsed() < 2 * MAX_STALENESS {
                sleep(Duration::from_millis(2)).await;
            }
            let mut history = self.history.borrow_mut();
            let is_calm = other != replica && !history.is_troubled(other, acknowledged, Instant::now());
            is_calm.then(|| history.propagation.record(acknowledged.elapsed()))
        };
        join_all((0..self.urls.len()).map(watch)).await;
        100
    }

    /// When it was acknowledged, if it was.
    async fn revoke(&self, replica: usize, scope: Scope) -> Option<Instant> {
        let body = match &scope {
            Scope::Token(token) => json!({"tokenId": self.history.borrow().tokens[*token].id}),
            Scope::Key(key) => json!({ "key": key }),
            Scope::Team(team, 0) => json!({"trust": "corp", "subject": format!("ci-{team}")}),
            Scope::Team(team, 1) => json!({"username": format!("corp:ci-{team}")}),
            Scope::Team(team, 2) => json!({"target": format!("team-{team}/deployer"), "cluster": "karmada"}),
            Scope::Team(team, _) => json!({"namespace": format!("team-{team}")}),
        };
        let started = Instant::now();
        let id =
            self.as_admin(replica, "/admin/v1/revocations", body, 201).await.and_then(|entry| entry["id"].as_i64());
        let span = Span { replica, started, ended: Instant::now() };
        self.history.borrow_mut().revocations.push(Revocation { span, scope, id });
        id.map(|_| span.ended)
    }

    /// Signs in anew each time, since the last admin token's key may have been revoked.
    async fn as_admin(&self, replica: usize, route: &str, body: Value, status: u16) -> Option<Value> {
        let jwt = self.idp.jwt(json!({"sub": format!("operator-{}", fastrand::u16(..)), "groups": ["platform"]}));
        let signed_in =
            self.send(replica, self.post(replica, "/token").form(&exchange_form(&jwt, "brevet/admin"))).await.1?;
        let token = self.expect(signed_in, 200)?["access_token"].take();
        let answer = self.send(replica, self.post(replica, route).bearer_auth(token.as_str()?).json(&body)).await.1?;
        // Even so, its key can be revoked between the two requests.
        let answer = Some(answer).filter(|answer| !(answer.status == 401 && answer.text.contains("its key ")))?;
        self.expect(answer, status)
    }

    fn post(&self, replica: usize, route: &str) -> RequestBuilder {
        self.http.post(format!("{}{route}", self.urls[replica]))
    }

    /// No answer, and 503, are written down and give `None`.
    async fn send(&self, replica: usize, request: RequestBuilder) -> (Span, Option<Answer>) {
        let started = Instant::now();
        let answer = Answer::try_to(request).await;
        let span = Span { replica, started, ended: Instant::now() };
        let what = match answer {
            Ok(answer) if answer.status != 503 => return (span, Some(answer)),
            Ok(answer) => format!("503 {}", answer.text),
            Err(error) => format!("no answer: {error}"),
        };
        self.history.borrow_mut().unavailable.push((span, what));
        (span, None)
    }

    fn expect(&self, answer: Answer, status: u16) -> Option<Value> {
        if answer.status != status {
            self.history.borrow_mut().surprises.push(format!("{} {}", answer.status, answer.text));
        }
        (answer.status == status).then_some(answer.json)
    }
}
