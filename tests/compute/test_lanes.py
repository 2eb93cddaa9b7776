import math

import numpy as np
import pytest

from viewsphere.compute.kernels import kernel
from viewsphere.compute.lanes import (
    WIDTH,
    doubles,
    gather,
    gather_pairs,
    greatest,
    in_blocks,
    ints,
    load,
    load_words,
    log,
    numbers,
    store,
    store_words,
    total,
    where,
)
from viewsphere.compute.products import STEPS, Matrices, Rows, best_columns, in_steps, multiply


@kernel
def exercise(values, whole, out):
    a, b, n = load(values, 1), load(values, 20), load(whole, 0)
    first, second = gather_pairs(values, 2 * numbers(), numbers() < 9)
    results = (
        (a - 2) * b / (1 + abs(b)), where((a > b) | (n == 0), min(a, 0.5), max(-b, n)), math.sqrt(abs(a)),
        (n << 2 | 1) + (n >> 1 & 6) + 0.0, ints(3 * a) + 0.0, log(abs(a) * 100), first - second,
        gather(values, 39 - numbers(), a > 0), load_words(values, 30, numbers() < 10),
    )  # fmt: skip
    for k in range(len(results)):
        store(out, k, results[k])
    return total(a), total(a > 0), greatest(a), greatest(n), greatest(a > 9), log(7.0)


@kernel
def exercise_other_elements(precise, grey):
    store(precise, 8, load(precise, 0) * doubles((1e-9, 2.0)) + 1)
    store(grey, WIDTH, load(grey, 0) >> 1)
    return total(load(precise, 8))


def test_float64_keeps_its_precision_and_bytes_have_no_sign():
    precise, grey = np.arange(1.0, 18), np.arange(220, 253, dtype=np.uint8)
    assert exercise_other_elements(precise, grey) == pytest.approx(12 + 1e-9, abs=1e-13)
    np.testing.assert_array_equal(precise[8:], [1 + 1e-9, 5, 1, 1, 1, 1, 1, 1, 17])
    np.testing.assert_array_equal(grey[WIDTH:], [*grey[:WIDTH] // 2, 252])


def test_lanes_compute_what_numpy_does():
    rng, out = np.random.default_rng(0), np.zeros((9, WIDTH), np.float32)
    values, n = rng.normal(size=40).astype(np.float32), rng.integers(-9, 9, WIDTH, np.int16)
    a, b, lane = values[1:17], values[20:36], np.arange(WIDTH)
    assert exercise(values, n, out) == pytest.approx(
        (a.sum(), (a > 0).sum(), a.max(), n.max(), False, np.log(7)), abs=1e-4
    )
    expected = [
        (a - 2) * b / (1 + abs(b)), np.where((a > b) | (n == 0), np.minimum(a, 0.5), np.maximum(-b, n)), abs(a) ** 0.5,
        (n << 2 | 1) + (n >> 1 & 6), np.trunc(3 * a), np.log(abs(a) * 100),
        (values[:32:2] - values[1:32:2]) * (lane < 9),
        values[39 - lane] * (a > 0), np.r_[values[30:], np.zeros(6)],
    ]  # fmt: skip
    np.testing.assert_allclose(out, expected, atol=1e-4)


@kernel
def copy_words(source, count, out):
    store_words(out, 1, load_words(source, 2, numbers() < count) + 1, numbers() <= count)


@pytest.mark.parametrize("count", [0, 5, WIDTH])
def test_a_mask_decides_which_words_are_read_and_written(count):
    source, out = np.arange(10, 12 + count, dtype=np.int32), np.full(WIDTH + 2, -1, np.int32)
    copy_words(source, count, out)
    written = [*source[2:] + 1, 1][:WIDTH]
    assert out.tolist() == [-1, *written, *[-1] * (WIDTH + 1 - len(written))]


def test_a_table_in_blocks_has_a_row_to_a_lane():
    table = np.arange(1.0, 41).reshape(20, 2)
    blocks = in_blocks(table)
    assert (
        blocks.shape == (2, 2, WIDTH) and blocks[1, :, 3].tolist() == table[19].tolist() and not blocks[1, :, 4:].any()
    )


@pytest.mark.parametrize("count", [0, 1, 8, 21])
def test_products_equal_those_of_floats(count):
    rng = np.random.default_rng(count)
    table, matrices = in_steps(rng.normal(size=(30, 52))), rng.normal(0, 0.3, (3, 37, 50))
    chosen, numbers = rng.integers(30, size=count), np.sort(rng.integers(3, size=count))
    products = multiply(Rows.of(table, 50, chosen, numbers), Matrices.of(matrices)) / STEPS
    expected = np.einsum("nk,nck->nc", table[chosen, :50] / STEPS, matrices[numbers])
    np.testing.assert_allclose(products, np.pad(expected, ((0, 0), (0, 27))), atol=4e-3)


def test_the_best_columns_are_the_best_of_their_parts_in_matrices_of_any_width():
    rng = np.random.default_rng(0)
    table, numbers = in_steps(rng.uniform(size=(20, 10))), np.repeat([2, 0, 1], [9, 1, 10])
    matrices = [-rng.uniform(size=(5, width, 10)) for width in (3, 16, 41)]
    best, columns = best_columns(Rows.of(table, 10, matrix=numbers), Matrices.of(matrices), 3)
    for row, number, scores, chosen in zip(table / STEPS, numbers, best, columns, strict=True):
        expected = (matrices[number] @ row).max(0)
        assert len(set(chosen)) == 3
        np.testing.assert_allclose([np.sort(expected)[:-4:-1], expected[chosen]], [scores, scores], atol=2e-3)
