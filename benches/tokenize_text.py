"""Prints the first token ids of the text on stdin: tokenize_text.py HUB_ID COUNT."""

import sys

from transformers import AutoTokenizer


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
    print(*tokenizer(sys.stdin.read(), verbose=False)["input_ids"][: int(sys.argv[2])])


if __name__ == "__main__":
    main()
