"""Records how PyTorch's sparse embeddings train, as tests/fixtures/training.safetensors."""

from pathlib import Path

import torch
from safetensors.torch import save_file

PATH = Path(__file__).parent.parent / "tests/fixtures/training.safetensors"
ROWS, WIDTH, STEPS, TOKENS = 24, 11, 6, 10
PADDING = 2
# For quotient-remainder: the ids, and the divisor.
IDS, DIVISOR = 144, 12


def main() -> None:
    torch.manual_seed(0)
    start, targets = torch.randn(ROWS, WIDTH), torch.randn(STEPS, TOKENS, WIDTH)
    ids, wide_ids = torch.randint(ROWS - 4, (STEPS, TOKENS)), torch.randint(IDS, (STEPS, TOKENS))
    # This step has no gradient, and still counts for Adam's corrections.
    ids[3] = PADDING
    tensors = {"start": start, "targets": targets, "ids": ids, "wide_ids": wide_ids}
    for name in ["sgd", "adam", "product"]:
        padding = None if name == "product" else PADDING
        table = torch.nn.Embedding.from_pretrained(start.clone(), freeze=False, padding_idx=padding, sparse=True)
        optimizer = torch.optim.SparseAdam(table.parameters(), 0.05, (0.8, 0.99), 1e-6)
        if name == "sgd":
            optimizer = torch.optim.SGD(table.parameters(), 0.1)
        for plain, wide, target in zip(ids, wide_ids, targets, strict=True):
            rows = table(wide % DIVISOR) * table(DIVISOR + wide // DIVISOR) if name == "product" else table(plain)
            optimizer.zero_grad()
            ((rows - target).square().sum() / 2).backward()
            optimizer.step()
        tensors[name] = table.weight.detach()
    save_file(tensors, PATH, {"torch": torch.__version__})


if __name__ == "__main__":
    main()
