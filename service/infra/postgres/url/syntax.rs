//! The two ways to write a connection string: a URL, and `keyword=value` pairs.
//!
//! No error here repeats any of the text. A password with a stray `/` or space turns up in other parts of it.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

pub type Pairs = Vec<(String, String)>;

const ENCODE: &str = "percent-encode the user and the password (/ is %2F, @ is %40, ? is %3F and & is %26)";

/// The parameters in the order in which they were written, under the names that were used.
pub fn parse(text: &str) -> Result<Pairs> {
    let text = text.trim();
    let is_scheme = |scheme: &str| scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-\"'".contains(c));
    match text.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) {
        // An editor or YAML may have wrapped a long URL.
        Some(("postgres" | "postgresql", rest)) => url(&rest.replace(['\n', '\r', '\t'], "")),
        Some(("jdbc", _)) => bail!("this is a JDBC URL: remove `jdbc:`, and write postgresql://user@host/name"),
        Some((scheme, _)) if scheme.starts_with(['"', '\'']) => bail!("remove the quotes around the URL"),
        Some((scheme, _)) if scheme.starts_with("postgres") && scheme.contains('+') => {
            bail!("remove the driver's name from the URL's scheme, and write postgresql://user@host/name")
        }
        None if text.split_once('=').is_some_and(|(name, _)| !name.contains([':', '/'])) => keywords(text),
        _ => bail!("write postgres://user@host/name or sqlite:FILE"),
    }
}

fn url(rest: &str) -> Result<Pairs> {
    let mut pairs = Pairs::new();
    let mut add = |name: &str, value: &str| {
        if !value.is_empty() {
            pairs.push((name.to_owned(), decode(value)?));
        }
        anyhow::Ok(())
    };
    // Without the two slashes, all of it is the database's name.
    let rest = rest.strip_prefix("//").map_or_else(|| format!("/{rest}"), str::to_owned);
    let (credentials, rest) = split_credentials(&rest);
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, name) = rest.split_once('/').unwrap_or((rest, ""));
    // What is left of `user:pass/word@host/name`. Connecting would put a part of the password in an error.
    let is_cut_password = name.split_once('@').is_some_and(|(_, after)| after.contains(['/', ':', '.']));
    ensure!(!is_cut_password, "not a valid Postgres URL: it has an @ after the host, so {ENCODE}");
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(host_and_port).collect::<Result<_>>()?;
    add("user", user)?;
    add("password", password)?;
    add("host", &hosts.join(","))?;
    add("port", &ports.join(","))?;
    add("dbname", name.trim_start_matches('/'))?;

    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').with_context(|| {
            format!("not a valid Postgres URL: write each parameter after the ? as name=value, and {ENCODE}")
        })?;
        // To libpq a `+` is itself. But most libraries encode the spaces of `-c name=value` so, and 0.1.0 read them so.
        let is_form = name.starts_with("options[")
            || name.starts_with("options%5")
            || (name == "options" && (value.contains("-c+") || value.contains("+-")));
        pairs.push((decode(name)?, decode(&if is_form { value.replace('+', " ") } else { value.to_owned() })?));
    }
    Ok(pairs)
}

/// libpq lets a password hold a raw `?`, and 0.1.0 let it hold a raw `@`. Both work here.
fn split_credentials(text: &str) -> (&str, &str) {
    let before_path = text.split('/').next().unwrap_or_default();
    let (before_query, query) = before_path.split_once('?').unwrap_or((before_path, ""));
    // As in `host?user=me@example.com`, where the `@` belongs to a parameter.
    let is_parameter = query.split_once('=').is_some_and(|(name, _)| super::names::is_known(name));
    let at = before_query.rfind('@').or_else(|| before_path.find('@').filter(|_| !is_parameter));
    at.map_or(("", text), |at| (&text[..at], &text[at + 1..]))
}

fn host_and_port(text: &str) -> Result<(&str, &str)> {
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    };
    ensure!(
        port.bytes().all(|byte| byte.is_ascii_digit()),
        "not a valid Postgres URL: its port is not a number. Write postgres://user:password@host:5432/name, put an \
         IPv6 address in [ ], and {ENCODE}"
    );
    Ok((host, port))
}

/// A `%` that starts no escape stands for itself.
fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|decoded| !decoded.contains('\0'));
    Ok(decoded.context("not a valid Postgres URL: an escape is %00 or is not UTF-8. Write a % itself as %25")?.into())
}

fn keywords(mut text: &str) -> Result<Pairs> {
    const FIX: &str = "write name=value pairs with spaces between them, and put a value with a space in 'quotes'";
    let mut pairs = Pairs::new();
    while !text.is_empty() {
        let pair = text.split_once('=').map(|(name, rest)| (name.trim(), rest.trim_start()));
        let (name, rest) = pair
            .filter(|(name, _)| !name.contains(char::is_whitespace))
            .with_context(|| format!("not a valid Postgres connection string: {FIX}"))?;
        let is_quoted = rest.starts_with('\'');
        let (mut value, mut characters) = (String::new(), rest[usize::from(is_quoted)..].chars());
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                Some(space) if space.is_ascii_whitespace() && !is_quoted => break,
                Some(other) => value.push(other),
                None if is_quoted => bail!("not a valid Postgres connection string: a quote is never closed"),
                None => break,
            }
        }
        pairs.push((name.to_owned(), value));
        text = characters.as_str().trim_start();
    }
    Ok(pairs)
}
