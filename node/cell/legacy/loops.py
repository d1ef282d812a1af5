"""The original's loops. Its `continue` is a call that gives a value, and rune's is a jump.

Where every `continue` is the last thing that its turn does, the two agree. Otherwise a turn has work left for when
the value comes back. Recursion would meet rune's limit on call depth long before the original's budget, so such a
turn instead hands that work, as a function, to the prelude's `unwind`, which keeps a stack of its own.
"""

from collections.abc import Callable

from cell.legacy.terms import Binding, Block, Continue, Form, Function, If, Loop, Term, Variable, read


def make_loop(body: Term, carried: list[Variable], fresh: Callable[[str], Variable]) -> Term:
    if not _only_jumps(body):
        names = _listed(carried)
        return Form(f"unwind({names}, {{}})", (Function(names, _stepwise(body, fresh)),))
    copies = [Binding(variable, read(variable)) for variable in carried]  # The loop's changes end with it.
    return Block(copies, Loop(body)) if copies else Loop(body)


def _listed(carried: list[Variable]) -> str:
    return f"[{', '.join(read(variable).template for variable in carried)}]"


def _parts(term: Term) -> tuple[list[Term], list[Term]]:
    """The parts whose values a term goes on to use, and those that end it. An inner loop has its own `continue`."""
    match term:
        case Form(_, operands):
            return list(operands), []
        case Block(bindings, result):
            return [binding.value for binding in bindings], [result]
        case If(test, then, otherwise):
            return [test], [then, otherwise]
    return [], []


def _continues(term: Term) -> bool:
    used, ending = _parts(term)
    return isinstance(term, Continue) or any(map(_continues, used + ending))


def _only_jumps(term: Term) -> bool:
    used, ending = _parts(term)
    return not any(map(_continues, used)) and all(map(_only_jumps, ending))


def _stepwise(term: Term, fresh: Callable[[str], Variable]) -> Term:
    """Rewrite a term that gives a value as one that gives a step for the prelude's `unwind`."""
    match term:
        case Continue(carried):
            return Form(f"again({_listed(carried)})")
        case If(test, then, otherwise) if _continues(test):
            holds = fresh("holds")
            return _stepwise(Block([Binding(holds, test)], If(read(holds), then, otherwise)), fresh)
        case If(test, then, otherwise):
            return If(test, _stepwise(then, fresh), _stepwise(otherwise, fresh))
        case Form(template, operands) if _continues(term):
            named = [Binding(fresh("operand"), operand) for operand in operands]
            return _stepwise(Block(named, Form(template, tuple(read(each.variable) for each in named))), fresh)
        case Block(bindings, result):
            rest = _stepwise(result, fresh)
            for binding in reversed(bindings):
                if _continues(binding.value):
                    rest = Form(
                        "then({}, {})", (_stepwise(binding.value, fresh), Function(binding.variable.name, rest))
                    )
                else:
                    rest = Block([binding], rest)
            return rest
    return Form("done({})", (term,))
