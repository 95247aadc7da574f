//! A connection string's parameters, filled in from a service file and the `PG*` variables as libpq does.

mod names;
mod syntax;

use std::{collections::BTreeMap, env, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::names::Meaning;
use crate::infra::files;

/// It holds the password, so it has no `Debug`. For the same reason no error repeats a value.
#[derive(Default)]
pub struct Parameters {
    values: BTreeMap<&'static str, String>,
    /// The names of those that were given and that mean nothing to Brevet.
    pub without_effect: Vec<String>,
}

impl Parameters {
    /// Reads no file.
    pub fn parse(text: &str) -> Result<Self> {
        let (mut parameters, mut follows_password) = (Self::default(), false);
        for (name, value) in syntax::parse(text)? {
            match names::meaning(&name, &value, follows_password)? {
                Meaning::Set(name, value) => parameters.set(name, value)?,
                Meaning::NoEffect => parameters.without_effect.push(name.clone()),
            }
            follows_password = name.ends_with("password");
        }
        Ok(parameters)
    }

    pub fn service(&self) -> Option<String> {
        self.values.get("service").cloned().or_else(|| variable("PGSERVICE")).filter(|name| !name.is_empty())
    }

    /// Fills in what the string leaves out.
    pub fn with_defaults(mut self) -> Result<Self> {
        if let Some(service) = self.service() {
            for (name, value) in service_file(&service)? {
                self.values.entry(name).or_insert(value);
            }
        }
        // libpq lets `options` replace the variable. 0.1.0 sent both, and the variable may say where its tables are.
        if let (Some(first), Some(options)) = (variable("PGOPTIONS"), self.values.get_mut("options")) {
            *options = format!("{first} {options}");
        }
        for (name, value) in names::LIBPQ.iter().filter_map(|(name, from)| Some((*name, variable((*from)?)?))) {
            self.values.entry(name).or_insert(value);
        }
        if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            self.values.entry("sslmode").or_insert("require".to_owned());
        }
        Ok(self)
    }

    /// An empty value asks for the default.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    /// A comma-separated list.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map(|list| list.split(',').collect()).unwrap_or_default()
    }

    /// Zero or less asks for the default.
    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        let number = self.get(name).map(|text| text.trim().parse::<i32>()).transpose().ok();
        let number = number.with_context(|| format!("{name} must be a whole number, without a unit"))?;
        Ok(number.filter(|number| *number > 0).map(i32::unsigned_abs))
    }

    /// An empty value is an error here: it is what a template leaves when the value for `sslmode` is missing.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.values.get(name) else { return Ok(None) };
        match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value.trim())) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => bail!("{name} must be one of {}", choices.iter().map(|c| c.0).collect::<Vec<_>>().join(", ")),
        }
    }

    fn set(&mut self, name: &'static str, value: String) -> Result<()> {
        // The database's errors repeat the user and the database's name, and ours repeat hosts and files.
        let holds_url = value.contains("://") && !name.ends_with("application_name") && name != "options";
        ensure!(
            name.ends_with("password") || !(holds_url || value.to_lowercase().contains("password=")),
            "the value of {name} has swallowed what follows it: a URL's parameters start with ? and have & between \
             them, and name=value pairs have spaces between them"
        );
        ensure!(!value.contains('\0'), "the value of {name} holds a NUL character");
        match self.values.get_mut(name) {
            Some(options) if name == "options" => *options = format!("{options} {value}"),
            _ => drop(self.values.insert(name, value)),
        }
        Ok(())
    }
}

/// A file in the user's home folder, if it exists.
pub fn in_home(name: &str) -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(name)).filter(|path| path.exists())
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The section of this name in the first `pg_service.conf` that has one.
fn service_file(service: &str) -> Result<Vec<(&'static str, String)>> {
    let own = variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| in_home(".pg_service.conf"));
    let shared = variable("PGSYSCONFDIR").map(|folder| PathBuf::from(folder).join("pg_service.conf"));
    for path in own.into_iter().chain(shared.filter(|path| path.exists())) {
        let (text, heading) = (files::read_secret(&path)?, format!("[{service}]"));
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        if !lines.any(|line| line.starts_with(&heading)) {
            continue;
        }
        let setting = |line: &str| {
            let (name, value) = line.split_once('=')?;
            let (name, _) = names::LIBPQ.iter().find(|(known, _)| *known == name && name != "service")?;
            Some((*name, value.to_owned()))
        };
        let settings: Option<_> = lines.take_while(|line| !line.starts_with('[')).map(setting).collect();
        return settings.with_context(|| {
            format!("{}: each line of the service must be name=value, for a parameter of libpq", files::shown(&path))
        });
    }
    bail!("the service is not in ~/.pg_service.conf: name the file that defines it in PGSERVICEFILE")
}
