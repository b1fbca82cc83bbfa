"""Each of these fails when the part of spaCy or Thinc that `compat/` leans on changes."""

import inspect
import pickle

import pytest
import spacy
from spacy.language import Language, _apply_pipes
from thinc.api import SGD, Linear, Model, Shim

from spacy_listeners.compat import stack
from spacy_listeners.compat.language import adding

from ..support.observing import annotations
from ..support.pipelines import TEXTS, trained


class Spy(Shim):
    """Records what the stack says within each of Thinc's calls."""

    def __init__(self):
        super().__init__(None)
        self.seen = {}

    def finish_update(self, optimizer):
        self.seen["stepped"] = stack.model_being_stepped()
        self.seen["has gradient"] = self.seen["stepped"].get_grad("b").any()

    def to_bytes(self):
        self.seen["saved"] = stack.message_being_saved()
        self.seen["to bytes"] = stack.is_saving_to_bytes()
        return b""

    def from_bytes(self, data):
        self.seen["loaded"] = stack.message_being_loaded()


@pytest.fixture
def model():
    model = Linear(2, 3).initialize()
    model.layers.append(Model("child", None, shims=[Spy()]))
    return model


def test_a_shim_sees_the_model_before_it_is_stepped(model):
    model.inc_grad("b", model.get_param("b") + 1)
    model.finish_update(SGD(0.1))
    assert model.layers[0].shims[0].seen == {"stepped": model, "has gradient": True}


def test_a_shim_sees_what_is_saved_and_loaded(model):
    seen = model.layers[0].shims[0].seen
    model.from_bytes(model.to_bytes())
    assert not seen["to bytes"]
    for message in (seen["saved"], seen["loaded"]):
        assert [node["name"] for node in message["nodes"]] == ["linear", "child"]
        assert len(message["attrs"]) == 2
        assert (message["params"][0]["W"] == model.get_param("W")).all()
    model.from_dict(model.to_dict())
    assert seen["loaded"] is None
    spacy.util.to_bytes({"model": model.to_bytes}, [])
    assert seen["to bytes"]


def test_a_factory_sees_its_pipeline_and_a_failure_names_its_component(tmp_path):
    class Broken:
        def __init__(self, nlp, name):
            self.place = stack.component_being_built()

        def from_disk(self, path, exclude):
            spacy.util.from_disk(path, {"inner": lambda path: 1 / 0}, [])

    Language.factory("test_broken", func=Broken)
    nlp = spacy.blank("en")
    nlp.to_disk(tmp_path)
    assert nlp.add_pipe("test_broken", "mine").place == (nlp, "mine")
    assert stack.component_being_built() is None
    with pytest.raises(ZeroDivisionError) as caught:
        nlp.from_disk(tmp_path)
    assert stack.component_that_failed_to_load(caught.value) == "mine"


def test_pipe_workers_run_the_function_that_we_look_for():
    assert f"target={_apply_pipes.__name__}," in inspect.getsource(Language._multiprocessing_pipe)
    assert not stack.is_in_pipe_worker()


def test_a_component_appears_only_when_it_is_ready():
    nlp = spacy.blank("en")
    first = nlp.add_pipe("sentencizer", "mine")
    config = nlp.config.to_str()
    for name in ("mine", "new"):
        with pytest.raises(ZeroDivisionError), adding(nlp, name, "entity_ruler", {}):
            raise ZeroDivisionError
    assert nlp.pipeline == [("mine", first)] and nlp.config.to_str() == config
    with adding(nlp, "mine", "entity_ruler", {}) as second:
        assert nlp.pipeline == [("mine", first)]
    assert nlp.pipeline == [("mine", second)]
    assert nlp.config["components"]["mine"]["factory"] == "entity_ruler"


def test_a_pipeline_with_an_encoder_is_still_one_of_its_language(bert):
    nlp = trained(bert)
    for each in (nlp, pickle.loads(pickle.dumps(nlp))):
        assert isinstance(each, spacy.util.get_lang_class("en")) and type(each) is type(nlp)
        assert (type(each).__name__, each.default_config["nlp"]["lang"]) == ("English", "en")
        assert annotations(each, TEXTS) == annotations(nlp)
