//! The `.git` that an agent gets. The host writes it, and never reads it.

use std::path::Path;

use git2::Oid;

use super::Workspace;
use crate::git::history::quoted;
use crate::git::{History, files};
use crate::model::Result;

const CONFIG: &str = "\
[core]
\trepositoryformatversion = 0
[user]
\tname = cloche
\temail = cloche@localhost
[gc]
\tauto = 0
[maintenance]
\tauto = false
";

impl Workspace {
    /// Adds a repository at the commit `base` to a workspace that was just restored. Commands find
    /// `history`'s objects at `objects`.
    pub fn add_repository(&mut self, base: Oid, history: &History, objects: &Path) -> Result<()> {
        let shallow = history.include(&self.repo, base)?;
        let (git_dir, owner) = (self.place.root.join(".git"), self.place.owner);
        files::remove(&git_dir)?;
        files::create_folder(&git_dir, owner)?;
        for folder in ["info", "objects", "objects/info", "refs"] {
            files::create_folder(&git_dir.join(folder), owner)?;
        }
        let write =
            |name: &str, bytes: &[u8]| files::create(&git_dir.join(name), bytes, false, owner);
        write("HEAD", b"ref: refs/heads/cloche\n")?;
        write("packed-refs", format!("{base} refs/heads/cloche\n").as_bytes())?;
        write("config", CONFIG.as_bytes())?;
        write("info/exclude", &self.ignores.outside_commits(&self.place.kept))?;
        // Not every reader of this file knows git's quoting, so it is used only where it must be.
        let plain = objects.to_str().filter(|path| !path.contains('\n')).map(str::to_owned);
        write(
            "objects/info/alternates",
            format!("{}\n", plain.unwrap_or_else(|| quoted(objects))).as_bytes(),
        )?;
        if !shallow.is_empty() {
            write("shallow", &shallow)?;
        }
        self.cache.write_to(&git_dir.join("index"))?;
        files::give(&git_dir.join("index"), owner)
    }
}
