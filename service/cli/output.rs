//! What commands print: lines, tables and JSON.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
};

use anyhow::{Context, Result};
use serde::Serialize;
use tabwriter::TabWriter;

use crate::domain::text::{printable, printable_json};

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

/// For a command whose answer is a table.
#[derive(Clone, Copy, clap::Args)]
pub struct ListFormat {
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t = ListForm::Table)]
    output: ListForm,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ListForm {
    #[value(alias = "text")]
    Table,
    Json,
    Csv,
}

impl ListFormat {
    pub const TABLE: Self = Self { output: ListForm::Table };

    pub fn is_json(self) -> bool {
        self.output == ListForm::Json
    }

    pub fn is_csv(self) -> bool {
        self.output == ListForm::Csv
    }

    /// Prints aligned columns, or CSV.
    pub fn rows<const N: usize>(self, headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
        if !self.is_csv() {
            return table(headings, rows);
        }
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(headings)?;
        rows.into_iter().try_for_each(|row| csv.write_record(row.iter().map(|cell| inert(cell))))?;
        line(String::from_utf8_lossy(&csv.into_inner()?).trim_end_matches('\n'))
    }
}

/// A cell that no spreadsheet runs as a formula. One that is set to split at `;` would start a cell there too.
fn inert(cell: &str) -> String {
    let guard = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula { format!("'{part}") } else { part.to_owned() }
    };
    printable(cell).split(';').map(guard).collect::<Vec<_>>().join(";")
}

/// Asks on the terminal. Anything but yes is no.
pub fn confirm(question: impl Display) -> Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Prints names and values in two columns, and leaves out those with no value.
pub fn fields(fields: impl IntoIterator<Item = (impl Display, String)>) -> Result<()> {
    let mut table = TabWriter::new(Vec::new()).padding(3);
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
        writeln!(table, "{}\t{}", printable(&name.to_string()), printable(&value))?;
    }
    line(String::from_utf8_lossy(&table.into_inner()?).trim_end())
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

/// Prints JSON. Its strings may hold anybody's text.
pub fn json(value: &impl Serialize) -> Result<()> {
    line(printable_json(&serde_json::to_string_pretty(value)?))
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
