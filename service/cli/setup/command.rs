//! `brevet setup`.

use anyhow::Result;

use super::{Options, Plan, shell};
use crate::{cli::output, domain::text::printable};

pub type Args = Box<Options>;

pub async fn run(options: Args) -> Result<()> {
    let plan = super::plan(&options)?;
    plan.write(options.force)?;
    show(&plan)
}

/// Prints what has been written, and what is left to do.
pub fn show(plan: &Plan) -> Result<()> {
    for line in describe(plan) {
        output::line(printable(&line))?;
    }
    plan.warnings.iter().for_each(output::warn);
    Ok(())
}

fn describe(plan: &Plan) -> Vec<String> {
    let mut lines = vec![format!("Wrote to {}:", shell(&plan.folder))];
    let width = plan.files.iter().map(|file| file.name.len()).max().unwrap_or_default();
    for file in &plan.files {
        lines.push(format!(
            "  {:width$}   {}{}",
            file.name,
            file.purpose,
            if file.is_secret { " (secret)" } else { "" }
        ));
    }
    let heading = "Next, in this order. Put your own kubectl contexts, and your own values for words in CAPITALS.";
    if !plan.steps.is_empty() {
        lines.extend([String::new(), heading.to_owned()]);
    }
    for (number, step) in (1..).zip(&plan.steps) {
        lines.extend([String::new(), format!("{number}. {}", step.text)]);
        lines.extend(step.commands.iter().map(|command| format!("     {command}")));
    }
    lines
}
