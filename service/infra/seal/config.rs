//! The `seal:` block.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kms_v2;
use crate::{
    domain::text::quoted,
    infra::{files, net::outbound, yaml},
};

/// Where the seal key lives. Set exactly one back end.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SealConfig {
    /// A file of 32-byte keys in base64, one a line, newest first.
    pub file: Option<PathBuf>,
    /// A key in the transit engine of Vault or OpenBao.
    pub vault_transit: Option<VaultTransitConfig>,
    /// AES keys in an HSM, which they never leave.
    pub pkcs11: Option<Pkcs11Config>,
    /// Any Kubernetes KMS v2 plugin, such as those for AWS, Azure and Google.
    pub kms_plugin: Option<KmsPluginConfig>,
}

/// A key in the transit engine of Vault or OpenBao. Set one of `jwt` and `tokenFile`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct VaultTransitConfig {
    /// The server's URL: https, or http on loopback.
    #[schemars(example = &"https://vault.example.com:8200")]
    pub address: String,
    /// The name of the transit key. Brevet needs `update` on its `encrypt`, `decrypt` and `hmac` paths.
    pub key: String,
    /// Where the transit engine is mounted.
    #[serde(default = "default_transit_mount")]
    pub mount: String,
    /// The Vault namespace that holds the engine and the auth method.
    pub namespace: Option<String>,
    /// The CA of the server's certificate, in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    /// Sign in with a JWT, and again whenever the Vault token ends.
    pub jwt: Option<VaultJwtConfig>,
    /// A file that holds a Vault token. It is read at each use, and the token is renewed.
    pub token_file: Option<PathBuf>,
}

/// A sign-in at Vault's `jwt` or `kubernetes` auth method.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct VaultJwtConfig {
    /// A file that holds the JWT, such as a projected service-account token. It is read at each sign-in.
    pub file: PathBuf,
    /// The role to sign in as.
    pub role: String,
    /// Where the auth method is mounted, under `auth/`.
    #[serde(default = "default_jwt_mount")]
    pub mount: String,
}

/// AES keys in an HSM.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pkcs11Config {
    /// The path of the vendor's PKCS#11 library.
    #[schemars(example = &"/usr/lib/softhsm/libsofthsm2.so")]
    pub module: PathBuf,
    /// The label of the token, which some vendors call a partition.
    pub token: String,
    /// A file that holds the user PIN.
    pub pin_file: PathBuf,
    /// The labels of the keys, newest first. The first seals, and all of them open.
    #[schemars(length(min = 1))]
    pub keys: Vec<String>,
}

/// A Kubernetes KMS v2 plugin.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KmsPluginConfig {
    /// The plugin's socket: a path, `unix:///path` or `unix:///@name`.
    #[schemars(example = &"/run/kms/kms.sock")]
    pub socket: PathBuf,
}

/// Reads a file that is one `seal:` block. Relative paths start at that file.
pub fn load_file(path: &Path) -> Result<SealConfig> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Document {
        seal: SealConfig,
    }
    let Document { mut seal } = yaml::load(path)?;
    seal.resolve(path.parent().unwrap_or(Path::new(""))).with_context(|| files::shown(path))?;
    Ok(seal)
}

impl SealConfig {
    pub fn from_file(path: PathBuf) -> Self {
        Self { file: Some(path), ..Self::default() }
    }

    /// The key file, if that is the back end.
    pub fn key_file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The one file that an open seal does not read again by itself: when it changes, open the seal anew.
    pub fn ca_file(&self) -> Option<&Path> {
        self.vault_transit.as_ref()?.ca_file.as_deref()
    }

    /// Makes relative paths start at `folder`, and checks what can be checked without reading a file or a socket.
    pub fn resolve(&mut self, folder: &Path) -> Result<()> {
        match (&mut self.file, &mut self.vault_transit, &mut self.pkcs11, &mut self.kms_plugin) {
            (Some(file), None, None, None) => *file = folder.join(&file),
            (None, Some(vault), None, None) => vault.resolve(folder).context("seal.vaultTransit")?,
            (None, None, Some(hsm), None) => hsm.resolve(folder).context("seal.pkcs11")?,
            (None, None, None, Some(plugin)) => plugin.resolve(folder).context("seal.kmsPlugin")?,
            _ => bail!(ONE_BACK_END),
        }
        Ok(())
    }
}

pub(super) const ONE_BACK_END: &str = "seal needs exactly one back end: file, vaultTransit, pkcs11 or kmsPlugin";
pub(super) const ONE_SIGN_IN: &str = "set exactly one of jwt and tokenFile";

impl VaultTransitConfig {
    fn resolve(&mut self, folder: &Path) -> Result<()> {
        let address = outbound::secure_url(&self.address).context("address")?;
        ensure!(address.query().is_none() && address.fragment().is_none(), "address must not hold a ? or a #");
        ensure!(!self.key.contains('/'), "key is a name alone: the engine's path goes in mount");
        tidy_path("key", &mut self.key)?;
        tidy_path("mount", &mut self.mount)?;
        if let Some(namespace) = &mut self.namespace {
            tidy_path("namespace", namespace)?;
        }
        let credential = match (&mut self.jwt, &mut self.token_file) {
            (Some(jwt), None) => {
                tidy_path("jwt.mount", &mut jwt.mount)?;
                jwt.mount = jwt.mount.trim_start_matches("auth/").to_owned();
                &mut jwt.file
            }
            (None, Some(file)) => file,
            _ => bail!(ONE_SIGN_IN),
        };
        // A Vault token pasted in place of a path is caught here, because later errors would print it as the name of a
        // missing file.
        let is_token = ["hvs.", "hvb.", "s."].iter().any(|prefix| {
            credential.to_str().and_then(|text| text.strip_prefix(prefix)).is_some_and(|rest| rest.len() >= 24)
        });
        ensure!(!is_token, "a token stands where the name of its file belongs");
        for path in self.ca_file.iter_mut().chain([credential]) {
            *path = folder.join(&path);
        }
        Ok(())
    }
}

impl Pkcs11Config {
    fn resolve(&mut self, folder: &Path) -> Result<()> {
        ensure!(!self.token.is_empty(), "token needs the token's label");
        ensure!(!self.keys.is_empty() && !self.keys.contains(&String::new()), "keys needs the label of each key");
        // The path is made absolute, because a name with no slash would be looked for among the system's libraries.
        self.module = std::path::absolute(folder.join(&self.module)).context("module")?;
        self.pin_file = folder.join(&self.pin_file);
        Ok(())
    }
}

impl KmsPluginConfig {
    fn resolve(&mut self, folder: &Path) -> Result<()> {
        self.socket = kms_v2::socket_path(&self.socket)?;
        if kms_v2::abstract_name(&self.socket).is_none() {
            self.socket = folder.join(&self.socket);
        }
        Ok(())
    }
}

/// Validates a value that goes into Vault's URLs unescaped. Outer slashes are trimmed, because Vault prints mounts with
/// a trailing slash and that is what people paste.
fn tidy_path(name: &str, path: &mut String) -> Result<()> {
    *path = path.trim_matches('/').to_owned();
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | "..") && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c))
    };
    ensure!(path.split('/').all(is_plain), "{name} {} is not a name of letters, digits and - _ . @", quoted(path));
    Ok(())
}

fn default_transit_mount() -> String {
    "transit".to_owned()
}

fn default_jwt_mount() -> String {
    "jwt".to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(text: &str) -> Result<SealConfig, String> {
        let mut config: SealConfig = yaml::parse(text.as_bytes())?;
        config.resolve(Path::new("/etc/brevet")).map_err(|error| format!("{error:#}"))?;
        Ok(config)
    }

    #[test]
    fn a_bad_block_is_refused_with_its_cause() {
        let vault = |rest: &str| format!("vaultTransit: {{address: 'https://vault', {rest}}}");
        for (text, cause) in [
            ("{}".to_owned(), "exactly one back end"),
            ("{file: a, kmsPlugin: {socket: b}}".to_owned(), "exactly one back end"),
            ("vaultTransit: {address: 'http://vault', key: k, tokenFile: t}".to_owned(), "must use https"),
            (vault("key: k"), "exactly one of jwt and tokenFile"),
            (vault("key: k, tokenFile: t, jwt: {file: j, role: r}"), "exactly one of jwt and tokenFile"),
            (vault("key: transit/k, tokenFile: t"), "goes in mount"),
            (vault("key: k, mount: ../sys, tokenFile: t"), "mount '../sys' is not a name"),
            (vault("key: k, token: hunter2"), "did you mean 'tokenFile'"),
            (vault("key: k, tokenFile: hvs.hunter2hunter2hunter2hunter2"), "name of its file"),
            ("pkcs11: {module: m, token: t, pin: hunter2, keys: [k]}".to_owned(), "did you mean 'pinFile'"),
            ("pkcs11: {module: m, token: t, pinFile: p, keys: []}".to_owned(), "label of each key"),
            ("kmsPlugin: {socket: 'tcp://kms:1'}".to_owned(), "not a Unix socket"),
        ] {
            let error = resolved(&text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{text}: {error}");
        }
    }

    #[test]
    fn paths_may_be_pasted_as_vault_and_kubernetes_print_them() {
        let text =
            "vaultTransit: {address: 'https://v/', key: k, mount: a/b/, jwt: {file: j, role: r, mount: auth/k8s/}}";
        let vault = resolved(text).unwrap().vault_transit.unwrap();
        let jwt = vault.jwt.unwrap();
        assert_eq!((&*vault.mount, &*jwt.mount, &*jwt.file), ("a/b", "k8s", Path::new("/etc/brevet/j")));
        for (given, meant) in [("unix:///run/s", "/run/s"), ("s", "/etc/brevet/s"), ("unix:///@s", "@s")] {
            let plugin = resolved(&format!("kmsPlugin: {{socket: '{given}'}}")).unwrap().kms_plugin.unwrap();
            assert_eq!(plugin.socket, Path::new(meant));
        }
    }
}
