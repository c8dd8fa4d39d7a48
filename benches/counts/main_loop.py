"""Finding a kernel's main loop, and counting what it spends on one weight."""

import math
from collections import Counter
from dataclasses import dataclass

from .listings import Instruction, Shader


@dataclass(frozen=True)
class Count:
    """The rates are for one weight of the table, with all the tokens of the batch."""

    instructions: float
    # With each slow instruction counted by the slots that it takes.
    slots: float
    # What one thread multiplies in a turn of the loop, and its loads in that turn, by their bytes.
    turn_weights: float
    loads: dict[int, int]
    registers: int
    occupancy: str
    spills: int


def products_of(instructions: list[Instruction]) -> float:
    return sum(instruction.products * instruction.repeats for instruction in instructions)


def body_of(shader: Shader, loop: frozenset[int]) -> list[Instruction]:
    return [shader.instructions[at] for at in loop]


def whole_products(instructions: list[Instruction], products_each: int = 1) -> int:
    """The products of a weight and a value. Tiles are powers of two, and scales add less than as many again.

    `products_each` is how many multiplications the kernel spends on such a product, rounded down.
    """
    return int(2 ** math.floor(math.log2(products_of(instructions) / products_each)))


def main_loop(shader: Shader) -> frozenset[int]:
    """Of those with no loop inside, the one that multiplies most."""
    innermost = [loop for loop in shader.loops if not any(other < loop for other in shader.loops)]
    return max(innermost, key=lambda loop: products_of(body_of(shader, loop)))


def turn_of(shader: Shader, products: int) -> list[Instruction]:
    """What a thread runs for these many products: the main loop, or the step of a tiled kernel that has it inside."""
    loop = main_loop(shader)
    turn = body_of(shader, loop)
    if any(instruction.loaded_bytes for instruction in turn):
        return turn
    step = min((outer for outer in shader.loops if loop < outer), key=len)
    if any(other < step and other != loop for other in shader.loops):
        raise ValueError("a step has a second loop inside, whose turns are not known")
    return body_of(shader, step - loop) + turn * (products // whole_products(turn))


def count(shader: Shader, batch: int, products: int) -> Count:
    """`products` are those of a weight and a value that one thread has in a turn."""
    turn = turn_of(shader, products)
    if products_of(turn) < products:
        raise ValueError(f"the main loop has {products_of(turn)} multiplications, too few for {products} products")
    weights = products / batch
    counted = [instruction for instruction in turn if instruction.is_counted]
    return Count(
        instructions=round(sum(instruction.repeats for instruction in counted) / weights, 2),
        slots=round(sum(instruction.repeats * instruction.slots for instruction in counted) / weights, 2),
        turn_weights=weights,
        loads=dict(sorted(Counter(one.loaded_bytes for one in turn if one.loaded_bytes).items(), reverse=True)),
        registers=shader.registers,
        occupancy=shader.occupancy,
        spills=shader.spills,
    )


def count_unknown(shaders: list[Shader], batch: int, float_products_each: int) -> Count:
    """Of someone else's shaders, the one that multiplies most. Its multiplications tell the size of a turn."""
    bodies = [(shader, body_of(shader, main_loop(shader))) for shader in shaders if shader.loops]
    shader, body = max(bodies, key=lambda each: products_of(each[1]))
    if not any(instruction.loaded_bytes for instruction in body):
        raise ValueError("its main loop loads nothing, and the size of its tiles is not known")
    is_packed = any(instruction.products > 2 for instruction in body)
    return count(shader, batch, whole_products(body, 1 if is_packed else float_products_each))
