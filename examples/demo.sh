#!/bin/sh
# Two orders outlive a worker that is killed in the middle of charging them. Every `cell` here is a new process.
set -eu
scratch=$(mktemp -d)
worker=
trap '[ -z "$worker" ] || kill -9 "$worker"; rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM HUP PIPE
cp "$(dirname "$0")/demo/shop.py" "$(dirname "$0")/demo/order.rune" "$scratch"
cd "$scratch"
export CELL_STORE="$scratch/bbg"
touch bank.txt

say() { printf '\n%s\n\n' "$*"; }
indent() { sed 's/^/    /'; }

# A command's own answer is left out, since it is a long line of JSON when the demo is piped.
run() {
    printf '    $ %s\n' "$1"
    eval "$1" > /dev/null
}

show_orders() {
    printf '    $ cell list\n'
    cell list | python3 -c '
import json, sys
for row in json.load(sys.stdin)["cells"]:
    print("{:<15} {:<6} {}".format(row["name"], row["ending"] or row["status"], row["state"] or "").rstrip())
' | indent
}

show_bank() {
    printf '    $ cat bank.txt\n'
    sort bank.txt | indent
}

say "1. An order is charged, waits until it is packed, and is shipped. Here it is in Python, and in rune."
sed -n '/^@app.workflow/,$p' shop.py | indent
echo
sed 1d order.rune | indent

say "2. Deploy both, and start one order of each."
run 'cell deploy shop.py'
run 'cell deploy order.rune --allow charge --allow ship'
run 'cell start checkout/1042 950'
run 'cell start order/1043 400'

say "3. A worker charges them. It is killed after the money has moved, and before the bank has answered."
printf '    $ cell work shop.py &\n'
BANK_DELAY=600 cell work shop.py > worker.log 2>&1 &
worker=$!
until [ "$(wc -l < bank.txt)" -eq 2 ]; do
    kill -0 "$worker" 2> /dev/null || { worker=; cat worker.log; exit 1; }
    sleep 0.05
done
run "kill -9 $worker"
wait "$worker" 2> /dev/null || worker=
show_bank

say "4. cell knows that each charge began, and not how it ended. So it will not simply charge again."
show_orders

say "5. The parcels are packed. A new worker looks the charges up at the bank, and carries on from there."
run "cell submit checkout/1042 '{\"op\": \"packed\"}'"
run "cell submit order/1043 '{\"op\": \"packed\"}'"
run 'cell work shop.py --until-idle'
show_orders
show_bank

printf '\nThe bank has %d charges for the 2 orders. docs/tutorial.md builds this step by step.\n' "$(wc -l < bank.txt)"
