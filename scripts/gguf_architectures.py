"""Writes tests/fixtures/gguf_architectures.jsonl from llama.cpp's source: gguf_architectures.py LLAMA_CPP_FOLDER.

For each architecture it reads the statements that scale the embedding before the layers, and those between the final
norm and the logits, and works them out for a width of 16: with each key that the architecture reads set, and with those
that it does not require left out.
"""

import json
import math
import re
import sys
from pathlib import Path
from typing import Any

FIXTURE = Path(__file__).parent.parent / "tests/fixtures/gguf_architectures.jsonl"
WIDTH = 16
# Each key's value here, and its field's in llama-hparams.h.
KEYS = {"embedding_scale": (2.5, 0.0), "logit_scale": (1.75, 0.0), "final_logit_softcapping": (3.0, 30.0)}
SCALING = re.compile(r"(?:if \(([^\n]*)\) \{\s*(?://[^\n]*\s*)*)?\w+ = ggml_scale\s*\(ctx0, \w+, (.*)\);")


def value_of(expression: str, source: str, fields: dict[str, float]) -> float:
    """Of a C++ expression in the hyperparameters and the file's own constants."""
    text = re.sub(r"(?<=\d)f\b|\(float\)|hparams\.", "", expression)
    text = re.sub(r"^(\w+) \? (.*) : .*", r"\2", text)
    names: dict[str, Any] = {"sqrtf": math.sqrt, "float": float, "n_embd": WIDTH}
    names |= {f"f_{key}": value for key, value in fields.items()}
    for name in set(re.findall(r"\b[a-z_]\w*", text)) - set(names):
        constant = re.search(rf"const \w+ +{name} *= (.*);", source)
        if constant is None:
            raise ValueError(f"{name} is no constant")
        names[name] = value_of(constant[1], source, fields)
    return float(eval(text, {"__builtins__": {}}, names))


def between(source: str, start: str, end: str) -> str:
    found = re.search(rf"{start}(.*?){end}", source, re.DOTALL)
    return found[1] if found else ""


def product(code: str, source: str, fields: dict[str, float]) -> float:
    scalings = [(test, factor) for test, factor in SCALING.findall(code) if "softcapping" not in factor]
    return math.prod(
        value_of(factor, source, fields) for test, factor in scalings if not test or value_of(test, source, fields)
    )


def ends(settings: str, graph: str, keys: dict[str, float]) -> dict[str, Any]:
    fields = {key: default for key, (_, default) in KEYS.items()}
    for key, expression in re.findall(rf"hparams\.f_({'|'.join(KEYS)}) *= (.*);", settings):
        fields[key] = value_of(expression, settings, fields)
    fields |= keys
    gather = re.search(r"build_inp_embd\(model\.tok_embd(?:, (.*))?\);", graph)
    before = between(graph, r"(?:build_inp_embd\(|inpL = ggml_get_rows)", r"(?:for \(|build_inp_pos|build_attn_inp)")
    rows = product(before, graph, fields)
    if gather:
        rows *= (fields["embedding_scale"] or 1) * (value_of(gather[1], graph, fields) if gather[1] else 1)
    after = between(graph, '"result_norm"', '"result_output"')
    cap = fields["final_logit_softcapping"] if "ggml_tanh" in after else 0
    return {
        "keys": keys,
        "embedding_scale": rows,
        "logit_scale": product(after, graph, fields),
        "soft_cap": cap or None,
    }


def main() -> None:
    root = Path(sys.argv[1]) / "src"
    names = dict(re.findall(r'\{ (LLM_ARCH_\w+), *"([^"]+)"', (root / "llama-arch.cpp").read_text()))
    classes = re.findall(r"case (LLM_ARCH_\w+):\s*return new (\w+)", (root / "llama-model.cpp").read_text())
    header, files = (
        (root / "models/models.h").read_text(),
        [path.read_text() for path in (root / "models").glob("*.cpp")],
    )

    def source_of(name: str, member: str) -> str:
        """The file that defines a member of a class, or of the class that it takes the member from."""
        own = next((text for text in files if re.search(rf"\b{name}::{member}", text)), None)
        declaration = between(header, rf"struct {name} :", r"\n\};")
        other = re.search(r"using graph = (\w+)::", declaration) if "graph" in member else None
        other = other or re.match(r" public (\w+)", declaration)
        return own or (source_of(other[1], member) if other else "")

    lines = []
    for architecture, name in sorted((names[constant], name) for constant, name in classes):
        settings, graph = source_of(name, "load_arch_hparams"), source_of(name, r"graph(<\w+>)?::graph")
        reads = re.findall(rf"get_key\(\w+, *hparams\.f_({'|'.join(KEYS)})(.*)\);", settings)
        cases = [
            {key: KEYS[key][0] for key, rest in reads if is_set or "false" not in rest} for is_set in [True, False]
        ]
        try:
            lines += [
                {"architecture": architecture} | ends(settings, graph, keys)
                for keys in cases[: 1 + (cases[0] != cases[1])]
            ]
        except ValueError as error:
            print(f"{architecture} is left out: {error}")
            lines.append({"architecture": architecture})
    FIXTURE.write_text("".join(json.dumps(line) + "\n" for line in lines))


if __name__ == "__main__":
    main()
