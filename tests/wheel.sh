#!/usr/bin/env bash
# Installs the package outside the checkout, as users do: with packaged models from a manylinux
# wheel, then from a git URL, and last with torch. Usage: wheel.sh PYTHON
# Users get the newest dependencies, which the development tools may be holding back in .venv.
set -euo pipefail
root=$PWD
python=$(realpath --no-symlinks "$(command -v "$1")")
fixtures=$root/tests/fixtures
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

echo "A manylinux wheel, built from the source archive"
"$python" -m build --outdir "$scratch/built" . > /dev/null
PATH=$(dirname "$python"):$PATH auditwheel repair --wheel-dir "$scratch/dist" "$scratch"/built/*.whl
ls "$scratch"/dist/*abi3-manylinux*.whl
# A repository of the working tree, so that changes count before they are committed.
git init --quiet --bare "$scratch/repository"
in_repository() { git --git-dir "$scratch/repository" --work-tree . "$@"; }
in_repository add --all
in_repository -c user.name=test -c user.email=test@localhost commit --quiet --message Test
cd "$scratch"
cp -r "$root/demo" "$root/tests/support/serve.py" .
"$python" -m venv env
install() { env/bin/pip install --quiet --constraint "$root/constraints-dev.txt" "$@"; }
spacy() { env/bin/python -m spacy "$@" > /dev/null; }

echo "Packaged models, without a compiler"
CC=false install --only-binary :all: --find-links dist "$fixtures"/format-2/xx_released-*.whl
install build
mkdir packages
spacy package "$fixtures/format-1/pipeline" packages --name fp32 --build wheel 2> /dev/null
spacy package "$fixtures/format-2/int8/pipeline" packages --name int8 --build wheel 2> /dev/null
CC=false install --only-binary :all: --find-links dist packages/*/dist/*.whl
env/bin/pip check
env/bin/python serve.py "$fixtures" xx_released xx_fp32 xx_int8
echo "The environment takes $(du -s --block-size=MB env | cut -f1)."

echo "The commands that need no torch"
spacy listeners import sentence-transformers/all-MiniLM-L6-v2 embedder --lang xx
spacy listeners merge xx_fp32 embedder --output merged --rename
spacy listeners compact merged small --precision int8
spacy listeners inspect small
echo '{"text": "dogs visit York"}' > texts.jsonl
spacy listeners annotate small texts.jsonl annotated.jsonl
grep --quiet York annotated.jsonl
spacy listeners init config.cfg --train demo/train.iob --steps 40 \
    --checkpoint sentence-transformers/all-MiniLM-L6-v2
train=(config.cfg --output trained --paths.dev demo/train.iob)
env/bin/python -m spacy listeners train "${train[@]}" > refusal.txt 2>&1 && exit 1
grep --fixed-strings 'spacy-listeners[torch]' refusal.txt
if grep Traceback refusal.txt; then exit 1; fi

echo "From a git URL"
env/bin/pip uninstall --quiet --yes spacy-listeners
if CC=false install "git+file://$scratch/repository" 2> /dev/null; then
    echo "A failed build went unseen." && exit 1
fi
install "git+file://$scratch/repository" packages/*/dist/*.whl
env/bin/pip check
env/bin/python serve.py "$fixtures" xx_released xx_fp32 xx_int8

echo "With torch and Ray"
install --find-links dist 'spacy-listeners[ray]'
spacy listeners annotate small texts.jsonl annotated
ls annotated/000000.spacy
install --find-links dist 'spacy-listeners[torch]'
spacy train "${train[@]}"
spacy listeners replace trained/model-best replaced
spacy listeners compact replaced int8 --precision int8
spacy convert demo/train.iob .
spacy benchmark accuracy int8 train.spacy --output scores.json
env/bin/python -c 'import json; assert json.load(open("scores.json"))["ents_f"] > 0.8'
env/bin/python demo/run.py
