//! Real Chromium, driven by `browser/driver.cjs`.

use serde_json::{Value, json};

use super::rig::script;
use crate::harness::{Answer, Folder, Process, free_port, http_client, process::Signal, tool};

pub struct Browser {
    url: String,
    http: reqwest::Client,
    driver: Process,
    _profile: Folder,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, profile) = (free_port(), Folder::default());
        let mut command = script("driver.cjs");
        command.arg(port.to_string()).arg(tool("chromium").get_program());
        let mut driver = Process::spawn(command.env("TMPDIR", profile.root()).env("HOME", profile.root()));
        driver.wait_for_port(port).await;
        let http = http_client(None).timeout(2 * crate::harness::PATIENCE).build().unwrap();
        Self { url: format!("http://127.0.0.1:{port}"), http, driver, _profile: profile }
    }

    /// One of the driver's steps, with its arguments: `["fill", "#q", "text"]`.
    pub async fn step(&self, step: Value) -> Value {
        Answer::to(self.http.post(&self.url).json(&step)).await.expect(200)
    }

    pub async fn open(&self, url: &str) {
        self.step(json!(["open", url])).await;
    }

    /// Clicks the first button or link with these words, and waits for the next page.
    pub async fn click(&self, name: &str) {
        self.step(json!(["click", name])).await;
    }

    pub async fn fill(&self, selector: &str, text: &str) {
        self.step(json!(["fill", selector, text])).await;
    }

    pub async fn count(&self, selector: &str) -> u64 {
        self.step(json!(["count", selector])).await.as_u64().unwrap()
    }

    pub async fn text(&self, selector: &str) -> String {
        self.step(json!(["text", selector])).await.as_str().unwrap().to_owned()
    }

    /// Goes through whichever of the provider's pages are shown, and says whether it asked for a password.
    pub async fn sign_in(&self, name: &str) -> bool {
        let asks = self.count("input[name=password]").await == 1;
        if asks {
            self.fill("input[name=login]", name).await;
            self.fill("input[name=password]", "any").await;
            self.click("Sign-in").await;
        }
        if self.count("input[name=prompt][value=consent]").await == 1 {
            self.click("Continue").await;
        }
        asks
    }
}

impl Drop for Browser {
    /// Playwright closes Chromium on this signal, and then exits.
    fn drop(&mut self) {
        self.driver.end_with(Signal::INT);
    }
}
