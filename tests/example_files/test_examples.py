import csv
import datetime
import io
import json
import unicodedata
from functools import partial
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rulebound.errors import RuleboundError, RuleboundWarning
from rulebound.example_files.cells import check_count
from rulebound.example_files.reader import check_consistent, read_examples
from rulebound.progress import show_progress

pytestmark = pytest.mark.filterwarnings("error::rulebound.errors.RuleboundWarning")


def draw(kind, count=60, seed=0):
    random = Random(seed)

    def one():
        a, b = (random.randrange(10 ** random.randint(1, 6)) for _ in range(2))
        if kind in FORMS:
            return FORMS[kind].format(a, b), format(a + b, "X" if kind == "hex" else "d")
        word = random.choices(ALPHABETS[kind], k=random.randint(1, 8))
        glue = " " if kind == "words" else ""
        return glue.join(word), glue.join(reversed(word))

    return [one() for _ in range(count)]


FORMS = {"sums": "{:03}+{}", "commas": "{},{}", "semicolons": "{};{}", "equals": "{} + {} =", "hex": "{:X}+{:X}"}
ALPHABETS = {
    "dna": "ACGT",
    "letters": "abcdefghijklmnopqrstuvwxyz",
    "words": ["do", "re", "mi", "fa"],
    "greek": "αβγδέζ",
    "cells": "#.",
    "brackets": "[]{}",
}
SUMS = draw("sums")
BODY = "".join(f"{problem},{answer}\n" for problem, answer in SUMS)


def table(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")

    def read(content, *columns, name="rows.csv", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_examples(folder / name, *columns, **options)

    return read


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    kind=st.sampled_from([*FORMS, *ALPHABETS]),
    seed=st.integers(0, 1000),
    delimiter=st.sampled_from(",;\t"),
    header=st.sampled_from([(), ("INPUT", "Output"), ("Eingabe", "Ausgabe"), ("Vorher", "Nachher"), ("甲", "乙")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_tables_come_back_as_written(read, kind, seed, delimiter, header, encoding, ending, quoting):
    rows = draw(kind, seed=seed)
    text = table([header, *rows], delimiter, lineterminator=ending, quoting=quoting)
    if not header and quoting == csv.QUOTE_MINIMAL and (kind, delimiter) in (("commas", ";"), ("semicolons", ",")):
        with pytest.raises(RuleboundError, match=r"line 2: .* is ambiguous"):
            read(text.encode(encoding))
    else:
        assert read(text.encode(encoding)) == dict(enumerate(rows, 2))


@pytest.mark.parametrize("kind", [*FORMS, *ALPHABETS])
def test_text_and_json_come_back_as_written(read, kind):
    rows = draw(kind)
    for sign in ("=", " = "):
        assert list(read("\n".join(map(sign.join, rows)), name="rows.txt").values()) == rows
    records = [{"ID": index, "Answer": answer, "Question": problem} for index, (problem, answer) in enumerate(rows)]
    assert read("\n".join(map(json.dumps, records))) == dict(enumerate(rows, 1))
    assert read(json.dumps(records, indent=1)) == {2 + 5 * index: row for index, row in enumerate(rows)}


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n" + BODY,
        "0,1\n" + BODY,
        "# input,output\n" + BODY,
        "sep=;\n" + BODY.replace(",", ";"),
        "input,output,\n\n,,\n" + BODY.replace("\n", ",\n,,\n"),
        table([("Input", "Output"), *SUMS[:9], ("input", "output"), *SUMS[9:]]),
        table([("answer", "question"), *(row[::-1] for row in SUMS)]),
        table([("", "foo", "bar"), *((index * 7, *row) for index, row in enumerate(SUMS))]),
        table([("#", "foo", "bar", "Notes"), *((1, *row, "two\nlines, here") for row in SUMS)]),
        table((index, *row) for index, row in enumerate(SUMS)),
        table([("input", "output"), *SUMS], "|"),
        "".join(f'="{problem}",="{answer}"\n' for problem, answer in SUMS),
    ],
    ids=range(12),
)
def test_forms_that_need_no_warning(read, content):
    assert list(read(content).values()) == SUMS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("My sums\n\ninput,output\n" + BODY, "title: line 1"),
        ("Sums, made in May\nfoo,bar\n" + BODY, "title: line 1"),
        ("Exported,2024-01-01\nfoo,bar\n" + BODY, "title: line 1"),
        ("input,output\n-----,------\n" + BODY + "=====,\n", "dashes: line 2.*line 63"),
        (table([("input", "output"), *SUMS[:9], ("Source", "Target"), *SUMS[9:]]), "another header: line 11"),
        ('# a "comment, here\n' + BODY + "// more\n", "comment: line 1.*line 62"),
        (BODY + "\nTotal,60\n", "footer: line 62"),
        (json.dumps([{"input": problem, "output": answer} for problem, answer in SUMS]), "share a line"),
    ],
    ids=range(8),
)
def test_what_is_skipped_is_named(read, content, message):
    with pytest.warns(RuleboundWarning, match=message):
        assert list(read(content).values()) == SUMS


@pytest.mark.parametrize("kind", ["hex", "dna", "letters", "words"])
def test_a_first_example_is_not_taken_for_a_header(read, kind):
    for seed in range(60):
        rows = draw(kind, 2 + seed % 20, seed)
        assert list(read(table(rows)).values()) == rows


def test_columns_are_chosen_by_name_or_number(read):
    content = "Left,Middle,Right\n1,2,3\n"
    assert read(content, "RIGHT", "left") == read(content, "3", "1") == {2: ("3", "1")}
    assert read('{"a": 1.50, "b": 1e5, "c": 0}', "B", "1") == {1: ("1e5", "1.50")}
    for columns, message in [
        ((), "--input-column and --output-column"),
        (("4",), "'4' matches none"),
        (("1", "left"), "choose two"),
    ]:
        with pytest.raises(RuleboundError, match=message):
            read(content, *columns)


def test_json_keys_may_change_their_order(read):
    assert read('{"foo": "1", "bar": "2"}\n{"bar": "4", "foo": "3"}') == {1: ("1", "2"), 2: ("3", "4")}


def test_accents_are_composed(read):
    assert read(unicodedata.normalize("NFD", "entrée,sortie\néa,aé")) == {2: ("éa", "aé")}


@pytest.mark.parametrize(
    "row",
    ["1+2,1.23E+15", '1+2,"1,23E+15"', "#####,3", "#NAME?,3", "1+2,#VALUE!"],
)
def test_spreadsheet_damage_is_refused_wherever_it_is(read, row):
    for content, line in [(f"{BODY}{row}\n{BODY}", 61), (f"{BODY}{row}\n", 61), (f"{row}\n{BODY}", 1)]:
        with pytest.raises(RuleboundError, match=f"line {line}: .* spreadsheet"):
            read(content)


def test_hexadecimal_is_not_damage(read):
    rows = [*draw("hex"), ("1E+15", "33"), ("1E0+5", "1E5")]
    assert list(read(table(rows)).values()) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04\x14\x00", "as CSV"),
        (bytes(range(256)), "as CSV"),
        ("1,2\n3,4\ufffd", "line 2: .* a lost character"),
        ("input,output\n", "no examples"),
        ("1+2,\n" + BODY, "line 1: expected an input and an output"),
        (BODY + "12+3", "line 61: expected an input and an output"),
        ("input,output\n12,34,46\n", "line 2: .* in 2 cells"),
        ('input,output,note\n1,2,"\n3,4,"\n', "line 2: a quotation mark"),
        ("x,y,sum\n1,2,3\n", "--input-column"),
        ("a,b\n" + table(draw("letters")[:9]) + "ab,ba\n", "line 1: .* header or an example"),
        ("input,output\n1,2\noutput,input\n4,3\n", "line 3: .* order"),
        ('{"input": "1", "output": null}', "line 1: .* 'output' must be text"),
        ('{"input": "1", "output": "2", "output": "3"}', "line 1"),
        ('[\n{"input": "1", "output": "2"},\n', "not closed"),
        ("1,2\n" * 2_000_100, "limit of 2,000,000 rows"),
    ],
    ids=range(15),
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(RuleboundError, match=message):
        read(content)


def test_contradictions_name_both_lines(read, tmp_path):
    check_consistent(read("1+2,3\n1+2,3\n"), tmp_path)
    with pytest.raises(RuleboundError, match=r"line 3: .* on line 1"):
        check_consistent(read("1+2,3\n2+2,4\n1+2,4\n"), tmp_path)


def test_an_odd_row_below_the_header_is_kept(read):
    assert read("strand,mirror\nhello,ACG\n" + table(draw("dna")))[2] == ("hello", "ACG")


@pytest.mark.parametrize(
    "row",
    [
        ("06-Oct-2143", "a"),
        ("12/3/2024", "9"),
        ("($1,200.00)", "-1200.00"),
        ("7", "1,234"),
        ("N/A", "0"),
        ("#42", "42"),
    ],
)
@pytest.mark.parametrize("kind", ["letters", "prices"])
def test_an_odd_row_is_an_example_wherever_it_stands(read, kind, row):
    usual = draw("letters") if kind == "letters" else [(f"${n}.50", f"{n}.50") for n in range(25)]
    for rows in ([row, *usual], [*usual[:9], row, *usual[9:]], [*usual, row]):
        records = "\n".join(json.dumps({"input": problem, "output": answer}) for problem, answer in rows)
        for content in (table([("input", "output"), *rows]), records):
            assert list(read(content).values()) == rows


def test_json_is_no_spreadsheet(read):
    assert read('{"input": "#N/A", "output": "0"}\n{"input": "1", "output": "1"}')[1] == ("#N/A", "0")


@pytest.mark.parametrize("form", ["  {}", "{} ", "{}\u00a0€", "1\u202f{}"])
def test_spaces_that_the_rule_writes_are_kept(read, form):
    rows = [(str(number), form.format(number)) for number in range(100, 130)]
    records = "\n".join(json.dumps({"input": problem, "output": answer}) for problem, answer in rows)
    for content in (records, *(table(rows, mark, quoting=csv.QUOTE_ALL) for mark in ",\t")):
        assert list(read(content).values()) == rows


def test_stray_spaces_are_tidied_as_predict_does(read):
    assert read('input,output\n" a\u00a0 b ", c  d \n') == {2: ("a  b", "c  d")}
    with pytest.warns(RuleboundWarning, match="line 2: tidied the spaces"):
        assert read('input,output\ndo re,"re\u00a0do "') == {2: ("do re", "re do")}


@pytest.mark.parametrize("row", [("é", "e"), ("ÀÉÎÎ", "ÎÎÉÀ"), ("12€", "€21")])
def test_windows_1252_is_read_with_a_warning(read, row):
    with pytest.warns(RuleboundWarning, match="line 3: .* Windows-1252"):
        assert read(table([("input", "output"), ("Ab", "bA"), row], ";").encode("cp1252"))[3] == row


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_symbols_that_look_like_noise_keep_their_encoding(read, encoding):
    for cell in ("#", "ÎÀÎ", "12€$$", "q∧¬p", "♦♠♦♣", "一二三", "😀"):
        rows = [("." + cell, cell), (cell * 2 + ".", cell)][: 1 + (cell != "#")]
        assert list(read(f"\ufeff{table(rows)}".encode(encoding), header=False).values()) == rows


@pytest.mark.parametrize("cell", ["5µm", "a😀b", "Âµ", "a°b", "é"])
@pytest.mark.parametrize("plain_rows", [0, 1000])
def test_valid_utf_8_is_utf_8(read, cell, plain_rows):
    assert read("input,output\n" + "abc,cba\n" * plain_rows + f"{cell},x\n")[plain_rows + 2] == (cell, "x")


@pytest.mark.parametrize(
    "content", ["привет,тевирп\n".encode("cp866") + b"\x81", BODY.encode("utf-16-le")], ids=range(2)
)
def test_no_detector_is_asked_about_other_encodings(read, content, monkeypatch):
    monkeypatch.setattr("bs4.dammit._chardet_dammit", pytest.fail)
    with pytest.raises(RuleboundError, match="Save it as CSV or UTF-8"):
        read(content)


def test_flags_settle_what_is_ambiguous(read):
    with pytest.raises(RuleboundError, match="--delimiter"):
        read("12,34;46\n")
    assert read("12,34;46\n", delimiter=";") == {1: ("12,34", "46")}
    assert read("1|2\n", delimiter="|") == read("1\t2\n", delimiter="tab") == {1: ("1", "2")}
    content = "a,b\nab,ba\nb,b\n"
    with pytest.raises(RuleboundError, match="--header or --no-header"):
        read(content)
    assert list(read(content, header=True)) == [2, 3]
    assert list(read(content, header=False)) == [1, 2, 3]
    assert read("in,out\nup,down\n", header=False)[1] == ("in", "out")
    for options, message in [({"delimiter": '"'}, "quotation mark"), ({"sheet": "1"}, "--sheet is for")]:
        with pytest.raises(RuleboundError, match=message):
            read(content, **options)


def test_swapped_columns_are_put_right_or_named(read):
    swapped = table(row[::-1] for row in SUMS)
    for header in ("output,input", "# output,input", "y,x", "label,text", "Results,Task"):
        assert list(read(f"{header}\n{swapped}").values()) == SUMS
    assert read("output\tinput\n3\t1+2", name="rows.xy") == read('["output", "input"]\n[3, "1+2"]') == {2: ("1+2", "3")}
    with pytest.raises(RuleboundError, match=r"'reversed'.* named like an output. Give --input-column"):
        read("reversed,word\n" + table(draw("dna")))
    assert list(read("reversed,word\n" + table(draw("dna")), "1").values()) == draw("dna")


def everyday_row(kind, random):
    day = datetime.date(2000, 1, 1) + datetime.timedelta(random.randrange(10_000))
    first, last = ("".join(random.choices("abcdefghijklmnopqrstuvwxyzé", k=random.randint(2, 8))) for _ in range(2))
    digits = str(random.randrange(10**9, 10**10))
    number = int(digits[: random.randint(1, 10)])
    return {
        "dates": (day.isoformat(), day.strftime("%d/%m/%Y")),
        "names": (f"{first} {last}", f"{last}, {first}"),
        "phones": (digits, f"({digits[:3]}) {digits[3:6]}-{digits[6:]}"),
        "thousands": (str(number), f"{number:,}"),
        "sounds": (first, " ".join(first.replace("s", "ʃ"))),
    }[kind]


@pytest.mark.parametrize("kind", ["dates", "names", "phones", "thousands", "sounds"])
def test_thirty_everyday_rows_need_no_flag_and_no_warning(read, kind):
    for seed in range(10):
        random = Random(seed)
        rows = [everyday_row(kind, random) for _ in range(30)]
        for header, delimiter in [((), ","), ((), "\t"), (("input", "output"), ";")]:
            assert list(read(table([header, *rows], delimiter)).values()) == rows


def test_an_output_may_be_empty_if_allowed(read):
    rows = [("aa", ""), *((word, word.replace("a", "")) for word in ("ab", "a", "bab", "b,a", "abb")), ("aaa", "")]
    records = "\n".join(json.dumps({"input": problem, "output": answer}) for problem, answer in rows)
    for content in (table(rows), table([("input", "output"), *rows], "\t"), records):
        assert list(read(content, allow_empty=True).values()) == rows
        with pytest.raises(RuleboundError, match="the output is empty"):
            read(content)
    assert read("a=\naa=\n", allow_empty=True) == {1: ("a", ""), 2: ("aa", "")}
    with pytest.raises(RuleboundError, match="line 2: expected an input and an output"):
        read("input,output\nab\n", allow_empty=True)


@pytest.mark.parametrize("place", [0, 30, 62])
@pytest.mark.parametrize("labels", ["01", ("even", "odd")])
def test_an_empty_input_is_an_example(read, place, labels):
    rows = [(bits := f"{number:b}"[1:], labels[bits.count("1") % 2]) for number in range(2, 64)]
    rows.insert(place, ("", labels[0]))
    records = "\n".join(json.dumps({"input": problem, "output": answer}) for problem, answer in rows)
    arrows = "\n".join(map(" -> ".join, rows))
    for content in (table(rows), table(rows, "\t"), table([("input", "output"), *rows]), records, arrows):
        assert list(read(content).values()) == rows


@pytest.mark.parametrize("arrow", [" -> ", "->", " => ", " --> ", " ==> ", " → "])
def test_an_arrow_separates(read, arrow):
    thousands = [(str(number), f"{number:,}") for number in range(1000, 900_000, 31_337)]
    for rows in (thousands, draw("letters"), draw("equals"), [(f"a{n}", f'"{n}"==') for n in range(9)]):
        assert list(read("\n".join(map(arrow.join, rows)), name="rows.txt").values()) == rows


def test_an_arrow_or_a_bar_may_be_a_symbol(read):
    for sign in (" -> ", "|"):
        rows = [(f"p{number}{sign}q", str(number % 2)) for number in range(30)]
        assert list(read(table([("input", "output"), *rows])).values()) == rows
        assert list(read(table(rows, "\t"), name="rows.txt").values()) == rows
        with pytest.raises(RuleboundError, match="--delimiter"):
            read(table(rows))
    assert read("a :: b\n", delimiter="::") == {1: ("a", "b")}


@pytest.mark.parametrize("mark", "\t|")
@pytest.mark.parametrize("form", ['"{}"', '"{}', 'a."{}', '{}"'])
def test_quotes_that_no_program_put_there_are_text(read, mark, form):
    rows = [(word, form.format(word)) for word, _ in draw("letters")]
    for some in (rows, [row[::-1] for row in rows]):
        assert list(read("\n".join(map(mark.join, [("input", "output"), *some]))).values()) == some
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
        assert list(read(table([("input", "output"), *rows], mark, quoting=quoting)).values()) == rows


TITLES = [(word.title(), word) for word, _ in draw("letters")]


@pytest.mark.parametrize("row", ["Total,120", "Grand total:,1.5", "Summe,"])
def test_a_total_is_skipped_among_inputs_like_its_label(read, row):
    with pytest.warns(RuleboundWarning, match="footer: line 62"):
        assert list(read(f"input,output\n{table(TITLES)}{row}", allow_empty=True).values()) == TITLES
    assert read(f"input,output\n{table(TITLES)}Total,total")[62] == ("Total", "total")


LENGTHS = table([("input", "output"), *((word, len(word)) for word, _ in TITLES)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LENGTHS + "Total,5", "line 62: .* a footer or an example"),
        (BODY + "\nExported,2024-01-01", "line 62: .* a footer or an example"),
        ("N/A,0\n" + BODY, "line 1: .* a header or an example. Give --header or --no-header"),
        ("word,mirror\n" + table(draw("letters")[:9]) + "ab,b\n" + table(draw("letters")), "line 1: .* a header or an"),
        ("input,output\n,kg\n" + BODY, "line 2: .* a row of units or an example"),
        (f"{BODY}# 1+2,3\n{BODY}", "line 61: .* a comment or an example"),
        *((f"{names}\n1,2,3\n", "--input-column") for names in ("invoice,description,slug", "user,comment,label")),
        *((f"{names}\n1,2,3\n", "--input-column") for names in ("phone_no,name,slug", "note,name,slug", "foo,id,bar")),
    ],
    ids=range(11),
)
def test_what_may_be_either_is_asked_about(read, content, message):
    with pytest.raises(RuleboundError, match=message):
        read(content)


def test_the_header_flags_settle_an_odd_first_row(read):
    assert list(read("N/A,0\n" + BODY, header=True).values()) == SUMS
    assert list(read("N/A,0\n" + BODY, header=False).values()) == [("N/A", "0"), *SUMS]


def test_a_repeat_is_a_sign_of_a_header(read):
    rows = list(dict.fromkeys((f"{word}_{other}", word + other.title()) for word, other in draw("letters")))
    assert list(read(table([("snake", "camel"), *rows[:30], ("snake", "camel"), *rows[30:]])).values()) == rows


def test_rows_that_look_like_comments_or_dashes_stay_where_others_are_like_them(read):
    headings = [(f"{'#' * (n % 3 + 1)} {word}", word) for n, (word, _) in enumerate(TITLES)]
    for rows in (headings, [("---", "---"), ("--.", ".--"), ("-..", "..-")]):
        assert list(read(table([("input", "output"), *rows])).values()) == rows


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,description,slug\n1,a b,a-b", "column 2 ('description'), outputs from column 3 ('slug')"),
        (BODY, "column 1 (no header), outputs from column 2 (no header)"),
        ('{"answer": "2", "question": "1+1"}', "column 2 ('question'), outputs from column 1 ('answer')"),
    ],
    ids=range(3),
)
def test_the_columns_are_announced(read, capsys, content, columns):
    with show_progress():
        read(content)
    assert capsys.readouterr().err.endswith(f"rows.csv: inputs from {columns}.\n")


@pytest.mark.parametrize("ending", ["\n", ","])
def test_json_beyond_the_limit_is_not_parsed_to_its_end(read, monkeypatch, ending):
    monkeypatch.setattr("rulebound.example_files.json_objects.MAX_ROWS", 10)
    monkeypatch.setattr("rulebound.example_files.json_objects.check_count", partial(check_count, limit=10))
    damaged_first = "{damaged\n" if ending == "\n" else ""
    with pytest.raises(RuleboundError, match="limit of 10 rows"):
        read(damaged_first + f'{{"input": "1", "output": "2"}}{ending}' * 20 + "{damaged", name="rows.jsonl")


def test_the_output_column_is_given_once(command):
    flag = "--output-column"
    for start in (["train", "rows.csv"], ["eval", "run", "--data", "rows.csv"]):
        outcome = command(*start, flag, "1", flag, "3")
        assert (outcome[0], f"{flag} takes one column, not '1', '3'" in outcome.err) == (2, True)


def test_json_booleans_are_labels(read):
    assert read('{"input": "1", "output": true}\n{"input": "2", "output": false}') == {
        1: ("1", "true"),
        2: ("2", "false"),
    }
