"""The source of the portable checks, as one text that an exported module can hold."""

import ast
import inspect
from collections.abc import Callable

from rulebound.errors import quote
from rulebound.rules.shared.file_task import tidied
from rulebound.rules.shared.portable import forms, rivals, scope, shapes
from rulebound.structure.format import symbols_of, text_of
from rulebound.templates import spellings, template

_MODULES = (forms, shapes, rivals, scope)  # each uses only those before it
_TEMPLATES = (spellings, template)
_HELPERS: tuple[Callable[..., object], ...] = (quote, symbols_of, text_of, tidied)


def portable_source(with_templates: bool) -> tuple[str, str]:
    """The checks' imports from the standard library, and their code."""
    imports = {"from unicodedata import normalize"}
    code = ["Symbols = Sequence[str]\n", *map(inspect.getsource, _HELPERS)]
    if not with_templates:
        code.append('class Template:\n    """No rule here is one."""\n')
    for module in (*_TEMPLATES * with_templates, *_MODULES):
        source = inspect.getsource(module)
        statements = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports.update(line for line in map(ast.unparse, statements) if "rulebound" not in line)
        code.append("".join(source.splitlines(keepends=True)[statements[-1].end_lineno :]))
    return "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line))), "\n\n".join(code)
