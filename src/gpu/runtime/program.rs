//! A variant of a shader, and linking it from the files of `shaders/`.
//!
//! A file declares what it needs, in lines of its own:
//!
//! | Line | Brings in |
//! |---|---|
//! | `#import lib/keys` | that file, once |
//! | `#import {format}` | the file that the variant chooses for that slot |
//! | `#constant WIDTH SPAN` | the variant's `u32` constants of those names |
//!
//! Variants depend on the table, so they are linked at run time. WESL would have to link all their combinations at
//! build time, or bring a WGSL parser into the wasm.

/// The name and the text of each file. `build.rs` makes the list.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/shaders.rs"));

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub(crate) struct Program {
    entry: &'static str,
    /// What tells it from its siblings in a capture, such as its format.
    detail: &'static str,
    choices: Vec<(&'static str, &'static str)>,
    constants: Vec<(&'static str, usize)>,
    /// Whether it is compiled with no checks on its indices.
    pub(super) stays_in_bounds: bool,
}

impl Program {
    /// `entry` is the file that has `main`, such as `project/stream`.
    pub fn new(entry: &'static str) -> Self {
        Program { entry, detail: "", choices: Vec::new(), constants: Vec::new(), stays_in_bounds: false }
    }

    pub fn detail(self, detail: &'static str) -> Self {
        Program { detail, ..self }
    }

    pub fn choose(mut self, slot: &'static str, file: &'static str) -> Self {
        self.choices.push((slot, file));
        self
    }

    pub fn constant(mut self, name: &'static str, value: usize) -> Self {
        self.constants.push((name, value));
        self
    }

    /// Leaves out naga's checks on indices. Only for shaders that the harness runs on a watched device, in every way in
    /// which they are dispatched.
    pub fn staying_in_bounds(self, stays_in_bounds: bool) -> Self {
        Program { stays_in_bounds, ..self }
    }

    /// Such as `project.stream q6_k`.
    pub fn label(&self) -> String {
        format!("{} {}", self.entry.replace('/', "."), self.detail.to_ascii_lowercase()).trim_end().into()
    }

    /// The WGSL for this platform's compiler.
    pub fn source(&self) -> String {
        self.source_for(cfg!(target_family = "wasm"))
    }

    /// What a file needs and the variant lacks stays undefined, so the compiler names it.
    pub fn source_for(&self, is_browser: bool) -> String {
        let (mut directives, mut body) = (String::new(), String::new());
        let (mut waiting, mut seen) = (vec![self.entry], Vec::new());
        let mut is_new = |name: &'static str| {
            let is_new = !seen.contains(&name);
            seen.push(name);
            is_new
        };
        while let Some(name) = waiting.pop() {
            let Some((_, text)) = FILES.iter().find(|(file, _)| *file == name).filter(|_| is_new(name)) else {
                continue;
            };
            for line in text.lines() {
                if let Some(import) = line.strip_prefix("#import ") {
                    waiting.push(self.resolve(import));
                } else if let Some(names) = line.strip_prefix("#constant ") {
                    body.extend(names.split(' ').filter(|name| is_new(name)).filter_map(|name| self.definition(name)));
                } else if line.starts_with("enable ") {
                    // Browsers need this one, and naga 31 rejects it.
                    directives.extend((is_browser || line != "enable subgroups;").then_some(line));
                } else {
                    body.extend([line, "\n"]);
                }
            }
        }
        directives + &body
    }

    fn resolve(&self, import: &'static str) -> &'static str {
        let slot = import.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        self.choices.iter().find(|(name, _)| Some(*name) == slot).map_or(import, |(_, file)| file)
    }

    fn definition(&self, name: &str) -> Option<String> {
        let (_, value) = self.constants.iter().find(|(constant, _)| *constant == name)?;
        Some(format!("const {name} = {value}u;\n"))
    }
}

#[cfg(test)]
#[test]
fn every_import_names_a_file_or_a_slot() {
    for (name, text) in FILES {
        for import in text.lines().filter_map(|line| line.strip_prefix("#import ")) {
            assert!(import.starts_with('{') || FILES.iter().any(|(file, _)| *file == import), "{name}: {import}");
        }
    }
}
