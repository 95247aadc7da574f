//! `brevet serve --follow`.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use super::{Brevet, Process, Setup, brevet};

pub const TOKEN: &str = "opens-the-feed";

pub fn hash() -> String {
    hash_of(TOKEN)
}

pub fn hash_of(token: &str) -> String {
    hex::encode(digest(&SHA256, token.as_bytes()))
}

impl Setup {
    /// Lets [`TOKEN`] open the feed of every cluster so far.
    pub fn with_followers(mut self) -> Self {
        let clusters = self.config["clusters"].as_array_mut().unwrap();
        clusters.iter_mut().for_each(|cluster| cluster["followerTokenHashes"] = json!([hash()]));
        self
    }
}

impl Brevet {
    pub fn port(&self) -> u16 {
        url::Url::parse(&self.url).unwrap().port().unwrap()
    }

    pub fn follower_token_file(&self) -> String {
        self.setup.folder.write("follower.token", TOKEN)
    }

    /// A follower of the cluster, which reaches this server at `port`. With no `credential` it shows [`TOKEN`].
    pub fn spawn_follower(&self, cluster: &str, port: u16, credential: &[&str]) -> Brevet {
        let (setup, token) = (self.setup.replica().without_tls(), self.follower_token_file());
        let (url, listen) = (self.url.replace(&self.port().to_string(), &port.to_string()), &setup.config["listen"]);
        let mut command = brevet();
        command.args(["serve", "--verify-only", "--follow", &url, "--cluster", cluster, "--ca-file", &self.ca_file()]);
        command
            .args(["--listen", listen.as_str().unwrap()])
            .env("HOSTNAME", format!("node-{}", listen.as_str().unwrap()));
        command.args(credential).args(credential.is_empty().then_some(format!("--caller-token-file={token}")));
        setup.attach(Process::spawn(&mut command))
    }

    pub async fn follower_at(&self, cluster: &str, port: u16) -> Brevet {
        let mut follower = self.spawn_follower(cluster, port, &[]);
        follower.wait_ready().await;
        follower
    }

    pub async fn follower(&self, cluster: &str) -> Brevet {
        self.follower_at(cluster, self.port()).await
    }
}
