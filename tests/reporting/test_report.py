"""The HTML report of one run, and of several compared."""

import base64
import json
import re
import shutil
import warnings
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import torch
from browser import Browser
from helpers import ROOT

from rulebound.blocks import Plot, Series, Table
from rulebound.errors import RuleboundError
from rulebound.reporting import charts
from rulebound.reporting.groups import group_records
from rulebound.reporting.internals import attention
from rulebound.reporting.page import render_report
from rulebound.reporting.plots import data_uri, look_of
from rulebound.reporting.record import Record
from rulebound.rules.shared.rule import Rule
from rulebound.runs.folder import Config
from rulebound.runs.run import Run
from rulebound.runs.train_run import train_run
from rulebound.training.recipe import bundled_recipe

TINY = {"training.steps": 20, "feedback.rounds": 0, "evaluation.lengths": [3, 6], "evaluation.count": 5}
MARKUP = '<script>alert("$x^$")</script> 加法 & <b>'
UNDERFITTED = "did not fit its training data"


class Page(HTMLParser):
    """A page's tags, and the text and table rows of each section."""

    def __init__(self, html):
        super().__init__()
        self.tags = []
        self._texts = {None: []}
        self._rows = {}
        self._section = self._cell = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes)["id"]
        elif tag == "tr":
            self._rows.setdefault(self._section, []).append([])
        elif tag in ("td", "th"):
            self._cell = []
            self._rows[self._section][-1].append(self._cell)

    def handle_endtag(self, tag):
        if tag == "section":
            self._section = None
        elif tag in ("td", "th"):
            self._cell = None

    def handle_data(self, text):
        self._texts.setdefault(self._section, []).extend(text.split())
        if self._cell is not None:
            self._cell.extend(text.split())

    @property
    def sections(self):
        return set(self._texts)

    @property
    def images(self):
        return [attributes for tag, attributes in self.tags if tag == "img"]

    def text(self, section=None):
        return " ".join(self._texts[section])

    def rows(self, section):
        return [[" ".join(cell) for cell in row] for row in self._rows[section]]


def train(folder, recipe, overrides):
    return train_run(Config.new(bundled_recipe("addition", recipe).updated(TINY | overrides), 0), folder)


def edited(run, folder, *, seed=0, heading=(), scores=(), before=(), certificate=()):
    """A copy of a run, with some of what it stores replaced."""
    shutil.copytree(run.path, folder)
    config, results = (json.loads((folder / name).read_bytes()) for name in ("config.json", "results.json"))
    config["seed"] = seed
    config["recipe"].update(heading)
    results["certificate"].update(certificate)
    for split, value in dict(scores).items():
        results["splits"][split]["exact_match"] = value
    for split, value in dict(before).items():
        results["feedback"]["splits_before"][split]["exact_match"] = value
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "results.json").write_text(json.dumps(results))
    return Run(folder)


def svg_of(uri):
    return base64.b64decode(uri.removeprefix("data:image/svg+xml;base64,")).decode()


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "gated", "default", {"feedback.rounds": 1, "feedback.steps": 5})


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    """Two layers, absolute positions, no prior, no steps and one length."""
    return train(tmp_path_factory.mktemp("runs") / "plain", "vanilla", {"training.steps": 0, "evaluation.lengths": [3]})


@pytest.fixture(scope="module")
def page(gated):
    return Page(render_report([gated]))


def test_headline_and_certificate(gated, page):
    for fact in ("Run gated", "Task addition", "Recipe default", "Seed 0", "Steps 25", "Examples seen 800"):
        assert fact in page.text()
    assert f"Parameters {gated.results['parameters']:,}" in page.text()
    assert gated.settings["description"] in page.text()
    certificate = gated.results["certificate"]
    assert certificate["status"] == "refuted"
    for key in ("status", "reason", "weights_sha256", "precision"):
        assert certificate[key] in page.text("certificate")
    assert f"Contexts checked {certificate['contexts']:,}" in page.text("certificate")
    assert f"Counterexample {certificate['counterexample']}" in page.text("certificate")
    assert "changed since" not in page.text()
    assert "finite-window rule" in page.text("structure")
    assert "training.steps 20" in page.text("settings")


def test_every_split_is_shown_with_and_without_feedback(gated, tmp_path):
    scores = {"length-3": 0.9996, "length-6": 0.8}
    page = Page(render_report([edited(gated, tmp_path / "run", scores=scores, before={"length-6": 0.25})]))
    rows = {row[0]: row[1:] for row in page.rows("scores")}
    assert rows.keys() == {"Split", *gated.results["splits"]}
    assert rows["length-6"] == ["80%", "25%", "5"]
    assert rows["length-3"][0] == ">99.9%"
    assert "in 1 round. They make up 40 of the 800 examples" in page.text("feedback")
    assert "hardened after step 6" in page.text("loss")
    assert "training length: 10" in page.text("accuracy")


def test_gates_are_those_of_the_prior(gated, page):
    prior = gated.model.prior
    heading, *rows = page.rows("gates")
    assert heading[2:] == list(prior.labels)
    assert [[cell != "removed" for cell in row[2:]] for row in rows] == prior.open[0].tolist()
    shown = [float(cell) for row in rows for cell in row[2:] if cell != "removed"]
    assert shown == pytest.approx(prior.gates[prior.open].sigmoid().tolist(), abs=1e-3)


def test_tokens_are_labelled_with_the_ids_that_the_model_reads(page, untrained):
    tokens, segments, ids, keys, *_ = page.rows("attention")
    assert re.fullmatch(r"\$\d{3}\+\d{3}=\d{4}\$", "".join(tokens[1:]))
    assert segments[1:6] == ["opening", "a", "a", "a", "separator"]
    assert "".join(ids[1:]) == "04321432123450"
    assert keys[1:] == [f"{token} {number}" for token, number in zip(tokens[1:], ids[1:], strict=True)]
    assert Page(render_report([untrained])).rows("attention")[2][1:] == [str(number) for number in range(14)]


def test_each_head_has_its_own_weights(untrained):
    view = attention(untrained.model, untrained.task)
    weights = untrained.model.attention_weights(untrained.task.locate([view.example]))
    assert len(view.heads) == 8
    for table, own in zip(view.heads, weights[:, 0].flatten(0, 1), strict=True):
        shown = torch.tensor([[cell.shade or 0 for cell in row[1:]] for row in table.rows])
        torch.testing.assert_close(shown, own * (own >= 0.005))
    assert view.heads[6].title == "Layer 2, head 3"


def test_a_run_without_steps_prior_or_feedback(untrained):
    page = Page(render_report([untrained]))
    assert "No training steps" in page.text("loss")
    assert "No counterexamples were fed back" in page.text("feedback")
    assert "not given the layout's alignment" in page.text("structure")
    assert "gates" not in page.sections
    assert len(page.images) == 1


def test_a_small_position_table_and_no_lengths(tmp_path):
    overrides = {"training.steps": 0, "data.max_length": 1, "positions.size": 7, "evaluation.lengths": []}
    page = Page(render_report([train(tmp_path / "run", "vanilla", overrides)]))
    assert "Accuracy against length" not in page.text()
    assert re.fullmatch(r"\$\d\+\d=\d\d\$", "".join(page.rows("attention")[0][1:]))


@pytest.mark.parametrize("losses", [[0.0], [0.0, 0.0], [1e308, 1e-320, 0.0], [1.0], [2.0, 0.5] * 20_000])
def test_extreme_losses_give_a_small_valid_plot(losses):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        svg = svg_of(data_uri(Plot("loss", "", [Series("", list(enumerate(losses, 1)))], "", "")))
    assert any(look_of(0).colour in element.get("style", "") for element in ElementTree.fromstring(svg).iter())
    assert len(svg) < 60_000


def test_changed_weights_void_the_certificate(gated, untrained, tmp_path):
    claim = {"status": "certified", "reason": "The model follows the rule at every length."}
    run = edited(gated, tmp_path / "run", certificate=claim)
    assert claim["reason"] in render_report([run])
    assert Page(render_report([run, untrained])).rows("groups")[1][2] == "1"
    with torch.no_grad():
        run.model.readout.weight[0, 0] += 1
    for runs in ([run], [run, untrained]):
        html = render_report(runs)
        assert "changed since they were measured. The stored certificate and scores do not apply" in Page(html).text()
        assert claim["reason"] not in html
    assert Page(html).rows("groups")[1][2] == "0"


def test_comparison_shows_every_seed_and_marks_a_group_that_did_not_fit(gated, untrained, tmp_path):
    seeds = [
        edited(gated, tmp_path / f"seed-{seed}", seed=seed, scores={"train": score}, before={"train": 0.4})
        for seed, score in enumerate([0.2, 0.95, 1.0])
    ]
    page = Page(render_report([*seeds, untrained, seeds[0]]))
    _, fitted, baseline = page.rows("groups")
    assert fitted[1:5] == ["3", "0", "3", "95%"]
    assert UNDERFITTED not in fitted[0]
    assert UNDERFITTED in baseline[0]
    rows = {row[0]: row[1:] for row in page.rows("seeds")}
    assert [rows[f"seed-{seed}"][:2] for seed in range(3)] == [
        [str(seed), f"{score} 40% without feedback"] for seed, score in enumerate(["20%", "95%", "100%"])
    ]
    assert (rows["seed-0"][-1], rows["plain"][-1]) == ("1 round 40 examples", "none")
    assert sum(image["alt"].startswith("Accuracy") for image in page.images) == 4
    assert re.findall(r"Attention of (\S+)", page.text("details")) == ["seed-0", "plain"]


def test_panels_get_every_seed(gated, tmp_path):
    runs = [edited(gated, tmp_path / str(seed), seed=seed, scores={"nines-6": seed / 4}) for seed in (1, 2, 3)]
    plots = {title: plot for title, plot, _ in charts.compared_accuracy(group_records(list(map(Record, runs))))}
    [series] = plots["nines"].series
    assert [score for length, score in series.points if length == 6] == [0.25, 0.5, 0.75]


class Bare(Rule):
    kind = "bare"
    task = save = load = None

    def words(self, verdict):
        return [MARKUP]

    def tables(self, verdict):
        return [Table("Moves", ("state", "move"), [[0, MARKUP]])]


@pytest.mark.parametrize("from_file", [False, True])
def test_a_kind_with_only_words_and_tables_gets_a_report(untrained, from_file):
    run = Run(ROOT / "tests" / "stored" / "run-2-machine" if from_file else untrained.path)
    run.rule = Bare()
    run.rule.task = lambda: run.task
    page = Page(render_report([run], shown=(shown := [])))
    assert page.text("rule").startswith(f"The rule {MARKUP} Moves")
    assert page.rows("rule") == [["state", "move"], ["0", MARKUP]]
    assert shown[0].block.title == "Moves"
    assert ("verdict" in page.sections, "certificate" in page.sections) == (from_file, True)
    assert "its bare rule" in page.text("structure")


def test_runs_of_one_recipe_are_told_apart_by_their_settings(untrained, tmp_path):
    overrides = {"training.steps": 1, "evaluation.lengths": [3]}
    groups = group_records([Record(untrained), Record(train(tmp_path / "run", "vanilla", overrides))])
    assert [group.label for group in groups] == ["vanilla (training.steps=0)", "vanilla (training.steps=1)"]
    assert groups[0].description == f"Varied from: {groups[0].first.settings['description']}"


def test_a_setting_in_a_label_is_as_the_user_wrote_it(untrained):
    records = [Record(untrained), Record(untrained)]
    records[1].settings["positions.scheme"] = written = 'a\\b "c" é'
    assert group_records(records)[1].label == f'vanilla (positions.scheme="{written}")'


def test_published_claims_stand_apart(untrained, page):
    cited = Page(render_report([untrained], published=[("95% at 200 digits.", "A paper")]))
    assert [section for section in cited.sections if "95% at 200 digits. A paper" in cited.text(section)] == [
        "published"
    ]
    assert "published" not in page.sections


@pytest.mark.parametrize("compared", [False, True])
def test_users_text_stays_text_and_nothing_is_loaded(gated, untrained, tmp_path, compared):
    run = edited(gated, tmp_path / "<b> $_$ 加", heading={"name": MARKUP, "description": MARKUP})
    run.model.prior.labels = (MARKUP, *run.model.prior.labels[1:])
    with warnings.catch_warnings(action="error", category=UserWarning):
        html = render_report([run, untrained] if compared else [run], title=MARKUP, published=[(MARKUP, MARKUP)])
    page = Page(html)
    assert not {"script", "b", "iframe", "object"} & {tag for tag, _ in page.tags}
    for section in (None, "published", "details" if compared else "gates"):
        assert MARKUP in page.text(section)
    assert "<b> $_$ 加" in page.text("seeds" if compared else None)
    assert str(tmp_path) not in html
    assert not re.search(r"https?:|url\(|@import", html)
    links = [attributes[key] for _, attributes in page.tags for key in ("src", "href") if key in attributes]
    assert {link[:5] for link in links} == {"data:"}
    for image in page.images:
        assert image["alt"]
        assert not re.search(r'href="[^#]', svg_of(image["src"]))


def test_the_same_run_gives_the_same_page(gated):
    assert render_report([gated]) == render_report([Run(gated.path)])


def test_no_runs_are_refused():
    with pytest.raises(RuleboundError, match="at least one run"):
        render_report([])


def test_a_browser_reads_the_page_as_intended(gated, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(render_report([gated], title=MARKUP), encoding="utf-8")
    with Browser(tmp_path / "profile") as browser:
        browser.open(path)
        shown = Page(browser.evaluate("document.documentElement.outerHTML"))
    assert MARKUP in shown.text()
    assert "script" not in {tag for tag, _ in shown.tags}
    assert len(shown.images) == 2
    assert shown.rows("gates") == Page(path.read_text(encoding="utf-8")).rows("gates")
