#!/usr/bin/env bash
# Installs the package outside the checkout, as users do: first the wheel without torch, and then
# the wheel, the source archive and a git URL with it.
# Users get the newest dependencies, which the development tools may be holding back in .venv.
set -euo pipefail
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -m build --outdir "$scratch" . > /dev/null
# A repository of the working tree, so that changes count before they are committed.
git init --quiet --bare "$scratch/repository"
in_repository() { git --git-dir "$scratch/repository" --work-tree . "$@"; }
in_repository add --all
in_repository -c user.name=test -c user.email=test@localhost commit --quiet --message Test
"$1" -m venv "$scratch/env"
cp -r demo tests/support/serve.py tests/fixtures/format-2/int8 "$scratch"
cd "$scratch"
install() { env/bin/pip install --quiet --constraint "$root/constraints-dev.txt" "$@"; }

install spacy 'tokenizers<1'
install --no-deps ./*.whl
env/bin/python serve.py int8
echo "Without torch, the environment takes $(du -s --block-size=MB env | cut -f1)."

install 'ray[data]'
echo '{"text": "dogs visit York"}' > texts.jsonl
env/bin/python -m spacy listeners annotate int8/pipeline texts.jsonl annotated
env/bin/python serve.py int8 annotated/000000.spacy

spacy() { env/bin/python -m spacy "$@" > /dev/null; }
spacy convert demo/train.iob .
for source in ./*.whl ./*.tar.gz "git+file://$scratch/repository"; do
    env/bin/pip uninstall --quiet --yes spacy-listeners
    install "$source"
    rm -rf config.cfg trained replaced small
    spacy listeners init config.cfg --train train.spacy --steps 40 \
        --checkpoint sentence-transformers/all-MiniLM-L6-v2
    spacy train config.cfg --output trained --paths.dev train.spacy
    spacy listeners replace trained/model-best replaced
    spacy listeners compact replaced small --precision int8
    spacy benchmark accuracy small train.spacy --output scores.json
    env/bin/python -m spacy listeners inspect small --json > wiring.json
    env/bin/python - "$source" << 'END'
import json, sys

score = json.load(open("scores.json"))["ents_f"]
components = json.load(open("wiring.json"))["components"]
(runtime,) = {encoder["runtime"] for each in components for encoder in each["encoders"]}
print(f"From {sys.argv[1]}: F {score:.2f}, on {runtime}")
assert score > 0.8 and runtime.startswith("native")
END
done
env/bin/python demo/run.py
