//! The rules that keep the source in shape.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

fn files_in(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let within = |path: PathBuf| if path.is_dir() { files_in(&path, ending) } else { vec![path] };
    entries.flat_map(within).filter(|it| it.extension().is_some_and(|it| it == ending)).collect()
}

#[test]
fn a_module_uses_only_those_in_earlier_groups_of_lib_rs() {
    let lib = fs::read_to_string("src/lib.rs").unwrap();
    let mut groups = HashMap::new();
    for (group, lines) in lib.split("\n\n").enumerate() {
        let modules = lines.lines().filter_map(|it| it.strip_prefix("pub mod ")?.strip_suffix(';'));
        groups.extend(modules.map(|name| (name, group)));
    }
    assert!(groups.len() > 10);
    for (module, group) in &groups {
        for file in files_in(&Path::new("src").join(module), "rs") {
            for rest in fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
                let used = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                let is_allowed = used == *module || groups.get(used).is_none_or(|it| it < group);
                assert!(is_allowed, "{} uses `{used}`", file.display());
            }
        }
    }
}

#[test]
fn the_readme_links_every_page_and_every_link_leads_somewhere() {
    let (readme, pages) =
        (fs::read_to_string("README.md").unwrap(), files_in("docs".as_ref(), "md"));
    for page in &pages {
        assert!(readme.contains(&format!("]({})", page.display())), "{}", page.display());
    }
    for page in pages.iter().chain([&PathBuf::from("./README.md")]) {
        for rest in fs::read_to_string(page).unwrap().split("](").skip(1) {
            let link = rest.split([')', '#']).next().unwrap();
            let exists = link.contains("://") || page.parent().unwrap().join(link).exists();
            assert!(exists, "{} links to {link}", page.display());
        }
    }
}
