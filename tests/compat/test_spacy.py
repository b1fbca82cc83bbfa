"""Each of these fails when the part of spaCy or Thinc that `compat/` leans on changes."""

import inspect
import pickle

import pytest
import spacy
from spacy.language import Language

from spacy_listeners.compat.spacy_private import (
    adding,
    component_being_added,
    pipeline_that_sources,
)
from spacy_listeners.listeners.host import Host

from ..support.observing import annotations
from ..support.pipelines import TEXTS
from ..support.steps import trained


def test_a_factory_and_a_source_see_the_pipeline_that_adds_a_component():
    seen = []

    def factory(nlp, name):
        call = component_being_added()
        seen.append((call["self"], call["name"], "config" in call))
        return lambda doc: doc

    Language.factory("test_looking", func=factory)
    source, nlp = spacy.blank("en"), spacy.blank("en")
    component = source.add_pipe("test_looking", "mine")
    source.get_pipe = lambda name: seen.append(pipeline_that_sources()) or component
    nlp.add_pipe("mine", "yours", source=source)
    source.get_pipe("mine")
    assert seen == [(source, "mine", True), (nlp, "yours"), None]
    assert component_being_added() == {}


def test_the_private_methods_that_the_subclass_extends():
    for name in ("_link_components", "_multiprocessing_pipe", "_ensure_doc"):
        ours, theirs = (inspect.signature(getattr(each, name)) for each in (Host, Language))
        assert list(ours.parameters) == list(theirs.parameters)


@pytest.mark.parametrize("name", ["transformer", "tagger"])
def test_a_pipeline_that_only_sources_our_components_gets_the_subclass(bert, name):
    nlp = spacy.blank("en")
    nlp.add_pipe(name, source=trained(bert))
    assert isinstance(nlp, Host)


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
