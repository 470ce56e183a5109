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

fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim().starts_with("//")).collect()
}

/// What follows `prefix` in a file's code, as `a/b` for `crate::a::b` or `crate::a::{b, c}`.
fn paths_after(prefix: &str, file: &Path) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for rest in code_of(file).split(prefix).skip(1) {
        let end =
            rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap_or(rest.len());
        let (stem, rest) = rest.split_at(end);
        let list = rest.strip_prefix('{').filter(|_| stem.is_empty() || stem.ends_with(':'));
        for item in list.map_or("", |list| list.split('}').next().unwrap()).split(',') {
            paths.insert(PathBuf::from(format!("{stem}{}", item.trim()).replace("::", "/")));
        }
    }
    paths
}

/// Each module's row in the page's table of layers, counted from the top.
fn documented_layers() -> BTreeMap<PathBuf, usize> {
    let page = fs::read_to_string(project_file("docs/architecture.md")).unwrap();
    let mut layers = BTreeMap::new();
    for (row, line) in page.lines().filter(|line| line.starts_with("| `src/")).enumerate() {
        for path in line.split('|').nth(1).unwrap().split(',') {
            let path = Path::new(path.trim().trim_matches('`'));
            assert!(project_file("").join(path).exists(), "{path:?}");
            layers.insert(path.strip_prefix("src").unwrap().with_extension(""), row);
        }
    }
    layers
}

#[test]
fn a_module_uses_only_those_in_lower_layers() {
    let (root, layers) = (project_file("src"), documented_layers());
    let layer_of = |path: &Path| {
        let mut layers = layers.iter();
        layers
            .find(|(module, _)| path.starts_with(module))
            .unwrap_or_else(|| panic!("{path:?} is in no layer"))
    };
    for file in rust_files(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        if ["lib", "access/mod"].map(Path::new).contains(&path.as_path()) {
            continue;
        }
        let (module, row) = layer_of(&path);
        for used in paths_after("crate::", &file) {
            let (used, used_row) = layer_of(&used);
            assert!(used == module || used_row > row, "{file:?} uses {used:?}");
        }
    }
}

/// The file that defines what a path from `folder` names.
fn file_of(folder: &Path, path: &Path) -> Option<PathBuf> {
    let modules = path.ancestors().filter(|it| *it != Path::new("")).map(|it| folder.join(it));
    modules.flat_map(|it| [it.with_extension("rs"), it.join("mod.rs")]).find(|it| it.is_file())
}

#[test]
fn the_files_of_a_crate_form_no_circle() {
    let mut uses = BTreeMap::new();
    for root in ["src", "crates/pg/src"].map(project_file) {
        for file in rust_files(&root) {
            // The executor's nodes hold one another, and so do their wrappers.
            let folder = file.parent().unwrap();
            if file.ends_with("mod.rs") || folder.ends_with("query/executor") {
                continue;
            }
            let used_from = |prefix, folder| {
                paths_after(prefix, &file).into_iter().filter_map(move |it| file_of(folder, &it))
            };
            let used = used_from("super::", folder).chain(used_from("crate::", &root));
            uses.insert(file.clone(), Vec::from_iter(used.filter(|it| *it != file)));
        }
    }
    assert!(uses.values().flatten().count() > 500);
    // Whatever is left once the files that use no other, or that no other uses, have been taken away is in a circle.
    while let Some((end, _)) = uses.iter().find(|(file, used)| {
        used.iter().all(|it| !uses.contains_key(it)) || !uses.values().any(|it| it.contains(file))
    }) {
        uses.remove(&end.clone());
    }
    assert_eq!(Vec::from_iter(uses.keys()), Vec::<&PathBuf>::new());
}
