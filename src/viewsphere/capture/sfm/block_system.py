"""Sparse normal equations over slots of up to six unknowns, such as a shot's twist, solved by Cholesky's method.

Everything that changes them is a sum of products Zᵀ Z, where the few rows of Z touch only a few slots: an observation
adds two rows, eliminating a point subtracts three, and eliminating a slot subtracts six. A row is stored as eight lanes
a slot. One more slot, the last, holds its residual in the first lane, so the gradient comes along as one more column.
"""

from typing import NamedTuple

import numpy as np

from viewsphere.compute.kernels import inlined, kernel
from viewsphere.compute.lanes import doubles, load, store, total

UNKNOWNS, LANES = 6, 8


class BlockSystem(NamedTuple):
    blocks: np.ndarray
    """(n_slots, n_slots + 1, UNKNOWNS, LANES). Those below the diagonal are not used."""
    linked: np.ndarray
    """Whether each block has been added to."""

    @staticmethod
    def empty(slots: int) -> "BlockSystem":
        return BlockSystem(np.zeros((slots, slots + 1, UNKNOWNS, LANES)), np.eye(slots, slots + 1, dtype=bool))

    def absorb(self, other: "BlockSystem") -> "BlockSystem":
        """Add another in place."""
        for row in range(len(self.blocks)):
            self.blocks[row, row:] += other.blocks[row, row:]
        self.linked[other.linked] = True
        return self

    def solve(self, diagonal: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The step (n_slots, LANES) to the minimum, once these two (n_slots, LANES) are added. It spoils the system."""
        step = np.zeros((len(self.blocks) + 1, LANES))
        _solve(self, diagonal, gradient, np.empty(len(step), np.int64), step)
        return step[:-1]


@inlined
def add_products(system: BlockSystem, rows: np.ndarray, rank: int, slots: np.ndarray, sign: float) -> None:
    """Add ±Zᵀ Z. Z is the first `rank` of `rows` (any slots, rank, LANES) in `slots`, which rise to the last slot."""
    blocks = system.blocks
    for i in range(len(slots) - 1):
        a = slots[i]
        for j in range(i, len(slots)):
            b = slots[j]
            r0, r1, r2 = load(blocks, (a, b, 0)), load(blocks, (a, b, 1)), load(blocks, (a, b, 2))
            r3, r4, r5 = load(blocks, (a, b, 3)), load(blocks, (a, b, 4)), load(blocks, (a, b, 5))
            for k in range(rank):
                z = sign * load(rows, (b, k))
                r0, r1, r2 = r0 + rows[a, k, 0] * z, r1 + rows[a, k, 1] * z, r2 + rows[a, k, 2] * z
                r3, r4, r5 = r3 + rows[a, k, 3] * z, r4 + rows[a, k, 4] * z, r5 + rows[a, k, 5] * z
            for k, row in enumerate((r0, r1, r2, r3, r4, r5)):
                store(blocks, (a, b, k), row)
            system.linked[a, b] = True


@inlined
def eliminate(system: BlockSystem, rows: np.ndarray, rank: int, slots: np.ndarray) -> None:
    """Subtract the Schur complement of `rank` equations, whose own unknowns lie in the first of their `slots`.

    `rows` become those of the Cholesky factor. An unknown that rounding has left without any curvature gets a zero row.
    """
    for i in range(rank):
        pivot = rows[slots[0], i, i]
        scale = 1 / np.sqrt(pivot) if pivot > 0 else 0.0
        for n in range(len(slots)):
            row = scale * load(rows, (slots[n], i))
            store(rows, (slots[n], i), row)
            for j in range(i + 1, rank):
                store(rows, (slots[n], j), load(rows, (slots[n], j)) - rows[slots[0], i, j] * row)
    add_products(system, rows, rank, slots[1:], -1.0)


@kernel
def _solve(
    system: BlockSystem, diagonal: np.ndarray, gradient: np.ndarray, slots: np.ndarray, step: np.ndarray
) -> None:
    blocks, last = system.blocks, len(system.blocks)
    for a in range(last):
        for i in range(UNKNOWNS):
            blocks[a, a, i, i] += diagonal[a, i]
            blocks[a, last, i, 0] += gradient[a, i]
        count = 0
        for b in range(a, last + 1):
            slots[count] = b
            count += system.linked[a, b] or b == last
        eliminate(system, blocks[a], UNKNOWNS, slots[:count])
    step[last, 0] = 1
    for a in range(last - 1, -1, -1):
        for i in range(UNKNOWNS - 1, -1, -1):
            known = doubles((0.0,))
            for b in range(a, last + 1):
                if system.linked[a, b] or b == last:
                    known += load(blocks, (a, b, i)) * load(step, b)
            step[a, i] = -total(known) / blocks[a, a, i, i] if blocks[a, a, i, i] > 0 else 0.0
