"""Which searches get the network, and that they say so."""

import pickle
from dataclasses import replace

import pytest

import viewsphere
from viewsphere.detection import recognizer as recognizer_module
from viewsphere.detection.recognizer import Recognizer
from viewsphere.errors import ViewsphereError
from viewsphere.methods import registry


@pytest.fixture
def unsought(monkeypatch):
    monkeypatch.setattr(recognizer_module, "available_network", lambda _: pytest.fail("The weights were sought."))


@pytest.fixture
def unavailable(monkeypatch):
    return lambda: monkeypatch.setattr(recognizer_module, "available_network", lambda _: None)


def test_the_default_search_gets_the_network_and_keeps_it_when_pickled(toy_model, network):
    recognizer = Recognizer([toy_model])
    for one in (recognizer, pickle.loads(pickle.dumps(recognizer))):
        assert not one.fast and one.searches.of(toy_model).final.network[0].weights == network.weights


def test_fast_never_looks_for_the_weights_even_when_pickled(toy_model, unsought):
    recognizer = Recognizer([toy_model], fast=True, network="nowhere")
    for one in (recognizer, pickle.loads(pickle.dumps(recognizer))):
        assert one.fast and one.searches.of(toy_model).final.network is None


@pytest.mark.parametrize("name", ["wavelet", "relational", "relational-points"])
def test_the_papers_methods_never_look_for_them(toy_model, unsought, monkeypatch, name):
    method = registry.method_named(name)._replace(search=lambda *_: None)
    monkeypatch.setitem(registry.METHODS, name, lambda: method)
    assert Recognizer([replace(toy_model, method=name)]).fast


def test_learning_never_looks_for_them(toy_views, unsought):
    assert viewsphere.learn(toy_views[::3]).survey.check is not None


def test_without_the_weights_it_is_fast_and_stays_so_where_they_can_be_had(toy_model, unavailable, monkeypatch):
    unavailable()
    sent = pickle.dumps(Recognizer([toy_model]))
    monkeypatch.undo()
    assert pickle.loads(sent).fast


def test_another_machine_uses_its_own_weights_or_refuses(toy_model, network, unavailable, tmp_path):
    (link := tmp_path / network.weights.name).symlink_to(network.weights)
    sent = pickle.dumps(Recognizer([toy_model], network=tmp_path))
    link.unlink()
    assert pickle.loads(sent).searches.of(toy_model).final.network[0].weights == network.weights
    unavailable()
    with pytest.raises(ViewsphereError, match="VIEWSPHERE_NETWORK there, or search with --fast"):
        pickle.loads(sent)
