//! The source tree imports one way only, and its pure part stays pure.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// The folders up to this one are the pure part.
const LAST_PURE: &str = "cache";
/// Ways to do I/O or to read a clock.
const IMPURE: &str = "tokio futures axum fastrand kube::Api kube::api::Api kube::Client kube::client kube::runtime \
    std::fs std::io std::net std::env std::thread std::process std::time::Instant std::time::SystemTime \
    jiff::Timestamp::now jiff::Zoned::now";

/// A path such as `crate::model::pod`, by its segments.
type ItemPath = Vec<String>;

/// What one file names, outside its tests.
#[derive(Default)]
struct Module {
    path: ItemPath,
    named: BTreeSet<ItemPath>,
    /// What each imported name stands for.
    imports: BTreeMap<String, ItemPath>,
    children: Vec<String>,
    has_async: bool,
}

impl Module {
    fn read(file: &Path) -> Self {
        let relative = file.strip_prefix(Path::new(ROOT).join("src")).unwrap().with_extension("");
        let segments =
            relative.iter().map(|part| part.to_str().unwrap()).filter(|part| !["mod", "lib"].contains(part));
        let mut module = Self {
            path: ["crate"].into_iter().chain(segments).map(String::from).collect(),
            ..Self::default()
        };
        module.visit_file(&syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap());
        module
    }

    fn absolute(&self, path: &[String]) -> ItemPath {
        let ups = path.iter().take_while(|segment| *segment == "super").count();
        match path[0].as_str() {
            "super" => [&self.path[..self.path.len() - ups], &path[ups..]].concat(),
            "self" => [&self.path, &path[1..]].concat(),
            first if self.children.iter().any(|child| child == first) && path.len() > 1 => {
                [&self.path, path].concat()
            }
            first => {
                self.imports.get(first).map_or(path.to_vec(), |imported| [imported, &path[1..]].concat())
            }
        }
    }

    fn import(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let with = |ident: &syn::Ident| [prefix, &[ident.to_string()]].concat();
        let path = match tree {
            syn::UseTree::Path(path) => return self.import(&with(&path.ident), &path.tree),
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|item| self.import(prefix, item));
            }
            syn::UseTree::Name(name) if name.ident != "self" => with(&name.ident),
            syn::UseTree::Rename(rename) => with(&rename.ident),
            syn::UseTree::Name(_) | syn::UseTree::Glob(_) => prefix.to_vec(),
        };
        let path = self.absolute(&path);
        let name = if let syn::UseTree::Rename(alias) = tree {
            alias.rename.to_string()
        } else {
            path[path.len() - 1].clone()
        };
        self.imports.insert(name, path.clone());
        self.named.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.content.is_none() {
            self.children.push(item.ident.to_string());
        } else {
            assert_eq!(item.ident, "tests", "give each module a file, so that it is checked");
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&[], &item.tree);
    }

    /// The arguments of `format!`, `json!` and the like are no syntax tree, so their paths are found as words.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        for word in text
            .split(|c: char| !(c.is_alphanumeric() || "_:".contains(c)))
            .filter(|word| word.contains("::"))
        {
            self.named.insert(self.absolute(&Vec::from_iter(word.split("::").map(String::from))));
        }
    }

    fn visit_expr_async(&mut self, _: &syn::ExprAsync) {
        self.has_async = true;
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.named.insert(
                self.absolute(&Vec::from_iter(path.segments.iter().map(|part| part.ident.to_string()))),
            );
        }
        visit::visit_path(self, path);
    }

    fn visit_signature(&mut self, signature: &syn::Signature) {
        self.has_async |= signature.asyncness.is_some();
        visit::visit_signature(self, signature);
    }
}

/// Everything in a folder and below it.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let own = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    own.flat_map(|path| [entries(&path), vec![path]].concat()).collect()
}

fn modules() -> Vec<Module> {
    let files = entries(&Path::new(ROOT).join("src"));
    let is_in_library = |file: &&PathBuf| {
        file.extension().is_some_and(|end| end == "rs") && !file.parent().unwrap().ends_with("bin")
    };
    files
        .iter()
        .filter(is_in_library)
        .map(|file| Module::read(file))
        .filter(|module| module.path.len() > 1)
        .collect()
}

/// The top folders, in the order in which `lib.rs` declares them.
fn layers() -> Vec<String> {
    Module::read(&Path::new(ROOT).join("src/lib.rs")).children
}

fn pure_modules() -> Vec<Module> {
    let layers = layers();
    let pure = &layers[..=layers.iter().position(|layer| layer == LAST_PURE).unwrap()];
    modules().into_iter().filter(|module| pure.contains(&module.path[1])).collect()
}

#[test]
fn a_folder_imports_only_from_those_declared_before_it() {
    let layers = layers();
    let rank = |path: &ItemPath| layers.iter().position(|layer| *layer == path[1]).unwrap();
    for module in modules() {
        for named in module.named.iter().filter(|named| named[0] == "crate") {
            assert!(
                rank(named) <= rank(&module.path),
                "{} imports {}",
                module.path.join("::"),
                named.join("::")
            );
        }
    }
}

#[test]
fn no_files_of_the_pure_part_import_each_other_in_a_circle() {
    let modules = pure_modules();
    let file_of = |named: &ItemPath| {
        let containing = modules.iter().map(|module| &module.path).filter(|path| named.starts_with(path));
        containing.max_by_key(|path| path.len()).map(|path| path.join("::"))
    };
    let imports_of = |module: &Module| -> BTreeSet<_> {
        module.named.iter().filter_map(file_of).filter(|file| *file != module.path.join("::")).collect()
    };
    let mut left: BTreeMap<_, _> =
        modules.iter().map(|module| (module.path.join("::"), imports_of(module))).collect();
    // A file that imports none of the others, or that none of them imports, is in no circle.
    let is_loose = |file: &String, left: &BTreeMap<String, BTreeSet<String>>| {
        !left[file].iter().any(|import| left.contains_key(import))
            || !left.values().any(|imports| imports.contains(file))
    };
    while let Some(file) = left.keys().find(|file| is_loose(file, &left)).cloned() {
        left.remove(&file);
    }
    assert!(left.is_empty(), "there is a circle among {:#?}", left.keys());
}

#[test]
fn the_pure_part_and_the_simulation_do_no_io_and_read_no_clock() {
    let simulation = modules().into_iter().filter(|module| module.path[1] == "simulation");
    for module in pure_modules().into_iter().chain(simulation) {
        let name = module.path.join("::");
        assert!(!module.has_async, "{name} has an async function");
        for named in module.named.iter().map(|named| named.join("::")) {
            assert!(!IMPURE.split(' ').any(|impure| named.starts_with(impure)), "{name} uses {named}");
        }
    }
}

#[test]
fn no_folder_has_more_than_twenty_entries() {
    for top in ["benches", "charts", "config", "docs", "src", "tests"].map(|top| Path::new(ROOT).join(top)) {
        for folder in entries(&top).into_iter().chain([top]).filter(|path| path.is_dir()) {
            let count = folder.read_dir().unwrap().count();
            assert!(count <= 20, "{} has {count} entries", folder.display());
        }
    }
}
