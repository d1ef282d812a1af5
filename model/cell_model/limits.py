"""The stated limits. Past one, the answer is `limit`."""

MIB = 1 << 20

SOURCE_BYTES = MIB
VALUE_BYTES = 16 * MIB  # This bounds one event, argument or outcome.
STATE_BYTES = 1024 * MIB  # A state is counted as if none of its parts were shared.
INTEGER_BOUND = 1 << 256  # An integer's magnitude stays below this.
NESTING = 200
CALL_DEPTH = 256
DEFAULT_STEPS = 10_000_000
INBOX_EVENTS = 100_000
JOINS = 1000  # This many parents may wait for one workflow, besides the one that started it.
HOPS = 10_000  # A chain of messages that has neither an outside cause nor a pause may be this long.
CHAIN_MESSAGES = 100_000  # All the branches of such a chain may have this many messages together.
UNCOUNTED_HOPS = 4  # Messages this near a chain's start do not count towards that, so a wide fan-out is not cut short.
HISTORY_PAGE = 4096
NONCE_BYTES = 256
