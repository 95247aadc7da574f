//! `sslcrl`. As in libpq, once there is any list, each CA in the server's chain must have a current one.
//!
//! webpki is not asked, because it refuses the version 1 lists that a plain `openssl ca -gencrl` writes.

use rustls::pki_types::{CertificateRevocationListDer, UnixTime};
use x509_parser::{certificate::X509Certificate, revocation_list::CertificateRevocationList};

use crate::infra::net::tls::Refusal;

/// `sent` is the server's verified chain, its own certificate first. `issuers` are the trusted CAs that it names.
pub fn check(
    lists: &[CertificateRevocationListDer<'_>],
    sent: &[X509Certificate<'_>],
    issuers: &[X509Certificate<'_>],
    now: UnixTime,
) -> Result<(), Refusal> {
    let lists: Result<Vec<_>, _> =
        lists.iter().map(|list| x509_parser::parse_x509_crl(list).map(|(_, list)| list)).collect();
    let lists =
        lists.map_err(|_| Refusal::Other("cannot be checked, since a list in sslcrl is damaged: copy it again"))?;
    let is_about = |list: &CertificateRevocationList<'_>, each: &X509Certificate<'_>| list.issuer() == each.issuer();
    for each in sent.iter().chain(issuers) {
        let mut entries =
            lists.iter().filter(|list| is_about(list, each)).flat_map(|list| list.iter_revoked_certificates());
        if entries.any(|entry| *entry.serial() == each.serial) {
            return Err(Refusal::Other("or a CA above it is revoked by a list in sslcrl: reissue it"));
        }
    }
    let is_good = |list: &CertificateRevocationList<'_>| {
        let is_current = list.next_update().is_none_or(|next| next.timestamp() >= now.as_secs() as i64);
        is_current && issuers.iter().chain(sent).any(|ca| list.verify_signature(ca.public_key()).is_ok())
    };
    let is_covered = |each: &X509Certificate<'_>| lists.iter().any(|list| is_about(list, each) && is_good(list));
    if sent.iter().all(is_covered) {
        return Ok(());
    }
    Err(Refusal::Other(
        "cannot be checked, since sslcrl has no current list from its CA or from one above: renew the lists",
    ))
}
