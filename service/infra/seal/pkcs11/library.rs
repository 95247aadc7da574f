//! A vendor's library, and getting a working session out of it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error, RvError},
    session::{Session, UserType},
    slot::Slot,
    types::AuthPin,
};
use tokio::sync::Mutex;

use super::keys::{Keys, fault};
use crate::{
    domain::text::quoted,
    infra::{
        files::{self, shown},
        seal::Pkcs11Config,
    },
};

pub struct Library {
    context: Pkcs11,
    /// The one open session. A login applies to the whole process, so with a second session open, a wrong PIN would go
    /// unnoticed.
    open: Option<Keys>,
    /// A few wrong PINs lock a token for everyone who uses it, so none is tried twice.
    rejected: Vec<PinAttempt>,
}

#[derive(PartialEq)]
struct PinAttempt {
    token: String,
    digest: Vec<u8>,
    written: Option<SystemTime>,
}

impl Library {
    /// A library's state is global to the process, and reinitialising it during another thread's call would crash. So
    /// all seals that use one library, such as the old and the new seal during a reload, share it behind one lock.
    pub fn shared(module: &Path) -> Result<Arc<Mutex<Self>>> {
        static LOADED: parking_lot::Mutex<BTreeMap<PathBuf, Arc<Mutex<Library>>>> =
            parking_lot::Mutex::new(BTreeMap::new());
        let cannot = || format!("cannot load the PKCS#11 library {}", shown(module));
        let path = fs::canonicalize(module).with_context(cannot)?;
        let mut loaded = LOADED.lock();
        if let Some(library) = loaded.get(&path) {
            return Ok(Arc::clone(library));
        }
        let context = Pkcs11::new(&path).map_err(fault).with_context(cannot)?;
        let library = Arc::new(Mutex::new(Self { context, open: None, rejected: Vec::new() }));
        loaded.insert(path, Arc::clone(&library));
        Ok(library)
    }

    /// Runs a job on the open session, and if that fails, once more on a new one: sessions die when an HSM restarts
    /// or fails over, and vendors do not agree on the code that says so.
    pub fn run<T>(&mut self, config: &Arc<Pkcs11Config>, job: impl Fn(&mut Keys) -> Result<T>) -> Result<T> {
        if let Some(keys) = self.open.as_mut().filter(|keys| keys.match_config(config)) {
            match job(keys) {
                Ok(done) => return Ok(done),
                Err(error) => tracing::debug!("opening a new session on the HSM: {error:#}"),
            }
        }
        self.open = None;
        let mut keys = Keys::new(self.connect(config)?, Arc::clone(config));
        let done = job(&mut keys)?;
        self.open = Some(keys);
        Ok(done)
    }

    fn connect(&mut self, config: &Pkcs11Config) -> Result<Session> {
        // Many libraries look for their tokens only when they start. This fails, harmlessly, if it has not started.
        let _ = self.context.clone().finalize();
        match self.context.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {}
            Err(error) => return Err(fault(error).context("the PKCS#11 library does not start: check its own config")),
        }
        // Brevet changes nothing on the token, but AWS CloudHSM has only read-write sessions, and no telling code.
        let slot = self.slot(&config.token)?;
        let session =
            self.context.open_ro_session(slot).or_else(|_| self.context.open_rw_session(slot)).map_err(fault)?;
        self.log_in(&session, config)?;
        Ok(session)
    }

    fn slot(&self, label: &str) -> Result<Slot> {
        let slots = self.context.get_slots_with_token().map_err(fault)?;
        let label_of = |slot| Some((slot, self.context.get_token_info(slot).ok()?.label().to_owned()));
        let tokens: Vec<_> = slots.into_iter().filter_map(label_of).filter(|(_, label)| !label.is_empty()).collect();
        let mut matching = tokens.iter().filter(|(_, found)| found == label);
        let Some((slot, _)) = matching.next() else {
            let found: Vec<_> = tokens.iter().map(|(_, label)| quoted(label)).collect();
            bail!("the HSM shows no token {}, only [{}]", quoted(label), found.join(", "));
        };
        ensure!(matching.next().is_none(), "several tokens have the label {}: give each its own", quoted(label));
        Ok(*slot)
    }

    fn log_in(&mut self, session: &Session, config: &Pkcs11Config) -> Result<()> {
        let pin = files::read_secret(&config.pin_file)?;
        let attempt = PinAttempt {
            token: config.token.clone(),
            digest: aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, pin.as_bytes()).as_ref().to_vec(),
            written: fs::metadata(&config.pin_file).and_then(|file| file.modified()).ok(),
        };
        if !self.rejected.contains(&attempt) {
            tracing::debug!(token = config.token, "logging in to the HSM");
            match session.login(UserType::User, Some(&AuthPin::from(pin.as_str()))) {
                Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => return Ok(()),
                Err(Error::Pkcs11(RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange, _)) => {
                    self.rejected.push(attempt);
                }
                Err(error) => return Err(fault(error)),
            }
        }
        Err(anyhow!(
            "the token {} refused the PIN in {}; so as not to lock it, the PIN is not tried again until that file is \
             written",
            quoted(&config.token),
            shown(&config.pin_file)
        ))
    }
}
