#!/usr/bin/env bash
# Installs the package in several ways, and runs the tutorial and the core tests on each, outside the checkout.
# Needs git, uv, and python3.15 on the PATH. The conda-forge case needs micromamba.
# Name cases to run only those. The git cases install the last commit.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet "$checkout" "$scratch/source"
uv build --quiet --wheel "$scratch/source" --out-dir "$scratch"
wheel=$(echo "$scratch"/*.whl)
url="git+file://$checkout"

with_pip() {
    env/bin/python -m pip install --quiet "$1" pytest pytest-xdist
    env/bin/python -m pip install --quiet --no-deps fairseq==0.12.2
}
uv-git() {
    uv venv --quiet --python python3.15 env
    uv pip install --quiet --python env "$url" pytest pytest-xdist
    uv pip install --quiet --python env --no-deps fairseq==0.12.2
}
pip-wheel() {
    python3.15 -m venv env
    with_pip "$wheel"
}
conda-git() {
    micromamba create --quiet --yes --prefix ./env --channel conda-forge python=3.15 pip
    with_pip "$url"
}

[ $# -gt 0 ] || set -- uv-git pip-wheel conda-git
for case in "$@"; do
    mkdir "$scratch/$case"
    cd "$scratch/$case"
    "$case"
    cp -r "$checkout"/{tests,examples,docs,pyproject.toml} .
    env/bin/python -c "import fairseq, sys, torch; print('$case:', sys.version.split()[0], torch.__version__, fairseq.__version__)"
    env/bin/python -m pytest --quiet -n 2 tests/test_{tutorial,formats,model,kernels,search,stock_commands,optimizer,gpu}.py
    rm -rf env
done
