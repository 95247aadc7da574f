//! The framing of Postgres's messages. Nothing is read ahead, so the stream can change hands between two of them.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::failure::{Failure, Kind};
use crate::domain::text::printable;

/// No message of a login comes near this.
const LARGEST: u32 = 64 << 10;

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub struct Wire(pub Box<dyn Io>);

impl Wire {
    /// The first message of a connection has no tag.
    pub async fn send(&mut self, tag: &[u8], body: &[u8]) -> Result<(), Failure> {
        self.0.write_all(&[tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat()).await?;
        Ok(self.0.flush().await?)
    }

    /// The tag and the body of the next message. An error from the server is a failure.
    pub async fn receive(&mut self) -> Result<(u8, Vec<u8>), Failure> {
        let (tag, length) = (self.0.read_u8().await?, self.0.read_u32().await?);
        if !(4..=LARGEST).contains(&length) {
            return Err(not_postgres());
        }
        let mut body = vec![0; length as usize - 4];
        self.0.read_exact(&mut body).await?;
        if tag == b'E' { Err(refusal(&body)) } else { Ok((tag, body)) }
    }

    /// Reads until the server waits for a query, and returns the last row that came.
    pub async fn until_ready(&mut self) -> Result<Vec<u8>, Failure> {
        let mut row = Vec::new();
        loop {
            match self.receive().await? {
                (b'Z', _) => return Ok(row),
                (b'D', body) => row = body,
                _ => {}
            }
        }
    }

    /// Whether an SQL condition holds.
    pub async fn holds(&mut self, condition: &str) -> Result<bool, Failure> {
        self.send(b"Q", format!("SELECT {condition}\0").as_bytes()).await?;
        Ok(self.until_ready().await?.ends_with(b"t"))
    }
}

pub fn not_postgres() -> Failure {
    Kind::Unreachable.because("what answers there is not Postgres: check the port")
}

fn refusal(body: &[u8]) -> Failure {
    let field = |name: u8| body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[name]));
    let message = String::from_utf8_lossy(field(b'M').unwrap_or_default());
    let kind = match field(b'C').unwrap_or_default() {
        b"57P03" => Kind::Starting,
        b"53300" => Kind::TooManyConnections,
        b"28000" => Kind::NotAdmitted,
        // PgBouncer gives every refusal the same code.
        _ if message.contains("no more connections allowed") => Kind::TooManyConnections,
        _ if message.contains("SSL required") => Kind::NotAdmitted,
        _ => Kind::Refused,
    };
    kind.because(printable(&message[..message.floor_char_boundary(500)]))
}
