#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
python3 -m venv .venv
.venv/bin/pip install -q -e '.[test]'
exec .venv/bin/python -m pytest "$@"
