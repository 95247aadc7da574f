//! `brevet init`: a first config with its tests, a seal key and chart values.

mod answers;
mod interview;
mod presets;
mod render;
mod sample;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use self::{answers::Answers, presets::Proposal};
use super::{output, setup::shell};
use crate::{
    domain::{certificates::bundle, text::printable},
    infra::{
        files::{self, shown},
        net::tls,
        seal,
    },
    server::config::{self, Config, FilesToRead},
};

const CONFIG: &str = "brevet.yaml";
const SEAL: &str = "seal.key";

/// Boxed, because the flags are many.
pub type Args = Box<Flags>;

#[derive(clap::Args)]
pub struct Flags {
    /// The folder to write to. No file in it is replaced
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    out: PathBuf,
    /// A JWT of one of the callers, from which the IdP and the rule are worked out; `-` is standard input
    #[arg(long, value_name = "FILE")]
    sample_jwt: Option<PathBuf>,
    #[command(flatten)]
    answers: Answers,
}

/// A file's name, what it is for, and its text.
type File = (&'static str, &'static str, String);

pub fn run(args: Args) -> Result<()> {
    let Flags { out, sample_jwt, mut answers } = *args;
    // Before the questions, so that nobody answers them in vain.
    ensure_absent(&out, [CONFIG, SEAL])?;
    let notes = sample_jwt.map(|path| sample::fill(&mut answers, &path)).transpose()?.unwrap_or_default();
    let (site, proposal) = interview::complete(&mut answers)?;
    let named = named_files(&answers)?;
    let values = render::values(&site, &proposal, &named);
    let mut files = vec![(CONFIG, "the config and its tests", render::config(&site, &proposal, &named))];
    files.extend(named);
    vet(&files)?;
    files.push(("values.yaml", "the same config, as values for the Helm chart", values));
    ensure_absent(&out, files.iter().map(|(name, ..)| *name))?;

    fs::create_dir_all(&out).with_context(|| format!("cannot make the folder {}", shown(&out)))?;
    for (name, _, text) in &files {
        ensure!(files::write_new(&out.join(name), text.as_bytes(), 0o644)?, "{name} has just appeared: it is kept");
    }
    ensure!(seal::create_key_file(&out.join(SEAL))?, "{SEAL} has just appeared: it is kept");
    let is_ignored = files::write_new(&out.join(".gitignore"), b"seal.key\nbrevet.db*\n", 0o644)?;

    output::line(format_args!("Wrote to {}:", printable(&shell(&out))))?;
    let seal = (SEAL, "protects the signing keys. Back it up, and keep it secret");
    for (name, purpose) in files.iter().map(|(name, purpose, _)| (*name, *purpose)).chain([seal]) {
        output::line(format_args!("  {name:14}{purpose}"))?;
    }
    output::line(next_steps(&out, &site, &proposal))?;
    let unignored = (!is_ignored).then(|| format!(".gitignore is left as it is: keep {SEAL} and brevet.db out of Git"));
    notes.iter().chain(&unignored).for_each(output::warn);
    Ok(())
}

fn ensure_absent<'a>(folder: &Path, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let present = Vec::from_iter(names.into_iter().filter(|name| fs::symlink_metadata(folder.join(name)).is_ok()));
    ensure!(
        present.is_empty(),
        "nothing was written, since {} has {} already: use --out for another folder",
        shown(folder),
        present.join(" and ")
    );
    Ok(())
}

/// Copies of the files that the trust names. Only their public parts are copied, since they also go into the values.
fn named_files(answers: &Answers) -> Result<Vec<File>> {
    let mut named = Vec::new();
    if let Some(path) = &answers.idp_ca_file {
        named.push((render::CA, "the CA of the IdP's certificate", bundle::to_pem(tls::certificates(path)?)));
    }
    if let Some(path) = &answers.idp_jwks_file {
        let text = files::read(path)?;
        let jwks = crate::domain::text::decode(&text).ok().and_then(|text| serde_json::from_str(&text).ok());
        let jwks: serde_json::Value = jwks.with_context(|| format!("{} is not JSON", shown(path)))?;
        let is_secret = |key: &serde_json::Value| key.get("d").or(key.get("k")).is_some();
        let keys = jwks["keys"].as_array().with_context(|| format!("{} has no `keys`, so is no JWKS", shown(path)))?;
        ensure!(
            !keys.iter().any(is_secret),
            "{} holds a private key: give the JWKS that the IdP publishes",
            shown(path)
        );
        named.push((render::JWKS, "a copy of the IdP's keys. Replace it when they change", format!("{jwks:#}\n")));
    }
    Ok(named)
}

/// Does what `check --strict` does.
fn vet(files: &[File]) -> Result<()> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    for (name, _, text) in files {
        files::write_atomic(&folder.path().join(name), text.as_bytes(), 0o600)?;
    }
    let problems = match Config::load(&folder.path().join(CONFIG), FilesToRead::Everything) {
        Ok(config) => config::warnings(&config).join("\n"),
        Err(error) => format!("{error:#}").replace(&format!("{}/", folder.path().display()), ""),
    };
    if !problems.is_empty() {
        bail!("nothing was written, since these answers give a config that is wrong or unsafe:\n{problems}");
    }
    Ok(())
}

fn next_steps(folder: &Path, site: &interview::Site, proposal: &Proposal) -> String {
    let (config, target) =
        (shell(folder.join(CONFIG).strip_prefix("./").unwrap_or(&folder.join(CONFIG))), &site.target);
    let admins = match &proposal.admins {
        Some(admins) => format!("The administrators are {}.", admins.who),
        None => "No JWT makes an administrator yet, so sign in with `brevet admin-token`.".to_owned(),
    };
    let lines = [
        String::new(),
        format!("Tokens for {target} go to {}.", proposal.callers.who),
        admins,
        String::new(),
        "Next:".to_owned(),
        format!("  brevet check --strict --config {config}"),
        format!("  brevet serve --config {config}"),
        format!("  brevet setup --config {config} --cluster {}", site.cluster),
        String::new(),
        "To run it in a cluster instead, follow the first lines of values.yaml.".to_owned(),
    ];
    lines.map(|line| printable(&line).into_owned()).join("\n")
}
