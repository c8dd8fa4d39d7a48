"""Records what transformers computes at the two ends of real models, in f32, as tests/fixtures/real/*.safetensors."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

FOLDER = Path(__file__).parent.parent / "tests/fixtures/real"
TEXT = "The lighthouse keeper counted the ships at dawn, and wrote their names in a book that nobody else would read."
# Every this many rows' logits are kept, and each state's best row.
STRIDE = 211
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "AutoModelForCausalLM",
    "openai-community/gpt2": "AutoModelForCausalLM",
    "EleutherAI/pythia-70m": "AutoModelForCausalLM",
    "google/flan-t5-small": "AutoModelForSeq2SeqLM",
    "openai/whisper-tiny": "AutoModelForSpeechSeq2Seq",
    "FacebookAI/xlm-roberta-base": "AutoModelForMaskedLM",
}


def run(model: Any, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The states after the final norm (in a masked LM, after the transform), and the logits."""
    config, seen = model.config, []
    inputs = {"input_ids": ids[None]}
    if config.model_type == "whisper":
        inputs = {"input_features": torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)}
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = ids[None]
    # These scale the state between the norm and the head.
    norm = {"t5": "decoder.final_layer_norm", "minicpm3": "model.norm"}.get(config.model_type)
    if norm:
        model.get_submodule(norm).register_forward_hook(lambda _module, _args, output: seen.append(output))
    else:
        model.get_output_embeddings().register_forward_pre_hook(lambda _module, args: seen.append(args[0]))
    with torch.no_grad():
        logits = model.eval()(**inputs).logits
    return seen[-1][0].clone(), logits[0]


def load(name: str) -> tuple[Any, torch.Tensor]:
    """A model, and the ids of TEXT."""
    model = getattr(transformers, MODELS[name]).from_pretrained(name, dtype=torch.float32)
    return model, torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(TEXT).input_ids)


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in MODELS:
        model, ids = load(name)
        hidden, logits = (values[[0, 7, -1]] for values in run(model, ids))
        rows = logits.shape[1]
        columns = torch.tensor([*logits.argmax(1), *range(0, rows, STRIDE), rows - 1])
        ids = torch.tensor([0, ids[3], rows - 1])
        embedded = model.get_input_embeddings()(ids).detach()
        tensors = {"hidden": hidden, "columns": columns, "logits": logits[:, columns], "ids": ids, "rows": embedded}
        versions = {"model": name, "transformers": transformers.__version__}
        save_file(
            {key: value.contiguous() for key, value in tensors.items()},
            FOLDER / f"{Path(name).name}.safetensors",
            versions,
        )


if __name__ == "__main__":
    main()
