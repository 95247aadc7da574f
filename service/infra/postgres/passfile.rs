//! Finding a password in `.pgpass`. The file is read at each login, so a renewed password needs no restart.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use anyhow::{Result, bail};
use zeroize::Zeroizing;

use super::{
    hosts::{Host, SOCKET_FOLDERS},
    url::in_home,
};
use crate::infra::files;

/// Looks in the named file, and then in the home folder's. The error says why neither gave a password.
pub fn find(named: Option<&str>, host: &Host, database: &str, user: &str) -> Result<Zeroizing<String>> {
    let mut why = "put it in the URL, in PGPASSWORD or in a passfile".to_owned();
    let mut found = None;
    // In reverse, so that the named file has the last word.
    for path in in_home(".pgpass").into_iter().chain(named.map(PathBuf::from)) {
        let shown = files::shown(&path);
        if fs::metadata(&path).is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
            why = format!("the passfile {shown} is ignored because others have access to it, so give it mode 0600");
            continue;
        }
        match files::read(&path).map(Zeroizing::new) {
            Ok(bytes) => {
                let text = String::from_utf8_lossy(&bytes);
                found = text.lines().find_map(|line| password_in(line, host, database, user)).or(found);
                why = format!("no line of the passfile {shown} matches this host, port, database and user");
            }
            Err(error) => why = format!("{error:#}"),
        }
    }
    let Some(password) = found else { bail!("it asks for a password, and there is none: {why}") };
    Ok(password)
}

/// A line is `host:port:database:user:password`, where `*` matches anything and `\` escapes.
fn password_in(line: &str, host: &Host, database: &str, user: &str) -> Option<Zeroizing<String>> {
    let (mut fields, mut characters) = (Zeroizing::new(vec![String::new()]), line.chars());
    while let Some(character) = characters.next() {
        match character {
            // 0.1.0 took a colon in the password as it stood.
            ':' if fields.len() < 5 => fields.push(String::new()),
            '\\' => fields.last_mut()?.push(characters.next().unwrap_or('\\')),
            other => fields.last_mut()?.push(other),
        }
    }
    let [for_host, port, for_database, for_user, password] = fields.as_slice() else { return None };
    let is = |field: &str, wanted: &str| field == "*" || field == wanted;
    let is_local = for_host == "localhost" && SOCKET_FOLDERS.contains(&host.name.as_str());
    let matches = (is_local || is(for_host, &host.name)) && is(port, &host.port.to_string());
    (matches && is(for_database, database) && is(for_user, user)).then(|| Zeroizing::new(password.clone()))
}
