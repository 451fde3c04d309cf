#!/bin/sh
# Installs jaxmix into .venv and runs the default tier of the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
exec sh scripts/uv.sh run --extra test pytest -q "$@"
