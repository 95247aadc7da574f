//! Which proxy leads to an apiserver, by Go's rules.

use std::{env, net::IpAddr};

use anyhow::{Context, Result};
use http::Uri;
use ipnet::IpNet;
use url::Url;

use crate::infra::net::outbound::is_loopback;

/// A kubeconfig's `proxy-url` always applies. The variables do not apply to loopback, nor to what `NO_PROXY` lists.
pub fn for_server(server: &Url, proxy_url: Option<&str>) -> Result<Option<Uri>> {
    if let Some(text) = proxy_url {
        return parse("proxy-url", text).map(Some);
    }
    let name = if server.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let is_direct = is_loopback(server) || variable("NO_PROXY").is_some_and(|list| is_listed(server, &list));
    variable(name).filter(|_| !is_direct).map(|text| parse(name, &text)).transpose()
}

fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()].into_iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}

/// The error leaves the value out, since it may hold a password.
fn parse(name: &str, text: &str) -> Result<Uri> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    let url = url.ok().filter(|url| url.has_host() && matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h"));
    let uri = url.and_then(|mut url| {
        if url.port_or_known_default().is_none() {
            url.set_port(Some(1080)).ok()?;
        }
        url.as_str().parse().ok()
    });
    uri.with_context(|| format!("{name} is not a URL like http://proxy:3128, https://proxy or socks5://proxy:1080"))
}

fn is_listed(server: &Url, list: &str) -> bool {
    let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let address = host.parse::<IpAddr>().ok();
    list.to_lowercase().split(',').map(str::trim).any(|entry| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        let with_port = entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err() && !entry.ends_with(']'));
        let (name, port) = with_port.map_or((entry, None), |(name, port)| (name, Some(port)));
        let domain = name.strip_prefix('*').unwrap_or(name);
        let is_host = match address {
            Some(address) => name.trim_matches(['[', ']']).parse() == Ok(address),
            // A leading dot stands for the subdomains alone.
            None if domain.starts_with('.') => host.ends_with(domain),
            None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        };
        entry == "*" || (is_host && port.is_none_or(|port| port.parse().ok() == server.port_or_known_default()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_lists_names_addresses_networks_and_ports() {
        for (server, listed, not_listed) in [
            ("https://a.example.com", "a.example.com EXAMPLE.com .example.com *.example.com x,,* com:443", "ample.com"),
            (
                "https://example.com:6443",
                "example.com:6443 x,example.com,",
                ".example.com example.com:443 , 10.0.0.0/8",
            ),
            ("https://10.1.2.3:6443", "10.1.2.3 10.0.0.0/8 10.1.2.3:6443", "2.3 10.1.2.3:1 10.2.0.0/16"),
            ("https://[fd00::1]:6443", "fd00::1 [fd00::1] [fd00:0::1]:6443 fd00::/8", "fd00::2 [fd00::1]:1"),
        ] {
            let server = Url::parse(server).unwrap();
            listed.split(' ').for_each(|list| assert!(is_listed(&server, list), "{server} in {list}"));
            not_listed.split(' ').for_each(|list| assert!(!is_listed(&server, list), "{server} in {list}"));
        }
    }
}
