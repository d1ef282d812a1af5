#!/bin/sh
# A counter, and then an effect that outlives the process that took it. Every `cell` is a new process.
set -eu
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CELL_STORE="$scratch/demo.bbg"

step() { printf '\n$ cell %s\n' "$*"; cell "$@"; }
field() { cell inspect "$1" | python3 -c "import json, sys; print(json.load(sys.stdin)['$2'])"; }

step create counter.rune --name counter
step submit counter 7
step submit counter 5
step history counter

step create tool.rune --name tool --allow host
step submit tool 20
operation=$(field tool operation | cut -c1-12)
step take tool "$operation"
printf '\nThe process that took the effect has gone. It may have happened, so cell will not offer it again:\n'
step take tool "$operation" || true
step outcome tool "$operation" "$(field tool attempt | cut -c1-12)" 42

printf '\nThe counter has state %s. The effect was recovered across processes, and its cell has state %s.\n' \
    "$(field counter state)" "$(field tool state)"
