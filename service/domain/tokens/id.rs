//! A token's id: 32 hex digits, of which the first 14 are the time of issue in microseconds and the rest are random.
//!
//! Ids therefore sort by age, and the inventory needs no second index for its order, its periods or its sweep. An id
//! is a name and no secret. Those of 0.1.0 are random throughout.

use serde_json::Value;

use super::extra::{CREDENTIAL_ID, IMPERSONATOR_CREDENTIAL_ID};

const TIME_DIGITS: usize = 14;

pub fn new(micros: i64, random: [u8; 9]) -> String {
    format!("{:0TIME_DIGITS$x}{}", micros.max(0), hex::encode(random))
}

/// Sorts after the id of every token from before this second, and before all others.
pub fn first_at(seconds: i64) -> String {
    format!("{:0TIME_DIGITS$x}", seconds.saturating_mul(1_000_000).clamp(0, (1 << 56) - 1))
}

/// The second that an id starts with. For an id of 0.1.0 that is an arbitrary one.
pub fn issued_at(id: &str) -> Option<i64> {
    Some(i64::from_str_radix(id.get(..TIME_DIGITS).filter(|_| is_well_formed(id))?, 16).ok()? / 1_000_000)
}

pub fn is_well_formed(id: &str) -> bool {
    id.len() == 32 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The id in what people paste: the id itself, `JTI=…`, or a whole line of an apiserver's audit log. Text that holds
/// none comes back as it is.
///
/// A thief writes parts of an audit line, such as the user agent, and must not steer an operator to another token.
pub fn pasted(text: &str) -> Result<String, String> {
    let text = text.trim();
    // A log collector may have put a time or a pod's name before the line.
    let line = text.find('{').and_then(|start| serde_json::from_str::<Value>(&text[start..]).ok());
    if let Some(event) = line.filter(|line| line["user"].is_object()) {
        return Ok(of_audit_event(&event).unwrap_or(text).to_owned());
    }
    let ids = text.split("JTI=").skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric()).next());
    let mut ids = ids.filter(|id| is_well_formed(id));
    match ids.next() {
        Some(first) if ids.any(|other| other != first) => Err(format!(
            "that names several tokens, and a caller can plant one: give only the JTI=… of the extra {CREDENTIAL_ID}"
        )),
        Some(id) => Ok(id.to_owned()),
        None => Ok(text.strip_prefix("JTI=").unwrap_or(text).to_owned()),
    }
}

/// The real caller comes first, since whoever may impersonate chooses the impersonated user's extras. Behind the gate,
/// `user` is the gate, whose own credential is not Brevet's.
fn of_audit_event(event: &Value) -> Option<&str> {
    let places = [
        ("user", CREDENTIAL_ID),
        ("impersonatedUser", IMPERSONATOR_CREDENTIAL_ID),
        ("impersonatedUser", CREDENTIAL_ID),
    ];
    let mut ids =
        places.into_iter().filter_map(|(user, key)| event[user]["extra"][key][0].as_str()?.strip_prefix("JTI="));
    ids.find(|id| is_well_formed(id))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ids_sort_by_their_time_whatever_their_random_part() {
        let (last, first) = (new(1_799_999_999_999_999, [0xff; 9]), new(1_800_000_000_000_000, [0; 9]));
        assert!(is_well_formed(&first) && last < first_at(1_800_000_000) && first_at(1_800_000_000) < first);
        assert_eq!([&last, &first].map(|id| issued_at(id)), [Some(1_799_999_999), Some(1_800_000_000)]);
        assert!(first_at(i64::MIN) < last && first < first_at(i64::MAX));
    }

    #[test]
    fn an_id_is_found_in_whatever_is_pasted_and_a_planted_one_never() {
        let [id, decoy] = [7, 8].map(|random| new(1_800_000_000_000_000, [random; 9]));
        let user = |id: &str| json!({"extra": {CREDENTIAL_ID: [format!("JTI={id}")]}});
        let gate = user("5b8c1c2e-7b0a-4a52-9d55-0f3c1a3f6f10");
        let mut impersonated = user(&decoy);
        impersonated["extra"][IMPERSONATOR_CREDENTIAL_ID] = json!([format!("JTI={id}")]);
        let line = |user: &Value, impersonated: &Value| {
            format!(
                "12:00 {}",
                json!({"user": user, "impersonatedUser": impersonated, "userAgent": format!("JTI={decoy}")})
            )
        };
        let lines = [line(&gate, &user(&id)), line(&user(&id), &user(&decoy)), line(&gate, &impersonated)];
        for text in [id.clone(), format!(" JTI={id}\n"), format!("[\"JTI={id}\"], JTI={id}")].iter().chain(&lines) {
            assert_eq!(pasted(text).as_ref(), Ok(&id), "{text}");
        }
        assert_eq!(pasted("JTI=short").as_deref(), Ok("short"));
        assert!(!is_well_formed(&pasted(&line(&gate, &Value::Null)).unwrap()));
        assert!(pasted(&lines[0][..lines[0].len() - 1]).unwrap_err().contains("several tokens"));
    }
}
