"""The stated limits. Past one, the answer is `limit`."""

MIB = 1 << 20

SOURCE_BYTES = MIB
VALUE_BYTES = 16 * MIB  # one event, argument or outcome
STATE_BYTES = 1024 * MIB  # counted as if nothing were shared
INTEGER_BOUND = 1 << 256  # magnitudes stay below it
NESTING = 200
CALL_DEPTH = 256
DEFAULT_STEPS = 10_000_000
INBOX_EVENTS = 100_000
JOINS = 1000  # the parents that wait for one workflow, besides the one that started it
HOPS = 10_000  # the messages in a chain that has neither an outside cause nor a pause
CHAIN_MESSAGES = 100_000  # the messages in all the branches of such a chain
UNCOUNTED_HOPS = 4  # messages this near a chain's start do not count towards that, so a wide fan-out is not cut short
HISTORY_PAGE = 4096
NONCE_BYTES = 256
