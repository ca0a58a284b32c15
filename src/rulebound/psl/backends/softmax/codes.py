"""The softmax back end's codes: a symbol is a `set` bit, a `numeral` bit, and a number in binary."""

from collections.abc import Sequence
from dataclasses import dataclass

from rulebound.psl.backends.execution import MAX_NEW_TOKENS
from rulebound.psl.ir import END_OF_PROMPT, Program, numeral


@dataclass(frozen=True)
class Codes:
    """A numeral's number is its value. The program's other symbols are numbered first, then a prompt's words."""

    bits: int
    symbols: tuple[str, ...]

    @classmethod
    def for_program(cls, program: Program, max_length: int) -> "Codes":
        symbols = tuple(dict.fromkeys([*program.symbols(), END_OF_PROMPT]))
        # Room for every word, and for the top numeral under a token limit of the length or of the default.
        largest = max_length + max(max_length, MAX_NEW_TOKENS, len(symbols)) + 1
        return cls(largest.bit_length(), symbols)

    def dimensions(self, register: str) -> list[str]:
        return [f"{register}.set", f"{register}.numeral", *(f"{register}.bit{bit}" for bit in range(self.bits))]

    def numbered(self, words: Sequence[str] = ()) -> dict[str, int]:
        return {symbol: number for number, symbol in enumerate(dict.fromkeys([*self.symbols, *words]))}

    def encode(self, symbol: str | None, numbered: dict[str, int]) -> int:
        """The code as an integer whose bit i belongs to dimension i."""
        if symbol is None:
            return 0
        number = numeral(symbol)
        return number << 2 | 3 if number is not None and number < 1 << self.bits else numbered[symbol] << 2 | 1

    def decode(self, code: int, words: Sequence[str]) -> str | None:
        if code & 3 == 3:
            return str(code >> 2)
        return words[code >> 2] if code & 1 and code >> 2 < len(words) else None
