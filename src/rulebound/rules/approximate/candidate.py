"""A model for a file that has no exact rule: settings from its rows, and a verdict from held-out ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

from rulebound.errors import RuleboundError, warn
from rulebound.nn.transformer import Transformer
from rulebound.rules.approximate.confidence import Calibration
from rulebound.rules.approximate.layout import ActionLayout
from rulebound.rules.approximate.rule import ApproximateRule
from rulebound.rules.approximate.spelling import Spelling
from rulebound.rules.approximate.tags import Tags
from rulebound.rules.approximate.task import ApproximateSettings, ApproximateTask, Guess
from rulebound.rules.approximate.word_errors import nearest, right_answers, word_errors
from rulebound.rules.shared.rows import MIN_ROWS, fingerprint, name_lines
from rulebound.rules.shared.rule import Finished, Ranking, Request
from rulebound.rules.shared.verdict import Verdict
from rulebound.structure.example import Example
from rulebound.structure.format import Symbols
from rulebound.training.recipe import Recipe

MAX_ROWS = 200_000  # all rows are aligned and kept as tokens, which this bounds in time and memory
MAX_ROW_SYMBOLS = 250  # of one side; aligning a row takes time in the product of its sides
MAX_DIFFERENT_SYMBOLS = 8000  # holds the characters of everyday Chinese; each output symbol is two actions
_FOLD_SHARE = 0.1  # of the inputs, which each team leaves out: enough to stop by, and little lost to training
_LARGEST_FOLD = 300  # inputs; members are checked on their fold again and again
_MOST_HELD_OUT = 1000  # inputs of --dev; they give an error rate to within about three points
_FEWEST_HELD_OUT = 10  # fewer could neither stop a member nor fit its confidences
_TRAINING_SAMPLE = 200  # rows that the first team decodes for the training score, which is only shown
_USUAL_TOKENS = 40  # rows with more, on average, come in smaller batches, so that a step costs about the same
_MISTAKES_SHOWN, _SYMBOLS_SHOWN, _CHUNKS_SHOWN = 10, 200, 4  # what a report and `explain` have room for
_ROWS_COUNTED = 5000  # for the table of chunks, whose shares more rows would hardly change
_BANDS = (0.0, 0.5, 0.7, 0.9, 1.0)  # of confidence; few, so that each has enough answers for a rate

# A short schedule does best at high rates, whose noise a long average takes out. A longer one does worse with them.
_SHORT_SCHEDULE = 1000
_HASTE = {"learning_rate": 0.01, "embedding_rate": 0.05, "muon_rate": 0.04, "final_rate": 0.3, "average": 0.2}


class _Size(NamedTuple):
    most_rows: float
    members: int
    steps: int  # of each member as for 800 rows; they grow with the square root of the rows
    dropout: float


# Few rows are overfitted, which members and dropout make up for. Many need the time for steps instead.
_SIZES = (
    _Size(most_rows=2000, members=6, steps=550, dropout=0.2),
    _Size(most_rows=5000, members=4, steps=475, dropout=0.1),
    _Size(most_rows=30_000, members=4, steps=475, dropout=0.0),
    _Size(most_rows=math.inf, members=2, steps=475, dropout=0.0),
)


class _Answered(NamedTuple):
    """A held-out input, the guesses of the members that did not train on it, and its right answers."""

    text: str
    guesses: list[Guess]
    rights: list[Symbols]


class ApproximateCandidate:
    def __init__(self, request: Request) -> None:
        self.request = request
        given = request.recipe.updated(request.settings)
        settings = ApproximateSettings.parse(given.data, "--set", "data.")
        self._tags = Tags.of([row.input for row in request.examples.values()], request.columns, request.path)
        rows, spellings = self._read(settings)
        layout = ActionLayout.of(*spellings, settings.pointer, settings.surroundings, self._tags)
        sizes = [(len(layout.symbols_of(row.input)), len(layout.output.cut(row.output))) for row in rows]
        self.lengths = [length for length, _ in sizes]
        self.dev = self._dev_rows(rows, layout)
        found = {"data.rows_sha256": fingerprint([*rows, *self.dev]), **_settings(sizes, settings)}
        found["positions.size"] = _table_size(layout, [*rows, *self.dev])
        self._recipe = request.recipe.updated(found).updated(request.settings)
        task = self._task = ApproximateTask(ApproximateSettings.parse(self._recipe.data, "--set", "data."))
        task.layout, task.relations, task.rows = layout, layout.relations(), rows
        task.folds = [self.dev] if self.dev else _folds(rows, task.team_of(self._recipe.training.members - 1) + 1)
        task.compare_rows(self.dev, "--dev")
        self._recipe.check_structure(task)

    def _read(self, settings: ApproximateSettings) -> tuple[list[Example], tuple[Spelling, Spelling]]:
        """Each row once, shuffled alike whatever the file's order, and the symbols of both sides."""
        request = self.request
        rows = sorted(set(request.examples.values()))
        if len(rows) > MAX_ROWS:
            raise RuleboundError(
                f"{request.path}: its {len(rows):,} different rows exceed an approximate run's limit of {MAX_ROWS:,}. "
                f"Use a part of them."
            )
        Random("rows").shuffle(rows)
        inputs, outputs = [self._tags.split(row.input)[0] for row in rows], [row.output for row in rows]
        sides = Spelling.of(inputs, settings.spaced_input), Spelling.of(outputs, settings.spaced_output)
        if (count := max(len(side.symbols) for side in sides)) > MAX_DIFFERENT_SYMBOLS:
            raise RuleboundError(
                f"{request.path}: one column has {count:,} different symbols, beyond the limit of "
                f"{MAX_DIFFERENT_SYMBOLS:,}."
            )
        long = {row for row in rows if _is_long(row, self._tags, *sides)}
        self.skipped = [line for line, row in request.examples.items() if row in long]
        reason = f"an input or an output exceeds an approximate run's limit of {MAX_ROW_SYMBOLS} symbols."
        if long and not request.skip_bad_rows:
            raise RuleboundError(f"{request.path}, line {self.skipped[0]}: {reason} Split it, or pass --skip-bad-rows.")
        if long:
            warn(f"{request.path}: skipped {name_lines(self.skipped)}, where {reason}")
            rows = [row for row in rows if row not in long]
            inputs, outputs = [self._tags.split(row.input)[0] for row in rows], [row.output for row in rows]
            sides = Spelling.of(inputs, sides[0].spaced), Spelling.of(outputs, sides[1].spaced)
        if (count := len({row.input for row in rows})) < MIN_ROWS:
            raise RuleboundError(f"{request.path}: only {count} different inputs. {MIN_ROWS} are needed.")
        if empty := request.empty_lines:
            warn(f"{request.path}: the output is empty on {name_lines(empty, 10)}. That is learned as an answer.")
        return rows, sides

    def _dev_rows(self, rows: Sequence[Example], layout: ActionLayout) -> list[Example]:
        if self.request.dev is None:
            return []
        trained, dev = {row.input for row in rows}, sorted(set(self.request.dev.values()))
        sides = layout.tags, layout.input, layout.output
        kept = [row for row in dev if row.input not in trained and not _is_long(row, *sides)]
        seen = sum(row.input in trained for row in dev)
        left_out = f"of its rows, {seen:,} repeat a training input and {len(dev) - len(kept) - seen:,} are too long"
        inputs = list(dict.fromkeys(row.input for row in kept))
        if len(inputs) < _FEWEST_HELD_OUT:
            raise RuleboundError(f"--dev: at least {_FEWEST_HELD_OUT} new inputs are needed, and {left_out}.")
        if len(kept) < len(dev):
            warn(f"--dev: {left_out}. They are left out.")
        chosen = set(Random("dev").sample(inputs, min(len(inputs), _MOST_HELD_OUT)))
        return [row for row in kept if row.input in chosen]

    def task(self) -> ApproximateTask:
        return self._task

    def recipe(self, base: Recipe) -> Recipe:
        return self._recipe

    def finish(self, model: Transformer) -> Finished:
        task, output = self._task, self._task.layout.output
        answered: list[_Answered] = []
        for team, fold in enumerate(task.folds):
            rights = right_answers(fold, output)
            guesses = task.guesses(model, list(rights), None if self.dev else team)
            answered += map(_Answered, rights, guesses, rights.values())
        right = [[output.cut(guess.answer) in one.rights for guess in one.guesses] for one in answered]
        calibration = Calibration.fit([one.guesses for one in answered], right, self.lengths)
        rankings = [calibration.ranking(task, one.text, one.guesses) for one in answered]
        rows = [row for fold in task.folds for row in fold]
        held_out = word_errors({one.text: one.guesses[0].answer for one in answered}, rows, output)
        sample = list(dict.fromkeys(row.input for row in task.rows[-_TRAINING_SAMPLE:]))
        answers = {text: own[0].answer for text, own in zip(sample, task.guesses(model, sample, 0), strict=True)}
        training = word_errors(answers, [row for row in task.rows if row.input in answers], output)
        kept = [own[0] for own, ranking in zip(right, rankings, strict=True) if ranking.doubt is None]
        mistakes = [(one, ranking) for one, ranking, own in zip(answered, rankings, right, strict=True) if not own[0]]
        details = {
            "members": self._recipe.training.members,
            "threshold": calibration.threshold,
            "doubted": 1 - len(kept) / len(answered),
            "undoubted_word_error": 1 - fmean(kept) if kept else None,
            "confusions": held_out.pop("confusions"),
            "training": {key: value for key, value in training.items() if key != "confusions"},
            "held_out": held_out,
            "bands": _bands(rankings, [own[0] for own in right]),
            "mistakes": [self._mistake(*pair) for pair in mistakes[:_MISTAKES_SHOWN]],
            "chunks": self._chunks(),
        }
        content = {
            "verdict": "approximate",
            "reason": self._reason(details),
            "hypothesis": "pointer" if task.layout.points else "plain",
            "layout": self._describe(),
            "rows": len(self.request.examples) - len(self.skipped),
            "skipped": self.skipped,
            "held_out": held_out["exact_match"],
            "approximation": details,
        }
        return Finished(ApproximateRule(task, calibration), Verdict.model_validate(content))

    def _reason(self, details: dict[str, Any]) -> str:
        held_out, error = details["held_out"], details["undoubted_word_error"]
        whose = "inputs of --dev" if self.dev else "held-out inputs"
        rest = "" if error is None else f", and {error:.1%} of the others are wrong"
        return (
            f"No exact rule is claimed. Of {held_out['count']:,} {whose}, {held_out['word_error']:.1%} get a wrong "
            f"answer. {details['doubted']:.0%} of the answers are doubted{rest}."
        )

    def _describe(self) -> list[str]:
        layout, members = self._task.layout, self._recipe.training.members
        inputs, outputs = (
            f"{len(side.symbols):,} different {'symbols between spaces' if side.spaced else 'characters'}"
            for side in (layout.input, layout.output)
        )
        lines = [f"Inputs have {inputs}, and outputs have {outputs}."]
        if layout.input.spaced:
            lines.append("A new word is an unknown symbol. To read characters, pass --set data.spaced_input=false.")
        if layout.lead:
            column, count = layout.tags.text + 1, len(layout.tags.slot_of)
            lines.append(f"Input column {column} is the text. The rest has {count} tags, which every step sees.")
        if layout.points:
            lines.append("A pointer moves along the input. What each symbol writes was learned from the rows.")
        vowels = " ".join(layout.input.vowels).replace("  ", "\N{OPEN BOX} ")
        if layout.surroundings and 0 < len(layout.input.vowels) <= _SYMBOLS_SHOWN // 5:
            lines.append(f"These alternate with the other symbols, as vowels do: {vowels}")
        if members > 1:
            ways = ", of which every second reads backwards" if self._task.settings.both_directions else ""
            lines.append(f"{members} models answer together{ways}.")
        return lines

    def _mistake(self, one: _Answered, ranking: Ranking) -> dict[str, Any]:
        task, output = self._task, self._task.layout.output
        expected = output.join(nearest(output.cut(ranking.answer), one.rights))
        wanted = task.aligned(Example(one.text, expected)) if task.layout.points else None
        return {
            "input": one.text,
            "output": expected,
            "predicted": ranking.answer,
            "confidence": ranking.confidence,
            "doubted": ranking.doubt is not None,
            "symbols": list(task.encode(one.text)[1]),
            "output_chunks": wanted and list(map(output.join, wanted)),
            "predicted_chunks": list(map(output.join, one.guesses[0].chunks)) if task.layout.points else None,
        }

    def _chunks(self) -> dict[str, list[tuple[str, int]]]:
        """What the commonest input symbols write most often."""
        task = self._task
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        rows = task.rows[:_ROWS_COUNTED] if task.layout.points else ()
        for row, chunks in zip(rows, task.alignments(rows), strict=True):
            for symbol, chunk in zip(task.encode(row.input)[1], chunks, strict=False):
                counts[symbol][task.layout.output.join(chunk)] += 1
        common = sorted(counts, key=lambda symbol: -counts[symbol].total())[:_SYMBOLS_SHOWN]
        return {symbol: counts[symbol].most_common(_CHUNKS_SHOWN) for symbol in sorted(common)}


def _settings(sizes: Sequence[tuple[int, int]], settings: ApproximateSettings) -> dict[str, Any]:
    """What follows from the number of rows and their lengths. Without a team, one model gets all members' steps."""
    _, members, pace, dropout = next(size for size in _SIZES if len(sizes) <= size.most_rows)
    steps = 50 * round(max(200, pace * math.sqrt(len(sizes) / 800)) / 50)
    growth = 1 + max(math.ceil(written / (read + 1)) for read, written in sizes)
    together = settings.both_directions
    steps = steps if together else members * steps
    return {
        **{f"training.{key}": value for key, value in _HASTE.items() if steps < _SHORT_SCHEDULE},
        "data.growth": growth,
        "model.dropout": dropout,
        "training.members": members if together else 1,
        "training.steps": steps,
        "training.batch_size": max(8, min(32, round(32 * _USUAL_TOKENS / fmean(map(sum, sizes))))),
    }


def _table_size(layout: ActionLayout, rows: Sequence[Example]) -> int:
    """A baseline's IDs grow with its row, so its table has room for twice the longest."""
    if layout.surroundings:
        return layout.largest_id
    read, written = (
        max(len(side.cut(row[at])) for row in rows) for at, side in enumerate((layout.input, layout.output))
    )
    return 2 * (read + written) + 3


def _folds(rows: Sequence[Example], teams: int) -> list[list[Example]]:
    """Rows of other inputs for each team, while inputs last. The rows of one input stay together."""
    by_input = defaultdict(list)
    for row in rows:
        by_input[row.input].append(row)
    groups = list(by_input.values())
    size = min(_LARGEST_FOLD, math.ceil(_FOLD_SHARE * len(groups)))
    starts = range(0, len(groups), size)[:teams]
    return [[row for group in groups[start : start + size] for row in group] for start in starts]


def _bands(rankings: Sequence[Ranking], right: Sequence[bool]) -> list[dict[str, Any]]:
    bands, pairs = [], [(one.confidence, own) for one, own in zip(rankings, right, strict=True)]
    for low, high in pairwise(_BANDS):
        inside = [pair for pair in pairs if low < pair[0] <= high]
        if inside:
            confidence, share = map(fmean, zip(*inside, strict=True))
            bands.append({"low": low, "high": high, "count": len(inside), "confidence": confidence, "right": share})
    return bands


def _is_long(row: Example, tags: Tags, inputs: Spelling, outputs: Spelling) -> bool:
    return max(len(inputs.cut(tags.split(row.input)[0])), len(outputs.cut(row.output))) > MAX_ROW_SYMBOLS
