//! `doctor`.

use console::style;

use super::args::Settings;
use super::burn::with_signals;
use super::out::{self, cell};
use super::{Call, Exit};
use crate::model::{Event, Events, Level, Result, text};
use crate::service::burn::{self, Check, Health};

/// Lines up with the detail, past the columns of status and id.
const INDENT: &str = "\n                  ";

impl Call {
    pub(super) fn doctor(&self, settings: &Settings) -> Result<Exit> {
        let progress = Events::new(|record| {
            if let Event::Log { level: Level::Info, message } = record.event {
                out::progress(&cell(message));
            }
        });
        let checks = with_signals(progress, self.json, |it| {
            burn::doctor(&self.folder, &settings.flags(), it)
        })?;
        self.show(&checks, |checks| checks.iter().map(row).collect())?;
        Ok(checks.iter().find_map(|it| it.fault).map_or(Exit::Success, Exit::from))
    }
}

fn row(Check { id, status, detail, hints, .. }: &Check) -> String {
    let word = match status {
        Health::Ok => style("ok").green(),
        Health::Skipped => style("skipped").dim(),
        Health::Warning => style("warning").yellow(),
        Health::Failed => style("failed").red(),
    };
    let hints = hints.iter().map(|hint| format!("\nhint: {hint}"));
    let all: String = [detail.trim_end().to_owned()].into_iter().chain(hints).collect();
    format!("{word:<7}  {id:<7}  {}\n", text::printable(&all).replace('\n', INDENT))
}
