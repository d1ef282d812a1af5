"""The table of operations. Each is a function of the run and its operands, and is the definition of its meaning."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

ANY_NUMBER = 1 << 30
_VARIADIC = 4  # A code object that takes *arguments has this flag.

Function = TypeVar("Function", bound=Callable[..., Any])


class Operation(NamedTuple):
    """What the compiler and the generator need to know of an operation."""

    function: Callable[..., Any]
    arity: range
    steps: int  # The fixed price, paid with the block. The function spends what depends on its operands.
    gives: type | None  # The type of the result, if that is always bool, int or float.
    borrows: int  # How many of its first operands it only reads, so that their owner may still change them in place.
    # It may change its first operand in place, when `owned` is that operand's type. Its result is unshared.
    updates: bool
    public: bool  # Programs can call it by name.


OPERATIONS: dict[str, Operation] = {}


def operation(
    name: str, steps: int = 1, gives: type | None = None, borrows: int = 0, public: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        code = function.__code__
        named = code.co_argcount - 1
        most = ANY_NUMBER if code.co_flags & _VARIADIC else named
        arity = range(named - len(function.__defaults__ or ()), most + 1)
        updates = "owned" in (function.__kwdefaults__ or ())
        OPERATIONS[name] = Operation(function, arity, steps, gives, borrows, updates, public)
        return function

    return register


def builtin(name: str, steps: int = 1, gives: type | None = None, borrows: int = 0) -> Callable[[Function], Function]:
    return operation(name, steps, gives, borrows, public=True)
