//! What a GPU test does on a machine with no adapter.

use std::io::Write;

/// Says that the running test is skipped, or fails it where `BOOKEND_REQUIRE_GPU` is set, as in CI.
pub fn skip() {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(std::env::var_os("BOOKEND_REQUIRE_GPU").is_none(), "{test} needs a GPU adapter, and there is none");
    // Not `eprintln!`, whose output a passing test hides.
    _ = writeln!(std::io::stderr(), "SKIPPED on the GPU, as there is no adapter: {test}");
}

/// Returns `has_it`. If the adapter lacks what a test needs, it says that the test is skipped, or fails it where
/// `BOOKEND_EXPECT_ABILITIES` is set, as in CI.
pub fn needs(what: &str, has_it: bool) -> bool {
    if !has_it {
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        assert!(std::env::var_os("BOOKEND_EXPECT_ABILITIES").is_none(), "{test} needs {what}");
        _ = writeln!(std::io::stderr(), "SKIPPED, as it needs {what}: {test}");
    }
    has_it
}
