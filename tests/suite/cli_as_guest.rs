//! The command does no harm to the files around it, and ends cleanly when the system denies it something.
#![allow(unsafe_code)]

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::cli::{bookend, fail, npy, succeed};
use crate::files::sharded;
use crate::support::*;

/// A model of zeros that is `[rows, width]`, and so many states for it.
fn with_zeros([rows, width]: [u64; 2], states: u64) -> Folder {
    let folder = Folder::new();
    folder.put_sparse("F32", [rows, width], 0, 4 * rows * width, &[]);
    folder.put("h.npy", npy("<f4", false, &format!("{states}, {width}"), &vec![0f32; (states * width) as usize]));
    folder
}

#[test]
fn no_output_replaces_an_input_by_any_path_or_link() {
    let folder = Folder::new();
    let mut inputs = Vec::from_iter(sharded().iter().map(|(name, bytes)| folder.put(&format!("m/{name}"), bytes)));
    inputs.push(folder.put("h.npy", npy("<f4", false, "4,", &[1f32; 4])));
    for input in inputs {
        let before = fs::read(&input).unwrap();
        let (soft, hard) = (folder.path().join("soft"), folder.path().join("hard"));
        std::os::unix::fs::symlink(&input, &soft).and_then(|()| fs::hard_link(&input, &hard)).unwrap();
        for out in [&input, &soft, &hard] {
            assert_mentions(fail(bookend(&folder, "project m --hidden h.npy --out").arg(out), 1), &["would replace"]);
        }
        assert_eq!(fs::read(&input).unwrap(), before);
        fs::remove_file(soft).and_then(|()| fs::remove_file(hard)).unwrap();
    }
    assert_mentions(fail(&mut bookend(&folder, "embed m --ids 0 --out m/config.json"), 1), &["would replace"]);
}

#[test]
fn a_signal_while_saving_leaves_nothing() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let folder = with_zeros([1 << 16, 512], 8192);
        let mut command = bookend(&folder, "project . --hidden h.npy --out out.npy --device cpu --threads 1");
        // A shell has its background jobs ignore Ctrl-C.
        // SAFETY: `signal` may be called between a fork and an exec.
        let heeding = unsafe {
            command.pre_exec(move || {
                libc::signal(signal, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = heeding.spawn().unwrap();
        let written = || {
            let counts = fs::read_to_string(format!("/proc/{}/io", child.id())).unwrap();
            counts.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok()).unwrap()
        };
        let start = Instant::now();
        while written() < 1 << 20 {
            assert!(start.elapsed() < Duration::from_secs(120), "it wrote nothing");
            std::thread::sleep(Duration::from_millis(5));
        }
        // SAFETY: the process is our own child, which has not been waited for.
        unsafe { libc::kill(child.id() as i32, signal) };
        assert!(!child.wait().unwrap().success());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}

#[test]
fn it_goes_on_when_no_thread_can_be_started() {
    let folder = with_zeros([1 << 14, 256], 2);
    for args in ["sample . --hidden h.npy --screen --threads 4", "quality . --hidden h.npy --compress q8_0"] {
        let mut command = bookend(&folder, &format!("{args} --device cpu"));
        assert_eq!(succeed(&mut command), succeed(command.env("RUST_MIN_STACK", (1u64 << 60).to_string())));
    }
}

/// The command, with at most this much memory for its data.
fn within_mib(mib: u64, folder: &Folder, args: &str) -> Command {
    let (inner, mut command) = (bookend(folder, &format!("{args} --device cpu --threads 1")), Command::new("sh"));
    command.args(["-c", &format!("ulimit -d {} && exec \"$@\"", mib << 10), "sh"]).current_dir(folder.path());
    command.arg(inner.get_program()).args(inner.get_args()).stdout(Stdio::null());
    command
}

#[test]
fn a_lack_of_memory_is_an_error_and_candidates_and_masks_take_little() {
    let folder = with_zeros([1 << 16, 8], 128);
    assert_mentions(fail(&mut within_mib(16, &folder, "project . --hidden h.npy --out out.npy"), 1), &["no memory"]);
    // As JSON values, these would take 190 MB.
    succeed(&mut within_mib(32, &folder, "sample . --hidden h.npy --candidates 2000 --json"));
    folder.put("mask.npy", npy("<i4", false, "128, 65536", &vec![1; 128 << 16]));
    succeed(&mut within_mib(64, &folder, "sample . --hidden h.npy --mask mask.npy"));
}
