//! The inventory's tables.

mod gaps;
mod scan;
mod sweep;
mod write;

pub(super) use self::gaps::admit;
pub use self::{
    scan::{Column, Detail, TokenQuery},
    write::Report,
};
use super::{Result, Store, sql::Arg};

const HOUR: i64 = 3600;

impl Store {
    /// How many rows one transaction writes or deletes. SQLite has one writer, and a revocation waits for it.
    pub fn inventory_batch(&self) -> usize {
        if self.connector.postgres().is_some() { 10_000 } else { 1000 }
    }

    /// How many tokens were issued in each hour that had any, from the hour of `since` on, oldest first.
    pub async fn tokens_by_hour(&self, since: i64, namespaces: Option<&[String]>) -> Result<Vec<(i64, i64)>> {
        let mut args = vec![hour_of(since).into()];
        let sql = format!(
            "SELECT hour, CAST(sum(tokens) AS BIGINT) FROM token_inventory_counts WHERE hour >= $1 AND {} \
             GROUP BY hour ORDER BY hour",
            within(namespaces, &mut args)
        );
        self.searches
            .run(async |session| {
                session.begin_reading().await?;
                session.run_built(&sql, &args).await?.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
            })
            .await
    }
}

fn hour_of(seconds: i64) -> i64 {
    seconds - seconds.rem_euclid(HOUR)
}

/// Adds an argument, and returns its placeholder.
fn bind<'a>(args: &mut Vec<Arg<'a>>, value: impl Into<Arg<'a>>) -> String {
    args.push(value.into());
    format!("${}", args.len())
}

/// The condition that a row is in one of these namespaces. `None` is all of them.
fn within<'a>(namespaces: Option<&'a [String]>, args: &mut Vec<Arg<'a>>) -> String {
    match namespaces {
        None => "TRUE".to_owned(),
        Some([]) => "FALSE".to_owned(),
        Some(namespaces) => {
            let list: Vec<_> = namespaces.iter().map(|namespace| bind(args, namespace.as_str())).collect();
            format!("namespace IN ({})", list.join(", "))
        }
    }
}
