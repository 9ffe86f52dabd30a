#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
python3 -m venv .venv
.venv/bin/pip install -q -e '.[test]'
[ $# -eq 0 ] || exec .venv/bin/python -m pytest "$@"
.venv/bin/python -m pytest -m "not cluster" --numprocesses auto --maxprocesses 4 --dist loadfile --durations 10
.venv/bin/python -m pytest -m cluster --durations 10
