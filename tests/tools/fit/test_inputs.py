import numpy as np
import pytest
from PIL import Image

from tools.fit.covariance import fit_covariance
from tools.fit.evidence import fit_scorers
from tools.fit.inputs import check_recordings, named_meshes, readable_photos
from tools.fit.writing import write_weights
from viewsphere import InputError


def test_meshes_of_equal_names_get_models_of_their_own(tmp_path):
    files = ["cup/meshes/model.obj", "pan/meshes/model.obj", "pot/pot.obj", "pot/pot.STL", "toy/toy.ply"]
    for name in [*files, "toy/._toy.ply", "toy/toy.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    named = named_meshes([tmp_path, tmp_path / "toy"])
    assert set(named.values()) == {tmp_path / name for name in files} and len(named) == len(files)
    assert named["toy-toy"] == tmp_path / "toy/toy.ply"


def test_a_grey_photo_serves_and_a_damaged_one_is_named(tmp_path):
    Image.new("L", (8, 6), 90).save(tmp_path / "grey.png")
    assert readable_photos([tmp_path]) == [tmp_path / "grey.png"]
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(InputError, match=r"cut\.jpg"):
        readable_photos([tmp_path])


@pytest.mark.parametrize("read", [named_meshes, readable_photos])
def test_a_folder_without_what_it_was_given_for_is_refused(tmp_path, read):
    assert not read([])
    with pytest.raises(InputError, match="holds no"):
        read([tmp_path])


def test_recordings_of_one_name_are_refused(tmp_path):
    check_recordings([tmp_path / "lm", tmp_path / "ycbv"])
    with pytest.raises(InputError, match="'test'"):
        check_recordings([tmp_path / "lm/test", tmp_path / "ycbv/test"])


@pytest.mark.parametrize("fit", [fit_scorers, fit_covariance])
def test_too_few_scenes_are_refused_with_the_remedy(fit):
    with pytest.raises(InputError, match="--scenes"):
        fit([])


def test_weights_that_are_no_numbers_replace_nothing(tmp_path):
    write_weights(path := tmp_path / "masks.json", {"prior": 0.123456})
    with pytest.raises(ValueError, match="JSON"):
        write_weights(path, {"prior": np.nan})
    assert "0.1235" in path.read_text()
