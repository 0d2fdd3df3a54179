//! A run's events and its steps' output, in order, replayed and then followed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Project, runs};
use crate::git::files::At;
use crate::model::{Error, Event, Record, Result, RunState};

const POLL: Duration = Duration::from_millis(100);

pub enum Entry<'a> {
    Event(&'a Record),
    /// What commands printed, after the event that goes with it.
    Output(&'a Record, &'a str),
}

/// Gives each entry to `show`, until that breaks off or the run has no more.
pub fn read(
    project: &Project,
    name: &str,
    follow: bool,
    mut show: impl FnMut(Entry) -> ControlFlow<()>,
) -> Result<()> {
    let (store, run) = runs::find(project, name)?;
    if let Some(damage) = &run.damage {
        return Err(Error::unusable(format!("the record of run {} is damaged: {damage}", run.id))
            .hint(format!("its logs are in {}", store.folder_of(&run.id).display())));
    }
    let mut files = Files { folder: store.folder_of(&run.id), offsets: BTreeMap::new() };
    // The event whose files are being shown, and what their names start with.
    let (mut cursor, mut number, mut source) = (0, 0, None::<(Record, String)>);
    loop {
        let is_running = store.run(&run.id)?.is_some_and(|it| it.state == RunState::Running);
        let is_live = follow && is_running && runs::is_live(project, &store, &run.id);
        if follow && !is_live && run.state == RunState::Running {
            // Its last events are stored just after its state is.
            std::thread::sleep(POLL);
        }
        let events = store.events(&run.id, cursor)?;
        for event in events.into_iter().map(Some).chain([None]) {
            if let Some((record, prefix)) = &source {
                let output = files.news(prefix, event.is_some() || !is_live)?;
                if !output.is_empty() && show(Entry::Output(record, &output)).is_break() {
                    return Ok(());
                }
            }
            let Some((id, record)) = event else { break };
            cursor = id;
            if show(Entry::Event(&record)).is_break() {
                return Ok(());
            }
            match record.event {
                Event::StepStarted { step_number, .. } => {
                    number = step_number;
                    source = Some((record, format!("{number:02}-")));
                }
                Event::LandingQueued { .. } => source = Some((record, format!("{number:02}."))),
                _ => {}
            }
        }
        if !is_live {
            return Ok(());
        }
        std::thread::sleep(POLL);
    }
}

struct Files {
    folder: PathBuf,
    /// How much of each has been shown.
    offsets: BTreeMap<PathBuf, u64>,
}

impl Files {
    /// What has been added to the logs with this prefix. An unfinished line waits unless `is_all`.
    fn news(&mut self, prefix: &str, is_all: bool) -> Result<String> {
        let names = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut names: Vec<_> = names.filter_map(|it| it.file_name().into_string().ok()).collect();
        names.retain(|name| name.starts_with(prefix) && name.ends_with(".log"));
        names.sort();
        let mut news = Vec::new();
        for path in names.iter().map(|name| self.folder.join(name)) {
            let offset = self.offsets.entry(path.clone()).or_default();
            let mut bytes = read_from(&path, *offset).at("read", &path)?;
            if !is_all {
                bytes.truncate(memchr::memrchr(b'\n', &bytes).map_or(0, |at| at + 1));
            }
            *offset += bytes.len() as u64;
            news.extend(bytes);
        }
        Ok(String::from_utf8_lossy(&news).into_owned())
    }
}

fn read_from(path: &Path, offset: u64) -> std::io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
