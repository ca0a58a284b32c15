import runpy
from random import Random

import pytest

import rulebound
from rulebound import DoubtError, NoRuleError, psl
from rulebound.experiments.studies.column_jobs import JOBS, rows_of
from rulebound.experiments.studies.templates import try_job
from rulebound.rules.shared.module_source import module_source
from rulebound.structure.format import Form
from rulebound.templates.pieces import Row
from rulebound.templates.program import TemplateProgram, read_answer
from rulebound.templates.search import find_template
from rulebound.templates.spellings import AS_IT_IS, SPELLINGS
from rulebound.templates.template import Branch, Check, Nth, Piece, Template

KINDS = ["digits", "letters", "word", "alphanumeric", ""]
WORDS = ["Ada", "o'neil", "07", "2004", "Zoë", "May", "x9", '"', "%20", "#", "<>", "a/b", "END", "N1"]


def random_template(random):
    def nth():
        kind = random.choice(KINDS)
        return Nth(kind, random.choice([1, 2, -1, -2]) if kind else 1)

    def part():
        if random.random() < 0.3:
            return random.choice([*WORDS, " ", ", ", "\\"])
        first = nth()
        if random.random() < 0.25:
            return (Piece(0, (first, 0), (Nth("word", -1), 1)),)
        name = random.choice([AS_IT_IS, *(name for name, own in SPELLINGS.items() if first.kind in own.takes)])
        return (Piece(0, (first, 0), (first, 1), name, random.choice(SPELLINGS[name].arguments)),)

    checks = [
        (Check(0, nth(), random.choice([None, "Ada"]), random.random() < 0.5),) for _ in range(random.randrange(3))
    ]
    branches = (Branch(own, (tuple(part() for _ in range(random.randint(1, 3))),)) for own in [*checks, ()])
    return Template(1, tuple(branches))


@pytest.mark.parametrize("seed", range(12))
def test_the_fast_path_the_engine_the_weights_and_the_module_agree(seed, tmp_path):
    random = Random(seed)
    template = random_template(random)
    texts = [random.choice([" ", "-", ", "]).join(random.choices(WORDS, k=random.randint(1, 3))) for _ in range(4)]
    expected = [template.answer([text])[0] for text in texts]
    program = TemplateProgram(template)
    parsed, prompts = psl.parse(program.source([texts[0]])), [program.prompt([text]) for text in texts]
    limit = program.longest_answer
    assert list(map(read_answer, psl.compile(parsed).run(prompts, max_new_tokens=limit))) == expected
    assert list(map(read_answer, compiled(parsed, prompts, limit).run(prompts, max_new_tokens=limit))) == expected
    values = {"template": "template/module.py.jinja", "form": Form(), "rule": template}
    (tmp_path / "rule.py").write_text(module_source(values, ["A rule."]), encoding="utf-8")
    answer = runpy.run_path(tmp_path / "rule.py")["answer"]
    assert [answer(text) for text in texts] == [template.answer([text]) for text in texts]


def compiled(program, prompts, limit):
    longest = limit + max(len(prompt.split()) for prompt in prompts)
    return psl.compile(program, "softmax", max_length=longest)


@pytest.mark.parametrize("name", list(JOBS)[::4])
def test_a_job_gets_no_wrong_cell_without_a_doubt(name):
    outcome = try_job(name, 0)
    assert outcome["wrong"] == 0 < outcome["filled"] + outcome["asked"]


@pytest.mark.parametrize("name", list(JOBS)[1::7])
def test_a_template_gives_the_answers_of_its_rows(name):
    rows = [Row(row[:-1], row[-1]) for row in rows_of(name, 1)]
    template = find_template(rows)
    assert [template.answer(row.cells)[0] for row in rows] == [row.answer for row in rows]


def test_rows_that_leave_a_choice_open_give_a_doubt():
    template = find_template([Row(("Ada Lovelace",), "Lovelace"), Row(("Alan Turing",), "Turing")])
    assert template.answer(["Grace Hopper"]) == ("Hopper", None)
    assert "another template" in template.answer(["John von Neumann"])[1]


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ({"4155551234": "(415) 555-1234", "2127779876": "(212) 777-9876"}, "5551234"),
        ({"4155551234": "(415) 555-1234", "2127779876": "(212) 777-9876"}, "13125550123"),
        ({"Ada Lovelace": "A. Lovelace", "Alan M Turing": "A. Turing", "Grace Hopper": "G. Hopper"}, "Cher"),
        ({"/a/b.pdf": "pdf", "/var/log/app/e.log": "log", "/tmp/my notes 2.txt": "txt"}, "/etc/hosts"),
    ],
)
def test_an_input_that_is_unlike_every_row_is_doubted(rows, text):
    assert find_template([Row((cell,), answer) for cell, answer in rows.items()]).answer([text])[1]


def test_a_few_rows_with_two_columns_get_a_run_that_explains_compiles_and_exports(tmp_path, command):
    (file := tmp_path / "names.csv").write_text(
        "first,last,short\nAda,Lovelace,A. Lovelace\nAlan,Turing,A. Turing\nGrace,Hopper,G. Hopper\n"
    )
    rulebound.train(file, input_column=["first", "last"], output_column="short", out=tmp_path / "run")
    run = rulebound.load(tmp_path / "run")
    assert (run.results["hypothesis"], run.predict(["Emmy|Noether"])) == ("template", ["E. Noether"])
    with pytest.raises(DoubtError):
        run.predict(["|Noether"])
    assert "initial" in command("explain", run.path).out
    assert command("psl", "check", run.path / "template.psl").code == 0
    assert "names.csv" in (run.path / "report.html").read_text()
    rulebound.export(run, to="python", out=tmp_path / "rule.py")
    assert runpy.run_path(tmp_path / "rule.py")["predict"]("Emmy|Noether") == "E. Noether"


def test_a_few_rows_with_no_template_are_refused(tmp_path):
    (file := tmp_path / "rows.csv").write_text("input,output\nFrance,Paris\nPeru,Lima\nJapan,Tokyo\nChad,Bangui\n")
    with pytest.raises(NoRuleError, match="No template fits"):
        rulebound.train(file, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_tags_are_features_of_an_approximate_run(tmp_path):
    random, endings = Random(0), {"V;PST": "te", "V;PRS;3": "t", "N;PL": "en"}
    stems = sorted({"".join(random.choices("bdgkaiou", k=4)) for _ in range(100)})
    rows = [f"{stem}\t{tags}\t{stem}{ending}\n" for stem in stems[5:] for tags, ending in endings.items()]
    (file := tmp_path / "forms.tsv").write_text("lemma\ttags\tform\n" + "".join(rows))
    settings = {"training.members": 1, "training.steps": 60}
    columns = {"input_column": ["lemma", "tags"], "output_column": "form"}
    rulebound.train(file, approximate=True, settings=settings, out=tmp_path / "run", **columns)
    run = rulebound.load(tmp_path / "run")
    inputs = [f"{stems[0]}|{tags}" for tags in ("V;PST", "3;PRS;V", "N;PL", "V;FUT")]
    *known, new = run.answers(inputs)
    assert [answer for answer, _ in known] == [stems[0] + ending for ending in endings.values()]
    assert "no row has the tag 'FUT'" in new.doubt
