"""The table of operations. Each is a function of the run and its operands, and is the definition of its meaning."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

ANY_NUMBER = 1 << 30
_VARIADIC = 4  # the flag of a code object that takes *arguments

Function = TypeVar("Function", bound=Callable[..., Any])


class Operation(NamedTuple):
    function: Callable[..., Any]
    arity: range
    steps: int  # paid with its block; the function itself spends what depends on the operands
    gives: type | None  # bool, int or float, if the result always is one
    borrows: int  # how many leading operands it only looks at, keeping no reference to the collection itself
    updates: bool  # it takes `owned`, the type of its first operand if it may change that, and gives a private result
    public: bool  # programs call it by name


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
