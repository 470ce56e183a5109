//! The folders of `src` form the layers that `docs/architecture.md` lists, with no circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use cloudsync_pg_test::project_file;

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|it| rust_files(&it.unwrap().path()))
            .collect();
    }
    Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.to_owned()))
}

fn module_name(path: &Path) -> String {
    path.file_stem().unwrap().to_str().unwrap().to_owned()
}

/// The first names that follow `prefix` in a file's code, as in `crate::a` or `crate::{a, b::c}`.
fn names_after(prefix: &str, file: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(file).unwrap();
    let code: String = text.lines().filter(|line| !line.trim().starts_with("//")).collect();
    let mut names = BTreeSet::new();
    for rest in code.split(prefix).skip(1) {
        let paths = match rest.strip_prefix('{') {
            Some(list) => list.split('}').next().unwrap().split(',').collect(),
            None => vec![rest],
        };
        for path in paths {
            let is_in_name = |c: &char| c.is_alphanumeric() || *c == '_';
            names.insert(path.trim().chars().take_while(is_in_name).collect());
        }
    }
    names
}

/// Each module's row in the page's table of layers, counted from the top.
fn documented_layers() -> BTreeMap<String, usize> {
    let page = fs::read_to_string(project_file("docs/architecture.md")).unwrap();
    let mut layers = BTreeMap::new();
    for (row, line) in page.lines().filter(|line| line.starts_with("| `src/")).enumerate() {
        for path in line.split('|').nth(1).unwrap().split(',') {
            layers.insert(module_name(Path::new(path.trim().trim_matches('`'))), row);
        }
    }
    layers
}

#[test]
fn a_module_uses_only_those_in_lower_layers() {
    let layers = documented_layers();
    let mut modules = BTreeSet::new();
    for entry in fs::read_dir(project_file("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = module_name(&path);
        if module == "lib" {
            continue;
        }
        for file in rust_files(&path) {
            for used in names_after("crate::", &file) {
                let is_lower = layers.get(&used) > layers.get(&module);
                assert!(used == module || is_lower, "{file:?} uses crate::{used}");
            }
        }
        modules.insert(module);
    }
    assert_eq!(modules, layers.into_keys().collect());
}

#[test]
fn the_files_of_a_folder_form_no_circle() {
    let mut uses = BTreeMap::new();
    for file in rust_files(&project_file("src")) {
        // The executor's nodes hold one another, and so do their wrappers.
        let wraps_a_tree = file.parent().unwrap().ends_with("pg/query/executor");
        if module_name(&file) != "mod" && !wraps_a_tree {
            let sibling = |name: &String| file.with_file_name(name).with_extension("rs");
            let used: Vec<_> = names_after("super::", &file).iter().map(sibling).collect();
            uses.insert(file, used);
        }
    }
    assert!(uses.len() > 100);
    // Whatever is left once the files that use no other have been taken away is in a circle.
    while let Some((leaf, _)) =
        uses.iter().find(|(_, used)| used.iter().all(|it| !uses.contains_key(it)))
    {
        uses.remove(&leaf.clone());
    }
    assert_eq!(Vec::from_iter(uses.keys()), Vec::<&PathBuf>::new());
}
