//! Where the events of a watch end, so that it can be closed between two of them. Nothing is held back or decoded.

use http::{
    Response, StatusCode, Uri,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};

#[derive(Clone, Copy)]
pub enum Events {
    /// JSON: one event a line.
    Lines { inside: bool },
    /// Protobuf: each event follows a four-byte length. `seen` is how many of those four have passed. Once all have,
    /// `left` is how many bytes of the event are still to come.
    Prefixed { seen: u8, left: u32 },
}

/// Whether a request asks for a watch, in either of the API's two ways.
pub fn is_watch(uri: &Uri) -> bool {
    let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let by_query =
        query.find(|(key, _)| key == "watch").is_some_and(|(_, v)| v != "0" && !v.eq_ignore_ascii_case("false"));
    let path: Vec<_> = uri.path().split('/').take(5).collect();
    by_query || matches!(path[..], ["", "api", _, "watch", ..] | ["", "apis", _, _, "watch"])
}

impl Events {
    /// The framing of the answer to a watch, if it is one that is known here.
    pub fn of<B>(response: &Response<B>) -> Option<Self> {
        if response.status() != StatusCode::OK || response.headers().contains_key(CONTENT_ENCODING) {
            return None;
        }
        match response.headers().get(CONTENT_TYPE)?.to_str().ok()?.split(';').next()? {
            "application/json" => Some(Self::Lines { inside: false }),
            "application/vnd.kubernetes.protobuf" => Some(Self::Prefixed { seen: 0, left: 0 }),
            _ => None,
        }
    }

    pub fn is_between(&self) -> bool {
        matches!(self, Self::Lines { inside: false } | Self::Prefixed { seen: 0, .. })
    }

    /// Takes note of bytes that go to the caller.
    pub fn pass(&mut self, mut bytes: &[u8]) {
        if let (Self::Lines { inside }, Some(last)) = (&mut *self, bytes.last()) {
            *inside = *last != b'\n';
            return;
        }
        while !bytes.is_empty() {
            bytes = &bytes[self.finish_one(bytes)..];
        }
    }

    /// Like [`Self::pass`], but stops at the end of an event. Says how many bytes it took.
    pub fn finish_one(&mut self, bytes: &[u8]) -> usize {
        match self {
            Self::Lines { inside } => {
                let end = bytes.iter().position(|byte| *byte == b'\n');
                *inside = end.is_none() && (*inside || !bytes.is_empty());
                end.map_or(bytes.len(), |end| end + 1)
            }
            Self::Prefixed { seen, left } => {
                let prefix = usize::from(4 - *seen).min(bytes.len());
                for byte in &bytes[..prefix] {
                    (*seen, *left) = (*seen + 1, *left << 8 | u32::from(*byte));
                }
                let content = (bytes.len() - prefix).min(*left as usize);
                *left -= content as u32;
                if *seen == 4 && *left == 0 {
                    *seen = 0;
                }
                prefix + content
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wherever_a_watch_is_interrupted_it_runs_to_the_end_of_that_event_and_no_further() {
        let prefixed = [&b"\0\0\0\x02\n\n"[..], b"\0\0\0\0", b"\0\0\x01\0", &[7; 256]].concat();
        let cases: [(Events, &[u8], &[usize]); 2] = [
            (Events::Lines { inside: false }, b"{\"a\":1}\n{}\n", &[0, 8, 11]),
            (Events::Prefixed { seen: 0, left: 0 }, &prefixed, &[0, 6, 10, 270]),
        ];
        for (start, stream, ends) in cases {
            for (sent, size) in (0..=stream.len()).flat_map(|sent| [(sent, 1), (sent, 3), (sent, 999)]) {
                let (mut events, mut at) = (start, sent);
                stream[..sent].chunks(size).for_each(|chunk| events.pass(chunk));
                while !events.is_between() {
                    at += events.finish_one(&stream[at..stream.len().min(at + size)]);
                }
                assert_eq!(Some(&at), ends.iter().find(|end| **end >= sent), "{sent} by {size}");
            }
        }
    }

    #[test]
    fn a_watch_is_told_from_other_requests() {
        let watches = |uri: &str| is_watch(&uri.parse().unwrap());
        assert!(
            ["/api/v1/pods?a=b&watch=1", "/api/v1/watch/pods", "/apis/apps/v1/watch/jobs"].into_iter().all(watches)
        );
        assert!(!["/api/v1/pods?watch=False", "/api/v1/namespaces/watch", "/?follow=true"].into_iter().any(watches));
    }
}
