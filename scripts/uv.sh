#!/bin/sh
# Runs uv with the given arguments, after installing it into .venv-uv if it is not on the PATH.
# uv selects the Python in .python-version, whichever version python3 is.
set -eu
if command -v uv >/dev/null; then
  exec uv "$@"
fi
bootstrap="$(cd "$(dirname "$0")/.." && pwd)/.venv-uv"
if [ ! -x "$bootstrap/bin/uv" ]; then
  python3 -m venv "$bootstrap"
  "$bootstrap/bin/python" -m pip install --quiet uv
fi
exec "$bootstrap/bin/uv" "$@"
