//! `doctor`.

use std::sync::{Arc, Mutex};

use console::{Term, style};

use super::args::Settings;
use super::burn::with_signals;
use super::fit::Width;
use super::progress::Progress;
use super::{Call, Exit};
use crate::model::threads::Lock;
use crate::model::{Event, Events, Level, Result, text};
use crate::service::burn::{self, Check, Health};

/// Lines up with the detail, past the columns of status and id.
const INDENT: &str = "\n                  ";

impl Call {
    pub(super) fn doctor(&self, settings: &Settings) -> Result<Exit> {
        let progress = Arc::new(Mutex::new(Progress::new(false)));
        let shown = progress.clone();
        // Warnings are left to the rows, and details are worth no line that stays.
        let events = Events::new(move |record| {
            let mut shown = shown.locked();
            let is_passing = record.event.is_detail() && matches!(*shown, Progress::Live(_));
            if is_passing || matches!(record.event, Event::Log { level: Level::Info, .. }) {
                shown.show(&record);
            }
        });
        let checks =
            with_signals(events, self.json, |it| burn::doctor(&self.folder, &settings.flags(), it));
        progress.locked().clear();
        let checks = checks?;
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
    let row = format!("{word:<7}  {id:<7}  {}", text::printable(&all).replace('\n', INDENT));
    Width::of(&Term::stdout()).wrap_all(&row, |_| INDENT.len() - 1)
}
