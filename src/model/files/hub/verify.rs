//! Whether a file's bytes are those that the Hub described.

use std::fs::File;
use std::io::{Read, Seek};

use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::client::Version;
use super::failure::Failure;

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;
/// The bytes at the start of a file in which a web page shows.
const OPENING: usize = 512;
pub const WEB_PAGE: &str = "it is a web page, not the model's file";

/// Hears of the bytes done and of all that there are, and fails if the app has cancelled.
pub type Report<'a> = &'a dyn Fn(u64, u64) -> Result<(), Failure>;

/// Whether a tag is a hash of the file. The Hub's always are, and a mirror's need not be.
pub fn is_hash(tag: &str) -> bool {
    matches!(tag.len(), SHA1_DIGITS | SHA256_DIGITS) && tag.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether a file starts as the page does that a proxy or a captive portal sends in its place.
pub fn is_web_page(name: &str, bytes: &[u8]) -> bool {
    let opening = bytes[..bytes.len().min(OPENING)].to_ascii_lowercase();
    let text = opening.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&opening).trim_ascii_start();
    // No JSON starts with `<`, but a binary file may.
    (name.ends_with(".json") && text.starts_with(b"<"))
        || text.starts_with(b"<!doctype html")
        || text.starts_with(b"<html")
}

/// Fails with [`Failure::WrongBytes`] unless `file` has the version's size and hash, as far as those are known.
pub fn check(name: &str, version: &Version, file: &mut File, report: Report) -> Result<(), Failure> {
    let mut opening = Vec::new();
    file.rewind()?;
    file.take(OPENING as u64).read_to_end(&mut opening)?;
    if is_web_page(name, &opening) {
        return Err(Failure::WrongBytes(WEB_PAGE.into()));
    }
    let len = file.metadata()?.len();
    if let Some(size) = version.size.filter(|&size| size != len) {
        return Err(Failure::WrongBytes(format!("it has {len} bytes, where the Hub gives {size}")));
    }
    let tag = &version.tag;
    if !is_hash(tag) {
        return Ok(());
    }
    // Git hashes a file behind this prefix, and LFS hashes it bare. The second prefix of each pair is the rare one:
    // a git repository may use SHA-256, and a mirror may give a file's bare SHA-1.
    let git = format!("blob {len}\0");
    let (kind, hash, [usual, rare]): (_, Hash, _) = match tag.len() {
        SHA1_DIGITS => ("git SHA-1", hash::<Sha1>, [git.as_str(), ""]),
        _ => ("SHA-256", hash::<Sha256>, ["", git.as_str()]),
    };
    let found = hash(usual, file, report)?;
    if found.eq_ignore_ascii_case(tag) || hash(rare, file, report)?.eq_ignore_ascii_case(tag) {
        return Ok(());
    }
    Err(Failure::WrongBytes(format!("its {kind} is {found}, where the Hub gives {tag}")))
}

type Hash = fn(&str, &mut File, Report) -> Result<String, Failure>;

/// The hash of `prefix` and then the file, in hex.
fn hash<D: Digest>(prefix: &str, file: &mut File, report: Report) -> Result<String, Failure> {
    let len = file.metadata()?.len();
    let mut hasher = D::new_with_prefix(prefix);
    let mut buffer = vec![0; 1 << 20];
    let mut done = 0;
    file.rewind()?;
    loop {
        report(done, len)?;
        let count = file.read(&mut buffer)?;
        if count == 0 {
            return Ok(hex(&hasher.finalize()));
        }
        hasher.update(&buffer[..count]);
        done += count as u64;
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn passes(bytes: &[u8], tag: &str) -> bool {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        let version = Version { commit: "c0ffee".into(), tag: tag.into(), size: None };
        check("m.gguf", &version, &mut file, &|_, _| Ok(())).is_ok()
    }

    #[test]
    fn each_kind_of_hash_tells_right_bytes_from_wrong() {
        // From `git hash-object` in a repository of each kind, `sha1sum` and `sha256sum`.
        for tag in [
            "19981f7e045c3a2c35d15e977b6f56f1923bb400",
            "4f518561ba086808419cf6434b51249e32d9607574e2ffb3c741a135120480d4",
            "d27a1f11771200949714b1af99f048a416f5d6f4",
            "27042f4e6eca7d0b2a7ee4026df2ecfa51d3339e6d122aa099118ecd8563bad9",
        ] {
            assert!(passes(b"right", tag) && !passes(b"wrong", tag), "{tag}");
        }
    }

    #[test]
    fn a_web_page_is_told_from_weights_that_start_with_a_bracket() {
        assert!(is_web_page("config.json", "\u{feff}\n <head>".as_bytes()));
        assert!(is_web_page("m.safetensors", b"<!DOCTYPE HTML>"));
        assert!(!is_web_page("m.safetensors", b"<\0\0\0\0\0\0\0{"));
        assert!(!is_web_page("vocab.json", br#"{"<html>": 0}"#));
    }
}
