"""The source of an exported module, from a kind's template and values."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import jinja2

from rulebound.rules.shared.portable.forms import Forms
from rulebound.rules.shared.portable.scope import Scope
from rulebound.rules.shared.portable_source import portable_source
from rulebound.rules.shared.rule import Paragraph
from rulebound.structure.format import Form
from rulebound.templates.template import Template

_WIDTH = 116  # with its indent, a line fits 120 columns


class Code(str):
    """Source that we wrote. Whatever else reaches a template is put in as a literal."""

    def __repr__(self) -> str:
        return str(self)


def module_source(
    values: dict[str, Any],
    paragraphs: Sequence[Paragraph],
    general_doubt: str | None = None,
    forms: Forms | None = None,
    scope: Scope | None = None,
) -> str:
    """The module for the `values` of a machine or a window, with these `paragraphs` as its docstring."""
    with_templates = isinstance(values.get("rule"), Template) or (scope is not None and scope.template is not None)
    imports, checks = map(Code, portable_source(with_templates))
    source = (
        _environment()
        .get_template(values["template"])
        .render(
            values,
            docstring=_docstring(paragraphs),
            imports=imports,
            checks=checks,
            general_doubt=general_doubt,
            forms=forms,
            scope=scope,
            form_of=_form_of,
            code=Code,
        )
    )
    return re.sub(r"\n{4,}", "\n\n\n", source)


def _form_of(form: Form) -> dict[str, Any]:
    return {**{key: getattr(form, key) for key in Form.model_fields}, "example": getattr(form, "form", "")}


def _docstring(paragraphs: Sequence[Paragraph]) -> Code:
    """Users' text cannot end it: backslashes and double quotes are escaped, and so is all that is not printable."""
    blocks = (
        "\n".join(textwrap.fill(_escaped(line), _WIDTH, break_long_words=False) for line in lines)
        for lines in ([block] if isinstance(block, str) else block for block in paragraphs)
    )
    return Code('"""' + "\n\n".join(blocks) + '\n"""')


def _escaped(text: str) -> str:
    return "".join('\\"' if letter == '"' else repr(letter)[1:-1] for letter in text)


def literal(value: object, indent: int = 0) -> str:
    """Python's source for plain data and dataclasses, wrapped to the module's width."""
    if isinstance(value, str) or len(repr(value)) + indent <= _WIDTH - 16:
        return repr(value)
    inner = indent + 4
    if is_dataclass(value):
        opening, closing = f"{type(value).__name__}(", ")"
        items = [f"{field.name}={literal(getattr(value, field.name), inner)}" for field in fields(value)]
    elif isinstance(value, dict):
        opening, closing = "{", "}"
        items = [f"{key!r}: {literal(item, inner)}" for key, item in value.items()]
    else:
        assert isinstance(value, list | tuple)
        opening, closing = "[]" if isinstance(value, list) else "()"
        items = [literal(item, inner) for item in value]
    lines = [""]
    for item in items:
        if lines[-1] and (is_dataclass(value) or "\n" in lines[-1] or inner + len(lines[-1] + item) > _WIDTH):
            lines.append("")
        lines[-1] += f"{item}, "
    return opening + "".join(f"\n{' ' * inner}{line.rstrip()}" for line in lines) + f"\n{' ' * indent}{closing}"


def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("rulebound.rules", ""),
        finalize=literal,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
