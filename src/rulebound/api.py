"""The commands' Python twins. `predict` and `certify` are methods of the `Run` that `load` returns.

`plugins` are modules of your own to import first, by name or as `.py` files, as with `--plugin`. What they register,
and the tasks in them, can then be named. A module that you have imported yourself has registered its classes already.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rulebound import psl
from rulebound.analysis.evaluation import Scores, data_file, draw_split
from rulebound.analysis.listing import find_split, list_examples
from rulebound.discovery.pipeline import learn
from rulebound.discovery.sources import EXACT_RECIPES, NOISE_NEEDS_A_RULE, Source
from rulebound.errors import RuleboundError, quote
from rulebound.example_files.columns import ColumnNames, Examples, column_names
from rulebound.example_files.tables import FILE_FLAGS, FileOptions
from rulebound.experiments import runner as reproductions
from rulebound.experiments.claim import Options
from rulebound.experiments.programs import NamedModel, evaluate_program
from rulebound.files import as_path, check_page, is_file, read_json, write_page
from rulebound.launch import leads
from rulebound.plugins import Plugins, load_plugins
from rulebound.psl.sources import is_bundled, is_folder
from rulebound.reporting.flat_records import KINDS, flat_records
from rulebound.rules.registry import most_columns
from rulebound.runs import folder as files
from rulebound.runs.explanation import explain_run
from rulebound.runs.export import export_run
from rulebound.runs.folder import Config
from rulebound.runs.python_export import export_module
from rulebound.runs.replacement import resumed_config
from rulebound.runs.run import Run
from rulebound.runs.train_run import train_run
from rulebound.settings import suggest
from rulebound.sweeps import compare as comparison
from rulebound.sweeps import sweep as sweeps
from rulebound.sweeps.finished import open_all
from rulebound.sweeps.grid import read_sweep
from rulebound.sweeps.methods import USUAL_METHODS
from rulebound.sweeps.workers import Cluster
from rulebound.tasks.registry import TASKS, import_task, is_imported, listed_name, task_type
from rulebound.tasks.strings.rows import ROWS_TASK, settings_of_file
from rulebound.tasks.task import TRAINING_SPLIT, Task
from rulebound.training.callbacks import Callback, checked_callbacks
from rulebound.training.recipe import DEFAULT, Recipe, bundled_recipe, flatten, read_recipe, usable_recipes

PathLike = str | os.PathLike[str]


def train(
    source: Examples | type[Task],
    *,
    recipe: str | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "cpu",
    resume: bool = False,
    overwrite: bool = False,
    plugins: Plugins | None = None,
    callbacks: Sequence[Callback] = (),
    layout: PathLike | None = None,
    input_column: ColumnNames = None,
    output_column: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    allow_noise: bool = False,
    skip_bad_rows: bool = False,
    approximate: bool = False,
    dev: Examples | None = None,
) -> Run:
    """Train from random weights, evaluate, and write the run with its report.

    `source` is a task's name, a recipe in a `.toml` file, a `Task` class or its `module:Class`, or examples: a file,
    pairs of an input and an output, two columns, or a data frame. The arguments from `layout` on are for examples.
    Their run has `results["verdict"]`; a refusal raises `NoRuleError`. With `approximate` no exact rule is looked for,
    and training stops by held-out rows, or by the examples in `dev`.

    `settings` replaces keys of the recipe, as in `{"training.steps": 500}`. The seed is 0 unless given. With `resume`,
    whatever is not given is taken from the run in `out`, and whatever is given must agree with it.

    Each of the `callbacks` is called with a `TrainingState` after every logged step, and may stop training.
    """
    load_plugins(plugins)
    callbacks = checked_callbacks(callbacks)
    modes: dict[str, Any] = {"resume": resume, "overwrite": overwrite, "together": True, "callbacks": callbacks}
    columns = column_names(input_column, most_columns())
    options = FileOptions(next(iter(columns), None), output_column, delimiter, header, sheet)
    if not isinstance(source, type) and _is_examples(source):
        if allow_noise and recipe not in (None, *EXACT_RECIPES):
            raise RuleboundError(NOISE_NEEDS_A_RULE)
        plan = None if layout is None else as_path(layout, "layout")
        examples = Source(source, options, approximate, dev, plan, allow_noise, skip_bad_rows, columns)
        kind = f"-{recipe}" if recipe not in (None, DEFAULT) else "-approximate" if approximate else ""
        folder = _folder(out, f"{examples.path.stem}{kind}-{seed or 0}")
        if seed is None and resume and files.is_started(folder):
            seed = resumed_config(folder).seed
        request = examples.request(recipe or DEFAULT, settings or {}, seed or 0, device)
        return _with_report(learn(request, folder, **modes))
    assert isinstance(source, type | str | os.PathLike)
    if approximate or dev is not None:
        if not (isinstance(source, type) or source in TASKS or is_file(source) or _names_object(str(source))):
            raise RuleboundError(f"{source}: no such file of examples.")
        raise RuleboundError("--approximate and --dev are for a file of examples.")
    if layout or options != FileOptions() or allow_noise or skip_bad_rows:
        raise RuleboundError(f"--layout, --allow-noise, --skip-bad-rows, {FILE_FLAGS} are for a file of examples.")
    if isinstance(source, type) or (isinstance(source, str) and _names_object(source)):
        source = import_task(source)
    source = listed_name(source) if isinstance(source, str) else source
    chosen = _find_recipe(source, recipe)
    folder = _folder(out, f"{chosen.task.rpartition(':')[2]}-{chosen.name}-{seed or 0}")
    config = Config.new(chosen.updated(settings or {}), seed or 0)
    if resume and files.is_started(folder):
        stored = resumed_config(folder)
        if source == stored.recipe.task and recipe in (None, stored.recipe.name):
            chosen = stored.recipe
        asked = {"recipe": chosen.updated(settings or {}).completed(), "seed": stored.seed if seed is None else seed}
        config = stored.model_copy(update=asked)
    return _with_report(train_run(config, folder, device=device, **modes))


def _folder(out: PathLike | None, default: str) -> Path:
    return Path("runs", default) if out is None else as_path(out, "out")


def _with_report(run: Run) -> Run:
    if leads() and not os.path.lexists(run.path / files.REPORT):
        report(run)
    return run


def _is_examples(source: Examples) -> bool:
    if not isinstance(source, str | os.PathLike):
        return True
    return source not in TASKS and is_file(source) and Path(source).suffix.lower() != ".toml"


def _names_object(source: str) -> bool:
    return is_imported(source) and source.rpartition(":")[2].replace(".<locals>.", "").isidentifier()


def _find_recipe(source: PathLike, name: str | None) -> Recipe:
    if isinstance(source, str) and (source in TASKS or _names_object(source)):
        if name is not None and name.endswith(".toml"):
            return read_recipe(Path(name), source)
        return bundled_recipe(source, DEFAULT if name is None else name)
    path = Path(source)
    if not is_file(path):
        raise RuleboundError(f"{quote(str(source), 200)} is neither a task nor a file.{suggest(str(source), TASKS)}")
    if name is not None:
        raise RuleboundError(f'{path} is a recipe already. To build on a bundled one, write base = "{name}" in it.')
    recipe = read_recipe(path)
    if task_type(recipe.task).from_file:
        raise RuleboundError(f"{path}: train on the file of examples itself, and change settings with --set.")
    return recipe


def load(run: PathLike, *, task: str | type[Task] | None = None, plugins: Plugins | None = None) -> Run:
    """Open a run's folder. The run of a task of your own needs that class, or its `module:Class`.

    Nothing that the run names is imported. Name the modules whose classes or task it needs in `plugins`.
    """
    return Run(run, task, plugins=plugins)


def evaluate(
    source: PathLike,
    lengths: Sequence[int] | None = None,
    *,
    data: Examples | None = None,
    count: int | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    backend: str | None = None,
    max_length: int | None = None,
    task: str | type[Task] | None = None,
    plugins: Plugins | None = None,
    input_column: ColumnNames = None,
    output_column: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    revision: str | None = None,
    subfolder: str = "",
) -> Scores:
    """Scores by split, of a trained run or of a PSL program: a file, a bundled name or a compiled folder.

    A program meets the problems of the task `templatic`, the very ones that a run of that task meets. `settings`
    replaces `data.*` keys. `backend` and `max_length` are those of `psl.load`. With `task="templatic"`, a source that
    is neither is a pretrained causal model: a folder, or a name on the hub, with any `revision` and `subfolder`.
    """
    load_plugins(plugins)
    columns = column_names(input_column, most_columns())
    options = FileOptions(next(iter(columns), None), output_column, delimiter, header, sheet)
    as_path(source, "source")
    pretrained = revision is not None or bool(subfolder) or _is_pretrained(source, task)
    if pretrained and task != "templatic":
        raise RuleboundError(f"{source}: a pretrained model is scored on one task only. Pass --task templatic.")
    if pretrained and (backend is not None or max_length is not None):
        raise RuleboundError(f"{source}: this is a pretrained model; --backend and --max-length are for PSL programs.")
    if not pretrained and not _is_program(source):
        run = Run(source, task)
        if backend is not None or max_length is not None:
            raise RuleboundError(f"{source}: this is a trained run; --backend and --max-length are for PSL programs.")
        reading: dict[str, Any] = options._asdict() | {"input_column": columns}
        return run.evaluate(lengths, data=data, count=count, seed=seed, settings=settings, **reading)
    column_names(columns, most=1)
    recipe = bundled_recipe("templatic").with_data(settings or {})
    named = NamedModel(os.fspath(source), revision, subfolder)
    program = named if pretrained else psl.load(source, backend, max_length=max_length)
    return evaluate_program(program, recipe, lengths, data_file(data, options), count, seed)


def _is_pretrained(source: PathLike, task: object) -> bool:
    if is_folder(source):
        content = read_json(Path(source, files.CONFIG))
        return isinstance(content, dict) and "model_type" in content
    return task == "templatic" and not is_bundled(source) and not is_file(source)


def _is_program(source: PathLike) -> bool:
    if is_folder(source):
        content = read_json(Path(source, files.CONFIG))
        return isinstance(content, dict) and "backend" in content
    if is_bundled(source):
        return True
    if not os.path.exists(source):  # noqa: PTH110 (unlike Path.exists, this takes a name of any length)
        hint = suggest(str(source), psl.bundled_programs())
        raise RuleboundError(
            f"{source}: no such run, file or bundled program.{hint} A model on the hub needs --task templatic."
        )
    return not Path(source).is_dir()


def explain(
    run: Run | PathLike, *, task: str | type[Task] | None = None, plugins: Plugins | None = None
) -> dict[str, Any]:
    """The rule that was found in a run's file: its `words`, its `tables`, and the `verdict` on it.

    A machine also has its `tape`, and its `passes` with every edge. A window has its `taps` and `contexts`.
    """
    load_plugins(plugins)
    return explain_run(run if isinstance(run, Run) else Run(run, task))


def report(
    *runs: Run | PathLike,
    out: PathLike | None = None,
    figures: PathLike | None = None,
    overwrite: bool = False,
    task: str | type[Task] | None = None,
    plugins: Plugins | None = None,
) -> Path:
    """Write one self-contained HTML page, by default the `report.html` of the run or sweep. Several runs are compared.

    A sweep's folder, or any folder of runs, stands for its runs. The folder `figures` gets each of the page's figures
    as PDF and SVG, and each table as CSV and LaTeX. What is yours or edited is replaced only with `overwrite`.
    """
    from rulebound.reporting import paper_folder  # only reports should pay for loading matplotlib
    from rulebound.reporting.page import render_report

    load_plugins(plugins)
    folder = None if figures is None else as_path(figures, "figures")
    opened = open_all(runs, task, "report")
    path = opened.page if out is None else as_path(out, "out")
    check_page(path, overwrite)
    shown: list[paper_folder.Shown] = []
    html = render_report(
        opened.runs, title=opened.title, tables=opened.tables, first_tables=opened.first_tables, shown=shown
    )
    if folder is not None:
        paper_folder.write_files(folder, paper_folder.paper_files(shown), overwrite)
    write_page(path, html, overwrite)
    return path


def records(
    *runs: Run | PathLike, kind: str = "scores", task: str | type[Task] | None = None, plugins: Plugins | None = None
) -> list[dict[str, Any]]:
    """What runs or sweeps measured, as flat dicts that `pandas.DataFrame` takes. Nothing is trained or scored again.

    Each has one `metric` and its `value`; the `run`, `task`, `recipe`, `arm` and `seed`; whether a callback `stopped`
    the run; and the settings that differ. A record of the kind "scores" also has `split`, `family`, `length` and
    `count`, and one of the kind "training" has `step`.
    """
    if kind not in KINDS:
        raise RuleboundError(f"There are no records of the kind {quote(str(kind))}.{suggest(str(kind), KINDS)}")
    load_plugins(plugins)
    opened = open_all(runs, task, "records")
    return flat_records(opened.runs, kind, opened.grid)


def list_tasks() -> dict[str, dict[str, Any]]:
    """For each built-in task, its `description` and its `recipes` with theirs."""
    return {
        name: {"description": kind.__doc__, "recipes": {one.name: one.description for one in usable_recipes(name)}}
        for name, kind in TASKS.items()
    }


def data(
    task: str | type[Task],
    *,
    split: str = TRAINING_SPLIT,
    count: int = 10,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    recipe: str = DEFAULT,
    plugins: Plugins | None = None,
) -> Iterator[dict[str, Any]]:
    """Examples with their `input`, `output`, `tokens`, `segments` and `levels`, as `recipe` writes them."""
    load_plugins(plugins)
    name = listed_name(task) if isinstance(task, str) and not _names_object(task) else import_task(task)
    if task_type(name).from_file:
        raise RuleboundError("The examples of a file are in that file. Name a task; see `rulebound tasks`.")
    chosen = bundled_recipe(name, recipe).updated(settings or {}).completed()
    made = chosen.make_task()
    return list_examples(made, draw_split(find_split(made, split, chosen.evaluation.lengths), count, seed))


def reproduce(
    name: str,
    *,
    full: bool = False,
    seeds: Sequence[int] | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "cpu",
    jobs: int = 1,
    stack: int = 1,
    slurm: PathLike | None = None,
    data: PathLike | None = None,
    plugins: Plugins | None = None,
) -> dict[str, Any]:
    """Run a claim's arms over seeds, and write a report that compares them. Finished runs in `out` are kept.

    The result has `published`, `report`, `programs` with the `splits` of each compiled one, and `arms`: for each, its
    `runs`, the `median` of each split, and whether it `fitted` its training distribution. Other measurements are in
    `tables`, each with `title`, `columns` and `rows`. `slurm` is a TOML file with a sweep's table of that name.
    `data` is the folder that the reproduction `pronunciation` reads.
    """
    load_plugins(plugins)
    folder = _folder(out, f"reproduce-{name}-full" if full else f"reproduce-{name}")
    cluster = None if slurm is None else read_sweep(as_path(slurm, "slurm")).slurm
    source = None if data is None else as_path(data, "data")
    options = Options(full, seeds, folder, settings or {}, device, jobs, cluster, source, stack)
    return reproductions.reproduce(name, options)


def sweep(
    file: PathLike,
    *,
    out: PathLike | None = None,
    jobs: int = 1,
    slurm: bool = False,
    stack: int = 1,
    device: str = "cpu",
    task: str | type[Task] | None = None,
    plugins: Plugins | None = None,
) -> dict[str, Any]:
    """Train the grid of settings and seeds in a TOML file. Finished runs in `out` are kept, and others resumed.

    The result has `runs`, each with its `error` or `figures`; `arms`, with each figure's `median`, `min` and `max`; the
    number that `failed`; and the paths of the `table` and the `report`. `task` is a task of your own. Up to
    `stack` seeds of a recipe train in each step.
    """
    grid = as_path(file, "file")
    return sweeps.sweep(
        grid, _folder(out, f"sweep-{grid.stem}"), device, jobs, slurm, task, load_plugins(plugins), stack
    )


def compare(
    task: PathLike | type[Task],
    *,
    methods: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int = 1,
    slurm: PathLike | None = None,
    device: str = "cpu",
    plugins: Plugins | None = None,
    input_column: str | None = None,
    output_column: str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> dict[str, Any]:
    """Train each method alike on a task or a file of examples, and score it on longer inputs. Finished runs are kept.

    A method is a position scheme, an attention, both as `"ATTENTION+SCHEME"`, or `"cursors"`. The result has the paths
    of the `report` and the `figures`, and `methods`: for each, whether it `fitted`, the median of its `splits`, what it
    was `given`, the factor on its `rate`, and its `runs`. `slurm` is a TOML file with a sweep's table of that name.
    """
    modules, settings = load_plugins(plugins), settings or {}
    if isinstance(methods, str) or isinstance(seeds, int):
        raise RuleboundError('methods and seeds are lists, as in methods=["rope"], seeds=[0].')
    options, own = FileOptions(input_column, output_column, delimiter, header, sheet), None
    if not isinstance(task, type) and _is_examples(task):
        path = as_path(task, "task")
        name, stem = ROWS_TASK, path.stem
        settings = settings_of_file(path, options, flatten(settings).get("data.max_length")) | flatten(settings)
    elif options != FileOptions():
        raise RuleboundError(f"{FILE_FLAGS} are for a file of examples.")
    elif isinstance(task, type) or _names_object(str(task)):
        own = task if isinstance(task, type) else str(task)
        name = import_task(own)
        stem = name.rpartition(":")[2]
    elif (name := listed_name(str(task))) in TASKS:
        stem = name
    else:
        raise RuleboundError(f"{quote(str(task), 200)} is neither a task nor a file of examples.{suggest(name, TASKS)}")
    folder = _folder(out, f"compare-{stem}")
    cluster = None if slurm is None else Cluster(read_sweep(as_path(slurm, "slurm")).slurm, folder / sweeps.LOGS)
    where = comparison.Where(device, jobs, cluster, own, modules)
    chosen = USUAL_METHODS if methods is None else methods
    return comparison.compare(name, chosen, range(3) if seeds is None else seeds, settings, folder, where)


def export(
    run: Run | PathLike,
    *,
    to: str = "onnx",
    out: PathLike | None = None,
    overwrite: bool = False,
    task: str | type[Task] | None = None,
    plugins: Plugins | None = None,
) -> dict[str, Any]:
    """Write a run's model as ONNX, by default to `model.onnx` in its folder, and return how well onnxruntime agrees.

    With `to="python"`, write a run from a file as one module with `predict(text)`, and return what that `holds`.
    """
    if to not in ("onnx", "python"):
        raise RuleboundError(f"--to is onnx or python, not {quote(str(to))}.")
    load_plugins(plugins)
    opened = run if isinstance(run, Run) else Run(run, task)
    if to == "python":
        if out is None:
            raise RuleboundError("--to python needs the module's name, as in --out rule.py.")
        return export_module(opened, as_path(out, "out"), overwrite)
    if out is not None and as_path(out, "out").suffix == ".py":
        raise RuleboundError(f"{out}: this would be an ONNX file. For a Python module, pass --to python.")
    return export_run(opened, opened.path / files.EXPORT if out is None else as_path(out, "out"), overwrite)


def bench(name: str | None = None, *, data: PathLike | None = None, device: str = "cpu") -> dict[str, Any]:
    """Run one benchmark, or all, on one thread or on a CUDA `device`. Returns figures by benchmark and case.

    `data` is a file of one-shot templatic problems for the benchmark `psl`.
    """
    from rulebound.experiments.speed import registry as benchmarks  # no other command should pay for loading them

    if data is not None and name != "psl":
        raise RuleboundError("--data is for the benchmark psl.")
    if device != "cpu":
        return benchmarks.run_on_gpu(name, device)
    path = None if data is None else as_path(data, "data")
    return benchmarks.run_benchmarks() if name is None else {name: benchmarks.run_benchmark(name, path)}
