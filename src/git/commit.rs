//! Making commits as the user, and making them last.

use std::collections::BTreeSet;
use std::path::PathBuf;

use git2::{Oid, Repository, Signature};

use super::tree::differing;
use super::{Entry, Repo, command, files};
use crate::model::Result;

const NAME: &str = "cloche";
const EMAIL: &str = "cloche@localhost";

/// The user's identity for `role`, AUTHOR or COMMITTER. A CI machine often has none.
pub(super) fn identity(git: &Repository, role: &str) -> Result<Signature<'static>> {
    let [name, email] = configured(git, role)?;
    Ok(Signature::now(name.as_deref().unwrap_or(NAME), email.as_deref().unwrap_or(EMAIL))?)
}

fn configured(git: &Repository, role: &str) -> Result<[Option<String>; 2]> {
    let config = git.config()?.snapshot()?;
    let part = |part: &str| {
        let given = std::env::var(format!("GIT_{role}_{}", part.to_uppercase())).ok();
        let keys = [format!("{}.{part}", role.to_lowercase()), format!("user.{part}")];
        let all =
            given.into_iter().chain(keys.iter().filter_map(|key| config.get_string(key).ok()));
        all.map(|text| text.replace(['<', '>', '\n'], "")).find(|text| !text.trim().is_empty())
    };
    let email = part("email").or_else(|| std::env::var("EMAIL").ok().filter(|it| !it.is_empty()));
    Ok([part("name"), email])
}

impl Repo {
    /// The name and address that the user commits under.
    pub fn user(&self) -> Result<(String, String)> {
        let user = identity(&*self.git()?, "AUTHOR")?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok((text(user.name_bytes()), text(user.email_bytes())))
    }

    /// What to tell a user for whose name or address cloche's own will stand in.
    pub(crate) fn identity_warning(&self) -> Result<Option<String>> {
        let git = self.git()?;
        for role in ["AUTHOR", "COMMITTER"] {
            if configured(&git, role)?.contains(&None) {
                return Ok(Some(format!(
                    "git lacks your name or address, so commits will have `{}` as their {}; set \
                     `user.name` and `user.email` with `git config`",
                    identity(&git, role)?,
                    role.to_lowercase()
                )));
            }
        }
        Ok(None)
    }

    /// A commit for the target branch, signed if the user's commits are. It moves no ref.
    pub fn commit(&self, tree: Oid, parent: Oid, message: &str) -> Result<Oid> {
        if !self.signs()? {
            return self.draft_commit(tree, parent, message);
        }
        let mut git = command::git(
            self.work_tree(),
            ["commit-tree", "-S", &tree.to_string(), "-p", &parent.to_string()],
        );
        for role in ["AUTHOR", "COMMITTER"] {
            let user = identity(&*self.git()?, role)?;
            git.env(format!("GIT_{role}_NAME"), files::as_path(user.name_bytes()));
            git.env(format!("GIT_{role}_EMAIL"), files::as_path(user.email_bytes()));
        }
        let output = command::output(git, message.as_bytes(), "sign a commit").map_err(|error| {
            error.hint("`commit.gpgsign` is on: check `user.signingkey`, and that the key needs no passphrase")
        })?;
        command::object_id(&output)
    }

    /// An unsigned commit, for work that is kept aside.
    pub fn draft_commit(&self, tree: Oid, parent: Oid, message: &str) -> Result<Oid> {
        let git = self.git()?;
        let (author, committer) = (identity(&git, "AUTHOR")?, identity(&git, "COMMITTER")?);
        Ok(git.commit(
            None,
            &author,
            &committer,
            message,
            &git.find_tree(tree)?,
            &[&git.find_commit(parent)?],
        )?)
    }

    fn signs(&self) -> Result<bool> {
        Ok(self.git()?.config()?.get_bool("commit.gpgsign").unwrap_or(false))
    }

    /// Finds out that signing fails before an agent has been paid.
    pub fn check_signing(&self, tip: Oid) -> Result<()> {
        if self.signs()? {
            self.commit(self.tree_of(tip)?, tip, "A trial of the signing key\n")?;
        }
        Ok(())
    }

    /// Makes `commit`, and every object that it adds to `parent`, survive a power cut.
    pub fn sync_commit(&self, commit: Oid, parent: Oid) -> Result<()> {
        let mut objects = vec![commit];
        added(&*self.git()?, Some(self.tree_of(parent)?), self.tree_of(commit)?, &mut objects)?;
        // An object that is not loose is in a pack, which git synced when it wrote it.
        let loose: BTreeSet<_> =
            objects.iter().map(|id| self.loose_path(*id)).filter(|it| it.exists()).collect();
        let folders: BTreeSet<_> =
            loose.iter().flat_map(|path| path.ancestors().skip(1).take(2)).collect();
        files::sync_all(&loose.iter().map(PathBuf::as_path).chain(folders).collect::<Vec<_>>())
    }

    pub(super) fn loose_path(&self, id: Oid) -> PathBuf {
        loose_in(&self.common_dir().join("objects"), id)
    }
}

pub(super) fn loose_in(objects: &std::path::Path, id: Oid) -> PathBuf {
    let hex = id.to_string();
    objects.join(&hex[..2]).join(&hex[2..])
}

/// The objects of the tree `new` that `old` does not have at the same path.
pub(super) fn added(
    git: &Repository,
    old: Option<Oid>,
    new: Oid,
    objects: &mut Vec<Oid>,
) -> Result<()> {
    differing(git, old, Some(new), |_, old, new| match new {
        Some(new) if new.mode == Entry::FOLDER => added(git, old.map(|it| it.id), new.id, objects),
        Some(new) if new.mode != Entry::SUBMODULE => {
            objects.push(new.id);
            Ok(())
        }
        _ => Ok(()),
    })?;
    objects.push(new);
    Ok(())
}
