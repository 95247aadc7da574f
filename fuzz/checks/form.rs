//! The body of `/token`, `/revoke` and `/introspect`, compared with the `form_urlencoded` crate's reading of it.

use std::collections::BTreeSet;

use super::{assert_safe_to_show, with_token};
use crate::server::http::oauth::Form;

pub fn check(input: &[u8]) -> bool {
    let body = with_token(input);
    let expected: Vec<_> = form_urlencoded::parse(body.trim_ascii()).collect();
    let names: BTreeSet<_> = expected.iter().map(|(name, _)| name).collect();
    let is_valid = str::from_utf8(&body).is_ok() && names.len() == expected.len() && expected.len() <= 32;

    let form = match Form::from_body(&body) {
        Ok(form) => form,
        Err(error) => {
            let description = error.error_description;
            assert!(!is_valid, "{description}");
            // RFC 6749, section 5.2.
            assert!(description.bytes().all(|byte| matches!(byte, 0x20..=0x21 | 0x23..=0x5b | 0x5d..=0x7e)));
            assert_safe_to_show(description);
            return false;
        }
    };
    assert!(is_valid);

    let encoded = form_urlencoded::Serializer::new(String::new()).extend_pairs(&expected).finish();
    let again = Form::from_body(encoded.as_bytes()).ok().expect("the same form, encoded anew, is refused");
    for (name, value) in &expected {
        let value = Some(&**value).filter(|value| !value.is_empty());
        assert_eq!((form.get(name), again.get(name)), (value, value), "{name:?}");
    }
    assert!(form.get("token").is_none() || names.iter().any(|name| *name == "token"));
    true
}
