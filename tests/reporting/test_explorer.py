"""The trace explorer, stepped through in a real browser."""

import re
import subprocess
import sys

import pytest
from browser import Browser
from sampling import cases

from rulebound import RuleboundError, explore, psl

MARKUP = "<script> </script> <!-- <b>&amp; 加 \"'"
SILENT = """
registers: {symbol: "s", position: "p", answer: "o"}
constants: {X: "</script><b>"}
system: {symbol: symbol, position: position, output: answer}
# <img src=x> comment
where symbol[N] == X:
    answer[N] = X
"""
READ_TABLE = """[...document.querySelectorAll("#table tr")].map(row => [...row.cells].map(cell =>
    cell.matches(".changed") ? [...cell.children].map(part => part.textContent) : cell.textContent))"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    return lambda program, prompt, **limits: browser.open(explore(program, prompt, tmp_path / "trace.html", **limits))


def rows(browser):
    """Each row by its name. A changed value is the pair of old and new."""
    return {name: values for name, *values in browser.evaluate(READ_TABLE)}


def status(browser):
    return browser.texts("#status")[0]


@pytest.mark.parametrize(
    ("name", "prompt"), [("reverse", MARKUP), ("brackets", "( [ </script> ] )"), ("turing-fixed", "0 0")]
)
def test_every_step_shows_what_the_engine_did(browser, show, name, prompt):
    limit = cases(1, 2) if name == "turing-fixed" else cases(3, 9)
    show(name, prompt, max_new_tokens=limit)
    engine = psl.compile(name)
    source = engine.program.source.splitlines()
    for token, one in enumerate(engine.trace(prompt, max_new_tokens=limit), 1):
        before = one.snapshots[0].table
        for layer, round, table, attended in one.snapshots:
            shown = rows(browser)
            attended = attended or [None] * len(shown["cell"])
            assert shown["attends to"] == ["" if cell is None else str(cell + 1) for cell in attended]
            for register, values in table.items():
                pairs = zip(before[register], values, strict=True)
                assert shown[register] == [(new or "") if old == new else [old or "", new] for old, new in pairs]
            assert len(browser.texts("#arcs .arc")) == sum(key not in (None, cell) for cell, key in enumerate(attended))
            if layer is None:
                assert status(browser) == f"Token {token}, before the first layer"
            else:
                production = engine.program.productions[layer]
                assert browser.texts("#listing .current") == source[production.place.line - 1 : production.last_line]
                rounds = f", round {round} of \\d+" if round else ""
                assert re.fullmatch(f"Token {token}, layer {layer + 1} of \\d+{rounds}", status(browser))
            before = table
            browser.press("ArrowRight")
    assert browser.texts("button:disabled#next-step")


def test_buttons_keys_and_jumps(browser, show):
    show("brackets", "( [ a ] )")
    assert browser.texts("#output button") == ["YES", "."]
    assert not browser.texts("#ending")
    line = psl.compile("brackets").program.productions[4].place.line
    rounds = max(one.round or 0 for one in psl.compile("brackets").trace("( [ a ] )")[0].snapshots)
    for action, expected in [
        (lambda: browser.press("ArrowLeft"), "Token 1, before the first layer"),
        (lambda: browser.click("#next-step"), "Token 1, layer 1 of 11"),
        (lambda: browser.click(f"[data-line='{line}']"), f"Token 1, layer 5 of 11, round 1 of {rounds}"),
        (lambda: browser.click("#next-round"), "Token 1, layer 5 of 11, round 2"),
        (lambda: browser.press("."), "Token 1, layer 5 of 11, round 3"),
        (lambda: browser.press(","), "Token 1, layer 5 of 11, round 2"),
        (lambda: browser.press("]"), "Token 2, layer 5 of 11, round 2"),
        (lambda: browser.click("#previous-token"), "Token 1, layer 5 of 11, round 2"),
        (lambda: browser.fill("#round", "999"), f"Token 1, layer 5 of 11, round {rounds}"),
        (lambda: browser.press("ArrowRight", shift=True), "Token 1, layer 8 of 11"),
        (lambda: browser.click("#next-change"), "Token 1, layer 11 of 11"),
        (lambda: browser.fill("#token", "7"), "Token 2, layer 11 of 11"),
        (lambda: browser.press("Home"), "Token 2, before the first layer"),
        (lambda: browser.click("#previous-step"), "Token 1, layer 11 of 11"),
        (lambda: browser.click("#step"), "Token 1, layer [567] of 11, round"),
        (lambda: browser.press("End"), "Token 1, layer 11 of 11"),
        (lambda: browser.click("#output button:last-child"), "Token 2, layer 11 of 11"),
    ]:
        action()
        assert re.match(expected, status(browser))
    assert browser.texts(".emitted") == ["."]
    browser.evaluate("(menu => (menu.selectedIndex = 3, menu.onchange({target: menu})))(byId('layer'))")
    assert status(browser) == "Token 2, layer 3 of 11"
    browser.click("#watched")
    assert list(rows(browser))[2:] == ["symbol", "verdict", "waiting", "closer", "partner"]


def test_users_text_stays_text_and_an_unset_output_gives_a_page(browser, show, tmp_path):
    path = tmp_path / "<b>.psl"
    path.write_text(SILENT)
    show(path, MARKUP)
    browser.press("End")
    assert browser.texts("h1") == ["Trace of <b>.psl"]
    assert browser.texts("#prompt") == [MARKUP]
    assert browser.texts("#listing div") == SILENT.splitlines()
    assert "answer of the last cell is unset at token 1" in browser.texts("#ending")[0]
    assert browser.evaluate("[document.scripts.length, document.querySelectorAll('b, img').length]") == [2, 0]
    html = (tmp_path / "trace.html").read_text(encoding="utf-8")
    assert str(tmp_path) not in html
    assert not re.search(r"https?:|url\(|@import", html)


def test_a_loop_that_does_not_settle_gives_an_error_and_a_page(browser, command, tmp_path):
    page = tmp_path / "trace.html"
    result = command("psl", "trace", "brackets", "( ( ( ) ) )", "--max-rounds", 2, "--out", page)
    assert result.code == 2
    assert "not settled after 2 rounds" in result.err and f"{page} shows the rounds" in result.err
    browser.open(page)
    assert browser.texts("#ending") == ["A loop has not settled after 2 rounds at token 1."]
    browser.click("#listing div:nth-last-child(1 of .production)")  # a layer that was never reached
    assert status(browser).endswith("round 2 of 2")
    assert browser.texts("#summary")[0].endswith("The run was stopped here.")


def test_a_program_without_source_is_described(browser, show, tmp_path):
    psl.write_qkvl("brackets", tmp_path / "brackets.json")
    show(tmp_path / "brackets.json", "( )")
    browser.press("ArrowRight")
    assert browser.texts("#listing .current") == [
        "where position[N] == position[N]:",
        '    waiting[N] = "NO"',
        "    nearest[N] = position[N]@pos_decrement",
    ]
    listed = 'where symbol[N] in ["(", ")", "[", "]"] and parse[N] == "1":'
    assert {listed, "repeat:", "until NO_CHANGE"} <= set(browser.texts("#listing div"))


def test_a_long_prompt_is_shown_in_parts(browser, show):
    show("reverse", " ".join(f"w{number}" for number in range(1, 1001)), max_new_tokens=2)
    assert "limit of 2 tokens" in browser.texts("#ending")[0]
    assert rows(browser)["symbol"][-1] == "w200"
    browser.fill("#first-cell", "990")
    browser.press("End")
    assert rows(browser)["token"][-1] == ["", "w1000"]


def test_pages_hold_differences_only(tmp_path):
    """In full, this trace has over 300,000 values."""
    prompt = " ".join(f"w{number}" for number in range(100))
    assert explore("reverse", prompt, tmp_path / "trace.html").stat().st_size < 50_000


def test_the_command_writes_a_page_and_replaces_no_other_file(command, tmp_path):
    page, notes = tmp_path / "trace.html", tmp_path / "notes.txt"
    assert command("psl", "trace", "reverse", "a b", "--out", page)[:2] == (0, f"{page}\n")
    notes.write_text("mine")
    assert command("psl", "trace", "reverse", "a b", "--out", notes).code == 2
    assert notes.read_text() == "mine"
    with pytest.raises(RuleboundError, match="prompt is empty"):
        explore("reverse", " ", page)
    with pytest.raises(RuleboundError, match="not settled after 1 round"):
        explore("brackets", "( )", page, max_rounds=1)


def test_neither_torch_nor_matplotlib_is_imported(tmp_path):
    script = "import sys, rulebound; rulebound.explore('reverse', 'a', 'a.html'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert not {"torch", "matplotlib"} & set(modules)
