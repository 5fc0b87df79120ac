//! Reads the source tree, and checks what neither the compiler nor clippy can.
#![allow(clippy::unwrap_used)]

mod layers;
mod style;

use std::path::{Path, PathBuf};

/// Everything in a folder and below it. Cargo runs a test in the package's root, so paths start there.
fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let own = folder.as_ref().read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    own.flat_map(|path| [entries(&path), vec![path]].concat()).collect()
}

fn source_files() -> Vec<PathBuf> {
    let mut files = entries("src");
    files.retain(|file| file.extension().is_some_and(|extension| extension == "rs"));
    assert!(!files.is_empty(), "there is no Rust file under src");
    files.sort();
    files
}

fn parse(file: &Path) -> syn::File {
    syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap()
}

#[test]
fn no_folder_has_more_than_twenty_entries() {
    for top in ["benches", "charts", "config", "docs", "src", "tests"] {
        for folder in entries(top).into_iter().chain([top.into()]).filter(|path| path.is_dir()) {
            let count = folder.read_dir().unwrap().count();
            assert!(count <= 20, "{} has {count} entries", folder.display());
        }
    }
}
