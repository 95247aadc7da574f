//! A plan that can be shown before it is run.
//!
//! A step keeps no state but what it leaves in the clusters, and finds its work done if it runs again. So a plan that
//! was interrupted anywhere is finished by making it anew and running all of it.

use std::fmt::Display;

use anyhow::{Context, Result, anyhow};
use futures_util::{FutureExt, future::LocalBoxFuture};

use crate::{cli::output, domain::text::printable, infra::signals};

#[derive(Default)]
pub struct Steps<'a>(Vec<Step<'a>>);

pub struct Step<'a> {
    title: String,
    details: Vec<String>,
    work: LocalBoxFuture<'a, Result<()>>,
}

impl<'a> Steps<'a> {
    /// `work` does not start before [`Self::run`].
    pub fn add(&mut self, title: impl Into<String>, work: impl Future<Output = Result<()>> + 'a) -> &mut Step<'a> {
        self.0.push_mut(Step { title: title.into(), details: Vec::new(), work: work.boxed_local() })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn show(&self) -> Result<()> {
        for (number, step) in (1..).zip(&self.0) {
            output::line(printable(&format!("{number}. {}", step.title)))?;
            step.details.iter().try_for_each(|detail| output::line(format_args!("     {}", printable(detail))))?;
        }
        Ok(())
    }

    pub async fn run(self) -> Result<()> {
        let (count, stop) = (self.0.len(), signals::shutdown()?);
        for (number, step) in (1..).zip(self.0) {
            output::line(printable(&format!("[{number}/{count}] {}", step.title)))?;
            let outcome = stop.run_until_cancelled(step.work).await.unwrap_or_else(|| Err(anyhow!("interrupted")));
            outcome.with_context(|| format!("stopped at step {number}, and the same command goes on from there"))?;
        }
        Ok(())
    }
}

impl Step<'_> {
    /// Adds lines that the plan shows under the title, such as the objects that the step touches.
    pub fn listing(&mut self, details: impl IntoIterator<Item = impl Display>) {
        self.details.extend(details.into_iter().map(|detail| detail.to_string()));
    }
}
