//! What commands print: lines, tables and JSON.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
};

use anyhow::{Context, Result};
use serde::Serialize;
use tabwriter::TabWriter;

use crate::support::text::printable;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t = Form::Table)]
    output: Form,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Form {
    #[value(alias = "text")]
    Table,
    Json,
}

impl Format {
    pub fn is_json(self) -> bool {
        self.output == Form::Json
    }
}

/// Prints a line. Unlike `println!`, it does not panic when the reader has gone, as `head` does.
pub fn line(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints a warning on standard error.
pub fn warn(text: impl Display) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(&text.to_string()));
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

/// Prints aligned columns. The cells may hold anybody's text.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = TabWriter::new(Vec::new()).padding(3);
    writeln!(table, "{}", headings.join("\t"))?;
    for row in rows {
        let cells: Vec<_> = row.iter().map(|cell| if cell.is_empty() { "-".into() } else { printable(cell) }).collect();
        writeln!(table, "{}", cells.join("\t"))?;
    }
    line(String::from_utf8_lossy(&table.into_inner()?).trim_end())
}
