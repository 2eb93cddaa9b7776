from dataclasses import replace

import pytest

from viewsphere.geometry.similarity import Similarity


@pytest.fixture(scope="session")
def posed_model(toy_model):
    """For claims that a test states itself: their poses are in the object's own frame."""
    return replace(toy_model, S_object_learned=Similarity.scaling())
