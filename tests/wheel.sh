#!/usr/bin/env bash
# Installs the wheel outside the checkout, as users do: first without torch, then whole.
# Users get the newest dependencies, which the development tools may be holding back in .venv.
set -euo pipefail
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -m build --outdir "$scratch" . > /dev/null
"$1" -m venv "$scratch/env"
cp -r demo tests/serve.py tests/fixtures/format-2/int8 "$scratch"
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

install --force-reinstall --no-deps ./*.whl
install ./*.whl
env/bin/python demo/run.py
