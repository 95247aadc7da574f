//! The certificates, keys and revocation lists that a connection string names, or that lie in `~/.postgresql`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::pki_types::{CertificateRevocationListDer, PrivateKeyDer, pem::PemObject};
use zeroize::Zeroizing;

use super::{Mode, verify::Trust};
use crate::{
    domain::certificates::pem_file::{self, Purpose},
    infra::{
        files::{self, shown},
        net::tls::Identity,
        postgres::url::{Parameters, in_home},
    },
};

/// libpq goes on without a file that is named but missing, and so checks less than was asked. Here that is an error.
pub struct Inputs {
    root: Option<String>,
    crl: Option<String>,
    crl_folder: Option<String>,
    certificate: Option<String>,
    key: Option<Zeroizing<String>>,
}

struct Input {
    /// What an error calls it.
    name: String,
    bytes: Zeroizing<Vec<u8>>,
}

impl Inputs {
    pub fn new(given: &Parameters) -> Self {
        Self {
            root: given.text("sslrootcert"),
            crl: given.text("sslcrl"),
            crl_folder: given.text("sslcrldir"),
            certificate: given.text("sslcert"),
            key: given.text("sslkey").map(Zeroizing::new),
        }
    }

    pub fn names_root(&self) -> bool {
        self.root.is_some()
    }

    pub fn names_any(&self) -> bool {
        [&self.root, &self.crl, &self.crl_folder, &self.certificate].iter().any(|input| input.is_some())
    }

    /// `None` if any certificate will do. As in libpq, a CA makes every mode check the chain.
    pub fn trust(&self, mode: Mode) -> Result<Option<Trust>> {
        let root = match self.root.as_deref() {
            Some("system") => None,
            // Checking against a file that nobody named would, under `prefer`, end in plain text if it failed.
            None if mode < Mode::Require => None,
            named => Input::find("sslrootcert", named, "root.crt")?,
        };
        let (roots, checks_name) = match root {
            Some(Input { name, bytes }) => {
                let file = pem_file::authorities(&bytes, Purpose::Server).map_err(|why| anyhow!("{name} {why}"))?;
                (file.certificates, mode == Mode::VerifyFull)
            }
            // A public CA certifies anybody, so without the name `verify-ca` would prove nothing.
            None if mode >= Mode::VerifyCa => (rustls_native_certs::load_native_certs().certs, true),
            None => {
                let has_lists = self.crl.is_some() || self.crl_folder.is_some();
                ensure!(!has_lists, "sslcrl and sslcrldir mean nothing without a CA: name its file in sslrootcert");
                return Ok(None);
            }
        };
        Ok(Some(Trust { roots, checks_name, revocation_lists: self.revocation_lists()? }))
    }

    pub fn identity(&self) -> Result<Option<Identity>> {
        let Some(certificate) = Input::find("sslcert", self.certificate.as_deref(), "postgresql.crt")? else {
            ensure!(self.key.is_none(), "sslkey is set without a certificate: name it in sslcert");
            return Ok(None);
        };
        let key = Input::find("sslkey", self.key.as_deref().map(String::as_str), "postgresql.key")?;
        let Input { name, mut bytes } = key.context("sslcert is set without its key: name it in sslkey")?;
        // libpq also reads a key in DER, which is the form that JDBC needs.
        if PrivateKeyDer::try_from(bytes.as_slice()).is_ok() {
            bytes = Zeroizing::new(pem::encode(&pem::Pem::new("PRIVATE KEY", bytes.to_vec())).into_bytes());
        }
        Identity::from_pem((&certificate.name, &certificate.bytes), (&name, &bytes)).map(Some)
    }

    fn revocation_lists(&self) -> Result<Vec<CertificateRevocationListDer<'static>>> {
        let mut inputs = Vec::new();
        if self.crl.is_some() || self.crl_folder.is_none() {
            inputs.extend(Input::find("sslcrl", self.crl.as_deref(), "root.crl")?);
        }
        if let Some(folder) = self.crl_folder.as_deref().map(Path::new) {
            let entries = fs::read_dir(folder).with_context(|| format!("sslcrldir: cannot read {}", shown(folder)))?;
            let paths: Vec<PathBuf> =
                entries.flatten().map(|entry| entry.path()).filter(|path| is_hashed(path)).collect();
            ensure!(!paths.is_empty(), "sslcrldir {} holds no list: run `openssl rehash` on it", shown(folder));
            for path in paths {
                inputs.push(Input::read("sslcrldir", &path)?);
            }
        }
        let mut lists = Vec::new();
        for Input { name, bytes } in inputs {
            match CertificateRevocationListDer::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>() {
                Ok(found) if !found.is_empty() => lists.extend(found),
                _ => bail!("{name} holds no PEM revocation list: convert one in DER with `openssl crl -inform der`"),
            }
        }
        Ok(lists)
    }
}

impl Input {
    fn find(parameter: &str, value: Option<&str>, default: &str) -> Result<Option<Self>> {
        match value {
            // 0.1.0 let `PGSSLROOTCERT`, `PGSSLCERT` and `PGSSLKEY` hold the PEM text itself.
            Some(text) if text.contains("-----BEGIN") => {
                Ok(Some(Self { name: parameter.to_owned(), bytes: Zeroizing::new(text.into()) }))
            }
            Some(path) => Self::read(parameter, Path::new(path)).map(Some),
            None => in_home(&format!(".postgresql/{default}")).map(|path| Self::read(parameter, &path)).transpose(),
        }
    }

    fn read(parameter: &str, path: &Path) -> Result<Self> {
        let bytes = Zeroizing::new(files::read(path).context(parameter.to_owned())?);
        Ok(Self { name: format!("{parameter} {}", shown(path)), bytes })
    }
}

/// `openssl rehash` gives each list a name like `1a2b3c4d.r0`, and OpenSSL reads no other.
fn is_hashed(path: &Path) -> bool {
    let number = path.extension().and_then(|extension| extension.to_str()?.strip_prefix('r'));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}
