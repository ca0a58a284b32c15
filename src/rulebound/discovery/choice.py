"""Which hypothesis a file gets. The cheapest search comes first, and the first rule that the rows settle is kept."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Protocol

from rulebound.discovery.disputes import MAX_NOISE
from rulebound.discovery.hypothesis import Hypothesis, Request
from rulebound.discovery.machines.borders import with_borders
from rulebound.discovery.machines.bounds import within_bounds
from rulebound.discovery.machines.finding import Finding
from rulebound.discovery.machines.search import WORK, find_machine
from rulebound.discovery.machines.traces import Traces
from rulebound.discovery.machines.weighing import FIRM
from rulebound.discovery.rows import MIN_ROWS
from rulebound.discovery.windows import FULL_COVER, Windows
from rulebound.errors import NoRuleError, RuleboundError
from rulebound.structure.example import Example
from rulebound.structure.transducer import END, Edge

_NOISY_SEARCHES = ((0.05, WORK // 3, False), (0.15, WORK // 6, False), (0.05, WORK // 2, True))
_CROWDING = 20
_FEW_LABELS = 16
_SOME_COVER = 0.5
_MOSTLY_MEMORISED = 0.5
_EDGES_PER_MISTAKE = 2
_BYWAYS = 0.05


class Search(Protocol):
    def __call__(self, tolerance: float, work: int, further: bool = False, /) -> Finding | None: ...


def choose(request: Request, only_windows: bool = False) -> Hypothesis:
    """Raises `NoRuleError` if nothing explains the file. Unless the outputs are a few words, the order is:

    1. a window that no row contradicts and most of whose contexts recur, if its twin model bears it out;
    2. passes or a machine that the rows settle: a plain one, or else one that reaches further;
    3. a window that nearly all rows fit, and nearly all of whose contexts recur;
    4. passes or a machine that nearly all rows settle;
    5. any other window that nearly all rows fit;
    6. a machine that the rows settle for inputs no longer than theirs, if the field looks bounded;
    7. a machine that fits, though the rows do not settle it.
    """
    if request.empty_lines and (request.layout or len(request.examples) - len(request.empty_lines) < MIN_ROWS):
        raise _missing_label(request)
    rows = request.rows
    if only_windows or request.layout:
        return Windows(request).trained()
    machine = cache(partial(find_machine, rows))
    if _has_word_labels(rows) and (found := _settled(machine, WORK)):
        return Traces(request, with_borders(_simplest(machine, found, WORK) or found, rows))
    refusal: NoRuleError | None = None
    windows = None
    try:
        windows = Windows(request)
        if (
            windows.fits_all
            and windows.score.cover >= _SOME_COVER
            and windows.trained().is_borne_out(partial(_settled, machine, WORK // 20))
        ):
            return windows
    except NoRuleError as error:
        windows, refusal = None, error
    # Where a forgotten or wrong label is the likely cause, a long search for an exact machine is seldom worth it.
    forgotten = 0 < len(request.empty_lines) < FIRM
    work = WORK // 6 if forgotten or (windows and request.allow_noise) else WORK
    exact = _simplest(machine, machine(0.0, work), work)
    if exact and exact.settled:
        return Traces(request, with_borders(exact, rows))
    if forgotten:
        raise _missing_label(request)
    nearly = cache(partial(_nearly_settled, request, machine, exact))
    if windows and (windows.fits_all or windows.score.cover >= FULL_COVER or not nearly()):
        try:
            return windows.trained()
        except NoRuleError as error:
            refusal = error
    if noisy := nearly():
        return Traces(request, noisy)
    if request.empty_lines and not _usual(request):
        raise _missing_label(request)
    if exact and (bounded := within_bounds(exact, rows)).settled:
        return Traces(request, bounded)
    if exact and exact.weight.thin < _MOSTLY_MEMORISED:
        return Traces(request, exact)
    raise NoRuleError(
        f"{refusal} No machine was found either, with or without a counter, a stack or parts. The search is "
        f"bounded, and short rows help it most."
    )


def _simplest(machine: Search, plain: Finding | None, work: int) -> Finding | None:
    """The `plain` machine, unless a rule that reaches further is settled where it is not, or is smaller.

    A finite machine can stand in for a counter as far as the rows go, and then thins out. So a smaller counter wins
    even if the rows are too shallow to settle it. And a count modulo some number can stand in for a stack, so a machine
    that only the learners for long rows found gives way to any further rule that is settled.
    """
    if plain and plain.settled and not plain.thins_out and not plain.from_long_rows:
        return plain
    further = machine(0.0, work, True)
    if further is None or not (further.settled or further.shallow):
        return plain
    if plain is None or further.size < plain.size or (plain.from_long_rows and further.settled):
        return further
    return min(plain, further, key=lambda finding: finding.rank)


def _nearly_settled(request: Request, machine: Search, exact: Finding | None) -> Finding | None:
    for search in _NOISY_SEARCHES:
        if (noisy := machine(*search)) and noisy.settled and not _has_pattern(noisy, exact):
            unexplained = [line for line in request.empty_lines if request.examples[line] in noisy.unexplained]
            if 2 * len(unexplained) > len(request.empty_lines):
                raise _missing_label(request)
            return noisy
    return None


def _has_word_labels(rows: Sequence[Example]) -> bool:
    """Whether the outputs are a few words. There are many ways to line those up, so a window is the dearer search."""
    outputs = {row.output for row in rows}
    return len(outputs) <= _FEW_LABELS and min(map(len, outputs)) > 1


def _has_pattern(noisy: Finding, exact: Finding | None) -> bool:
    """Whether the rows that a machine takes for mistakes must follow a rule of their own.

    They do if they cost another machine only a few edges, if most take the edges that fewest rows do, as the rows
    beyond a counter's last state would, or if most take edges where mistakes crowd together.
    """
    if exact is not None and exact.size - noisy.size < _EDGES_PER_MISTAKE * len(noisy.unexplained):
        return True
    paths = noisy.unexplained_paths()
    byways = _byways(noisy)
    if exact is not None and 2 * sum(path is None or not byways.isdisjoint(path) for path in paths) > len(paths):
        return True
    through = Counter(step for path in paths for step in path or ())
    crowded = {
        step
        for step, count in through.items()
        if count >= step[1].rows or (count >= 2 and count >= _CROWDING * noisy.wrong * (count + step[1].rows))
    }
    apart = sum(path is None or not crowded.isdisjoint(path) for path in paths)
    return apart >= FIRM and 2 * apart > len(paths)


def _byways(found: Finding) -> set[tuple[int, Edge]]:
    """The least trodden edges, by pass: so few that a row which was picked by chance hardly ever takes one."""
    passes = found.rule.passes
    steps = sorted(((at, edge) for at, one in enumerate(passes) for edge in one.edges), key=lambda step: step[1].rows)
    rows = sum(edge.rows for edge in passes[0].edges if edge.reads == END)
    trodden = accumulate(edge.rows for _, edge in steps)
    return {step for step, count in zip(steps, trodden, strict=True) if count <= _BYWAYS * rows}


def _usual(request: Request) -> bool:
    """Whether empty outputs are too many to be labels that were forgotten."""
    return len(request.empty_lines) >= max(MIN_ROWS, MAX_NOISE * len(request.examples))


def _missing_label(request: Request) -> RuleboundError:
    return RuleboundError(
        f"{request.path}, line {request.empty_lines[0]}: the output is empty, and no rule was found that explains "
        f"that. Fill it in, or remove the row."
    )


def _settled(machine: Search, work: int) -> Finding | None:
    found = machine(0.0, work)
    return found if found and found.settled else None
