//! What git ignores, from the rules that a host without `rg` sends.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

#[derive(Default)]
pub struct Ignored {
    /// The searched folder's absolute path.
    base: Option<PathBuf>,
    /// By folder: its `.gitignore`.
    rules: HashMap<PathBuf, Rules>,
    /// By the top folder of each repository: its `info/exclude`.
    repositories: HashMap<PathBuf, Rules>,
}

impl Ignored {
    /// Takes the searched folder first, and then each `.git` and `.gitignore` with its rules.
    pub fn learn(&mut self, path: &Path, rules: &[u8]) {
        let Some(base) = &self.base else { return self.base = Some(path.into()) };
        let path: PathBuf = base.join(path).components().collect();
        let Some(folder) = path.parent() else { return };
        let known = if path.ends_with(".git") { &mut self.repositories } else { &mut self.rules };
        known.insert(folder.into(), Rules::parse(&String::from_utf8_lossy(rules)));
    }

    /// Whether the file, or a folder between it and the searched one, is ignored.
    pub fn covers(&self, below: &Path) -> bool {
        let Some(base) = self.base.as_ref().filter(|_| !self.repositories.is_empty()) else { return false };
        let path = base.join(below);
        let between = path.ancestors().take_while(|step| step != base);
        between.enumerate().any(|(height, step)| self.names(step, height > 0))
    }

    /// The nearest rule decides, and rules hold only within their repository.
    fn names(&self, path: &Path, is_dir: bool) -> bool {
        let mut verdict = None;
        for folder in path.ancestors().skip(1) {
            let ask = |rules: &Rules| rules.verdict(path.strip_prefix(folder).ok()?, is_dir);
            verdict = verdict.or_else(|| self.rules.get(folder).and_then(ask));
            if let Some(excluded) = self.repositories.get(folder) {
                return verdict.or_else(|| ask(excluded)).unwrap_or(false);
            }
        }
        false
    }
}

/// One file in gitignore(5)'s format.
struct Rules {
    globs: GlobSet,
    /// What each glob means, in order.
    meanings: Vec<Meaning>,
}

struct Meaning {
    ignores: bool,
    folders_only: bool,
}

impl Rules {
    fn parse(text: &str) -> Self {
        let (mut globs, mut meanings) = (GlobSet::builder(), Vec::new());
        for line in text.trim_start_matches('\u{feff}').lines() {
            let line = if line.ends_with("\\ ") { line } else { line.trim_end_matches(' ') };
            let meaning = Meaning { ignores: !line.starts_with('!'), folders_only: line.ends_with('/') };
            let pattern = line.trim_prefix('!').trim_end_matches('/');
            if pattern.is_empty() || line.starts_with('#') {
                continue;
            }
            // To git, braces are ordinary characters, and `a/**` is only what is inside `a`.
            let depth = if pattern.contains('/') { "" } else { "**/" };
            let inside = if pattern.ends_with("/**") { "/*" } else { "" };
            let pattern = pattern.trim_start_matches('/').replace('{', "[{]").replace('}', "[}]");
            // Git, too, passes over a rule that makes no sense.
            if let Ok(glob) =
                GlobBuilder::new(&[depth, &pattern, inside].concat()).literal_separator(true).build()
            {
                globs.add(glob);
                meanings.push(meaning);
            }
        }
        Self { globs: globs.build().unwrap_or_default(), meanings }
    }

    /// Whether the last rule that names `path` ignores it.
    fn verdict(&self, path: &Path, is_dir: bool) -> Option<bool> {
        let named = self.globs.matches(path).into_iter().map(|index| &self.meanings[index]);
        named.rev().find(|meaning| is_dir || !meaning.folders_only).map(|meaning| meaning.ignores)
    }
}
