//! `--mask` and `--ids`, in the forms that people save them in.

use std::process::Command;

use crate::files::EMBEDDING;
use crate::support::*;

const ROWS: usize = 96;
const ALLOWED: [usize; 3] = [5, 17, 70];

fn npy(kind: &str, values: &[u8], count: usize) -> Vec<u8> {
    let header = format!("{{'descr': '{kind}', 'fortran_order': False, 'shape': ({count},), }}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), values].concat()
}

/// What the command prints, or its error. Each id's logit is that id.
fn run(command: &str, arguments: &[&str], file: (&str, &[u8])) -> Result<String, String> {
    let folder = Folder::new();
    folder.put("m.safetensors", safetensors(&[Tensor::floats(EMBEDDING, &[ROWS as u64, 1], &counting(ROWS, 1))]));
    folder.put("h.npy", npy("<f4", &1f32.to_le_bytes(), 1));
    folder.put(file.0, file.1);
    let mut program = Command::new(env!("CARGO_BIN_EXE_bookend"));
    let output = program
        .current_dir(folder.path())
        .args([command, "m.safetensors", "--device=cpu"])
        .args(arguments)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// The ids that a mask allows, best first.
fn allowed(name: &str, bytes: &[u8]) -> Result<Vec<usize>, String> {
    let printed = run("sample", &["--hidden=h.npy", "--candidates=96", "--mask", name], (name, bytes))?;
    Ok(printed.split('\t').skip(1).map(|each| each.split(':').next().unwrap().parse().unwrap()).collect())
}

#[test]
fn a_mask_is_read_in_each_form_that_has_one_meaning() {
    let flags = Vec::from_iter((0..ROWS).map(|id| u8::from(ALLOWED.contains(&id))));
    let wide = Vec::from_iter(flags.iter().map(|&flag| i64::from(flag)));
    let words = [1u32 << 5 | 1 << 17, 0, 1 << 6];
    let utf_16 = Vec::from_iter("\u{feff}5\r\n17\r\n70\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    for (name, bytes) in [
        ("m.npy", npy("<i4", bytemuck::cast_slice(&words), 3)),
        ("m.npy", npy("<i8", bytemuck::cast_slice(&words.map(i64::from)), 3)),
        ("m.npy", npy("|b1", &flags, ROWS)),
        ("m.npy", npy("|u1", &flags, ROWS)),
        ("mask", npy("<i8", bytemuck::cast_slice(&wide), ROWS)),
        ("m.txt", b"5\n17\n70\n".into()),
        ("m.txt", utf_16),
        ("m.json", b"[5, 17, 70]".into()),
        ("m.txt", String::from_iter(flags.iter().map(|flag| format!("{flag}\n"))).into()),
    ] {
        assert_eq!(allowed(name, &bytes).unwrap(), [70, 17, 5], "{:?}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_mask_that_could_mean_two_things_is_refused() {
    // np.packbits puts the first of eight in the top bit, unless it is told otherwise.
    let packed = [4, 0, 64, 0, 0, 0, 0, 0, 2, 0, 0, 0];
    for (bytes, cause) in [
        (npy("|u1", &packed, 12), "np.packbits"),
        (npy("<i8", bytemuck::cast_slice(&[5i64, 17, 70]), 3), "words or ids"),
        (npy("<i4", bytemuck::cast_slice(&[5, 17]), 2), "words or ids"),
        (npy("|b1", &[1; 90], 90), "each of 96 tokens"),
        (npy("<i4", bytemuck::cast_slice(&[1; 90]), 90), "nor 3 words"),
        (npy("<i4", bytemuck::cast_slice(&[5, 17, 70]), 3), "words or ids"),
        (npy("<i8", bytemuck::cast_slice(&[5i64, 17, 70, -1, -1, -1]), 6), "nor 3 words"),
        (npy("<i8", bytemuck::cast_slice(&packed.map(i64::from)), 12), "nor 3 words"),
        (npy("<i4", bytemuck::cast_slice(&[-10000; ROWS]), ROWS), "nor 3 words"),
        (npy("<f4", &[0; 4 * ROWS], ROWS), "integers or bools"),
    ] {
        assert_mentions(allowed("m.npy", &bytes).unwrap_err(), &["m.npy", cause]);
    }
}

#[test]
fn ids_may_be_on_lines_of_their_own() {
    for prompt in ["95\n94\n", "ids.txt"] {
        let arguments = ["--hidden=h.npy", "--temperature=0", "--presence-penalty=9", "--prompt", prompt];
        assert_eq!(run("sample", &arguments, ("ids.txt", b"95\n94\n")).unwrap(), "93\n");
    }
}
