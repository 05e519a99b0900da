"""Writes the grammar of an object's members, in any order.

Chat templates and models disagree about the order of arguments, and llguidance's JSON grammar fixes
it. So this module writes the list of members itself.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from deployments.model.output.grammar.checker import GrammarError
from deployments.model.output.grammar.lexemes import Rules
from deployments.model.output.schemas import Schema, properties_of, required_of

# A rule's parameter in llguidance has 64 bits, and one bit records each member already written.
MAX_TRACKED_MEMBERS = 64
_MAX_UNTRACKED_SCHEMAS = 256


class MemberSyntax(NamedTuple):
    """How one format writes the members of an object."""

    separator: str
    """A regex for what stands between two members."""
    key_pattern: Callable[[list[str]], str]
    """Gives a regex for the keys of some properties, or for any key if it is given none."""
    value_grammar: Callable[[Any], str]
    """Gives the Lark expression for the values of a schema."""


def members_in_any_order(
    schema: Schema, syntax: MemberSyntax, rules: Rules, extra_values: Schema | None = None
) -> str:
    """Matches every required property once, and every optional one at most once.

    `extra_values` is the schema of members that are not listed, or None if there may be none. For a
    required `a` and an optional `b`, the rule for the members after the first is:

        more::_ : "" %if is_ones([0:1])
                | /,a:/ value_a more::set_bit(0) %if bit_clear(0)
                | /,b:/ value_b more::set_bit(1) %if bit_clear(1)

    The parameter after `::` has a bit for each property written. Required properties get the
    lowest bits, and the list can end once those are all set.
    """
    properties = properties_of(schema)
    required = [name for name in required_of(schema) if name in properties]
    required = required[:MAX_TRACKED_MEMBERS]
    optional = [name for name in properties if name not in required]
    # The schema `false` forbids a property.
    names = required + [name for name in optional if properties[name] is not False]
    values = [rules.name_for(syntax.value_grammar(properties[name])) for name in names]

    extra_members = {}
    if extra_values is not None:
        extra_value = rules.name_for(syntax.value_grammar(extra_values))
        for before_key in ("", syntax.separator):
            extra_key = _unlisted_key(before_key, list(properties), syntax, rules)
            extra_members[before_key] = f"{extra_key} {extra_value}"
    if not names and not extra_members:
        return ""
    if not names:
        return f"({extra_members['']} ({extra_members[syntax.separator]})*)?"

    groups = _grouped_by_bit(names, values)
    first_rule = rules.new_name("members")
    more_rule = f"{first_rule}_more"
    end = f'"" %if is_ones([0:{len(required)}])' if required else '""'
    for rule, before_key in ((first_rule, ""), (more_rule, syntax.separator)):
        alternatives = [end]
        for bit, (group, value) in enumerate(groups):
            key = f"/{before_key}{syntax.key_pattern(group)}/"
            alternatives.append(f"{key} {value} {more_rule}::{_only_once(bit)}")
        if extra_members:
            alternatives.append(f"{extra_members[before_key]} {more_rule}::_")
        rules.define(f"{rule}::_ ", *alternatives)
    return f"{first_rule}::0x0"


def _unlisted_key(before_key: str, names: list[str], syntax: MemberSyntax, rules: Rules) -> str:
    """A listed key is left out, as it would evade its property's schema."""
    any_key = f"/{before_key}{syntax.key_pattern([])}/"
    if not names:
        return any_key
    return rules.terminal_for(f"{any_key} & ~/{before_key}{syntax.key_pattern(names)}/")


def _grouped_by_bit(names: list[str], values: list[str]) -> list[tuple[list[str], str]]:
    """Pairs groups of property names with the rule for their value.

    A property that has a bit is a group alone. The others share a group if they share a rule,
    because llguidance follows one pattern of many names more easily than many patterns.
    """
    pairs = list(zip(names, values, strict=True))
    tracked = [([name], value) for name, value in pairs[:MAX_TRACKED_MEMBERS]]
    untracked: dict[str, list[str]] = defaultdict(list)
    for name, value in pairs[MAX_TRACKED_MEMBERS:]:
        untracked[value].append(name)
    if len(untracked) > _MAX_UNTRACKED_SCHEMAS:
        raise GrammarError(
            f"an object's properties have more than {_MAX_UNTRACKED_SCHEMAS} different schemas, "
            "which this model's tool format cannot enforce"
        )
    return tracked + [(group, value) for value, group in untracked.items()]


def _only_once(bit: int) -> str:
    """The parameter and condition that keep an argument from repeating, if it has a bit."""
    if bit < MAX_TRACKED_MEMBERS:
        return f"set_bit({bit}) %if bit_clear({bit})"
    return "_"
