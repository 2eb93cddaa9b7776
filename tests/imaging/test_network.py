import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.special import ndtr, softmax

from viewsphere.compute.blas import serial_blas
from viewsphere.imaging.network import PatchNetwork


def textured(count, height, width):
    coarse = np.random.default_rng(0).integers(0, 256, (count, 9, 9, 3), np.uint8)
    return np.stack([cv2.resize(one, (width, height), interpolation=cv2.INTER_CUBIC) for one in coarse])


def plain_tokens(weights, crop):
    """The published network, step by step in floats. Yields the patches' tokens after each block."""

    def linear(x, name):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[1]).T + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    rows, columns = crop.shape[0] // 14, crop.shape[1] // 14
    pixels = np.float32((crop / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    patches = pixels.reshape(rows, 14, columns, 14, 3).transpose(0, 2, 4, 1, 3).reshape(rows * columns, -1)
    positions = weights["embeddings.position_embeddings"][0]
    planes = [cv2.resize(p.reshape(37, 37), (columns, rows), interpolation=cv2.INTER_CUBIC) for p in positions[1:].T]
    x = np.vstack([weights["embeddings.cls_token"][0], linear(patches, "embeddings.patch_embeddings.projection")])
    x += np.vstack([positions[0], np.reshape(planes, (384, -1)).T])
    for block in (f"encoder.layer.{number}" for number in range(12)):
        q, k, v = (
            np.split(linear(norm(x, f"{block}.norm1"), f"{block}.attention.attention.{part}"), 6, axis=1)
            for part in ("query", "key", "value")
        )
        attended = np.hstack([softmax(q[head] @ k[head].T / 8, axis=1) @ v[head] for head in range(6)])
        x = x + weights[f"{block}.layer_scale1.lambda1"] * linear(attended, f"{block}.attention.output.dense")
        hidden = linear(norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
        x = x + weights[f"{block}.layer_scale2.lambda1"] * linear(hidden * ndtr(hidden), f"{block}.mlp.fc2")
        yield x[1:].reshape(rows, columns, 384)


@pytest.mark.parametrize("crops", [textured(1, 84, 126), np.zeros((1, 28, 14, 3), np.uint8)], ids=["textured", "black"])
def test_tokens_are_those_of_the_plain_network(network, crops):
    with serial_blas():
        expected, blocks = list(plain_tokens(load_file(network.weights), crops[0])), (9, 1, 3, 12)
    for count, tokens in zip(blocks, network.features(crops, blocks), strict=True):
        assert (tokens.dtype, tokens.shape) == (np.float32, (1, *expected[0].shape))
        errors = np.linalg.norm(tokens[0] - expected[count - 1], axis=-1) / np.linalg.norm(tokens[0], axis=-1)
        assert errors.max() < 0.02


def test_a_crop_has_the_same_tokens_alone_in_a_batch_and_on_any_thread(network):
    crops, fresh = textured(7, 84, 84), pickle.loads(pickle.dumps(network))
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda crop: fresh.features(crop[None], (2,))[0][0], crops))
    np.testing.assert_array_equal(alone, network.features(crops, (2, 3))[0])
    assert network.features(crops[:0], (1,))[0].shape == (0, 6, 6, 384)


def test_only_the_blocks_that_are_asked_for_are_read_and_only_once(network, monkeypatch):
    fresh, names = PatchNetwork(network.weights), []
    monkeypatch.setattr(fresh, "_read", lambda name: names.append(name) or network._read(name))
    for count in (1, 2, 2):
        fresh.features(textured(1, 14, 14), (count,))
    assert {name.split(".")[2] for name in names if name.startswith("encoder")} == {"0", "1"}
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("crops", "blocks"),
    [(textured(1, 14, 15), (1,)), (textured(1, 14, 14) / 255, (1,)), (textured(1, 14, 14), (13,))],
    ids=["side", "floats", "blocks"],
)
def test_what_it_cannot_describe_is_refused(tmp_path, crops, blocks):
    with pytest.raises(ValueError, match=r"multiples of 14|from 1 to 12"):
        PatchNetwork(tmp_path).features(crops, blocks)
