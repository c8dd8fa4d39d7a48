"""Records real hidden states, to measure screening on: hidden_states.py FOLDER writes FOLDER/NAME.npy for each model.

A causal model samples its own continuation of each prompt, and the sequences follow one another in the file. The chat
model answers questions in several languages and in code. The masked model reads those answers, with every fourth token
masked.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

CAUSAL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "EleutherAI/pythia-70m"]
CHAT = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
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
CHAT_STEPS = 75
QUESTIONS = [
    "Write a short story about a lighthouse keeper.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "Warum ist der Himmel blau? Antworte ausführlich auf Deutsch.",
    "Explique en français comment préparer une sauce béchamel.",
    "请用中文介绍一下长城的历史。",
    "Write a Rust program that counts the words in a file.",
    "¿Cuáles son las causas de la inflación? Responde en español.",
    "Prove that there are infinitely many primes.",
    "Расскажи по-русски, как устроена Солнечная система.",
    "What should I see on a weekend in Lisbon?",
    "Write an SQL query for each customer's latest order, and explain it.",
    "Spiega in italiano che cos'è la fotosintesi.",
    "Draft an email that asks a landlord to mend the heating.",
    "Write a JavaScript function that debounces another, with an example.",
]


def states_of(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """What the head is given at each position."""
    seen = []
    hook = model.get_output_embeddings().register_forward_pre_hook(lambda _module, args: seen.append(args[0]))
    model(input_ids=ids)
    hook.remove()
    return seen[0]


def continued(model: Any, steps: int, **inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """What the head is given at each step of each sequence, and their ids."""
    seen = []
    hook = model.get_output_embeddings().register_forward_pre_hook(lambda _module, args: seen.append(args[0][:, -1]))
    ids = model.generate(**inputs, do_sample=True, temperature=0.8, top_k=0, min_new_tokens=steps, max_new_tokens=steps)
    hook.remove()
    return torch.stack(seen, 1).flatten(0, 1), ids


def causal(name: str) -> torch.Tensor:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    prompts = tokenizer(PROMPTS).input_ids
    ids = torch.tensor([prompt[: min(map(len, prompts))] for prompt in prompts])
    return continued(model, STEPS, input_ids=ids)[0]


def chat() -> tuple[torch.Tensor, list[str]]:
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(CHAT, padding_side="left")
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    states, ids = continued(model, CHAT_STEPS, **inputs)
    return states, tokenizer.batch_decode(ids[:, -CHAT_STEPS:], skip_special_tokens=True)


def masked(texts: list[str]) -> torch.Tensor:
    model = transformers.AutoModelForMaskedLM.from_pretrained(MASKED, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MASKED)
    states = []
    for text in texts:
        ids = torch.tensor([tokenizer(text).input_ids])
        ids[0, 2:-1:4] = tokenizer.mask_token_id
        states.append(states_of(model, ids)[0])
    return torch.cat(states)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    answering, answers = chat()
    states = {CHAT: answering, MASKED: masked(answers)} | {name: causal(name) for name in CAUSAL}
    for name, values in states.items():
        np.save(folder / f"{Path(name).name}.npy", values.numpy())


if __name__ == "__main__":
    main()
