"""Turing machines through both constructions, against a plain simulator."""

from random import Random

import pytest
from sampling import cases

from rulebound import RuleboundError, psl
from rulebound.psl import TuringMachine
from rulebound.psl.turing import CONSTRUCTIONS, Halted, Transition

BEAVER_2 = "1RB1LB_1LA1RH"
BEAVER_4 = "1RB1LB_1LA0LC_1RH1LD_1RD0RA"
both_constructions = pytest.mark.parametrize("construction", CONSTRUCTIONS)


def simulate(machine, tape, max_steps):
    """Where the machine halts, or None if it needs more steps."""
    rows = {(row.state, row.read): row for row in machine.rows}
    squares = dict(enumerate(tape.split()))
    state, head = machine.start, 0
    for steps in range(max_steps + 1):
        row = rows.get((state, squares.setdefault(head, machine.blank)))
        if row is None:
            return Halted(state, tuple(squares[place] for place in sorted(squares)), head - min(squares), steps)
        squares[head], state = row.write, row.next
        head += 1 if row.move == "R" else -1
    return None


def random_machine(random):
    """Its names include those that the programs use themselves."""
    states = random.sample(["A", "B", "L", "NONE", "1", "q-2", "STAY"], random.randint(2, 4))
    symbols = random.sample(["0", "1", "_", "R", ".", '"', "AWAY", "加"], random.randint(2, 3))
    pairs = [(state, symbol) for state in states for symbol in symbols]
    rows = [
        Transition(*pair, random.choice(states), random.choice(symbols), random.choice("LR"))
        for pair in random.sample(pairs, len(pairs) - 1)
    ]
    return TuringMachine(tuple(rows), states[0], symbols[0])


@pytest.mark.parametrize(
    ("construction", "backend"),
    [("fixed", "engine"), ("universal", "engine"), *cases([], [("universal", "dat"), ("fixed", "dat")])],
)
def test_the_four_state_busy_beaver(construction, backend):
    machine = TuringMachine.read(BEAVER_4)
    halted = machine.run(construction=construction, backend=backend)
    assert (halted.state, halted.steps, halted.tape.count("1")) == ("H", 107, 13)
    assert halted == simulate(machine, "", 107)


@both_constructions
@pytest.mark.parametrize("backend", ["engine", "dat", "softmax"])
def test_the_tape_grows_both_ways_and_limits_are_exact(construction, backend):
    machine, how = TuringMachine.read(BEAVER_2), {"construction": construction, "backend": backend}
    assert machine.run(max_steps=6, max_growth=3, **how) == Halted("H", ("1", "1", "1", "1"), 2, 6)
    with pytest.raises(RuleboundError, match="not halted after max_steps=5 steps"):
        machine.run(max_steps=5, **how)
    with pytest.raises(RuleboundError, match="left the tape after max_growth=2 squares"):
        machine.run(max_growth=2, **how)


@both_constructions
def test_random_machines_agree_with_a_plain_simulator(construction):
    random, outcomes = Random(0), []
    for _ in range(cases(50, 160)):
        machine = random_machine(random)
        tape = " ".join(random.choices(machine.symbols, k=random.randint(0, 4)))
        outcomes.append(simulate(machine, tape, 12))
        if outcomes[-1]:
            assert machine.run(tape, construction=construction, max_steps=12) == outcomes[-1]
        else:
            with pytest.raises(RuleboundError, match="not halted after max_steps=12"):
                machine.run(tape, construction=construction, max_steps=12)
    assert None in outcomes
    assert sum(halted is not None and halted.steps > 2 for halted in outcomes) >= cases(5, 15)


@both_constructions
@pytest.mark.parametrize(("table", "limit"), [("0RB---_0LA---", "max_steps=1000"), ("1LA---", "max_growth=64")])
def test_a_machine_that_never_halts_is_an_error(construction, table, limit):
    with pytest.raises(RuleboundError, match=f"has not halted.*{limit}"):
        TuringMachine.read(table).run(construction=construction)


def test_a_run_too_long_to_trace_says_that_the_machine_halts(monkeypatch):
    monkeypatch.setattr("rulebound.psl.backends.execution.MAX_TRACE_VALUES", 100)
    with pytest.raises(RuleboundError, match="halts, but its tape cannot be read"):
        TuringMachine.read(BEAVER_2).run()


@both_constructions
def test_a_final_tape_can_be_the_next_input(construction):
    machine = TuringMachine.parse("blank _\ncarry 1 carry 0 R\ncarry 0 done 1 R\ncarry _ done 1 L")
    four = machine.run("1 1", construction=construction).tape
    assert machine.run(four, construction=construction).tape == ("1", "0", "1")


def test_a_table_in_a_file(tmp_path):
    path = tmp_path / "increment.txt"
    path.write_text("# Add one, lowest bit first.\nstart carry\n\ncarry 1 carry 0 R\ncarry _ done 1 L  # overflow\n")
    assert TuringMachine.read(path).run("1 1") == Halted("done", ("0", "0", "1"), 1, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "table: the table has no rows"),
        ("A 0 B 1 R\nA 1 B 1", "line 2: expected 'state read next write L|R'"),
        ("A 0 B 1 S", "line 1: the move must be L or R, not 'S'"),
        ("A 0 B 1 R\nA 0 A 1 L", "line 2: state 'A' has a row for '0' already"),
        ("A 0 AWAY 1 R", "line 1: AWAY marks"),
        ("A 0 B \x07 R", "must be one printable word"),
        ("A 0 B 1 R\nstart C", "line 2: no row is for the start state 'C'"),
        ("blank 0\nblank 1", "line 2: the blank is given twice"),
        ("1RB1LB_1LA", "state A has 2 entries, but state B has 1"),
        ("2RA1LA", "writes 2, but the symbols are 0 to 1"),
        ("_".join(["0RA"] * 27), "room for 26 states"),
    ],
)
def test_bad_tables(text, message):
    with pytest.raises(RuleboundError) as raised:
        TuringMachine.parse(text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (BEAVER_2, {"tape": "01"}, "Put spaces between squares"),
        (BEAVER_2, {"construction": "other"}, "fixed or universal"),
        (BEAVER_2, {"max_steps": -1}, "at least 0"),
        ("A 0 B $ R", {"construction": "universal"}, "punctuation"),
        ("A 0 B \\ R", {}, "backslash"),
    ],
)
def test_bad_runs(text, arguments, message):
    with pytest.raises(RuleboundError, match=message):
        TuringMachine.parse(text).run(**arguments)


def test_the_bundled_program_is_what_the_command_writes(command):
    source = psl.compile("turing-fixed").program.source
    assert source == TuringMachine.read(BEAVER_4).fixed_source()
    assert command("psl", "turing", BEAVER_4, "--to", "fixed")[:2] == (0, source)


def test_the_command_writes_a_prompt_for_the_universal_program(command):
    prompt = command("psl", "turing", BEAVER_2, "--to", "universal", "--tape", "0 0").out
    assert command("psl", "run", "turing-universal", stdin=prompt.encode())[:2] == (0, "L L .\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((BEAVER_2, "--to", "dat"), "--to must be fixed or universal"),
        ((BEAVER_2, "--to", "fixed", "--tape", "0"), "--tape is for --to universal"),
        (("missing.txt", "--to", "fixed"), "neither a file nor a table"),
    ],
)
def test_the_command_refuses_bad_arguments(command, arguments, message):
    outcome = command("psl", "turing", *arguments)
    assert outcome.code == 2
    assert message in outcome.err
