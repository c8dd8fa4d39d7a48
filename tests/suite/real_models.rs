//! Real checkpoints from the Hub, against what transformers computes (`tests/fixtures/make/real_fixtures.py`).

use crate::cli::{bookend, devices, npy, read_npy, succeed};
use crate::support::*;

/// The ids that `generate` bans. Whisper's include one state's best.
fn suppressed(model: &bookend::Model) -> Vec<usize> {
    let Some(file) = model.files().iter().find(|file| file.ends_with("generation_config.json")).cloned() else {
        return Vec::new();
    };
    let settings: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    serde_json::from_value::<Option<_>>(settings["suppress_tokens"].clone()).unwrap().unwrap_or_default()
}

fn check(id: &str, tokens: usize) {
    let model = bookend::Model::open(id).unwrap();
    assert_eq!(model.head().unwrap().tokens(), tokens);
    let banned = suppressed(&model);
    let best = |logits: &[f32]| {
        (0..tokens).filter(|id| !banned.contains(id)).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap()
    };
    let expected = Arrays::open(fixture(&format!("real/{}.safetensors", id.split_once('/').unwrap().1)));
    let (folder, hidden, columns) = (Folder::new(), expected.get::<f32>("hidden"), expected.ids("columns"));
    folder.put("h.npy", npy("<f4", false, &format!("3, {}", hidden.len() / 3), &hidden));
    folder.put("ids.npy", npy("<u4", false, "3,", &expected.ids("ids")));
    for device in devices() {
        succeed(&mut bookend(&folder, &format!("embed {id} --ids ids.npy --out rows.npy --device {device}")));
        assert_eq!(read_npy(folder.path().join("rows.npy")).1, expected.get::<f32>("rows"), "{device}");

        succeed(&mut bookend(&folder, &format!("project {id} --hidden h.npy --out logits.npy --device {device}")));
        let (shape, logits) = read_npy(folder.path().join("logits.npy"));
        assert_eq!(shape, [3, u64::from(columns[columns.len() - 1]) + 1]);
        // On the CPU, these are enough steps for screening to learn. A software adapter would take minutes over them.
        let rounds = if *device == "cpu" { 50 } else { 4 };
        folder.put(
            "steps.npy",
            npy("<f4", false, &format!("{}, {}", 3 * rounds, hidden.len() / 3), &hidden.repeat(rounds)),
        );
        let screened = format!("sample {id} --hidden steps.npy --temperature 0 --screen --json --device {device}");
        let report: serde_json::Value = serde_json::from_str(&succeed(&mut bookend(&folder, &screened))).unwrap();
        let greedy = Vec::from_iter(logits.chunks(shape[1] as usize).map(best)).repeat(rounds);
        assert_eq!((&report["tokens"], &report["violations"]), (&serde_json::json!(greedy), &0.into()));
        assert!(*device != "cpu" || report["rows_rescored"].as_u64() > Some(0), "{report}");
        let expected: Vec<f32> = expected.get("logits");
        for (state, (logits, expected)) in
            logits.chunks(shape[1] as usize).zip(expected.chunks(columns.len())).enumerate()
        {
            let error =
                relative_error(&columns.iter().map(|&column| logits[column as usize]).collect::<Vec<_>>(), expected);
            println!("{id} on {device}: relative error {error:.1e}");
            assert!(error <= 1e-5);
            // The first columns are each state's best.
            assert!(logits.iter().all(|&logit| logit <= logits[columns[state] as usize]));
        }
    }
}

macro_rules! models {
    ($($test:ident: $id:literal with $tokens:literal,)+) => {$(
        #[test]
        #[ignore = "downloads the model"]
        fn $test() {
            check($id, $tokens);
        }
    )+};
}

// Each count is the length of the tokenizer in transformers.
models! {
    smollm2_matches_transformers: "HuggingFaceTB/SmolLM2-135M-Instruct" with 49_152,
    gpt2_matches_transformers: "openai-community/gpt2" with 50_257,
    pythia_matches_transformers: "EleutherAI/pythia-70m" with 50_277,
    flan_t5_matches_transformers: "google/flan-t5-small" with 32_100,
    whisper_matches_transformers: "openai/whisper-tiny" with 51_865,
    xlm_roberta_matches_transformers: "FacebookAI/xlm-roberta-base" with 250_002,
}
