//! What a remote is told after each task, as the machine that runs the loop may not last.

use super::streak::Streak;
use crate::landing::Lander;
use crate::model::Result;
use crate::run::{self, Report, Runner};

pub(super) fn after(
    runner: &Runner,
    lander: Lander,
    report: &Report,
    streak: &Streak,
) -> Result<()> {
    if lander.target.upstream.is_none() {
        return Ok(());
    }
    let events = runner.events.of_run(&report.run, Some(&report.task));
    let guards = (runner.protected, &runner.workshop.secrets);
    lander.publish_work((&report.task, &report.outcome), guards, &events);
    if !streak.is_suspect() {
        run::deliver_notes(lander, runner.events)?;
    }
    lander.catch_up(runner.events)
}
