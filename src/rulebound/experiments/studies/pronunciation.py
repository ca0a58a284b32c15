"""`reproduce pronunciation`: each language of a shared task, beside its published baseline and a plain transformer."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from rulebound.analysis.evaluation import fits
from rulebound.blocks import Table
from rulebound.discovery.sources import Source
from rulebound.errors import RuleboundError
from rulebound.example_files.reader import read_examples
from rulebound.example_files.tables import FileOptions
from rulebound.experiments.claim import Options
from rulebound.experiments.studies.trials import Outcome, learn_source, measure_all, stopwatch
from rulebound.training.recipe import DEFAULT

_WHERE = (
    "Download the data of task 1 of SIGMORPHON 2021 from https://github.com/sigmorphon/2021-task1, and pass its "
    "folder with --data. To run only some languages, pass a folder such as data/low."
)
_PLAIN = "vanilla"
_SIZES = ("low", "medium", "high")
_OPTIONS = FileOptions(delimiter="tab", header=False)
_PUBLISHED: dict[str, dict[str, float]] = {
    "low": {
        **{"ady": 22, "gre": 21, "ice": 12, "ita": 19, "khm": 34},
        **{"lav": 55, "mlt_latn": 19, "rum": 10, "slv": 49, "wel_sw": 10},
    },
    "medium": {"geo": 0.0, "hun": 1.8, "jpn_hira": 5.2, "fre": 8.5, "kor": 16.3},
}
"""The word error of the task's baseline on the test files, in percent (Ashby et al. 2021)."""

_OURS = ("word error", "doubted", "word error of the rest", "mean confidence", "CPU s")
_THEIRS = ("word error", "right in training", "CPU s")
_NOTE = (
    "Figures are percentages of the test file's words. Both models train on the training file, with the same "
    "steps in all. The development file calibrates both, and may stop ours early. The seconds cover all of "
    "learning, but not the test. Where the plain transformer gets under 95% of its training words right, it does not "
    "count as beaten."
)


class _Job(NamedTuple):
    training: Path
    seed: int
    recipe: str

    @property
    def language(self) -> str:
        return self.training.name.removesuffix("_train.tsv")

    def file(self, part: str) -> Path:
        return self.training.with_name(f"{self.language}_{part}.tsv")


def pronunciation(options: Options) -> list[Table]:
    """All of our own runs come first, so that an interrupted study has left the rows that matter most."""
    ours = [_Job(path, seed, DEFAULT) for path in _training_files(options.data) for seed in options.seeds or [100]]
    jobs = [*ours, *(job._replace(recipe=_PLAIN) for job in ours)]
    names = {job: f"{job.training.parent.name}-{job.language}-{job.recipe}-{job.seed}" for job in jobs}
    outcomes = measure_all(partial(_try, options), {job: options.folder / names[job] for job in jobs}, options, dict)
    tables = []
    for size in dict.fromkeys(job.training.parent.name for job in ours):
        rows = [_row(job, outcomes) for job in ours if job.training.parent.name == size]
        means = [None if None in column else round(fmean(column), 2) for column in list(zip(*rows, strict=True))[2:-1]]
        columns = ("language", "seed", "published", *_OURS, *(f"plain: {key}" for key in _THEIRS), "plain: fitted")
        tables.append(Table(f"Languages in {size}", columns, [*rows, ["mean", None, *means, None]], _NOTE))
    return tables


def _training_files(folder: Path | None) -> list[Path]:
    if folder is None:
        raise RuleboundError(f"This reproduction needs data that is not bundled. {_WHERE}")
    places = [folder, *(parent / size for parent in (folder, folder / "data") for size in _SIZES)]
    paths = [path for place in places for path in sorted(place.resolve().glob("*_train.tsv"))]
    if not paths:
        raise RuleboundError(f"{folder}: it has no files such as low/ady_train.tsv. {_WHERE}")
    for path in (_Job(one, 0, DEFAULT).file(part) for one in paths for part in ("dev", "test")):
        if not path.is_file():
            raise RuleboundError(f"{path}: this file is missing. {_WHERE}")
    return paths


def _row(job: _Job, outcomes: dict[_Job, Outcome]) -> list[Any]:
    ours, plain = outcomes[job], outcomes[job._replace(recipe=_PLAIN)]
    published = _PUBLISHED.get(job.training.parent.name, {}).get(job.language)
    fitted = fits("exact_match", plain["right in training"] / 100)
    return [job.language, job.seed, published, *map(ours.get, _OURS), *map(plain.get, _THEIRS), fitted]


def _try(options: Options, job: _Job, folder: Path) -> Outcome:
    clock, source = stopwatch(folder), Source(job.training, _OPTIONS, approximate=True, dev=job.file("dev"))
    run = learn_source(source, folder, job.seed, options, job.recipe)
    seconds = clock(run)
    tests = list(read_examples(job.file("test"), **_OPTIONS._asdict()).values())
    answers = run.rank([test.input for test in tests], top=1)
    wrong = [not run.task.matches(one.answer, test) for one, test in zip(answers, tests, strict=True)]
    kept = [own for own, one in zip(wrong, answers, strict=True) if one.doubt is None]
    shares = {
        "word error": fmean(wrong),
        "doubted": 1 - len(kept) / len(tests),
        "word error of the rest": fmean(kept) if kept else None,
        "mean confidence": fmean(one.confidence for one in answers),
        "right in training": run.results["splits"]["train"]["exact_match"],
    }
    return {key: share and round(100 * share, 1) for key, share in shares.items()} | {"CPU s": round(seconds)}
