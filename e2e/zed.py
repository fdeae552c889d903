"""The part of SpiceDB's schema language that the fake needs: parse, type-check, print and evaluate.

It knows nothing of pult. Caveats are kept as text, and never evaluated.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

NAME = r"[a-z][a-z0-9_]{1,62}[a-z0-9]"
TYPE = rf"([a-z][a-z0-9_]{{1,61}}[a-z0-9]/)*{NAME}"
KEYWORDS = {"definition", "caveat", "relation", "permission", "nil", "with"}
TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|"[^"\n]*"|'[^'\n]*'|\w+(?:/\w+)*|->|\S""", re.DOTALL)
# From the one that binds least.
OPERATORS = "-&+"

Node = tuple[str, str]
# A member's name, or an operator with its two operands.
Expression = str | tuple[str, Any, Any]


class SchemaError(Exception):
    pass


@dataclass
class Definition:
    relations: dict[str, list[str]] = field(default_factory=dict)
    permissions: dict[str, Expression] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.relations or name in self.permissions


class Schema:
    def __init__(self, text: str = "") -> None:
        self.definitions: dict[str, Definition] = {}
        self.caveats: list[str] = []
        self._text = text
        self._tokens = [it for it in TOKEN.finditer(text) if not it[0].startswith(("//", "/*"))][::-1]
        while self._tokens:
            self._caveat() if self._peek() == "caveat" else self._definition()
        for definition in self.definitions.values():
            self._check_types(definition)

    def __str__(self) -> str:
        """As SpiceDB gives it back: sorted, and written afresh."""
        blocks = list(self.caveats)
        for name, found in sorted(self.definitions.items()):
            lines = [f"\n\trelation {it}: {' | '.join(types)}" for it, types in found.relations.items()]
            lines += [f"\n\tpermission {it} = {_show(rule)}" for it, rule in found.permissions.items()]
            blocks.append(f"definition {name} {{{''.join(lines)}" + ("\n}" if lines else "}"))
        return "\n\n".join(blocks)

    def allows(
        self, resource: Node, rule: Expression, subject: Node, related: Callable[[Node, str], Iterable[Node]]
    ) -> bool:
        definition = self.definitions[resource[0]]
        match rule:
            case ("->", through, name):
                others = [it for it in related(resource, through) if name in self.definitions[it[0]]]
                return any(self.allows(other, name, subject, related) for other in others)
            case (operator, left, right):
                first, second = (self.allows(resource, side, subject, related) for side in (left, right))
                return {"+": first or second, "&": first and second, "-": first and not second}[operator]
            case name if name in definition.permissions:
                return self.allows(resource, definition.permissions[name], subject, related)
        return subject in related(resource, str(rule))

    def _peek(self) -> str:
        return self._tokens[-1][0] if self._tokens else ""

    def _skip(self, token: str) -> bool:
        return self._peek() == token and bool(self._tokens.pop())

    def _expect(self, token: str) -> None:
        if not self._skip(token):
            raise SchemaError(f"expected {token}, found {self._peek()!r}")

    def _name(self, pattern: str = NAME) -> str:
        if not re.fullmatch(pattern, self._peek()) or self._peek() in KEYWORDS:
            raise SchemaError(f"expected a name, found {self._peek()!r}")
        return self._tokens.pop()[0]

    def _caveat(self) -> None:
        start, depth = self._tokens[-1].start(), 0
        while self._tokens:
            token = self._tokens.pop()
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if token[0] == "}" and depth == 0:
                return self.caveats.append(self._text[start : token.end()])
        raise SchemaError("a caveat does not end")

    def _definition(self) -> None:
        self._expect("definition")
        name = self._name(TYPE)
        if name in self.definitions:
            raise SchemaError(f"{name} is defined twice")
        definition = self.definitions[name] = Definition()
        self._expect("{")
        while not self._skip("}"):
            is_relation = self._skip("relation")
            if not is_relation:
                self._expect("permission")
            if (member := self._name()) in definition:
                raise SchemaError(f"{name} has {member} twice")
            self._expect(":" if is_relation else "=")
            if is_relation:
                definition.relations[member] = [self._name(TYPE)]
                while self._skip("|"):
                    definition.relations[member].append(self._name(TYPE))
            else:
                definition.permissions[member] = self._expression()
            self._skip(";")

    def _expression(self, level: int = 0) -> Expression:
        if level < len(OPERATORS):
            rule = self._expression(level + 1)
            while self._skip(OPERATORS[level]):
                rule = (OPERATORS[level], rule, self._expression(level + 1))
            return rule
        if self._skip("("):
            rule = self._expression()
            self._expect(")")
            return rule
        name = self._name()
        return ("->", name, self._name()) if self._skip("->") else name

    def _check_types(self, definition: Definition) -> None:
        for types in definition.relations.values():
            if unknown := set(types) - set(self.definitions):
                raise SchemaError(f"{unknown} is not defined")
        rules = list(definition.permissions.values())
        for rule in rules:
            match rule:
                case ("->", through, _):
                    if through not in definition.relations:
                        raise SchemaError(f"an arrow starts at {through}, which is no relation")
                case (_, left, right):
                    rules += [left, right]
                case name if name not in definition:
                    raise SchemaError(f"{name} is no relation or permission")


def _show(rule: Expression, within: str = "") -> str:
    match rule:
        case ("->", through, name):
            return f"{through}->{name}"
        case (operator, left, right):
            text = f"{_show(left, operator)} {operator} {_show(right, operator)}"
            return f"({text})" if within and operator != "+" else text
    return str(rule)
