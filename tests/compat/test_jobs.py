"""Each test fails when a private API that the commands and jobs use has changed."""

import ast
from importlib.util import find_spec
from pathlib import Path

import spacy
from spacy.tokens import DocBin

from spacy_listeners.compat.spacy_cli import import_code, parse_config_overrides
from spacy_listeners.compat.spacy_private import PER_DOCUMENT, slice_doc_bin

from ..support.corpus import examples


def test_spacys_option_helpers(tmp_path):
    arguments = ["--a.b", "1", "--a.c=text", "--a.d"]
    assert parse_config_overrides(arguments) == {"a.b": 1, "a.c": "text", "a.d": True}
    (tmp_path / "code.py").write_text("import spacy\nspacy.registry.misc('test.code')(dict)")
    import_code(None)
    import_code(tmp_path / "code.py")
    assert spacy.registry.misc.get("test.code") is dict


def test_a_slice_of_a_doc_bin_has_all_of_its_documents_data():
    nlp = spacy.blank("en")
    docs = [example.reference for example in examples(nlp)]
    for i, doc in enumerate(docs):
        doc.user_data["i"] = i
    whole = DocBin().from_bytes(DocBin(docs=docs, store_user_data=True).to_bytes())
    lists = {name for name, value in vars(whole).items() if isinstance(value, list)}
    assert lists == {*PER_DOCUMENT, "attrs"}
    part = slice_doc_bin(whole, slice(1, None, 2)).get_docs(nlp.vocab)
    assert [(d.to_json(), d.user_data) for d in part] == [
        (d.to_json(), d.user_data) for d in docs[1::2]
    ]


def test_ray_starts_its_api_server_only_in_the_method_that_is_patched():
    """By reading Ray's source, since an unpatched start would reach for the network."""
    source = Path(find_spec("ray").origin).with_name("_private") / "node.py"
    (node,) = (n for n in ast.parse(source.read_bytes()).body if getattr(n, "name", "") == "Node")
    callers = [
        method.name
        for method in node.body
        if isinstance(method, ast.FunctionDef)
        and "services.start_api_server(" in ast.unparse(method)
    ]
    assert callers == ["start_api_server"]
