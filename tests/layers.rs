//! Imports point one way, between the files of a folder as between folders. A name counts for the file that defines it,
//! whichever `mod.rs` it is re-exported by. Tests may import anything.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};

/// From the crate's root, which is empty.
type Module = Vec<String>;

/// What one file imports.
#[derive(Default)]
struct Imports {
    /// As they are written.
    paths: Vec<Vec<String>>,
    /// By the name that each has in this file.
    reexports: Vec<(String, Vec<String>)>,
    /// The first names of its paths. A file imports the re-exports that are among them.
    names: BTreeSet<String>,
}

/// Each name that a `use` brings in, with its path.
fn flatten(tree: &syn::UseTree, start: &[String]) -> Vec<(String, Vec<String>)> {
    let with = |last: &syn::Ident| [start, &[last.to_string()]].concat();
    match tree {
        syn::UseTree::Path(path) => flatten(&path.tree, &with(&path.ident)),
        syn::UseTree::Name(name) => vec![(name.ident.to_string(), with(&name.ident))],
        syn::UseTree::Rename(name) => vec![(name.rename.to_string(), with(&name.ident))],
        syn::UseTree::Glob(_) => vec![("*".into(), start.to_vec())],
        syn::UseTree::Group(group) => group.items.iter().flat_map(|tree| flatten(tree, start)).collect(),
    }
}

fn is_test(attributes: &[syn::Attribute]) -> bool {
    let conditions = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    conditions.map(|list| list.tokens.to_string()).any(|text| text == "test" || text.starts_with("all (test"))
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let names = flatten(&item.tree, &[]);
        match item.vis {
            _ if is_test(&item.attrs) => {}
            syn::Visibility::Inherited => self.paths.extend(names.into_iter().map(|(_, path)| path)),
            _ => self.reexports.extend(names),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.names.insert(path.segments[0].ident.to_string());
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        if !is_test(&item.attrs) {
            visit::visit_item_fn(self, item);
        }
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if !is_test(&item.attrs) {
            visit::visit_item_mod(self, item);
        }
    }

    /// `pub(in ..)` is no import.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

struct Crate(BTreeMap<Module, Imports>);

impl Crate {
    fn read(folder: &str) -> Crate {
        let mut files = Crate(BTreeMap::new());
        files.add(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &[]);
        files
    }

    fn add(&mut self, folder: &Path, module: &[String]) {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let child = [module, &[name.into()]].concat();
            if path.is_dir() && name != "bin" {
                self.add(&path, &child);
            } else if path.extension().is_some_and(|extension| extension == "rs") && name != "tests" {
                let mut imports = Imports::default();
                imports.visit_file(&syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap());
                self.0.insert(if ["mod", "lib", "main"].contains(&name) { module.to_vec() } else { child }, imports);
            }
        }
    }

    /// The file that defines what `path` names in the file `from`. `None` for another crate's.
    fn resolve(&self, from: &Module, path: &[String]) -> Option<Module> {
        let mut module = from.clone();
        for (at, name) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ if at == 0 => return None,
                _ => {
                    let reexport = self.0[&module].reexports.iter().find(|(own, _)| own == name);
                    let Some((_, source)) = reexport else { break };
                    return self.resolve(&module, &[source, &path[at + 1..]].concat());
                }
            }
        }
        Some(module)
    }

    /// Each file with each other that it imports from.
    fn edges(&self) -> BTreeSet<(Module, Module)> {
        let of_file = |(from, imports): (&Module, &Imports)| {
            let used = imports.reexports.iter().filter(|(name, _)| imports.names.contains(name)).map(|(_, path)| path);
            Vec::from_iter(
                imports.paths.iter().chain(used).filter_map(|path| Some((from.clone(), self.resolve(from, path)?))),
            )
        };
        self.0.iter().flat_map(of_file).filter(|(from, to)| from != to).collect()
    }

    /// The imports that lie on a ring. One between two folders counts for the folders.
    fn rings(&self) -> Vec<String> {
        let between_siblings = |(from, to): (Module, Module)| {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            [from, to].map(|module| module[..module.len().min(shared + 1)].join("/")).map(|name| (shared, name))
        };
        let edges = BTreeSet::from_iter(self.edges().into_iter().map(between_siblings));
        let leads_back = |[start, next]: &&[(usize, String); 2]| {
            let (mut reached, mut waiting) = (BTreeSet::new(), vec![next]);
            while let Some(node) = waiting.pop() {
                waiting.extend(edges.iter().filter(|[from, to]| from == node && reached.insert(to)).map(|[_, to]| to));
            }
            reached.contains(start)
        };
        edges.iter().filter(leads_back).map(|[(_, from), (_, to)]| format!("{from} imports {to}")).collect()
    }
}

#[test]
fn no_files_or_folders_import_each_other_in_a_ring() {
    for folder in ["src", "src/bin/bookend", "kernels/src"] {
        let rings = Crate::read(folder).rings();
        assert!(rings.is_empty(), "in {folder}:\n{}", rings.join("\n"));
    }
}

#[test]
fn a_ring_is_found_through_a_reexport() {
    let file = |text: &str| {
        let mut imports = Imports::default();
        imports.visit_file(&syn::parse_file(text).unwrap());
        imports
    };
    let files =
        [("", "pub use b::B;"), ("a", "use crate::B;"), ("b", "fn f() { super::a::g() }"), ("c", "use crate::a::A;")];
    let files = files.map(|(name, text)| (Vec::from_iter(name.split_terminator('/').map(String::from)), file(text)));
    assert_eq!(Crate(files.into()).rings(), ["a imports b", "b imports a"]);
}

#[test]
fn devices_know_neither_each_other_nor_the_engine_and_clients_know_no_device() {
    let forbidden: [(&str, &[&str]); 5] = [
        ("cpu", &["gpu", "screen", "model", "placement", "engine"]),
        ("gpu", &["cpu", "screen", "model", "placement", "engine"]),
        ("gpu/runtime", &["table", "sample", "lookup"]),
        ("capi", &["cpu", "gpu", "screen"]),
        ("web", &["cpu", "gpu", "screen"]),
    ];
    let edges = Crate::read("src").edges();
    for (folder, others) in forbidden {
        let own = Vec::from_iter(edges.iter().filter(|(from, _)| Path::new(&from.join("/")).starts_with(folder)));
        let faults =
            Vec::from_iter(own.iter().filter(|(_, to)| to.first().is_some_and(|top| others.contains(&top.as_str()))));
        assert!(!own.is_empty() && faults.is_empty(), "{folder}: {faults:?}");
    }
}
