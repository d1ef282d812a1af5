"""The program behind `search_files`. A regular expression can run for ever, and only a process can be stopped.

It reads JSON lines, the pattern and then [name, text] for each file, and writes [name, number, line] for each match.
"""

import json
import re
import signal
import sys
from itertools import islice

LONGEST_LINE = 65_536


def main(seconds: float, most: int) -> None:
    signal.setitimer(signal.ITIMER_REAL, seconds)  # The signal ends the process, even if its parent is gone.
    try:
        pattern = re.compile(json.loads(sys.stdin.readline()))
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        sys.exit(str(error))
    matches = (
        [name, number, line[:LONGEST_LINE]]
        for name, text in map(json.loads, sys.stdin)
        for number, line in enumerate(text.removesuffix("\n").split("\n"), 1)
        if pattern.search(line)
    )
    for match in islice(matches, most):
        print(json.dumps(match), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
