//! Which paths a snapshot would look at, for files that are not on this disk yet.

use std::sync::Arc;

use git2::Oid;

use super::ignores::Ignores;
use super::{Workspace, is_forbidden};
use crate::git::Repo;
use crate::git::tree::ancestors;
use crate::model::Result;

pub(crate) struct Relevance {
    repo: Arc<Repo>,
    tree: Oid,
    kept: Vec<Vec<u8>>,
    ignores: Ignores,
}

impl Workspace {
    /// It holds until the next snapshot or restore.
    pub(crate) fn relevance(&self) -> Relevance {
        let (repo, kept) = (self.repo.clone(), self.place.kept.clone());
        Relevance { repo, tree: self.tree, kept, ignores: self.ignores.clone() }
    }
}

impl Relevance {
    pub(crate) fn forget_rules(&mut self) {
        self.ignores.start_scan();
    }

    /// `read` gives the text of the `.gitignore` at a path.
    pub(crate) fn has(
        &mut self,
        path: &[u8],
        is_folder: bool,
        read: &dyn Fn(&[u8]) -> Vec<u8>,
    ) -> Result<bool> {
        if path.split(|&byte| byte == b'/').any(is_forbidden) {
            return Ok(false);
        }
        let mut places = ancestors(path).map(|above| (above, true)).chain([(path, is_folder)]);
        let is_left_out = places.any(|(place, is_folder)| {
            self.kept.iter().any(|it| it == place) || self.ignores.covers_by(place, is_folder, read)
        });
        Ok(!is_left_out || self.repo.entry(self.tree, path)?.is_some())
    }
}
