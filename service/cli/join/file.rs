//! The member's file in Brevet's config, and for a pull member the choice between discovery and a copy of its keys.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{facts::Facts, options::Keys};
use crate::{
    cli::{
        fleet::{
            files::MemberFiles,
            members::{self, Known},
            objects::text,
            signing::Signing,
            steps::Steps,
            wait::{Hopeless, progress},
        },
        setup::documents,
    },
    domain::text::quoted,
    infra::net::outbound,
    server::{config::members::is_in_cluster, members::KeySource},
};

/// Who a pull member's agent is, by its service-account token.
pub struct Identity {
    pub signing: Signing,
    pub subject: String,
    /// The agent signs in through Brevet already, so trying another source of keys could cut it off.
    pub is_in_use: bool,
}

/// `identity` is `None` for a push member.
pub struct File<'a> {
    pub facts: &'a Facts<'a>,
    pub identity: Option<&'a Identity>,
    /// For a push member with a gate.
    pub follower_token_hash: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("Brevet cannot get the member's keys from its issuer")]
struct Undiscoverable;

impl<'a> File<'a> {
    pub fn add_to(self, steps: &mut Steps<'a>) {
        let name = self.facts.name;
        let title = match &self.facts.place {
            Some(place) => format!("Write {name}.yaml to {place}, and wait until Brevet has loaded it"),
            None => format!("See that the entry of {name} in Brevet's config fits the member"),
        };
        let details = self.identity.map(|identity| {
            let keys = match (&self.facts.options.trust, self.first_choice(None)) {
                (Some(trust), _) => format!("those of the trust {trust}"),
                (None, Keys::Copy) => "a copy".to_owned(),
                (None, Keys::Discovery) => "by discovery, if Brevet can reach the issuer".to_owned(),
            };
            format!("the agent is {} of {}; keys: {keys}", identity.subject, identity.signing.issuer)
        });
        steps.add(title, async move { self.install().await }).listing(details);
    }

    /// The files for GitOps. Brevet cannot be asked whether it reaches the issuer, so this machine tries in its place.
    pub async fn for_git(&self, before: &MemberFiles) -> Result<MemberFiles> {
        let entry = before.entry(self.facts.name)?;
        let mut keys = self.first_choice(entry.as_ref());
        if let Some(identity) = self.identity.filter(|_| keys == Keys::Discovery && self.may_fall_back())
            && entry.is_none()
            && !is_discoverable(&identity.signing).await.unwrap_or(false)
        {
            keys = Keys::Copy;
        }
        self.files(before, keys)
    }

    async fn install(&self) -> Result<()> {
        let Facts { name, brevet, timeout, .. } = self.facts;
        let before = match &self.facts.place {
            Some(place) => place.read(name).await?,
            None => MemberFiles::default(),
        };
        let entry = before.entry(name)?;
        let (Some(place), true) = (&self.facts.place, entry.is_some() || self.facts.known.is_none()) else {
            let file = self.facts.known.as_ref().map(|known| quoted(&known.file)).unwrap_or_default();
            let fits = self.fits(&members::known(brevet, name).await?, None);
            return fits.with_context(|| format!("change {name} in {file} to what --out writes"));
        };
        let try_with = async |keys: Keys| {
            let files = self.files(&before, keys)?;
            place.change((brevet, *timeout), name, &files, |known| self.fits(known, Some(keys))).await
        };
        match try_with(self.first_choice(entry.as_ref())).await {
            Err(error) if error.is::<Undiscoverable>() && self.may_fall_back() => {
                progress(&format!("{error:#}; so it gets a copy of them"));
                try_with(Keys::Copy).await
            }
            outcome => outcome,
        }
    }

    fn first_choice(&self, entry: Option<&Value>) -> Keys {
        let is_copied = entry.map(|entry| entry["jwksFile"].is_string());
        let is_out_of_reach = self.identity.is_some_and(|identity| {
            let issuer = &identity.signing.issuer;
            is_in_cluster(issuer) || !issuer.starts_with("https://")
        });
        let has_own_uri = entry.is_some_and(|entry| entry["jwksUri"].is_string());
        let by_default = is_copied == Some(true) || (is_out_of_reach && !has_own_uri);
        self.facts.options.keys.unwrap_or(if by_default { Keys::Copy } else { Keys::Discovery })
    }

    fn may_fall_back(&self) -> bool {
        self.facts.options.keys.is_none() && self.identity.is_some_and(|identity| !identity.is_in_use)
    }

    /// Keys that an operator has added to the entry stay. If nothing changes, so do the comments.
    fn files(&self, before: &MemberFiles, keys: Keys) -> Result<MemberFiles> {
        let (Facts { name, options, .. }, old) = (self.facts, before.entry(self.facts.name)?);
        let mut entry = old.clone().unwrap_or_else(|| json!({"name": name}));
        entry["mode"] = json!(options.mode);
        if self.facts.shared.as_ref().is_none_or(|shared| shared.cluster != self.facts.control_plane) {
            entry["karmada"]["cluster"] = json!(self.facts.control_plane);
        }
        self.facts.placement.write_to(&mut entry);
        if let Some(hash) = self.follower_token_hash.as_deref().map(Value::from) {
            let mut hashes = entry["followerTokenHashes"].as_array().cloned().unwrap_or_default();
            hashes.extend((!hashes.contains(&hash)).then_some(hash));
            entry["followerTokenHashes"] = hashes.into();
        }
        let mut copy = None;
        if let Some(identity) = self.identity {
            let unwanted: &[&str] = if let Some(trust) = options.trust.as_deref().or(entry["trust"].as_str()) {
                entry["trust"] = json!(trust);
                &["issuer", "jwksFile", "jwksUri", "caFile"]
            } else if keys == Keys::Copy {
                (entry["issuer"], entry["jwksFile"]) = (json!(identity.signing.issuer), json!(format!("{name}.jwks")));
                copy = Some(identity.signing.jwks.clone());
                &["jwksUri", "caFile"]
            } else {
                entry["issuer"] = json!(identity.signing.issuer);
                &["jwksFile"]
            };
            entry["subject"] = json!(identity.subject);
            entry.as_object_mut().iter_mut().for_each(|entry| entry.retain(|key, _| !unwanted.contains(&key.as_str())));
        }
        let is_unchanged = old.as_ref() == Some(&entry);
        let yaml =
            if is_unchanged { before.yaml.clone() } else { Some(documents::yaml(&[json!({"members": [entry]})])?) };
        Ok(MemberFiles { yaml, keys: copy })
    }

    /// Whether Brevet has the member as it should be. `keys` is the source that was written, if one was.
    fn fits(&self, known: &Known, keys: Option<Keys>) -> Result<()> {
        let member = known.member.as_ref().context("Brevet has not loaded the member's file: does it include it?")?;
        ensure!(member.control_plane == self.facts.control_plane, "Brevet has another control plane for the member");
        ensure!(
            self.facts.placement.is_loaded(member),
            "Brevet has other `namespaces` or `clusterScoped` for the member"
        );
        let Some(Identity { signing, subject, .. }) = self.identity else { return Ok(()) };
        ensure!(member.subject == *subject, "Brevet expects {}, and the agent is {subject}", quoted(&member.subject));
        ensure!(member.issuer.as_ref() == Some(&signing.issuer), "Brevet has another issuer for the member");
        let held = member.keys.as_ref().context("Brevet has no keys for the member")?;
        let is_copy = held.source == KeySource::File;
        if member.trust == member.name {
            ensure!(keys.is_none_or(|keys| is_copy == (keys == Keys::Copy)), "Brevet has not loaded the change yet");
        }
        if is_copy {
            ensure!(signing.matches_copy(&held.ids), "Brevet's copy of the member's keys is out of date");
        } else if !signing.ids.iter().any(|id| held.ids.contains(id)) {
            ensure!(held.error.is_some() || !held.ids.is_empty(), "Brevet is fetching the member's keys");
            let why = held.error.clone().unwrap_or_else(|| "it publishes other keys".to_owned());
            return Err(anyhow::Error::new(Hopeless(why)).context(Undiscoverable));
        }
        Ok(())
    }
}

/// Whether anybody can get the member's keys from its issuer, as far as this machine can tell.
async fn is_discoverable(signing: &Signing) -> Result<bool> {
    let fetch = async |url: &str| -> Result<Value> {
        let url = outbound::secure_url(url)?;
        let response = outbound::builder(&url, None)?.build()?.get(url).send().await?;
        if !response.status().is_success() {
            bail!("the issuer answered {}", response.status());
        }
        Ok(serde_json::from_slice(&outbound::body(response, 1 << 20).await?)?)
    };
    let discovery =
        fetch(&format!("{}/.well-known/openid-configuration", signing.issuer.trim_end_matches('/'))).await?;
    let published = Signing::ids_in(&fetch(text(&discovery["jwks_uri"])).await?);
    Ok(signing.ids.iter().any(|id| published.contains(id)))
}
