"""Records what transformers' logits processors keep, in `generate`'s own order, as tests/fixtures/sampling.json."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

PATH = Path(__file__).parent.parent / "tests/fixtures/sampling.json"
TOKENS = 96
CASES = 48
CHOICES: dict[str, list[Any]] = {
    "temperature": [0.5, 1.0, 1.7],
    "top_k": [0, 0, 3, 20],
    "top_p": [1.0, 0.3, 0.8, 0.95],
    "min_p": [None, None, 0.03, 0.3],
    "repetition_penalty": [1.0, 1.5, 0.7],
}


def case(model: Any, logits: torch.Tensor) -> dict[str, Any]:
    settings = {name: values[torch.randint(len(values), ()).item()] for name, values in CHOICES.items()}
    # The best tokens, so that the bias and the penalty matter.
    best = logits.topk(12).indices
    history = best[torch.randint(12, (6,))]
    bias: list[list[Any]] = [[[int(best[2])], 1.5], [[int(best[0])], -2.5]]
    allowed = torch.randperm(TOKENS)[: TOKENS // 2].sort().values.tolist() if torch.rand(()) < 0.4 else None
    config = transformers.GenerationConfig(
        do_sample=True, num_beams=1, num_return_sequences=1, sequence_bias=bias, **settings
    )
    model._prepare_special_tokens(config, device="cpu")
    processors = model._get_logits_processor(
        config, len(history), prefix_allowed_tokens_fn=allowed and (lambda *_: allowed), device="cpu"
    )
    log_probs = processors(history[None], logits[None].double()).log_softmax(1)[0]
    kept = [[int(id), round(float(log_probs[id]), 6)] for id in log_probs.argsort(descending=True)]
    return {
        **settings,
        "bias": [[ids[0], value] for ids, value in bias],
        "history": history.tolist(),
        "allowed": allowed,
        "kept": [entry for entry in kept if entry[1] > -float("inf")],
    }


def main() -> None:
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=TOKENS, n_embd=8, n_layer=1, n_head=1))
    logits = torch.randn(TOKENS) * 2 - 3
    cases = [case(model, logits) for _ in range(CASES)]
    PATH.write_text(json.dumps({"transformers": transformers.__version__, "logits": logits.tolist(), "cases": cases}))


if __name__ == "__main__":
    main()
