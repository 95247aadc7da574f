//! Reading rows, newest first, with a bound on the work of each statement.
//!
//! A condition that no index serves could make one statement read the whole table. So a scan goes in stretches: it
//! first finds, from the indexed conditions alone, where a stretch of so many rows ends, and then reads only that far.

use super::{bind, within};
use crate::{
    domain::{inventory::TokenRecord, tokens::id},
    server::store::{
        Result, Store,
        sql::{Arg, Row},
    },
};

/// Rows lie in the order of their ids, so a stretch of all rows is far cheaper to read than one of a subject's.
const STRETCH_OF_ALL: usize = 100_000;
const STRETCH_OF_SOME: usize = 10_000;

const NAMES: &str = "id, kid, trust, subject, username, namespace, secret, cluster, rule, stamp, issued_at, expires_at";
const REST: &str = "group_names, groups_left_out, claims, address, fingerprint";

#[derive(Clone, Default)]
pub struct TokenQuery<'a> {
    /// `None` is every namespace.
    pub namespaces: Option<&'a [String]>,
    pub equal: Vec<(Column, String)>,
    /// The first second of issue, and the one after the last.
    pub from: i64,
    pub until: Option<i64>,
    pub expires_after: Option<i64>,
    pub expired_by: Option<i64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    Id,
    Subject,
    Username,
    Namespace,
    Cluster,
    Key,
    Trust,
    Secret,
    Rule,
    Fingerprint,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Enough to tell whether the token works, and whose it is.
    Names,
    All,
}

pub struct Scan<'a> {
    store: &'a Store,
    query: &'a TokenQuery<'a>,
    detail: Detail,
    /// Every row from this id up has been read. It is the id of a row that meets the indexed conditions, so it never
    /// tells a tenant of another's token.
    before: Option<String>,
    /// Once it is known, the last id of this stretch, or `None` if this is the last stretch.
    end: Option<Option<String>>,
    stretches_read: usize,
    is_done: bool,
}

impl Store {
    /// Reads nothing yet. `before` is a cursor of an earlier scan.
    pub fn scan<'a>(&'a self, query: &'a TokenQuery<'a>, before: Option<String>, detail: Detail) -> Scan<'a> {
        Scan { store: self, query, detail, before, end: None, stretches_read: 0, is_done: false }
    }
}

impl Scan<'_> {
    /// Up to `limit` more rows. Fewer, or none, does not mean that the scan is done.
    pub async fn read(&mut self, limit: usize) -> Result<Vec<TokenRecord>> {
        let end = match self.end.take() {
            Some(end) => end,
            None => self.find_end().await?,
        };
        let limit = limit.min(if self.detail == Detail::All { 500 } else { 5000 });
        let tokens = self.fetch(end.as_deref(), limit).await?;
        match tokens.last() {
            Some(last) if tokens.len() == limit => (self.before, self.end) = (Some(last.id.clone()), Some(end)),
            _ => (self.is_done, self.before, self.stretches_read) = (end.is_none(), end, self.stretches_read + 1),
        }
        Ok(tokens)
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    pub fn stretches_read(&self) -> usize {
        self.stretches_read
    }

    /// Where another scan could go on, unless this one is done.
    pub fn cursor(self) -> Option<String> {
        self.before
    }

    async fn find_end(&self) -> Result<Option<String>> {
        let (range, mut args) = (self.range(None), Vec::new());
        let is_of_all =
            self.query.namespaces.is_none() && !self.query.equal.iter().any(|(column, _)| column.is_indexed());
        let length = if is_of_all { STRETCH_OF_ALL } else { STRETCH_OF_SOME };
        let conditions = self.conditions(&range, Column::is_indexed, &mut args);
        let sql = format!("SELECT id FROM token_inventory WHERE {conditions} ORDER BY id DESC LIMIT 1 OFFSET {length}");
        self.rows(&sql, &args).await?.first().map(|row| row.get(0)).transpose()
    }

    async fn fetch(&self, end: Option<&str>, limit: usize) -> Result<Vec<TokenRecord>> {
        let (range, mut args) = (self.range(end), Vec::new());
        let mut conditions = self.conditions(&range, |_| true, &mut args);
        for (test, time) in [(">", self.query.expires_after), ("<=", self.query.expired_by)] {
            conditions.extend(time.map(|time| format!(" AND expires_at {test} {}", bind(&mut args, time))));
        }
        let columns = if self.detail == Detail::All { format!("{NAMES}, {REST}") } else { NAMES.to_owned() };
        let sql = format!("SELECT {columns} FROM token_inventory WHERE {conditions} ORDER BY id DESC LIMIT {limit}");
        self.rows(&sql, &args).await?.iter().map(|row| token(row, self.detail)).collect()
    }

    /// The lowest id that is left to read, and the one above the highest.
    fn range(&self, end: Option<&str>) -> [String; 2] {
        let until = id::first_at(self.query.until.unwrap_or(i64::MAX));
        let before = self.before.clone().filter(|before| *before < until).unwrap_or(until);
        [end.map_or_else(|| id::first_at(self.query.from), str::to_owned), before]
    }

    fn conditions<'s>(&'s self, range: &'s [String; 2], uses: fn(Column) -> bool, args: &mut Vec<Arg<'s>>) -> String {
        let mut conditions = vec![within(self.query.namespaces, args)];
        let equal = self.query.equal.iter().filter(|(column, _)| uses(*column));
        let tests = equal.map(|(column, value)| (column.name(), "=", value));
        for (column, test, value) in tests.chain([("id", ">=", &range[0]), ("id", "<", &range[1])]) {
            conditions.push(format!("{column} {test} {}", bind(args, value.as_str())));
        }
        conditions.join(" AND ")
    }

    async fn rows(&self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        self.store
            .searches
            .run(async |session| {
                session.begin_reading().await?;
                session.run_built(sql, args).await
            })
            .await
    }
}

impl Column {
    fn name(self) -> &'static str {
        match self {
            Self::Id => "id",
            Self::Subject => "subject",
            Self::Username => "username",
            Self::Namespace => "namespace",
            Self::Cluster => "cluster",
            Self::Key => "kid",
            Self::Trust => "trust",
            Self::Secret => "secret",
            Self::Rule => "rule",
            Self::Fingerprint => "fingerprint",
        }
    }

    fn is_indexed(self) -> bool {
        matches!(self, Self::Id | Self::Subject | Self::Username | Self::Namespace | Self::Cluster)
    }
}

fn token(row: &Row, detail: Detail) -> Result<TokenRecord> {
    let mut token = TokenRecord {
        id: row.get(0)?,
        key: row.get(1)?,
        trust: row.get(2)?,
        subject: row.get(3)?,
        username: row.get(4)?,
        namespace: row.get(5)?,
        secret: row.get(6)?,
        cluster: row.get(7)?,
        rule: row.get(8)?,
        position: row.get(9)?,
        issued_at: row.get(10)?,
        expires_at: row.get(11)?,
        ..TokenRecord::default()
    };
    if detail == Detail::All {
        (token.groups, token.groups_left_out, token.claims) = (row.get(12)?, row.get(13)?, row.get(14)?);
        (token.address, token.fingerprint) = (row.get(15)?, row.get(16)?);
    }
    Ok(token)
}
