//! The source tree imports one way only, and its pure part stays pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};

/// The folders up to this one are the pure part.
const LAST_PURE: &str = "cache";
/// These folders each spread the methods of one type over their files, which therefore import each other.
const OF_ONE_TYPE: [&str; 2] = ["simulation", "sandbox"];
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
        let relative = file.strip_prefix("src").unwrap().with_extension("");
        let segments =
            relative.iter().map(|part| part.to_str().unwrap()).filter(|part| !["mod", "lib"].contains(part));
        let mut module = Self {
            path: ["crate"].into_iter().chain(segments).map(String::from).collect(),
            ..Self::default()
        };
        module.visit_file(&crate::parse(file));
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
        } else if !self.children.contains(&item.ident.to_string()) {
            // A second declaration is a part of the same module, for a build without some feature.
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

    fn visit_expr_async(&mut self, block: &syn::ExprAsync) {
        self.has_async = true;
        visit::visit_expr_async(self, block);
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

fn modules() -> Vec<Module> {
    let files = crate::source_files().into_iter().filter(|file| !file.starts_with("src/bin"));
    files.map(|file| Module::read(&file)).filter(|module| module.path.len() > 1).collect()
}

/// The top folders, in the order in which `lib.rs` declares them.
fn layers() -> Vec<String> {
    Module::read(Path::new("src/lib.rs")).children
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
fn no_files_import_each_other_in_a_circle() {
    let mut modules = modules();
    modules.retain(|module| !OF_ONE_TYPE.contains(&module.path[1].as_str()));
    let file_of = |named: &ItemPath| {
        let containing = modules.iter().map(|module| &module.path).filter(|path| named.starts_with(path));
        containing.max_by_key(|path| path.len()).map(|path| path.join("::"))
    };
    let imports_of = |module: &Module| -> BTreeSet<_> {
        module.named.iter().filter_map(file_of).filter(|file| *file != module.path.join("::")).collect()
    };
    let mut left: BTreeMap<_, _> =
        modules.iter().map(|module| (module.path.join("::"), imports_of(module))).collect();
    // A file that imports none of the others is in no circle.
    let is_leaf = |file: &String, left: &BTreeMap<String, BTreeSet<String>>| {
        !left[file].iter().any(|import| left.contains_key(import))
    };
    while let Some(file) = left.keys().find(|file| is_leaf(file, &left)).cloned() {
        left.remove(&file);
    }
    // Each file that is left imports another, so a walk among them must come back to a file that it has passed.
    let mut walk = Vec::new();
    let mut next = left.keys().next();
    while let Some(file) = next {
        assert!(!walk.contains(&file), "these imports end in a circle: {walk:?}, and {file} again");
        walk.push(file);
        next = left[file].iter().find(|import| left.contains_key(*import));
    }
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
