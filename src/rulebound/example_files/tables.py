"""Finding the examples in rows of cells: the header, the two columns, and the titles and footers around them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import mode
from typing import Any, NamedTuple

from rulebound.errors import RuleboundError, quote
from rulebound.example_files.cells import ADVICE, DAMAGE, Altered, Cells, Rows, cell_name, warn
from rulebound.progress import announce

FILE_FLAGS = "--input-column, --output-column, --delimiter, --header and --sheet"
HEAD_ROWS = 50  # a header must be among these; lower down, a row is more likely an example than a title
_FOOTER_ROWS = 10  # at most so many last rows can be totals or remarks, for the same reason
_MANY = 20  # among fewer rows, an example is often odd by chance
_DASHES = re.compile(r"[-=_:+ ]{3,}|")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean|count|итого|合计|合計):?")
_INDEX = re.compile(r"(u|uu)?id|idx|index|#|no\.?|nr\.?|row|unnamed: 0")
_NOTE = re.compile(r"notes?|remarks?|comments|annotations?|notiz|bemerkung(en)?")
_SHORT_NAMES = ({"a", "b"}, {"x", "y"}, {"q", "a"}, {"i", "o"}, {"0", "1"})  # as good an example as a header
_PAIRS = (("input", "output"), ("text", "label"), ("prompt", "continuation"), ("x", "y"), ("q", "a"))  # best first
_NAMES = {
    "input": "input in question problem prompt source src query expression before eingabe frage aufgabe entrée entree "
    "entrada pregunta pergunta ingresso domanda invoer vraag wejście вход ввод вопрос είσοδοσ 输入 輸入 问题 問題 "
    "入力 質問 입력 질문 إدخال المدخل سؤال קלט इनपुट प्रश्न",
    "output": "output out answer solution result target tgt response completion continuation expected after ausgabe "
    "antwort ergebnis lösung sortie réponse résultat salida respuesta resultado saída resposta uscita risposta "
    "uitvoer antwoord wyjście выход вывод ответ результат έξοδοσ 输出 輸出 答案 结果 出力 回答 答え 출력 답 إخراج "
    "المخرج جواب פלט आउटपुट उत्तर",
    "other": "text label word string sequence seq value number sum plain plaintext cipher ciphertext original reversed "
    "reverse encoded decoded column col field left right first second from to old new name date phone formatted "
    "id index note comment description title slug price amount code email url raw clean",
}
_ROLES = {name: role for role, names in _NAMES.items() for word in names.split() for name in (word, f"{word}s")}


class FileOptions(NamedTuple):
    """Each field is a keyword of `read_examples` and a flag of `train` and `eval`. None leaves it to the reader."""

    input_column: str | None = None
    output_column: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    sheet: str | None = None


def read_table(rows: Rows, options: FileOptions, source: str) -> Iterator[tuple[int, str, str]]:
    """The line, input and output of every example."""
    dashes = {line: cells for line, cells in rows if all(map(_DASHES.fullmatch, cells))}
    if dashes and not any(re.search("--|==|__", "".join(cells)) for line, cells in rows if line not in dashes):
        warn_skipped(source, list(dashes.items()), "a row of dashes")
        rows = [row for row in rows if row[0] not in dashes]
    header, rows = _take_header(rows, options, source) if options.header is not False else ((), rows)
    body = _typical(rows[: -min(_FOOTER_ROWS, len(rows) // 4 or 1)])
    table = rows[:-_FOOTER_ROWS] + [row for row in rows[-_FOOTER_ROWS:] if not _is_prose(row[1], body)]
    names = header or ("",) * max(2, mode(sorted(len(cells) for _, cells in sample(table)) or [2]))
    spare = [index for index, name in enumerate(names) if not (name or any(any(row[index:][:1]) for _, row in table))]
    is_counter = any(all(row[0] == str(n) for n, (_, row) in enumerate(table[:HEAD_ROWS], at)) for at in (0, 1))
    if len(names) - len(spare) > 2 and not names[0] and (header or (is_counter and table[2:])):  # an unnamed index
        spare.append(0)
    left, right = choose_columns(names, options, source, spare)
    announce_columns(source, names, left, right)
    footer, needed = Rows(), max(left, right) + 1
    while body and len(footer) < _FOOTER_ROWS and _is_footer(rows, body, left, source):
        footer.append(rows.pop())
    warn_skipped(source, footer[::-1], "a footer")
    for line, cells in rows[: bool(header)]:
        if len(cells) >= needed and not cells[left] and _oddities(cells, right, _typical(rows[1:])):
            raise RuleboundError(f"{_either(source, line, cells, 'a row of units')}. Delete it, or move it down.")
    repeat, headers = (fold(names[left]), fold(names[right])) if header else _PAIRS[0], Rows()
    for line, cells in rows:
        if len(cells) < needed or any(cells[len(names) :]):
            problem = f"expected an input and an output in {len(names)} cells, not {', '.join(map(quote, cells[:6]))}"
            raise RuleboundError(f"{source}, line {line}: {problem}. Fix the row, or give --delimiter.")
        for at in (at for at in (left, right) if isinstance(cells[at], Altered)):
            cause = "is an error, a formula with no saved result, a format that is not read, a date or a rounded number"
            raise RuleboundError(f"{source}, cell {cell_name(at, line)}: {quote(cells[at], 60)} {cause}. {ADVICE}")
        pair = cells[left].casefold(), cells[right].casefold()  # of a header, if a second file was joined on
        meanings = tuple(map(_ROLES.get, pair)) if options.header is not False else ()
        if pair == repeat or meanings == _PAIRS[0]:
            headers += [(line, cells)] if pair != repeat else []
        elif pair[::-1] == repeat or (meanings[::-1] == _PAIRS[0] and options[:2] == (None, None)):
            raise RuleboundError(f"{source}, line {line}: expected the columns to keep their order.")
        else:
            yield line, cells[left], cells[right]
    warn_skipped(source, headers, "another header")


def _is_footer(rows: Rows, body: list[Cells], left: int, source: str) -> bool:
    """Whether the last row is a total or a lone remark. Any other is an example, however odd: it may correct a rule."""
    line, cells = rows[-1]
    filled = [index for index, cell in enumerate(cells) if cell]
    label = next((at for at in filled if at in (0, left) and _TOTAL.fullmatch(fold(cells[at]))), None)
    if label is not None and not any(letter.isalpha() for at in filled if at != label for letter in cells[at]):
        others = (row[at] for row in body for at in filled if at != label and at < len(row))
        if _oddities(cells, label, body) or all(any(map(str.isalpha, cell)) for cell in others):
            return True
    elif len(filled) == 1:
        has_gaps = any(sum(map(bool, row)) == 1 for _, row in rows[:-_FOOTER_ROWS])
        return (len(cells) == 1 or not has_gaps) and any(cells[: left + 1]) and _is_prose(cells, body)
    elif not (rows[1:] and line > rows[-2][0] + 1 and _is_prose(cells, body)):  # set off by a blank line
        return False
    raise RuleboundError(f"{_either(source, line, cells, 'a footer')}. Delete it, or move it up among the examples.")


def _take_header(rows: Rows, options: FileOptions, source: str) -> tuple[Cells, Rows]:
    """The header, which is empty if there is none, and the rows below it and below any titles."""
    top = next((index for index, (_, cells) in enumerate(rows[:HEAD_ROWS]) if is_named(cells, options)), -1)
    body = _typical(rows[top + 1 :])
    if top > 1 and sum(not _is_prose(row, body) and header_signs(row, body) < 2 for row in _typical(rows[:top])) > 1:
        top = -1  # below several examples, it is the header of a second file that was joined on
    start, margin = top + 1, min(3, len(rows) // 10)  # the rows in the margins may be titles and footers too
    unsure, counts = Rows(), Counter(cells for _, cells in rows if top < 0)
    for index, (line, cells) in enumerate(rows[:HEAD_ROWS] if top < 0 else []):
        body = [row for row in _typical(rows[index + 1 + margin : len(rows) - margin]) if row != cells]
        signs, filled = header_signs(cells, body), [fold(cell) for cell in cells if cell]
        if counts[cells] - 1 == len(rows) - len(counts) > 0 and all(map(str.isalpha, filled)) and len(body) >= _MANY:
            signs += 1  # the only row that is repeated, as where two files were joined
        if top >= 0 and not all(_oddities(cells, at, body) for at, cell in enumerate(cells) if cell):
            break  # only a row that is odd in every cell makes a title of the header above it
        if signs > 1 or (top < 0 and len(filled) > 1 and options.header):
            top, start, unsure = index, index + 1, []
        elif top < 0 and _is_prose(cells, body):
            start, unsure = index + 1, unsure + [(line, cells)] * (len(filled) > 1)
        elif len(filled) > 1 or top >= 0:
            is_short = body and set(filled) in _SHORT_NAMES[:4]
            unsure += [(line, cells)] if top < 0 and (is_short or (signs and len(body) >= _MANY)) else []
            break
    if unsure:
        raise RuleboundError(f"{_either(source, *unsure[0], 'a header')}. Give --header or --no-header.")
    warn_skipped(source, [row for index, row in enumerate(rows[:start]) if index != top], "a title")
    return rows[top][1] if top >= 0 else (), rows[start:]


def _either(source: str, line: int, cells: Cells, kind: str) -> str:
    return f"{source}, line {line}: {quote(', '.join(cells))} may be {kind} or an example"


def header_signs(cells: Cells, body: list[Cells]) -> int:
    """How many signs say that a row is a header: familiar names, odd cells, and a break with what all rows share."""
    names = [fold(cell) for cell in cells if cell and cell != "#"]
    signs = sum(_oddities(cells, index, body) for index in range(min(len(cells), 64)))
    pairs = [pair for row in body if len(pair := list(filter(None, row))) == 2]
    if len(names) == 2 and len(pairs) >= _MANY:
        for trait in (lambda a, b: len(a) - len(b), lambda a, b: set(a.casefold()) <= set(b.casefold()) or (a, b)):
            if len(shared := {trait(*pair) for pair in pairs}) == 1 and trait(*names) not in shared:
                signs += 1 if len(pairs) < 100 else 2
    if set(names) in _SHORT_NAMES:
        return 3 if signs or not cells[0] else 0
    are_words = all(any(map(str.isalpha, name)) for name in names) and Altered not in map(type, filter(None, cells))
    may_be = len(set(names)) > 1 and len(cells) >= min(map(len, body), default=0) and not DAMAGE.fullmatch(cells[0])
    return signs + sum(len(one) > 2 and "unknown" not in roles(one) for one in names) if are_words and may_be else 0


def _is_prose(cells: Cells, body: list[Cells]) -> bool:
    """Whether a row starts with something else altogether than its column holds, and not with a slip or damage."""
    index, cell = next((index, cell) for index, cell in enumerate(cells) if cell)
    if isinstance(cell, Altered):
        return sum(map(bool, cells)) == 1  # such as the date of printing
    is_sentence = " " in cell and sum(map(bool, cells)) == 1 and any(map(str.isalpha, cell))
    return not DAMAGE.fullmatch(cell) and _oddities(cells, index, body) + is_sentence > 1


def _oddities(cells: Cells, index: int, body: list[Cells]) -> int:
    """In how many ways a cell is unlike the cells of its column in the rows `body`."""
    cell, column = cells[index], [row[index] for row in body if any(row[index : index + 1])]
    if not cell or not column:
        return 0
    seen, words = (Counter(part for one in column for part in set(split(one))) for split in (list, str.split))
    is_word = 2 * sum(map(str.isalpha, cell)) >= len(cell)
    word_among_numbers = is_word and sum(any(map(str.isalpha, one)) for one in column) <= len(column) / 10
    script = {one: (unicodedata.name(one, "").partition(" ")[0], one.isupper()) for one in {*seen, *cell}}
    other_script = is_word and not {script[one] for one in cell if one.isalpha()} <= {script[one] for one in seen}
    lacks_mark = any(seen[one] >= 0.9 * len(column) and not one.isalnum() for one in {*seen} - {*cell})
    off_alphabet = min(seen.values()) > 1 and len(set(cell) - set(seen)) >= min(2, len(set(cell)))
    off_vocabulary = " " in seen and min(words.values()) > 1 and words.keys().isdisjoint(cell.split())
    return word_among_numbers + other_script + (lacks_mark + (off_alphabet or off_vocabulary)) * (len(column) > 3)


def sample(items: list[Any]) -> list[Any]:
    return items[:: len(items) // 1000 + 1]  # from all over the file: the first rows of a sorted one are not typical


def _typical(rows: Rows) -> list[Cells]:
    return list(dict.fromkeys(cells for _, cells in sample(rows) if sum(map(bool, cells)) > 1))


def warn_skipped(source: str, skipped: Rows, kind: str) -> None:
    if shown := ", ".join(f"line {line} ({quote(', '.join(filter(None, cells)))})" for line, cells in skipped[:3]):
        warn(f"{source}: skipped as {kind}: {shown}{f' and {len(skipped) - 3:,} more' if skipped[3:] else ''}.")


def fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def roles(name: str) -> set[str]:
    """What the words of a name such as `Expected_Outputs (hex)` stand for. `in` and `out` count only alone."""
    words = re.findall(r"[^\s\d_().:*#-]+", fold(name))
    if not 0 < len(words) <= 3 or {"length", "len", "size", "type"} & set(words):
        return {"unknown"}
    return {"other" if word in ("in", "out") and words[1:] else _ROLES.get(word, "unknown") for word in words}


def is_named(cells: Sequence[str], options: FileOptions | None = None) -> bool:
    """Whether a row names an input and an output, or the columns asked for, and so is a header whatever is below."""
    asked = {fold(name) for name in (options or ())[:2] if name and not name.isdecimal() and len(cells) > 1}
    found, folded = [roles(cell) - {"other"} for cell in cells], set(map(fold, cells))
    return ({"input"} in found and {"output"} in found) or {"text", "label"} <= folded or set() < asked <= folded


def choose_columns(names: Sequence[str], options: FileOptions, place: str, spare: Sequence[int] = ()) -> list[int]:
    """The indices of the input and the output. Without a header `names` are empty. `spare` columns hold no data."""
    folded, meanings = list(map(fold, names)), [roles(name) - {"other", "unknown"} for name in names]
    rest = [index for index in range(len(names)) if index not in spare or len(names) == 2]
    if len(rest) > 2 and _INDEX.fullmatch(folded[rest[0]]):
        del rest[0]
    if len(rest) > 2 and _NOTE.fullmatch(folded[rest[-1]]):
        del rest[-1]
    is_bare = len(rest) == 2 and {"input"} not in meanings and {"output"} not in meanings  # not `x,y,result`
    pair = next((pair for pair in _PAIRS[: 5 if is_bare else 3] if set(pair) <= set(folded)), _PAIRS[0])
    asked = {"--input-column": options.input_column, "--output-column": options.output_column}
    chosen = [None if name is None else find_name(name, names, flag, place) for flag, name in asked.items()]
    for side, role in enumerate(_PAIRS[0]):
        matches = [index for index, name in enumerate(folded) if name == pair[side]]
        matches = matches or [index for index, meaning in enumerate(meanings) if meaning == {role}]
        if chosen[side] is None and len(matches) == 1 and matches[0] not in chosen:
            chosen[side] = matches[0]
    if len(rest := [index for index in rest if index not in chosen]) == chosen.count(None):
        chosen = [rest.pop(0) if index is None else index for index in chosen]
    if chosen[0] is None or chosen[1] is None or chosen[0] == chosen[1]:
        raise RuleboundError(f"{place}: choose two of {_list(names)} with --input-column and --output-column.")
    if options[:2] == (None, None) and re.match(r"(sum|new|to)$|revers|formatted", folded[chosen[0]]):
        raise RuleboundError(f"{place}: of {_list(names)}, the first is named like an output. Give --input-column.")
    return [chosen[0], chosen[1]]


def announce_columns(source: str, names: Sequence[str], left: int, right: int) -> None:
    inputs, outputs = (f"column {at + 1} ({quote(names[at]) if names[at] else 'no header'})" for at in (left, right))
    announce(f"{source}: inputs from {inputs}, outputs from {outputs}.")


def find_name(wanted: str, names: Sequence[str], flag: str, place: str) -> int:
    """The index of the column or sheet that a flag gives by its name, in any case, or by its number from 1."""
    matches = {index for index, name in enumerate(names) if name and name == wanted}
    matches = matches or {index for index, name in enumerate(names) if name and fold(name) == fold(wanted)}
    matches |= {index for index in range(len(names)) if str(index + 1) == wanted.strip()}
    if len(matches) != 1:
        raise RuleboundError(f"{place}: {flag} {quote(wanted)} matches {len(matches) or 'none'} of {_list(names)}.")
    return matches.pop()


def _list(names: Sequence[str]) -> str:
    return ", ".join(f"{number} {quote(name) if name else '(no name)'}" for number, name in enumerate(names[:12], 1))
