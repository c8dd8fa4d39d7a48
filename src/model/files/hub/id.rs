//! The name of a model on the Hub.

use crate::model::files::locate;

/// `[owner/]name[@revision][/file]`, where a file needs an owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Id {
    pub repository: String,
    pub revision: String,
    pub file: Option<String>,
}

impl Id {
    /// `None` for what can only be meant as a local path.
    pub fn parse(text: &str) -> Option<Id> {
        let allowed = |character: char| character.is_ascii_alphanumeric() || "-_./@+".contains(character);
        if !text.chars().all(allowed) || text.starts_with(['.', '-']) || !locate::stays_inside(text) {
            return None;
        }
        let (repository, file) = match text.match_indices('/').nth(1) {
            Some((at, _)) => (&text[..at], Some(&text[at + 1..])),
            None => (text, None),
        };
        let is_file = |name: &str| {
            [".safetensors", ".gguf", ".onnx", ".json", ".bin", ".npy"]
                .iter()
                .any(|end| name.to_lowercase().ends_with(end))
        };
        let (repository, revision) = repository.split_once('@').unwrap_or((repository, "main"));
        (!is_file(repository) && file.is_none_or(is_file) && locate::stays_inside(revision)).then(|| Id {
            repository: repository.into(),
            revision: revision.into(),
            file: file.map(Into::into),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Id;

    #[test]
    fn ids_are_told_from_missing_paths() {
        let id = Id { repository: "a/b-1.5".into(), revision: "v2".into(), file: Some("q/m.gguf".into()) };
        assert_eq!(Id::parse("a/b-1.5@v2/q/m.gguf"), Some(id));
        assert!(Id::parse("gpt2").is_some());
        for path in [
            "",
            "./a",
            "../a",
            "/a/b",
            "a/",
            "m.gguf",
            "a/m.safetensors",
            "a/b/c",
            "a b",
            "C:\\m",
            "a/b/../m.gguf",
            "a/b@..",
        ] {
            assert_eq!(Id::parse(path), None, "{path}");
        }
    }
}
