#!/bin/sh
# Install DBOS, LangGraph, Temporal and Restate where run.py looks for them: in $BENCH_PEERS, or else .venv-peers.
# Needs python3, micromamba (for Temporal's server) and npm (for Restate's).
set -eu

TEMPORAL_CLI=1.7.0
RESTATE_SERVER=1.8.1

here=$(cd "$(dirname "$0")" && pwd)
venv=${BENCH_PEERS:-$(dirname "$here")/.venv-peers}

"${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$here/peers.txt"

micromamba create --yes --quiet --prefix "$venv/temporal" --override-channels --channel conda-forge \
    "temporalio-cli=$TEMPORAL_CLI"
ln -sf "$venv/temporal/bin/temporal" "$venv/bin/"

# The package's install script only reports the install to an analytics service.
npm install --prefix "$venv/restate" --ignore-scripts --no-audit --no-fund --no-update-notifier --silent \
    "@restatedev/restate-server@$RESTATE_SERVER"
ln -sf "$venv"/restate/node_modules/@restatedev/restate-server-*/bin/restate-server "$venv/bin/"
