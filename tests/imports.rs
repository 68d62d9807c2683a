//! Imports point one way: in each of three lists, a module may use only those before it.

use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

use crate::support::repository;

const PROGRAM: &str = "planner registry hooks operations telemetry sinks config web tardis manager \
                       simulation cli tests fuzz";
const PLANNER: &str = "model catalogues reads fleet billing limits lifecycle packing gate demand power_save \
                       drain upkeep status saved";
const SLURM: &str =
    "parse rules edit rest client change setup pilots batch_system config fuzz properties";

/// Collects the paths that one file uses, each made absolute within its crate.
struct Paths {
    module: Vec<String>,
    used: Vec<Vec<String>>,
}

impl Paths {
    fn add(&mut self, path: Vec<String>) {
        let ups = path.iter().take_while(|segment| *segment == "super").count();
        match path.first().map(String::as_str) {
            Some("crate") => self.used.push(path[1..].to_vec()),
            Some("super") => {
                self.used.push([&self.module[..self.module.len() - ups], &path[ups..]].concat());
            }
            _ => {}
        }
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |last: &dyn ToString| [prefix, &[last.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|it| self.add_tree(prefix, it)),
            UseTree::Name(name) => self.add(with(&name.ident)),
            UseTree::Rename(rename) => self.add(with(&rename.ident)),
            UseTree::Glob(_) => self.add(with(&"*")),
        }
    }
}

impl<'ast> Visit<'ast> for Paths {
    fn visit_item_mod(&mut self, inline: &'ast ItemMod) {
        self.module.push(inline.ident.to_string());
        visit::visit_item_mod(self, inline);
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &'ast ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// `pub(super)` and `pub(in …)` hold paths too, but import nothing.
    fn visit_visibility(&mut self, _: &'ast syn::Visibility) {}
}

/// The paths in `source`, the file of `module`, that break the `order` of the modules under `root`.
///
/// What `root` itself defines or re-exports counts as coming after them all. So no part of the
/// planner can name `Planner`. Any module may use `test_pool`, which exists only in tests.
fn wrong_paths(source: &str, module: &[String], root: &[&str], order: &str) -> Vec<String> {
    let rank = |path: &[String]| {
        let name = path.get(root.len())?;
        order.split_whitespace().position(|listed| listed == name)
    };
    let own = rank(module).unwrap_or_else(|| panic!("{module:?} is missing from its list"));
    let mut paths = Paths { module: module.to_vec(), used: Vec::new() };
    paths.visit_file(&syn::parse_file(source).unwrap());
    let is_wrong = |path: &&Vec<String>| {
        path.iter().zip(root).all(|(segment, of_root)| segment == of_root)
            && !path.iter().any(|segment| segment == "test_pool")
            && rank(path).is_none_or(|other| other > own)
    };
    paths.used.iter().filter(is_wrong).map(|path| path.join("::")).collect()
}

fn sources_in(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|it| if it.is_dir() { sources_in(&it) } else { vec![it] });
    files.filter(|file| file.extension() == Some("rs".as_ref())).collect()
}

#[track_caller]
fn assert_order(sources: &str, root: &[&str], order: &str) {
    let (sources, mut wrong) = (repository(sources), Vec::new());
    let files = sources_in(&sources.join(root.join("/")));
    assert!(files.len() > order.split_whitespace().count());
    for file in files {
        let path = file.strip_prefix(&sources).unwrap().with_extension("");
        let segments = path.iter().map(|segment| segment.to_str().unwrap().to_owned());
        let module: Vec<String> = segments.filter(|segment| segment != "mod").collect();
        if module.get(root.len()).is_none_or(|it| ["lib", "main", "test_pool"].contains(&&**it)) {
            continue;
        }
        let paths = wrong_paths(&std::fs::read_to_string(&file).unwrap(), &module, root, order);
        wrong.extend(paths.into_iter().map(|path| format!("{} uses {path}", file.display())));
    }
    assert!(wrong.is_empty(), "these point down the list:\n{}", wrong.join("\n"));
}

#[test]
fn in_the_program() {
    assert_order("src", &[], PROGRAM);
}

#[test]
fn in_the_planner() {
    assert_order("src", &["planner"], PLANNER);
}

#[test]
fn in_the_slurm_adapter() {
    assert_order("adapters/slurm/src", &[], SLURM);
}

#[test]
fn a_wrong_import_is_found_however_it_is_written() {
    let source = "
        use super::{Fleet, super::status::Status};
        use crate::planner::{Planner, limits as l, model::Drone, reads::*};
        pub(in crate::planner) fn f(_: Vec<crate::planner::drain::Idle>) {}
        mod tests { use super::*; use super::super::super::demand; }";
    let module = ["planner", "fleet", "entry"].map(String::from);
    assert_eq!(
        wrong_paths(source, &module, &["planner"], PLANNER).join(" "),
        "planner::status::Status planner::Planner planner::limits \
         planner::drain::Idle planner::demand"
    );
}
