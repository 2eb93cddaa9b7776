import re
import tomllib
from pathlib import Path

import pytest

from viewsphere.compute.numba_internals import TESTED, check_releases

ROOT = Path(__file__).parents[2]


def test_an_untested_release_is_refused_with_the_remedy():
    with pytest.raises(ImportError, match=r"0\.680\.1 is installed.*pip install"):
        check_releases({"numba": "0.680.1"})


def test_an_install_admits_only_the_tested_releases():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    for name, release in TESTED.items():
        assert f"{name}>={release},<{float(release) + 0.01:.2f}" in required


def test_no_other_file_reaches_into_numba_or_makes_a_typed_pointer():
    private = re.compile(r"numba\.(core|misc|np)\b|cgutils|\.as_pointer\(|builder\._")
    users = [path.name for path in (ROOT / "src").rglob("*.py") if private.search(path.read_text("utf-8"))]
    assert users == ["numba_internals.py"]
