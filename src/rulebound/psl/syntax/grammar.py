"""Tokens to a parse tree. The parser's state decides whether a token is a keyword or a name."""

from functools import cache
from typing import NoReturn

from lark import Lark, Token, Tree
from lark.exceptions import UnexpectedToken

from rulebound.errors import quote
from rulebound.psl.ir import Place
from rulebound.psl.syntax.excerpt import Listing
from rulebound.psl.syntax.lexer import NO_ARITHMETIC, NO_OR, Lexeme

MAX_NESTING = 1000  # far above any real program; it bounds the parser's stack

# The terminals that stand for any text: the kinds of token that each admits, and what errors call it.
_FREE = {
    "WORD": ({"word", "number", "string"}, "a name"),
    "NAME": ({"word", "string"}, "a name"),
    "KEY": ({"word", "number", "string"}, "a name"),
    "SYMBOL": ({"number", "string"}, "a quoted symbol or a number"),
    "ID": ({"word"}, "a name without quotes"),
}
_WHERES = ("where", "where_lm", "where_rm")
_DECLARATIONS = ("registers", "constants", "system", "watch")


def parse_tree(lexemes: list[Lexeme], listing: Listing) -> Tree[Token]:
    """The tree's depth is bounded by the grammar, since parentheses leave no trace in it."""
    return _Feeder([lexeme for lexeme in lexemes if lexeme.kind != "comment"], listing).run()


@cache
def _parser() -> Lark:
    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr", lexer="basic", maybe_placeholders=True)


class _Feeder:
    """Hands lark one token at a time, as the terminal that fits where it stands."""

    def __init__(self, lexemes: list[Lexeme], listing: Listing) -> None:
        self.lexemes = lexemes
        self.listing = listing
        self.parser = _parser().parse_interactive("")
        self.literals = {terminal.pattern.value: terminal.name for terminal in _parser().terminals}
        self.quoted: set[str] = set()

    def run(self) -> Tree[Token]:
        where_indent = depth = 0
        for index, lexeme in enumerate(self.lexemes):
            terminal = self._classify(index)
            # A body can end only between assignments; `[` and `@` continue one, however they are indented.
            if lexeme.indent <= where_indent and terminal in (None, "WORD") and self._end_body(index):
                terminal = self._classify(index)
            if terminal is None:
                self._fail(index)
            if terminal.startswith("WHERE"):
                where_indent = lexeme.indent
            depth += (terminal == "LPAR") - (terminal == "RPAR")
            if depth > MAX_NESTING:
                message = f"parentheses nest more than {MAX_NESTING:,} deep. Remove some: they never change a meaning."
                raise self.listing.error(lexeme.place, message)
            if lexeme.kind == "string":
                self.quoted.add(lexeme.text)
            self._feed(index, Token(terminal, lexeme.text, line=lexeme.line, column=lexeme.column))
        self._end_body(len(self.lexemes))
        return self._feed(len(self.lexemes), Token("$END", ""))

    def _feed(self, index: int, token: Token) -> Tree[Token]:
        try:
            return self.parser.feed_token(token)
        except UnexpectedToken:
            self._fail(index)

    def _end_body(self, index: int) -> bool:
        if "DEDENT" not in self.parser.choices():
            return False
        self._feed(index, Token("DEDENT", "", line=self.lexemes[index - 1].line))
        return True

    def _classify(self, index: int) -> str | None:
        lexeme, choices = self.lexemes[index], self.parser.choices()
        free = next((name for name, (kinds, _) in _FREE.items() if name in choices and lexeme.kind in kinds), None)
        # Only text is compared, so a name that was declared as "," may be used as a bare comma.
        if lexeme.kind == "mark" and lexeme.text in self.quoted and "WORD" in choices:
            free = "WORD"
        literal = self.literals.get(lexeme.text)
        if literal is None or literal not in choices or (free and self._looks_like_name(index)):
            return free
        return literal

    def _looks_like_name(self, index: int) -> bool:
        """Where a name and a keyword would both do, what follows tells them apart."""
        lexeme = self.lexemes[index]
        if lexeme.kind == "string" and lexeme.text in ("]", "}"):
            following = self._text(index + 1)
            return following in (",", lexeme.text) or (lexeme.text, following) == ("}", ":")
        return self._has_index(index)

    def _has_index(self, index: int) -> bool:
        return self._text(index + 1) == "[" and self._text(index + 2) in ("N", "n") and self._text(index + 3) == "]"

    def _text(self, index: int) -> str | None:
        return self.lexemes[index].text if 0 <= index < len(self.lexemes) else None

    def _fail(self, index: int) -> NoReturn:
        accepted = self.parser.accepts()
        names = [quote(text) for text, terminal in sorted(self.literals.items()) if terminal in accepted]
        names += [description for terminal, (_, description) in _FREE.items() if terminal in accepted]
        expected = " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        if index == len(self.lexemes):
            last = self.lexemes[-1]
            message = f"the text ends where {expected} should follow. Finish the statement."
            raise self.listing.error(Place(last.line, last.stop), message)
        lexeme, previous = self.lexemes[index], self._text(index - 1)
        if accepted == {"LSQB"} and previous in (*_WHERES, "until", "repeat", "causal_attn"):
            message = (
                f"{quote(previous)} is indented more than the 'where' above it, so it is read as the start of an "
                f"assignment. Indent it no more than that 'where'."
            )
            raise self.listing.error(self.lexemes[index - 1].place, message)
        message = f"expected {expected}, found {quote(lexeme.text)}.{self._hint(index, accepted)}"
        raise self.listing.error(lexeme.place, message)

    def _hint(self, index: int, accepted: set[str]) -> str:
        text = self.lexemes[index].text
        if "WHERE" in accepted and self._has_index(index):
            return " An assignment needs a line that is indented more than the line of its 'where'."
        if "UNTIL" in accepted and text in ("repeat", "causal_attn", *_DECLARATIONS):
            return " A loop holds only productions; end it with 'until' first."
        if "AND" in accepted and text == "or":
            return f" {NO_OR}"
        if "AT" in accepted and self.lexemes[index].kind == "number" and text.startswith("-"):
            return f" {NO_ARITHMETIC}"
        if {"AND", "COLON"} <= accepted and self.lexemes[index].line > self.lexemes[index - 1].line:
            return f" End the condition on line {self.lexemes[index - 1].line} with ':'."
        if "EQUAL" in accepted and text == "==":
            return " Assign with '='."
        if "EQUALS" in accepted and text == "=":
            return " Compare with '=='."
        if "EQUALS" in accepted and text == ":":
            return " A register alone is no test; compare it with something."
        if "SYMBOL" in accepted and self.lexemes[index].kind == "word":
            return " Put it in quotes."
        if accepted == {"LSQB"} and self._text(index - 1) != "in":
            return " A register needs [N] or [n] after it, and a constant can stand only on the right."
        return ""
