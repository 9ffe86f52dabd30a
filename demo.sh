#!/usr/bin/env bash
# Installs rulray in .venv, and runs the whole job on a simulated fleet in the folder demo.
set -euo pipefail
cd "$(dirname "$0")"
python3 -m venv .venv
.venv/bin/pip install -q -e .
exec .venv/bin/rulray demo demo
