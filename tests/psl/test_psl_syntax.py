import re
from collections import Counter
from contextlib import suppress
from random import Random

import pytest
from helpers import ROOT
from psl_helpers import random_source
from sampling import cases

from rulebound import RuleboundError, psl
from rulebound.psl.ir import Assignment, Ref, Term
from rulebound.psl.qkvl.tables import from_qkvl, to_qkvl

REGISTERS = "registers: {s: s, p: p, x: x, z: z}\n"
HEAD = REGISTERS + "constants: {A, B, 1}\ncausal_attn: true\n"
RULE = "where s[N] == A and p[n] == 1:\n  x[N] = s[n]  s[N] = B\n"


def marked(text):
    """The text without its `§`, and a pattern for a message that points where the `§` stood."""
    lines = text[: text.index("§")].split("\n")
    text = text.replace("§", "")
    shown = re.escape(text.split("\n")[len(lines) - 1].rstrip())
    heading = rf"mine\.psl, line {len(lines)}, column {len(lines[-1]) + 1}: "
    return text, rf"^{heading}.*\n    {shown}\n    {' ' * len(lines[-1])}\^$"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + (HEAD + RULE).replace("\n", "\r\n"),
        HEAD + "where s[N] == A # it's // one\n\n// two # 'x\nand p[n] == 1:\n  x[N] = s[n]\n# three\n  s[N] = B",
        HEAD + "where\ts[N]==A\\and \\\np\n[\nn\n]==1:\n\tx[N]=s[n]s[N]=B",
        HEAD + '"where" "s"["N"] "==" \'A\' "and" p[n] == "1":\n  x[N] = s[n]  s[N] = B',
        HEAD + "where_lm ((s[N] not != A) and (p[n] in [1,])):\n  x[N] = A  x[N] = s[n]  s[N] = B",
        HEAD + "  where s[N] == A and p[n] == 1:\n   x[N] =\ns[n]\n     s[N] = B",
        "causal_attn: false\nregisters: {q: q}\nconstants: {C}\n" + HEAD.replace("true", "TRUE") + RULE,
        HEAD + "system: {symbol: s, position: p, output: s, eop: z,}\nwatch: [unknown]\n" + RULE + "causal_attn: false",
    ],
)
def test_spellings_of_one_program(text):
    assert psl.parse(text) == psl.parse(HEAD + RULE)


def test_constants():
    text = r"""constants: {A, -1.5, ., "#": "//", Q: 'it\'s', R: "a\n\"", 7: 007, "]"}"""
    program = psl.parse(f'{REGISTERS}{text}\nwhere s[N] in ["#", "]", .]:')
    assert list(program.constants.values()) == ["A", "-1.5", ".", "//", "it's", 'a\\n"', "007", "]"]
    assert program.productions[0].terms[0].right == ("//", "]", ".")


@pytest.mark.parametrize("word", ["where", "and", "not", "in", "until", "repeat", "NO_CHANGE", "N", "registers"])
def test_no_word_is_reserved(word):
    body = "repeat:\nwhere R[N] == R[N] and R[N] not in [C]:\n  R[N] = C  R[N] = R[N]\nuntil R[N] == C\n"
    template = "registers: {s: s, R: r}\nconstants: {C}\n" + body
    assert psl.parse(template.replace("R", word)).loops[0].until == (Term(Ref(word, "N"), ("C",)),)
    assert psl.parse(template.replace("C", word)).loops[0].until == (Term(Ref("R", "N"), (word,)),)


def test_structure():
    program = psl.parse(
        "registers: {symbol: s, A: 'a*', place: p}\nconstants: {A}\nwatch: [symbol, p]\n"
        "where A[N] not == A:\ncausal_attn: Reverse\nrepeat: until NO_CHANGE\n"
        "repeat:\n# Why.\nwhere_rm place[n] == place[N]@pos_decrement:\n  A[N] = place[n]@pos_increment\n"
        "until NO_CHANGE"
    )
    first, second = program.productions
    assert program.roles == {"symbol": "symbol", "position": "place", "output": "symbol"}
    assert program.watch == ("symbol", "place")
    assert (first.terms, first.assignments, first.mask) == ((Term(Ref("A", "N"), ("A",), negated=True),), (), None)
    assert (second.mask, second.rightmost, second.is_local, second.comment) == ("reverse", True, False, "Why.")
    assert second.assignments == (Assignment("A", Ref("place", "n", 1)),)
    assert [len(loop.body) for loop in program.loops] == [0, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('constants: {A: §"open}', "does not end"),
        (HEAD + "where s[N] §< A:", "only in a string"),
        (HEAD + "where p[n] §< p[N]:", "use causal_attn"),
        (HEAD + "where p[n] == p[N] §+ 1:", "@pos_increment"),
        (HEAD + "where p[n] == p[N]§-1:", "@pos_decrement"),
        (HEAD + "where p[n] == p[N] §&& s[n] == A:", "with 'and'"),
        ("constants: {PLUS: §+}", "Put it in quotes"),
        ("constants: {A: §\u201ca\u201d}", "curly quote"),
        (HEAD + "where s[N] == A\n  §x[N] = A", "End the condition on line 4 with ':'"),
        (HEAD + "where s[N] == A:\n  x[N] §== A", "Assign with '='"),
        (HEAD + "where A §== s[N]:", "only on the right"),
        ("registers §{s: s}", "expected ':'"),
        ("constants: {A: §B}", "in quotes"),
        ("watch: [§'s']", "without quotes"),
        ("registers: {s: §S}\n" + RULE, "a to z"),
        ("registers: {s: s, t: §s}\n" + RULE, "already the short name"),
        ("§registers: {x: x}\n" + RULE, "no register holds the symbols"),
        ("§" + RULE, "no registers are declared"),
        ("§system: {symbol: s}\n" + HEAD + RULE, "above it"),
        (HEAD + "§system: {symbol: s}\n" + RULE, "lacks the role 'output'"),
        (HEAD + "system: {§symbl: s}\n" + RULE, "Did you mean 'symbol'"),
        (HEAD + RULE + "§watch: []", "too late"),
        (HEAD + "§repeat: until NO_CHANGE", "no productions"),
        (HEAD + "causal_attn: §yes\n" + RULE, "true, false or reverse"),
        (HEAD + "where s[N] ==§", "the text ends"),
        (HEAD + "where s[N] §= A:", "Compare with '=='"),
        (HEAD + "where s[N] == A §or s[N] == B:", "no 'or'"),
        (HEAD + "where §w[N] == A:", "not a declared register"),
        (HEAD + "where s[N] == §2:", "not a declared constant"),
        (HEAD + "where s[N] == §x:", "needs [N] or [n]"),
        (HEAD + "where s[§m] == A:", "N or n"),
        (HEAD + "where s[N] == p[N]@§next:", "no function"),
        (HEAD + "constants: {x}\nwhere s[N] == §x[N]:", "means the constant"),
        (HEAD + "where s[N] == A: §x[N] = A", "indented more"),
        (HEAD + "where s[N] == A:\n  x[§n] = A", "only cell N"),
        (HEAD + "where s[N] == A:\n  x[N]@§pos_increment = A", "cannot be shifted"),
        (HEAD + "where s[N] == A:\n  x[N] = s[§n]", "no cell n"),
        (HEAD + "where s[n] == A:\n  x[N] = s[§N]", "copied from cell n"),
        (HEAD + "repeat:\n§repeat:", "only productions"),
        (HEAD + "repeat:\n§causal_attn: true", "only productions"),
        (HEAD + "repeat:\n" + RULE + "  §until NO_CHANGE", "Indent it no more"),
        (HEAD + "repeat:\n" + RULE + "until §s[n] == A", "by itself"),
    ],
)
def test_errors_point_at_their_place(text, cause):
    text, pattern = marked(text)
    with pytest.raises(RuleboundError, match=pattern) as raised:
        psl.parse(text, "mine.psl")
    assert cause in str(raised.value)


@pytest.mark.parametrize("text", ["", "# nothing", "\0\x1b[2J", HEAD + "where " + "(" * 5000, "a" * 100_000], ids=len)
def test_odd_text_gives_a_short_printable_error(text):
    with pytest.raises(RuleboundError) as raised:
        psl.parse(text)
    assert len(str(raised.value)) < 600 and str(raised.value).replace("\n", "").isprintable()


def many_terms(count):
    names = [f"r{number}" for number in range(count)]
    return (
        f"registers: {{s: s, p: p, {', '.join(f'{name}: {name}' for name in names)}}}\nconstants: {{A}}\n"
        f"causal_attn: true\nwhere s[N] == A:\n  {' '.join(f'{name}[N] = A' for name in names)}\n"
        f"§where\n{' and '.join(f'{name}[n] == A' for name in names)}:"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + "where §x[N] == A:\nwhere x[N] == B:", "never written"),
        (HEAD + "where s[N] == A:\n  §x[N] = x[N]", "before any write"),
        (HEAD + "system: {symbol: s, position: p, output: x}\n§where s[N] == A:", "output register"),
        (HEAD + "where §z[N] != A:", "eop register is unset"),
        (REGISTERS + "§where s[n] == s[N]:\nwhere s[n] == s[N]:", "no causal_attn"),
        (HEAD + "causal_attn: reverse\n§" + RULE, "wrong mask"),
        (HEAD + "constants: {C: 'BLANK'}\nwhere §s[N] == C:", "padding"),
        (HEAD + "constants: {C: 'low'}\nwhere §s[N] == C:\n  x[N] = C", "lowercase"),
        (HEAD + "constants: {C: '@'}\nwhere s[N] == s[N]:\n  §x[N] = C", "'@'"),
        (HEAD + "constants: {C: §'#'}\nwhere s[N] == C:", "comment"),
        (HEAD + "constants: {1000}\nwhere §s[N] == 1000:", "reach 999"),
        (HEAD + "where §p[n] != p[N]@pos_increment:", "shifted register"),
        (HEAD + "where p[n] != p[N] and §s[n] != s[N]:", "two '!='"),
        (many_terms(20), "20 terms"),
        (HEAD + "system: {symbol: s, position: x, output: s}\n§where s[N] == A:", "short name 'p'"),
        (HEAD + "§where s[N] == A:\n  p[N] = s[N]", "overwrites"),
        (HEAD + "where s[N] != A and §s[N] != B:", "drops the first"),
        (HEAD + "where s[N] §not == A:", "Write '!='"),
        (HEAD + "where s[N] §not != A:", "Write '=='"),
        (HEAD + "where §p[n]@pos_increment == p[N]:", "function on the left"),
        (HEAD + "where §s[n] == p[n]:", "both sides have [n]"),
        (HEAD + "where s[n] == A and §s[N] == p[N]:", "both sides have [N]"),
        (HEAD + "where §p[N] != 1:\n  x[N] = s[N]", "own cell"),
        (HEAD + "where §p[N] in [1, A]:\n  x[N] = s[N]", "own cell"),
        (HEAD + "repeat:\n" + RULE + "until §x[N] == A", "ignores this condition"),
    ],
)
def test_each_warning_points_at_its_place(text, cause):
    text, pattern = marked(text)
    (warning,) = psl.check(psl.parse(text, "mine.psl"))
    assert re.match(pattern, warning), warning
    assert cause in warning


@pytest.mark.parametrize(
    "text",
    [
        HEAD + RULE + "where x[N] != s[N] and s[N] not in [A] and z[N] == A:",
        HEAD + "where p[N] == 1:\n  x[N] = s[N]\nwhere p[N] != 1:\n  x[N] = A",
        many_terms(19).replace("§", ""),
    ],
)
def test_near_misses_have_no_warning(text):
    assert psl.check(psl.parse(text)) == []


@pytest.mark.parametrize("name", psl.bundled_programs())
def test_bundled_programs_have_no_warning(name):
    assert psl.check(name) == []


def test_the_tutorials_programs_have_no_warning():
    tutorial = (ROOT / "docs" / "psl-tutorial.md").read_text(encoding="utf-8")
    texts = re.findall(r'psl\.parse\("""(.*?)"""', tutorial, re.DOTALL)
    assert texts
    assert [warning for text in texts for warning in psl.check(psl.parse(text))] == []


def test_damaged_text_gives_only_clean_errors():
    extra = ["where", "until", "repeat", "not", "in", "n", "N", "p", '"]"', '""', *"()[]{}:,@=\"'\\#\n\t\r\0é"]
    counts = Counter()
    for seed in range(cases(400, 1200)):
        random = Random(f"damage/{seed}")
        pieces = re.findall(r"\w+|\s+|.", random_source(random))
        for _ in range(random.choice([1, 1, 1, 3])):
            index = random.randrange(len(pieces))
            pieces[index : index + random.randint(0, 2)] = random.choices(extra + pieces, k=random.randint(0, 1))
        text = "".join(pieces[: random.randrange(len(pieces))] if seed % 10 == 0 else pieces)
        try:
            program = psl.parse(text, "mine.psl")
        except RuleboundError as error:
            assert re.match(r"mine\.psl, line \d+, column \d+: ", str(error))
            counts["refused"] += 1
            continue
        assert all(warning.endswith("^") for warning in psl.check(program))
        for work in (to_qkvl, lambda program: psl.run(program, "a b 1", max_new_tokens=2, max_rounds=12)):
            with suppress(RuleboundError):
                work(program)
        counts["read"] += 1
    assert min(counts["refused"], counts["read"]) > cases(30, 100)


@pytest.mark.parametrize("read", [psl.parse, from_qkvl])
def test_bytes_are_refused(read):
    with pytest.raises(RuleboundError, match="got bytes"):
        read(b"{}")
