#!/usr/bin/env bash
# Installs the package in several ways, and runs the tutorial and the core tests on each, outside the checkout.
# Needs git, uv, and python3.10, python3.12 and python3.13 on the PATH. The conda-forge case needs micromamba.
# Name cases to run only those. The git cases install the last commit.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "$checkout" "$scratch/source"
uv build --quiet --wheel "$scratch/source" --out-dir "$scratch"
wheel=$(echo "$scratch"/*.whl)
url="git+file://$checkout"

with_pip() { # PYTHON REQUIREMENT...
    "$1" -m venv env
    env/bin/python -m pip install --quiet "${@:2}" pytest pytest-xdist
    env/bin/python -m pip install --quiet --no-deps fairseq==0.12.2
}
with_uv() {
    uv venv --quiet --python "$1" env
    uv pip install --quiet --python env "${@:2}" pytest pytest-xdist
    uv pip install --quiet --python env --no-deps fairseq==0.12.2
}
oldest() { with_uv python3.10 "$wheel" 'torch==2.10.*'; }
newest() { with_uv python3.13 "$url"; }
pip-wheel() { with_pip python3.12 "$wheel"; }
pip-git() { with_pip python3 "$url" torch==2.13.0; }
conda() {
    micromamba create --quiet --yes --prefix ./env --channel conda-forge fairseq 'pytorch>=2.10=cpu*' pip
    env/bin/python -m pip install --quiet "$wheel" pytest pytest-xdist
}

[ $# -gt 0 ] || set -- oldest newest pip-wheel pip-git conda
for case in "$@"; do
    mkdir "$scratch/$case"
    cd "$scratch/$case"
    "$case"
    cp -r "$checkout"/{tests,examples,docs,pyproject.toml} .
    env/bin/python -c "import fairseq, sys, torch; print('$case:', sys.version.split()[0], torch.__version__, fairseq.__version__)"
    env/bin/python -m pytest --quiet -n 2 tests/test_{tutorial,formats,model,kernels,search,stock_commands,optimizer,gpu}.py
    rm -rf env
done
