#!/bin/sh
# Makes bench/.venv, the Python environment for the benchmark scripts. Needs Python 3.11 or later.
set -eu
cd "$(dirname "$0")"

python3 -m venv .venv
.venv/bin/pip install -r requirements.txt
.venv/bin/pip install --no-deps -r requirements-openvino.txt
