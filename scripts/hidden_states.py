"""Records real hidden states, to measure screening on: hidden_states.py FOLDER writes FOLDER/NAME.npy for each model.

A causal model samples its own continuation of each prompt, and the sequences follow one another in the file. The masked
model reads the first model's text, with every fourth token masked.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

CAUSAL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "EleutherAI/pythia-70m"]
MASKED = "FacebookAI/xlm-roberta-base"
STEPS = 125
PROMPTS = [
    "The lighthouse keeper counted the ships at dawn, and",
    "Shares fell sharply on Monday after the central bank said",
    "def merge_sorted(left, right):\n    result = []\n    while",
    "Photosynthesis is the process by which green plants and some",
    "Dear Anna, I am sorry that I could not come to",
    "Die Stadt liegt am Ufer eines Flusses und ist",
    "To make the sauce, first melt the butter in a",
    "Theorem 1. Let G be a finite group of order",
]


def states_of(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """What the head is given at each position."""
    seen = []
    hook = model.get_output_embeddings().register_forward_pre_hook(lambda _module, args: seen.append(args[0]))
    model(input_ids=ids)
    hook.remove()
    return seen[0]


def causal(name: str) -> tuple[torch.Tensor, list[str]]:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    prompts = tokenizer(PROMPTS).input_ids
    ids = torch.tensor([prompt[: min(map(len, prompts))] for prompt in prompts])
    ids = model.generate(ids, do_sample=True, temperature=0.8, top_k=0, min_new_tokens=STEPS, max_new_tokens=STEPS)
    return states_of(model, ids)[:, -STEPS - 1 : -1].flatten(0, 1), tokenizer.batch_decode(ids)


def masked(texts: list[str]) -> torch.Tensor:
    model = transformers.AutoModelForMaskedLM.from_pretrained(MASKED, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MASKED)
    states = []
    for text in texts:
        ids = torch.tensor([tokenizer(text).input_ids])
        ids[0, 2:-1:4] = tokenizer.mask_token_id
        states.append(states_of(model, ids)[0])
    return torch.cat(states)[: STEPS * len(PROMPTS)]


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    results = {name: causal(name) for name in CAUSAL}
    states = {name: states for name, (states, _) in results.items()} | {MASKED: masked(results[CAUSAL[0]][1])}
    for name, values in states.items():
        np.save(folder / f"{Path(name).name}.npy", values.numpy())


if __name__ == "__main__":
    main()
