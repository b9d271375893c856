"""All the rules, and those that apply to one operator."""

from collections.abc import Iterable
from types import ModuleType

from hostwait.rules import composite, general, linalg, sampling, shapes, values
from hostwait.rules.rule import Judge, Rule, Version


def _named_in(module: ModuleType) -> list[Rule]:
    """The rules that the simulator applies by name, and not through `lookup`."""
    return [rule for rule in vars(module).values() if isinstance(rule, Rule)]


OPERATOR_RULES = (*values.RULES, *shapes.RULES, *linalg.RULES, *sampling.RULES)
ALL_RULES = (*_named_in(general), *OPERATOR_RULES, *_named_in(composite))
UNKNOWN = Rule(
    (),
    None,
    unknown=True,
    why="The table has no rule for this operator, and it is of a sort that may wait.",
    evidence="",
    judge=Judge.SOURCE,
)

_SUSPECT_TAGS = {"data_dependent_output", "dynamic_output_shape", "nondeterministic_seeded"}
_BOOKKEEPING = ("prim", "profiler")


def lookup(operator: str, version: Version, tags: Iterable[str] = ()) -> tuple[Rule, ...]:
    """The rules for an operator such as "aten::normal.Tensor_Tensor", given the names of its tags.

    The first whose `when` holds decides. If none does, there is no wait. A `when` gets the
    arguments as the operator got them, still on their devices.
    """
    namespace, _, overload = operator.partition("::")
    if namespace != "aten":
        own = tuple(rule for rule in OPERATOR_RULES if operator in rule.ops)
        return () if namespace in _BOOKKEEPING else own or (UNKNOWN,)
    name = overload.partition(".")[0]
    if name == "_local_scalar_dense":
        return (general.SCALAR_READ,)
    names = {name, overload.removesuffix("_out")}
    rules = tuple(
        rule for rule in OPERATOR_RULES if not names.isdisjoint(rule.ops) and rule.holds_in(version)
    )
    if not rules and ("linalg" in name or not _SUSPECT_TAGS.isdisjoint(tags)):
        return (UNKNOWN,)
    return rules
