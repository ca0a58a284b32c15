"""A template as a PSL program, and an input as that program's prompt.

The prompt is the embedding. It cuts the input into fields, and gives each its kind, its counts from both ends and its
text in a spelling. The program's productions choose a branch, find each field and copy it. Nothing is trained.
"""

import re
from collections.abc import Iterator
from urllib.parse import quote as escape
from urllib.parse import unquote

from rulebound.errors import printable
from rulebound.psl.ir import STOP
from rulebound.templates.template import FIELD_KINDS, Cells, Nth, Piece, Template, outline_of, spans_of

_UNSAFE = re.compile(r"""[\s%"'\\#/@]""")  # PSL splits at these, or its authors' implementation trips over them

_HEAD = """registers: {{symbol: "s", position: "p", parse: "a", eop: "z", nth_last: "l", nth: "n", kind: "k",
            branch: "b", seen: "x", step: "i", token: "t"}}
constants: {{{constants}}}
system: {{symbol: symbol, position: position, output: token, parse: parse, eop: eop}}
watch: [symbol, kind, nth, nth_last, branch, step, token]
causal_attn: true

# A field's text takes its counts and its kind from the three cells before it.
where position[n] == position[N]@pos_decrement:
    nth_last[N] = symbol[n]
where position[n] == position[N]@pos_decrement:
    nth[N] = nth_last[n]
where position[n] == position[N]@pos_decrement:
    kind[N] = nth[n]

# The last cell of the prompt begins the answer.
where eop[N] == EOP and parse[N] == 1:
    branch[N] = {branches}  step[N] = 1
"""


def as_word(text: str) -> str:
    """Any text as one symbol of PSL."""
    return f"<{_UNSAFE.sub(lambda found: escape(found[0], safe=''), text)}>"


def read_answer(continuation: str) -> str:
    return "".join(unquote(word[1:-1]) for word in continuation.split() if word != STOP)


class TemplateProgram:
    def __init__(self, template: Template) -> None:
        self.template = template
        self._kinds: dict[Piece, str] = {}
        for branch in template.branches:
            for check in branch.checks[:1]:
                self._kind(Piece(check.column, (check.field, 0), (check.field, 1)))
            for part in branch.ways[0]:
                if not isinstance(part, str):
                    self._kind(part[0])

    def _kind(self, piece: Piece) -> str:
        """Fields of one kind in one spelling share a name, whatever their counts. A stretch is a kind of its own."""
        if piece.field is not None:
            first = Nth(piece.field.kind, 1)
            piece = Piece(piece.column, (first, 0), (first, 1), piece.spelling, piece.arguments)
        name = "stretch" if piece.field is None else piece.field.kind or "cell"
        name = name if name in (*FIELD_KINDS, "stretch", "cell") else "mark"
        return self._kinds.setdefault(piece, f"{name.upper()}_{len(self._kinds) + 1}")

    def prompt(self, cells: Cells) -> str:
        outline, words = outline_of(cells), []
        for piece, name in self._kinds.items():
            spans = [piece.span(outline)] if piece.field is None else spans_of(outline[piece.column], piece.field.kind)
            for count, span in enumerate(spans, 1):
                if span is not None:
                    text = piece.spelled(cells[piece.column][span[0] : span[1]].strip()) or ""
                    words += [name, f"N{count}", f"L{len(spans) + 1 - count}", as_word(text)]
        return " ".join([*words, "END"])

    @property
    def longest_answer(self) -> int:
        """In tokens, with the closing one."""
        return 1 + max(len(branch.ways[0]) for branch in self.template.branches)

    def source(self, example: Cells | None = None) -> str:
        constants = dict.fromkeys(["EOP", f'STOP: "{STOP}"', 'NOTHING: "<>"', *self._kinds.values()])
        constants |= dict.fromkeys(map(str, range(max(self.longest_answer, len(self.template.branches)) + 1)))
        body = list(self._body(constants))
        lines = [*self.template.in_words(), "", "The prompt has, for each field, its kind, its counts and its text:"]
        lines += [f"  {name}: {_described(piece, self.template.columns)}" for piece, name in self._kinds.items()]
        if example is not None:
            lines += ["", f"For {' | '.join(example)} it is:", f"  {self.prompt(example)}"]
        comments = "".join(f"# {printable(line)}".rstrip() + "\n" for line in lines)
        head = _HEAD.format(constants=", ".join(constants), branches=len(self.template.branches))
        return f"{comments}\n{head}{''.join(body)}"

    def _body(self, constants: dict[str, None]) -> Iterator[str]:
        texts: dict[str, str] = {}

        def constant(text: str) -> str:
            name = texts.setdefault(text, f"TEXT_{len(texts) + 1}")
            constants[f'{name}: "{as_word(text)}"'] = None
            return name

        def finds(piece: Piece) -> str:
            count = 1 if piece.field is None else piece.field.count
            constants[label := f"{'N' if count > 0 else 'L'}{abs(count)}"] = None
            return f"kind[n] == {self._kind(piece)} and {'nth' if count > 0 else 'nth_last'}[n] == {label}"

        branches, columns = list(enumerate(self.template.branches, 1)), self.template.columns
        for number, branch in reversed(branches[:-1]):
            check = branch.checks[0]
            test = finds(Piece(check.column, (check.field, 0), (check.field, 1)))
            test += "" if check.text is None else f" and symbol[n] == {constant(check.text)}"
            yield f"\n# Take branch {number} if {printable(check.in_words(columns))}.\n"
            yield f"where step[N] == 1:\n    seen[N] = 0\nwhere step[N] == 1 and {test}:\n    seen[N] = 1\n"
            yield f"where step[N] == 1 and seen[N] == {int(check.wanted)}:\n    branch[N] = {number}\n"
        yield "\n# A field that the input lacks leaves this in its place.\n"
        yield "where eop[N] == EOP:\n    token[N] = NOTHING  parse[N] = 0\n"
        for number, branch in branches:
            yield f"\n# Branch {number}: one part of the answer at each step.\n"
            for step, part in enumerate([*branch.ways[0], None], 1):
                when = f"where branch[N] == {number} and step[N] == {step}"
                if isinstance(part, tuple):
                    yield f"{when} and {finds(part[0])}:\n    token[N] = symbol[n]\n"
                else:
                    yield f"{when}:\n    token[N] = {'STOP' if part is None else constant(part)}\n"
        yield "\n# The next cell inherits the next step.\n"
        yield "where eop[N] == EOP:\n    step[N] = step[N]@pos_increment\n"


def _described(piece: Piece, columns: int) -> str:
    words = piece.in_words(columns)
    return words if piece.field is None else words.replace("the first ", "each ", 1)
