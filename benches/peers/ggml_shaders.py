"""Has ggml's Vulkan backend compile the shaders of some products, for benches/compilers to read the driver's listings.

    ggml_shaders.py ROWS WIDTH FORMAT:BATCH..

It prints a line before each case. A shader that an earlier case compiled is not compiled again.
"""

import sys

import gguf
import numpy as np
from ggml import Product


def main() -> None:
    rows, width = int(sys.argv[1]), int(sys.argv[2])
    for case in sys.argv[3:]:
        name, batch = case.split(":")
        kind = gguf.GGMLQuantizationType[name.upper()]
        product = Product(np.zeros(gguf.quant_shape_to_byte_shape((rows, width), kind), np.uint8), kind, 1, "vulkan")
        product.prepare(int(batch))
        print(f"\ncompiling case {case}", flush=True)
        product.run(np.zeros((int(batch), width), np.float32))


if __name__ == "__main__":
    main()
