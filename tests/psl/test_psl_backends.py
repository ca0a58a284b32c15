import json
import subprocess
import sys
from collections import Counter
from random import Random

import pytest
import safetensors.torch
import torch
from helpers import ROOT, shared_case
from hypothesis import given, settings
from hypothesis import strategies as st
from psl_helpers import MAX_ROUNDS, compare, constructs, outcome, random_prompt, random_source
from sampling import cases

from rulebound import InputError, RuleboundError, explore, psl
from rulebound.psl.backends import engine, execution

BACKENDS = ["engine", "dat", "softmax"]
HEAD = """
registers: {symbol: s, position: p, x: x, y: y}
constants: {A, B, 0, 1, STOP: "."}
system: {symbol: symbol, position: position, output: x}
causal_attn: false
"""
ECHO_FIRST = HEAD + "where position[n] == 1:\n  x[N] = symbol[n]\n"
FLIP_FOR_EVER = HEAD + "repeat:\n where symbol[n] != symbol[N]:\n  symbol[N] = symbol[n]\nuntil NO_CHANGE\n"
COUNT_UP = f"""{HEAD}where symbol[N] == symbol[N]:
    x[N] = 0
repeat:
    where x[N] != A:
        x[N] = x[N]@pos_increment
until NO_CHANGE
"""


@settings(max_examples=cases(12, 150))
@given(st.integers(0, 10**9), st.integers(1, 4))
def test_all_back_ends_agree_with_the_naive_interpreter_after_every_layer(seed, limit):
    random = Random(seed)
    compare(psl.parse(random_source(random)), [random_prompt(random) for _ in range(3)], limit)


def test_all_back_ends_agree_on_every_construct():
    """A small random sample may miss a construct, so programs are picked until each has come up twice."""
    seen = Counter()
    for seed in range(300):
        random = Random(seed)
        program = psl.parse(random_source(random))
        if any(seen[construct] < 2 for construct in constructs(program)):
            accepted = compare(program, [random_prompt(random) for _ in range(2)], 2)
            seen.update(constructs(program) if accepted else ())
    assert len(seen) == 41 and min(seen.values()) >= 2


def test_the_random_programs_cover_every_construct_and_softmax_takes_nearly_all():
    programs = [psl.parse(random_source(Random(seed))) for seed in range(300)]
    accepted = [program for program in programs if all(len(one.comparisons(True)) < 3 for one in program.productions)]
    assert len(accepted) >= 0.9 * len(programs)
    # 2 loops, local, 8 binding, 3 counts of inequalities, 7 writes, 16 comparisons and 4 shifts in them.
    assert len(set().union(*map(constructs, accepted))) == 41


@pytest.mark.parametrize("backend", ["engine", "dat"])
def test_the_cache_changes_no_register_over_long_continuations(backend, monkeypatch):
    """Tokens alone would hide most faults, so the last cell is compared whole, at every token."""
    for seed in range(cases(150, 400) if backend == "engine" else cases(25, 100)):
        random = Random(seed)
        model = psl.compile(psl.parse(random_source(random)), backend)
        prompt = random_prompt(random)
        kind = type(next(model._sessions([["a"]], 1))[1])
        seen = {True: [], False: []}
        for cache, cells_seen in seen.items():

            def outputs(self, cells, cells_seen=cells_seen, original=kind.outputs):
                cells_seen.append([column[-1] for column in self.table(cells).values()])
                return ["go on" for _ in original(self, cells)]

            with monkeypatch.context() as patch:
                patch.setattr(kind, "outputs", outputs)
                outcome(lambda: model.run(prompt, max_new_tokens=8, max_rounds=MAX_ROUNDS, cache=cache))  # noqa: B023
        assert seen[True] == seen[False], (seed, model.program.source)


@pytest.mark.parametrize("program", ["templatic", "parse-gen"])
def test_the_engine_runs_each_cell_once(program, monkeypatch):
    sizes = []
    run_pass = execution.Runner.run_pass
    monkeypatch.setattr(
        execution.Runner,
        "run_pass",
        lambda self, cells, *rest: sizes.append(len(cells)) or run_pass(self, cells, *rest),
    )
    assert psl.run(program, "Q a + b A b + a . Q x + y z A") == "y z + x ."
    assert sizes == [15, 1, 1, 1, 1]


def test_a_memory_that_would_be_too_large_is_dropped(monkeypatch):
    monkeypatch.setattr(engine, "_REMEMBERED_CELLS", 3 * 300)
    assert psl.run("parse-gen", "Q a + b A b + a . Q x + y z A") == "y z + x ."


def test_the_dense_dat_agrees_with_the_block_sparse_one():
    for seed in range(cases(8, 25)):
        random = Random(seed)
        model, prompt = psl.compile(psl.parse(random_source(random)), "dat"), random_prompt(random)
        sparse, dense = (
            outcome(lambda one=one: one.trace(prompt, max_new_tokens=2, max_rounds=MAX_ROUNDS))  # noqa: B023
            for one in (model, model.dense())
        )
        assert dense == sparse


def test_dense_matrices_on_request():
    dense = psl.compile(psl.parse(ECHO_FIRST), "dat").dense()
    assert dense.blocks == ["symbol", "position", "x", "y", "position`"]
    weights = dense.matrices("a b", max_new_tokens=1)["layers.0.0"]
    assert torch.equal(weights["key"].view(5, 96, 5, 96)[4, :, 1], torch.eye(96))
    assert weights["query_bias"].nonzero().tolist() == [[4 * 96 + 1]]
    assert [int(weights[name].count_nonzero()) for name in ("query", "key", "value", "output")] == [0, 96, 96, 96]


def test_the_dat_is_a_module_that_answers_from_its_weights():
    model = psl.compile(psl.parse(ECHO_FIRST), "dat")
    residual = model(["new words", "a"], max_new_tokens=1)
    assert residual.shape == (2, 2, 4, 96)
    assert model.vocabulary("new words", max_new_tokens=1)[residual[0, 1, 2].argmax()] == "new"
    assert not residual[1, 0].any()
    model.layers[0][0].value.source.fill_(model.registers.index("position"))
    assert model.run("new words", max_new_tokens=1) == "1"


@pytest.mark.parametrize("backend", ["dat", "softmax"])
def test_a_module_is_called_on_prompts_and_its_layers_take_hooks(backend):
    model, seen = psl.compile(psl.parse(ECHO_FIRST), backend), []
    model.layers[0][-1].register_forward_hook(lambda *arguments: seen.append(arguments))
    residual = model(["A B", "B"])
    assert seen and residual.shape[:2] == (2, 2)
    assert residual[1, 1].any() and not residual[1, 0].any()
    assert torch.equal(model("AB"), model(["AB"]))
    for prompts, options, cause in [([], {}, "no prompts"), ("A", {"max_new_tokens": 10**12}, "--max-new-tokens")]:
        with pytest.raises(RuleboundError, match=cause):
            model(prompts, **options)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_model_can_stand_for_its_program(backend, tmp_path):
    model = psl.compile(psl.parse(ECHO_FIRST), backend)
    assert psl.load(model) is psl.load(model, backend) is model
    assert psl.load(model, "softmax", max_length=5).max_length == 5
    assert psl.run(model, "A B", max_new_tokens=1) == "A"
    assert psl.check(model) == []
    assert explore(model, "A", tmp_path / "trace.html", max_new_tokens=1).exists()


@pytest.mark.parametrize(
    ("program", "cause"), [(None, "got NoneType"), (ECHO_FIRST, "use psl.parse")], ids=["none", "text"]
)
def test_what_is_no_program(program, cause):
    with pytest.raises(RuleboundError, match=cause):
        psl.run(program, "A")


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_reference_tables(backend):
    folder = shared_case("psl")
    rows = [json.loads(line) for line in (folder / "own_programs.jsonl").read_text().splitlines()]
    assert len(rows) == 16
    for row in rows:
        model = psl.load(folder / row["program"], backend)
        passes = model.trace(row["prompt"], max_new_tokens=row["max_new_tokens"])
        assert passes[0].snapshots[-1].table == row["table_after_first_pass"]
        assert passes[-1].snapshots[-1].table == row["table_after_last_pass"]
        assert model.run(row["prompt"], max_new_tokens=row["max_new_tokens"]) == row["output"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_false_term_among_many_stops_a_production(backend):
    terms = " and ".join(["symbol[n] == symbol[n]", *["symbol[n] != B"] * 30])
    program = psl.parse(f"{HEAD}where {terms} and position[n] != 1:\n  x[N] = position[n]")
    assert psl.run(program, "A A", backend=backend, max_new_tokens=1) == "2"


@pytest.mark.parametrize("backend", BACKENDS)
def test_loops_end_at_the_limit_and_not_before(backend):
    with pytest.raises(InputError, match="input 2: program, line 6: the loop has not settled after 50 rounds"):
        psl.run(
            psl.parse(FLIP_FOR_EVER.replace("output: x", "output: symbol")),
            ["A A", "A B"],
            backend=backend,
            max_rounds=50,
            max_new_tokens=1,
        )
    # Counting stops at the top numeral, 152, and one more round finds no change.
    program, prompt = psl.parse(COUNT_UP), "A " * 150
    assert psl.run(program, prompt, backend=backend, max_new_tokens=1, max_rounds=153) == "152"
    with pytest.raises(RuleboundError, match="raise --max-rounds"):
        psl.run(program, prompt, backend=backend, max_new_tokens=1, max_rounds=152)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        (" ", {}, "prompt is empty"),
        ("A", {"max_new_tokens": 0}, "at least 1"),
        ("A", {"max_new_tokens": 2.5}, "must be integers"),
        (None, {}, "got NoneType"),
        (b"A", {}, "got bytes"),
        ("B", {}, "'x' of the last cell is unset"),
    ],
)
def test_runs_that_cannot_give_an_answer(backend, prompt, options, cause):
    with pytest.raises(RuleboundError, match=cause):
        psl.run(psl.parse(HEAD + "where symbol[N] == A:\n x[N] = STOP"), prompt, backend=backend, **options)


def test_inequality_over_a_long_run_of_equal_symbols():
    program = psl.parse(
        HEAD + "where symbol[n] != symbol[N]:\n  x[N] = position[n]\nwhere position[n] == 1:\n  x[N] = x[n]"
    )
    assert psl.run(program, "A " * 50_000 + "B", max_new_tokens=1) == "50001"


def test_softmax_is_exact_at_its_declared_length_and_refuses_more():
    program = psl.parse(
        HEAD + "where_rm symbol[n] == A and position[n] != position[N]:\n  x[N] = position[n]@pos_increment"
    )
    model = psl.compile(program, "softmax", max_length=1500)
    assert model.run("A " * 1500, max_new_tokens=1) == model.double().run("A " * 1500, max_new_tokens=1) == "1500"
    for prompt, limit, cause in [
        ("A " * 1501, 1, "1,501 symbols"),
        ("A " * 1500, 2, "cell 1,501"),
        ("A", 9999, "numerals"),
    ]:
        with pytest.raises(RuleboundError, match=f"{cause}.*compiled for 1,500 cells"):
            model.run(prompt, max_new_tokens=limit)


def test_softmax_refuses_low_precision_and_changed_weights():
    model = psl.compile(psl.parse(ECHO_FIRST), "softmax", max_length=8)
    with torch.autocast("cpu"), pytest.raises(RuleboundError, match="exact only in float32"):
        model.run("A")
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with pytest.raises(RuleboundError, match="exact only in float32"):
            model.run("A")
    finally:
        torch.set_float32_matmul_precision(before)
    model.layers[0][-1].attention.query.weight /= 2048
    with pytest.raises(RuleboundError, match="no longer exact"):
        model.run("A B")
    with pytest.raises(RuleboundError, match="exact only in float32"):
        model.bfloat16().run("A")


@pytest.mark.parametrize(
    ("condition", "length", "cause"),
    [
        ("symbol[n] != symbol[N] and x[n] != x[N] and y[n] != y[N]", 8, "3 terms with !="),
        (" and ".join(["symbol[n] == x[N]"] * 20), 16_384, "so many terms"),
    ],
)
def test_softmax_refuses_what_it_cannot_express(condition, length, cause):
    with pytest.raises(RuleboundError, match=f"line 6: the softmax back end cannot express {cause}"):
        psl.compile(psl.parse(f"{HEAD}where {condition}:\n  x[N] = A"), "softmax", max_length=length)


@pytest.mark.parametrize("backend", ["dat", "softmax"])
def test_saving_and_loading(backend, tmp_path):
    for seed in range(cases(3, 8)):
        random = Random(seed)
        model, prompt = (
            psl.compile(psl.parse(random_source(random), "/home/me/mine.psl"), backend),
            random_prompt(random),
        )
        model.save(tmp_path / "saved", overwrite=True)
        loaded = psl.load(tmp_path / "saved")
        assert (type(loaded), loaded.program, loaded.program.name) == (type(model), model.program, "mine.psl")
        traces = [outcome(lambda one=one: one.trace(prompt, max_new_tokens=2, max_rounds=9)) for one in (model, loaded)]  # noqa: B023
        assert traces[0] == traces[1]
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


@pytest.mark.parametrize("backend", ["dat", "softmax"])
def test_a_loaded_model_uses_the_stored_weights(backend, tmp_path):
    psl.compile(psl.parse(ECHO_FIRST), backend).save(tmp_path)
    path = tmp_path / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file({name: tensor * ("value" not in name) for name, tensor in weights.items()}, path)
    with pytest.raises(RuleboundError, match="is unset"):
        psl.run(tmp_path, "A")
    assert psl.run(tmp_path, "A", backend="engine", max_new_tokens=1) == "A"


@pytest.mark.parametrize("backend", ["dat", "softmax"])
def test_a_compiled_program_of_format_version_1_still_opens(backend):
    assert psl.run(ROOT / "tests" / "stored" / f"{backend}-1", "a b c", max_new_tokens=2) == "a a"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda config: config.update(format_version=2), "Upgrade"),
        (lambda config: config["program"]["roles"].update(output="nothing"), "undeclared register 'nothing'"),
        (lambda config: config["program"].update(steps=[]), "lacks productions"),
        (lambda config: config["shape"].update(layers=[]), "shape does not match"),
        (lambda config: config["shape"]["layers"][0][0].update(units=10**12), "the limit is"),
        (lambda config: config["dimensions"].reverse(), "names of the dimensions"),
    ],
)
def test_a_damaged_compiled_folder(tmp_path, change, cause):
    psl.compile(psl.parse(ECHO_FIRST), "softmax").save(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    change(config)
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(RuleboundError, match=cause):
        psl.load(tmp_path)


@pytest.mark.parametrize("target", ["qkvl", "dat", "softmax"])
def test_the_commands(command, tmp_path, target):
    source, out = tmp_path / "echo.yaml", tmp_path / "compiled"
    source.write_bytes(ECHO_FIRST.replace("\n", "\r\n").encode("utf-8-sig"))
    assert command("psl", "check", source) == (0, f"{source}: no errors, 0 warnings.\n", "")
    assert command("psl", "compile", source, "--to", target, "--out", out).code == 0
    assert command("psl", "run", out, "x y", "--max-new-tokens", 2).out == "x x\n"
    assert command("psl", "run", out, stdin=b". a\r\n\r\n. b\r\n").out == ".\n\n.\n"
    again = command("psl", "compile", source, "--to", target, "--out", out)
    assert (again.code, "--overwrite" in again.err) == (2, True)
    assert command("psl", "compile", source, "--to", target, "--out", out, "--overwrite").code == 0


def test_qkvl_never_replaces_its_own_source(command, tmp_path):
    source = tmp_path / "echo.psl"
    source.write_text(ECHO_FIRST)
    assert "own source" in command("psl", "compile", source, "--to", "qkvl", "--out", source, "--overwrite").err
    assert source.read_text() == ECHO_FIRST


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_one_file_of_a_compiled_folder_points_to_the_folder(command, name):
    assert "Give its folder" in command("psl", "run", ROOT / "tests" / "stored" / "dat-1" / name, "a").err


def test_compiling_never_replaces_a_run_or_other_files(command, adder_copy):
    before = sorted(adder_copy.iterdir())
    for target in ("qkvl", "dat"):
        assert command("psl", "compile", "templatic", "--to", target, "--out", adder_copy, "--overwrite").code == 2
    assert sorted(adder_copy.iterdir()) == before
    assert "rulebound predict" in command("psl", "run", adder_copy, "a").err


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["run", "templatc", "a"], b"", "Did you mean 'templatic'"),
        (["run", "templatic", "a", "--backend", "sofmax"], b"", "Did you mean 'softmax'"),
        (
            ["run", "templatic", "--backend", "softmax", "--max-length", "14"],
            b"\nQ a + b A b + a . Q x + y z A",
            "line 2",
        ),
        (["run", "templatic", "a", "--max-length", "9"], b"", "for the softmax back end"),
        (["run", "templatic", "--backend", "dat"], b"a " * 20_000, "Use the engine"),
        (["compile", "templatic", "--to", "qkvl", "--out", "x", "--max-length", "9"], b"", "for the softmax"),
        (["compile", "templatic", "--to", "engine", "--out", "x"], b"", "qkvl, dat or softmax"),
    ],
)
def test_bad_commands(command, arguments, stdin, message):
    result = command("psl", *arguments, stdin=stdin)
    assert (result.code, result.out) == (2, "\n" * len(stdin.splitlines()))
    assert message in result.err


def test_the_engine_does_not_import_torch():
    arguments = ["-X", "importtime", "-m", "rulebound", "psl", "run", "templatic", "Q a + b A b + a . Q x + y A"]
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert result.stdout == "y + x .\n"
    assert "torch" not in result.stderr
