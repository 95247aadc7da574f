//! Ending a member at Brevet: its entry in the config, and the tokens that it holds.

use anyhow::{Result, ensure};
use reqwest::Method;

use crate::{
    cli::{
        admin::Session,
        fleet::{
            files::{MemberFiles, Place},
            members::Known,
            steps::Steps,
        },
        output,
    },
    domain::{karmada, text::quoted, time::Span},
    server::{
        members::{MemberView, Mode},
        revoke::{Revocation, Selection},
    },
};

/// The longest that a kubelet takes to bring a ConfigMap's change to a pod.
const ON_ITS_WAY: Span = Span::from_secs(90);

pub struct Credentials<'a> {
    brevet: &'a Session,
    name: &'a str,
    timeout: Span,
    usernames: Vec<String>,
    entry: Entry,
}

/// Where the config has the member.
enum Entry {
    /// In a file of its own, which can be deleted.
    Own(Place),
    /// In this file, which somebody else must edit.
    Elsewhere(String),
    /// In this file, which has the name of its own but is not there. An earlier run may just have deleted it.
    Vanishing(Place, String),
    /// Not among `members`. A rule from `brevet setup --mode` may still give it tokens.
    Nowhere,
}

impl<'a> Credentials<'a> {
    pub async fn inspect(
        brevet: &'a Session,
        place: Option<Place>,
        name: &'a str,
        (known, mode): (Option<MemberView>, Option<Mode>),
        timeout: Span,
    ) -> Result<Self> {
        let files = match &place {
            Some(place) => place.read(name).await?,
            None => MemberFiles::default(),
        };
        let entry = match (place, &known) {
            (Some(place), _) if files.entry(name).is_ok_and(|entry| entry.is_some()) => Entry::Own(place),
            (Some(place), Some(known)) if files.yaml.is_none() && known.file.ends_with(&format!("/{name}.yaml")) => {
                Entry::Vanishing(place, quoted(&known.file))
            }
            (_, Some(known)) => Entry::Elsewhere(quoted(&known.file)),
            (_, None) => Entry::Nowhere,
        };
        let usernames = match mode {
            Some(Mode::Push) => karmada::secret_names(name).map(|secret| karmada::push_user(&secret)).into(),
            Some(Mode::Pull) => vec![karmada::agent_user(name)],
            None => Vec::new(),
        };
        Ok(Self { brevet, name, timeout, usernames, entry })
    }

    pub fn add_to<'s>(&'s self, steps: &mut Steps<'s>) {
        let name = self.name;
        match &self.entry {
            Entry::Own(place) => {
                let title = format!("Delete {name}.yaml from {place}, and revoke the member's tokens");
                steps.add(title, self.remove(place, self.timeout)).listing(&self.usernames);
            }
            Entry::Vanishing(place, file) => {
                let title = format!("Revoke the member's tokens, and block them if its entry stays in {file}");
                let work = async {
                    if self.remove(place, ON_ITS_WAY).await.is_ok() { Ok(()) } else { self.block(file).await }
                };
                steps.add(title, work).listing(&self.usernames);
            }
            Entry::Elsewhere(file) => {
                let title = format!("Block the member's tokens, since its entry in {file} cannot be deleted from here");
                steps.add(title, self.block(file)).listing(&self.usernames);
            }
            Entry::Nowhere if self.usernames.is_empty() => {}
            Entry::Nowhere => {
                let title = "Revoke the member's tokens. If a rule in Brevet's config gives it any, delete that rule";
                steps.add(title, async { self.revoke(false).await.map(drop) }).listing(&self.usernames);
            }
        }
    }

    /// The first revocation counts at once, and holds if the rest fails. The second catches the tokens that were issued
    /// while the change was on its way, which would work again if the name were to join again.
    async fn remove(&self, place: &Place, timeout: Span) -> Result<()> {
        self.revoke(false).await?;
        let is_gone = |known: &Known| {
            ensure!(known.member.is_none(), "Brevet still has the member");
            Ok(())
        };
        place.change((self.brevet, timeout), self.name, &MemberFiles::default(), is_gone).await?;
        self.revoke(false).await.map(drop)
    }

    async fn block(&self, file: &str) -> Result<()> {
        let lifts: Vec<String> =
            self.revoke(true).await?.iter().map(|block| format!("brevet revocations lift {}", block.id)).collect();
        output::warn(format_args!("take {} out of {file}, and then run: {}", self.name, lifts.join("; ")));
        Ok(())
    }

    async fn revoke(&self, block: bool) -> Result<Vec<Revocation>> {
        let mut entries = Vec::new();
        for username in &self.usernames {
            let (username, reason) = (Some(username.clone()), Some(format!("brevet leave {}", self.name)));
            let selection = Selection { username, block, reason, ..Selection::default() };
            entries.push(self.brevet.send(self.brevet.request(Method::POST, "/revocations").json(&selection)).await?);
        }
        Ok(entries)
    }
}
