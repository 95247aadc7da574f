//! Which one cluster a token works at.

use super::Denial;
use crate::domain::{
    targets::{BREVET, Pattern, PatternIndex, Target, merge},
    tokens::{FOLLOW, TokenFacts},
};

pub struct Cluster {
    pub name: String,
    pub accepts: Vec<Pattern>,
    /// Its apiserver calls the authorization webhook.
    pub authorizes: bool,
}

#[derive(Default)]
pub struct Clusters {
    all: Vec<Cluster>,
    by_name: foldhash::HashMap<Box<str>, usize>,
    index: PatternIndex,
}

impl Clusters {
    pub fn new(all: Vec<Cluster>) -> Self {
        let mut clusters = Self::default();
        for (position, cluster) in all.iter().enumerate() {
            clusters.by_name.insert(cluster.name.as_str().into(), position);
            cluster.accepts.iter().for_each(|pattern| clusters.index.add(position, pattern));
        }
        Self { all, ..clusters }
    }

    pub fn all(&self) -> &[Cluster] {
        &self.all
    }

    pub fn get(&self, name: &str) -> Option<&Cluster> {
        self.all.get(self.position(name)?)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The cluster that the client named, else the first that accepts the target, else none.
    pub fn choose(&self, target: &Target, named: Option<&str>) -> Result<Option<&str>, Denial> {
        let accepts = |cluster: &&Cluster| cluster.accepts(target);
        let is_for_a_feed = target.namespace() == BREVET && target.secret() == FOLLOW;
        let chosen = match named {
            // No cluster accepts this token: it opens that cluster's feed.
            Some(name) if is_for_a_feed => Some(self.get(name).ok_or_else(|| Denial::Cluster(name.to_owned()))?),
            Some(name) => Some(self.get(name).filter(accepts).ok_or_else(|| Denial::Cluster(name.to_owned()))?),
            None => merge(self.index.lists(target, None)).map(|position| &self.all[position]).find(accepts),
        };
        Ok(chosen.map(|cluster| cluster.name.as_str()))
    }
}

impl Cluster {
    pub fn accepts(&self, target: &Target) -> bool {
        target.namespace() != BREVET && self.accepts.iter().any(|pattern| pattern.matches(target, None))
    }

    /// Whether a live token works here, by the config as it is now.
    pub fn admit(&self, token: &TokenFacts<'_>) -> Result<(), String> {
        let name = &self.name;
        match token.cluster {
            Some(cluster) if cluster == name => {}
            Some(other) => return Err(format!("it is for the cluster {other}; ask for {}@{name}", token.target())),
            None => return Err(format!("it is for {}, and was issued for no cluster", token.target())),
        }
        if token.is_for_brevet(FOLLOW) {
            return Err("it opens the cluster's feed, and nothing else".to_owned());
        }
        if !Target::new(token.namespace, token.secret).is_ok_and(|target| self.accepts(&target)) {
            return Err(format!("the cluster {name} no longer accepts {}", token.target()));
        }
        if token.confined && !self.authorizes {
            return Err(format!("it is confined, and the cluster {name} does not have `authorizes: true`"));
        }
        Ok(())
    }
}
