"""Score a trained pipeline on EWT dev under other encoder settings, given as JSON objects."""

import argparse
import json
from pathlib import Path

import spacy
from spacy.training import Corpus

DEV = Path(__file__).parent.parent / "corpus/en_ewt-ud-dev.spacy"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pipeline")
parser.add_argument("settings", nargs="+", type=json.loads, help='such as {"precision": "int8"}')
args = parser.parse_args()

for settings in args.settings:
    overrides = {f"components.transformer.model.{key}": value for key, value in settings.items()}
    nlp = spacy.load(args.pipeline, config=overrides)
    scores = nlp.evaluate(Corpus(DEV)(nlp))
    tags, las, speed = 100 * scores["tag_acc"], 100 * scores["dep_las"], scores["speed"]
    print(f"{json.dumps(settings)}: tag {tags:.2f}, LAS {las:.2f}, {speed:.0f} words/s", flush=True)
