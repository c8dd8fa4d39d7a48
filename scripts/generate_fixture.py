"""Records SmolLM2's greedy answers by transformers, in f32, as examples/generate/expected.json."""

import json
from pathlib import Path

import torch
import transformers

PATH = Path(__file__).parent.parent / "examples/generate/expected.json"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["Why is the sky blue?", "Write a Python function that reverses a string.", "What is the capital of France?"]


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    answers = []
    for prompt in PROMPTS:
        chat = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=48)[0, inputs["input_ids"].shape[1] :]
        answers.append(json.dumps([prompt, tokens.tolist()]))
    PATH.write_text("[\n" + ",\n".join(answers) + "\n]\n")


if __name__ == "__main__":
    main()
