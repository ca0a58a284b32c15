"""What the names of columns mean, and which two columns hold the examples."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from rulebound.errors import RuleboundError, quote


def fold(name: str) -> str:
    """A name without its case, its outer spaces and the choice of Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _names(text: str) -> frozenset[str]:
    return frozenset(fold(text).split())


# Where several pairs are present, the first wins.
PAIRS = (("input", "output"), ("text", "label"), ("prompt", "continuation"), ("x", "y"), ("q", "a"))
_INPUTS = _names(
    "input in question problem prompt source src query expression before eingabe frage aufgabe entrée entree entrada "
    "pregunta pergunta ingresso domanda invoer vraag wejście вход ввод вопрос είσοδος 输入 輸入 问题 問題 入力 "
    "質問 입력 질문 إدخال المدخل سؤال קלט इनपुट प्रश्न"
)
_OUTPUTS = _names(
    "output out answer solution result target tgt response completion continuation expected after ausgabe antwort "
    "ergebnis lösung sortie réponse résultat salida respuesta resultado saída resposta uscita risposta uitvoer "
    "antwoord wyjście выход вывод ответ результат έξοδος 输出 輸出 答案 结果 出力 回答 答え 출력 답 إخراج "
    "المخرج جواب פלט आउटपुट उत्तर"
)
_INDEXES = _names("id idx index # no nr row line uid uuid unnamed")
_NOTES = _names("note notes comment comments remark remarks annotation description notiz kommentar bemerkung")
_OTHERS = _names(
    "text label word string sequence seq value number sum plain plaintext cipher ciphertext original reversed reverse "
    "encoded decoded column col field left right first second from to old new"
)
_SHORT_PAIRS = ({"a", "b"}, {"x", "y"}, {"q", "a"}, {"i", "o"}, {"0", "1"})


def _words(name: str) -> set[str]:
    """The words of a name such as `Expected_Outputs (hex)`, each also without a plural ending."""
    words = re.findall(r"[^\s\d_().:*#-]+", fold(name))
    return set() if len(words) > 3 else {*words, *(word.removesuffix("s") for word in words if len(word) > 4)}


def _side(name: str) -> int | None:
    """0 for a name of the input, 1 for a name of the output. `in` and `out` count only when they stand alone."""
    words = _words(name)
    if len(words) > 1:
        words -= {"in", "out"}
    if words & (_INDEXES | _NOTES | {"length", "len", "size", "type"}):
        return None
    is_input, is_output = bool(words & _INPUTS), bool(words & _OUTPUTS)
    return None if is_input == is_output else int(is_output)


def is_familiar(name: str) -> bool:
    words = _words(name)
    return bool(words) and all(
        any(known in group for group in (_INPUTS, _OUTPUTS, _OTHERS, _NOTES, _INDEXES) for known in (word, word[:-1]))
        for word in words
    )


def is_short_pair(cells: Sequence[str]) -> bool:
    """Whether a row is `a,b` or the like, which is as good a header as it is an example."""
    return {fold(cell) for cell in cells if cell} in _SHORT_PAIRS


def names_both(cells: Sequence[str]) -> bool:
    """Whether a row names an input and an output, and so is a header whatever stands below it."""
    sides = {_side(cell) for cell in cells if is_familiar(cell)}
    return {0, 1} <= sides or {"text", "label"} <= {fold(cell) for cell in cells}


@dataclass(frozen=True)
class Wanted:
    """The columns that the user asked for, each a name or a number from 1."""

    input: str | None = None
    output: str | None = None

    def named_in(self, cells: Sequence[str]) -> bool:
        names = {fold(name) for name in (self.input, self.output) if name and not name.strip().isdecimal()}
        return bool(names) and names <= {fold(cell) for cell in cells}


def choose_columns(
    names: Sequence[str], filled: Sequence[int], counters: Sequence[int], wanted: Wanted, place: str
) -> tuple[int, int]:
    """The indices of the input and the output.

    `names` are empty without a header. Of the `filled` columns, `counters` go up by one from row to row.
    """
    folded = [fold(name) for name in names]
    chosen = [
        _find(wanted.input, names, "--input-column", place),
        _find(wanted.output, names, "--output-column", place),
    ]
    if chosen[0] is not None and chosen[0] == chosen[1]:
        raise RuleboundError(f"{place}: --input-column and --output-column name the same column.")
    pair = next((pair for pair in PAIRS if set(pair) <= set(folded)), None)
    if pair in PAIRS[3:] and any(_side(name) is not None for name in names):
        pair = None  # in `x,y,result`, y is not the answer
    spare = {index for index, name in enumerate(folded) if name in _INDEXES or _words(name) & (_NOTES | _INDEXES)}
    if len(filled) > 2:
        spare |= {index for index in counters if not names[index]}
    if pair in PAIRS[3:] and len(set(filled) - spare) > 2:
        pair = None
    for side in (0, 1):
        exact = [index for index, name in enumerate(folded) if name == (pair or PAIRS[0])[side]]
        matches = exact or [index for index, name in enumerate(names) if _side(name) == side]
        if chosen[side] is None and len(matches) == 1 and matches[0] not in chosen:
            chosen[side] = matches[0]
    rest = [index for index in filled if index not in chosen and index not in spare]
    if len(rest) == chosen.count(None):
        chosen = [rest.pop(0) if index is None else index for index in chosen]
    if chosen[0] is None or chosen[1] is None:
        raise RuleboundError(
            f"{place}: cannot tell which columns are the input and the output; there are {_list(names)}. "
            f"Choose with --input-column and --output-column. An input must be in one column."
        )
    return chosen[0], chosen[1]


def _find(column: str | None, names: Sequence[str], flag: str, place: str) -> int | None:
    if column is None:
        return None
    matches = [index for index, name in enumerate(names) if name and name == column]
    matches = matches or [index for index, name in enumerate(names) if name and fold(name) == fold(column)]
    is_number = re.fullmatch(r"\s*[0-9]{1,9}\s*", column) and 1 <= int(column) <= len(names)
    if is_number and matches in ([], [int(column) - 1]):
        return int(column) - 1
    if is_number:
        raise RuleboundError(
            f"{place}: {flag} {column} is the number of one column and the name of another. Rename the columns."
        )
    if len(matches) != 1:
        problem = "several columns; give its number" if matches else "no column"
        raise RuleboundError(f"{place}: {flag} {quote(column)} matches {problem}. There are {_list(names)}.")
    return matches[0]


def _list(names: Sequence[str]) -> str:
    if not any(names):
        return f"{len(names)} columns and no header"
    shown = ", ".join(f"{number} {quote(name)}" for number, name in enumerate(names[:12], 1))
    return f"the columns {shown}{' and more' if len(names) > 12 else ''}"
