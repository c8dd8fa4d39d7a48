"""The GPUs of .ci/drivers: how to have each compiler print its work, and what the chip can do in a second."""

from collections.abc import Callable
from dataclasses import dataclass

from . import listings


@dataclass(frozen=True)
class Gpu:
    product: str
    listing_variables: dict[str, str]
    read: Callable[[str], list[listings.Shader]]
    # Each lane starts one instruction in a cycle. Nothing is allowed for two that issue together.
    lanes: int
    gigahertz: float
    gigabytes_per_second: float
    has_fast_bytes: bool = False

    @property
    def slots_per_byte(self) -> float:
        """The instructions that it can issue in the time that a byte takes to come from memory."""
        return self.lanes * self.gigahertz / self.gigabytes_per_second


AMD = {"RADV_DEBUG": "asm,cs,shaderstats"}

# Apple and Qualcomm publish no clocks or lanes, so those are the figures that others have measured.
GPUS = {
    "strix": Gpu("Radeon 890M, LPDDR5X-7500", AMD, listings.read_amd, 1024, 2.9, 120, has_fast_bytes=True),
    "renoir": Gpu("Ryzen 7 4800U, LPDDR4X-4266", AMD, listings.read_amd, 512, 1.75, 68.3),
    "m1": Gpu("Apple M1", {"AGX_MESA_DEBUG": "shaders,shaderdb"}, listings.read_apple, 1024, 1.278, 68.3),
    "nvk": Gpu(
        "GeForce RTX 3090", {"NAK_DEBUG": "print"}, listings.read_nvidia, 10496, 1.695, 936, has_fast_bytes=True
    ),
    "adreno": Gpu("Adreno 740", {"IR3_SHADER_DEBUG": "cs"}, listings.read_adreno, 1536, 0.68, 67.2),
}
