"""The tests run on the locked releases. This keeps out the commonest uses that NumPy 1.26, ROS 2 Jazzy's, lacks."""

import ast
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
ONLY_IN_NUMPY_2 = {"mT", "bitwise_count", "vecdot", "matvec", "vecmat", "unstack", "concat", "trapezoid", "vector_norm"}


def is_too_new(node):
    if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "lstsq":
        # NumPy 1 warns, and has another default.
        return len(node.args) + len(node.keywords) < 3
    return isinstance(node, ast.Attribute) and node.attr in ONLY_IN_NUMPY_2


def test_the_source_keeps_to_numpy_1_26():
    uses = [
        f"{path}:{node.lineno}"
        for path in SOURCE.rglob("*.py")
        for node in filter(is_too_new, ast.walk(ast.parse(path.read_text("utf-8"))))
    ]
    assert not uses, "For .mT write .swapaxes(-1, -2), and give lstsq rcond=None."
