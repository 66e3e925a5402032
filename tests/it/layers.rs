//! The picture in docs/architecture.md is true: it has every module, and each imports only from rows below its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each module's row, counted from the top.
fn rows() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let picture = page.split("```").nth(1).unwrap().lines().skip(1);
    let names =
        |line: &str| line.split('│').next().unwrap().split_whitespace().map(String::from).collect::<Vec<_>>();
    picture.enumerate().flat_map(|(row, line)| names(line).into_iter().map(move |name| (name, row))).collect()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|kind| *kind == "rs").map(|_| path.into())),
    }
}

/// Each module's files, apart from the two roots of the crate.
fn modules() -> BTreeMap<String, Vec<PathBuf>> {
    let paths = fs::read_dir(Path::new(ROOT).join("src")).unwrap().map(|entry| entry.unwrap().path());
    let named = paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), sources(&path)));
    named.filter(|(name, files)| !files.is_empty() && name != "lib" && name != "main").collect()
}

#[test]
fn the_picture_has_every_module_and_no_other() {
    assert_eq!(BTreeSet::from_iter(rows().keys()), BTreeSet::from_iter(modules().keys()));
}

#[test]
fn imports_point_down() {
    // `crate::{a, b}` names no module, and so fails too: nothing gets past unread.
    let (rows, import) = (rows(), Regex::new(r"\bcrate::(\w*)").unwrap());
    let mut faults = Vec::new();
    for (module, files) in modules() {
        for file in files {
            let text = fs::read_to_string(&file).unwrap();
            for line in text.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
                for found in import.captures_iter(line) {
                    let used = if &found[1] == "Client" { "client" } else { &found[1] };
                    if used != module && rows.get(used).is_none_or(|row| *row <= rows[&module]) {
                        faults.push(format!("{}: {line}", file.display()));
                    }
                }
            }
        }
    }
    assert!(faults.is_empty(), "these do not point down:\n{}", faults.join("\n"));
}
