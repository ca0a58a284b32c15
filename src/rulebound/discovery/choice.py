"""Which rule a file gets. The cheapest search comes first, and the first rule that the rows settle is kept."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Protocol

from rulebound.errors import NoRuleError, RuleboundError
from rulebound.rules.approximate.candidate import ApproximateCandidate
from rulebound.rules.approximate.task import APPROXIMATE
from rulebound.rules.registry import KINDS
from rulebound.rules.shared.disputes import MAX_NOISE
from rulebound.rules.shared.forms import may_lack_letters
from rulebound.rules.shared.rows import MIN_ROWS
from rulebound.rules.shared.rule import TRY_APPROXIMATE, Candidate, Request
from rulebound.rules.transducer.candidate import TransducerCandidate
from rulebound.rules.transducer.search.borders import with_borders
from rulebound.rules.transducer.search.bounds import within_bounds
from rulebound.rules.transducer.search.inferred import InferredTransducer
from rulebound.rules.transducer.search.search import WORK, find_transducer
from rulebound.rules.transducer.search.support import MIN_SUPPORT
from rulebound.rules.transducer.transducer import END, Edge
from rulebound.rules.window.candidate import FULL_COVER, WindowCandidate
from rulebound.rules.window.task import WINDOW_TASK
from rulebound.structure.example import Example
from rulebound.training.recipe import Recipe, bundled_recipe

_NOISY_SEARCHES = ((0.05, WORK // 3, False), (0.15, WORK // 6, False), (0.05, WORK // 2, True))
_CROWDING = 20
_FEW_LABELS = 16
_SOME_COVER = 0.5
_MOSTLY_MEMORISED = 0.5
_EDGES_PER_MISTAKE = 2
_RARE_ROW_SHARE = 0.05


class Search(Protocol):
    def __call__(self, tolerance: float, work: int, further: bool = False, /) -> InferredTransducer | None: ...


def base_recipe(name: str, approximate: bool) -> Recipe:
    """The recipe that the search starts from."""
    return bundled_recipe(APPROXIMATE, name) if approximate else bundled_recipe(WINDOW_TASK)


def choose(request: Request, only_windows: bool = False) -> Candidate:
    """Raises `NoRuleError` if nothing explains the file.

    Windows and transducers come first. Further kinds are tried after them, in the order of their registration.
    """
    if request.recipe.task == APPROXIMATE:
        return ApproximateCandidate(request)
    try:
        return _window_or_transducer(request, only_windows)
    except NoRuleError as error:
        if request.layout:
            raise
        rows = len(set(request.examples.values()))
        for kind in KINDS.values():
            if rows >= kind.min_rows and (candidate := kind.find(request)):
                return candidate
        if rows < MIN_ROWS:
            raise
        raise NoRuleError(f"{error} {TRY_APPROXIMATE}") from None


def _window_or_transducer(request: Request, only_windows: bool) -> Candidate:
    """Unless the outputs are a few words, or pieces of natural text, the order is:

    1. a window that no row contradicts and most of whose contexts recur, if its twin model bears it out;
    2. passes or a transducer that the rows settle: a plain one, or else one that reaches further;
    3. a window that nearly all rows fit, and nearly all of whose contexts recur;
    4. passes or a transducer that nearly all rows settle;
    5. any other window that nearly all rows fit;
    6. a transducer that the rows settle for inputs no longer than theirs, if the field looks bounded;
    7. a transducer that fits, though the rows do not settle it.
    """
    if request.empty_lines and (request.layout or len(request.examples) - len(request.empty_lines) < MIN_ROWS):
        raise _missing_label(request)
    rows = request.rows
    if only_windows or request.layout:
        return WindowCandidate(request).trained()
    transducer = cache(partial(find_transducer, rows))
    if _has_word_labels(rows) and (found := _settled(transducer, WORK)):
        return TransducerCandidate(request, with_borders(_simplest(transducer, found, WORK) or found, rows))
    # A window refuses a letter that no row has, whereas passes that only pick take any.
    is_text = may_lack_letters([row.input for row in rows])
    if is_text and (found := _settled(transducer, WORK // 20)) and found.rule.only_picks:
        return TransducerCandidate(request, found)
    refusal: NoRuleError | None = None
    windows = None
    try:
        windows = WindowCandidate(request)
        if (
            windows.fits_all
            and windows.score.cover >= _SOME_COVER
            and windows.trained().is_borne_out(partial(_settled, transducer, WORK // 20))
        ):
            return windows
    except NoRuleError as error:
        windows, refusal = None, error
    # Where a forgotten or wrong label is the likely cause, a long search for an exact transducer is seldom worth it.
    forgotten = 0 < len(request.empty_lines) < MIN_SUPPORT
    work = WORK // 6 if forgotten or (windows and request.allow_noise) else WORK
    exact = _simplest(transducer, transducer(0.0, work), work)
    if exact and exact.settled:
        return TransducerCandidate(request, with_borders(exact, rows))
    if forgotten:
        raise _missing_label(request)
    nearly = cache(partial(_nearly_settled, request, transducer, exact))
    if windows and (windows.fits_all or windows.score.cover >= FULL_COVER or not nearly()):
        try:
            return windows.trained()
        except NoRuleError as error:
            refusal = error
    if noisy := nearly():
        return TransducerCandidate(request, noisy)
    if request.empty_lines and not _usual(request):
        raise _missing_label(request)
    if exact and (bounded := within_bounds(exact, rows)).settled:
        return TransducerCandidate(request, bounded)
    if exact and exact.support.weak_row_share < _MOSTLY_MEMORISED:
        return TransducerCandidate(request, exact)
    raise NoRuleError(
        f"{refusal} No machine was found either, with or without a counter, a stack or parts. The search is "
        f"bounded, and short rows help it most."
    )


def _simplest(transducer: Search, plain: InferredTransducer | None, work: int) -> InferredTransducer | None:
    """The `plain` transducer, unless a rule that reaches further is settled where it is not, or is smaller.

    A finite transducer can stand in for a counter as far as the rows go, and then thins out. So a smaller counter wins
    even if the rows are too shallow to settle it. And a count modulo some number can stand in for a stack, so what
    only the learners for long rows found gives way to any further rule that is settled.
    """
    if plain and plain.settled and not plain.thins_out and not plain.from_long_rows:
        return plain
    further = transducer(0.0, work, True)
    if further is None or not (further.settled or further.shallow):
        return plain
    if plain is None or further.size < plain.size or (plain.from_long_rows and further.settled):
        return further
    return min(plain, further, key=lambda inferred: inferred.rank)


def _nearly_settled(
    request: Request, transducer: Search, exact: InferredTransducer | None
) -> InferredTransducer | None:
    for search in _NOISY_SEARCHES:
        if (noisy := transducer(*search)) and noisy.settled and not _has_pattern(noisy, exact):
            unexplained = [line for line in request.empty_lines if request.examples[line] in noisy.unexplained]
            if 2 * len(unexplained) > len(request.empty_lines):
                raise _missing_label(request)
            return noisy
    return None


def _has_word_labels(rows: Sequence[Example]) -> bool:
    """Whether the outputs are a few words. There are many ways to line those up, so a window is the dearer search."""
    outputs = {row.output for row in rows}
    return len(outputs) <= _FEW_LABELS and min(map(len, outputs)) > 1


def _has_pattern(noisy: InferredTransducer, exact: InferredTransducer | None) -> bool:
    """Whether the rows that a transducer takes for mistakes must follow a rule of their own.

    They do if they cost another transducer only a few edges, if most take the edges that fewest rows do, as the rows
    beyond a counter's last state would, or if most take edges where mistakes crowd together.
    """
    if exact is not None and exact.size - noisy.size < _EDGES_PER_MISTAKE * len(noisy.unexplained):
        return True
    paths = noisy.unexplained_paths()
    rare_transitions = _rare_transitions(noisy)
    if exact is not None and 2 * sum(path is None or not rare_transitions.isdisjoint(path) for path in paths) > len(
        paths
    ):
        return True
    through = Counter(step for path in paths for step in path or ())
    crowded = {
        step
        for step, count in through.items()
        if count >= step[1].rows or (count >= 2 and count >= _CROWDING * noisy.wrong * (count + step[1].rows))
    }
    apart = sum(path is None or not crowded.isdisjoint(path) for path in paths)
    return apart >= MIN_SUPPORT and 2 * apart > len(paths)


def _rare_transitions(found: InferredTransducer) -> set[tuple[int, Edge]]:
    """The least trodden edges, by pass: so few that a row which was picked by chance hardly ever takes one."""
    passes = found.rule.passes
    steps = sorted(((at, edge) for at, one in enumerate(passes) for edge in one.edges), key=lambda step: step[1].rows)
    rows = sum(edge.rows for edge in passes[0].edges if edge.reads == END)
    trodden = accumulate(edge.rows for _, edge in steps)
    return {step for step, count in zip(steps, trodden, strict=True) if count <= _RARE_ROW_SHARE * rows}


def _usual(request: Request) -> bool:
    """Whether empty outputs are too many to be labels that were forgotten."""
    return len(request.empty_lines) >= max(MIN_ROWS, MAX_NOISE * len(request.examples))


def _missing_label(request: Request) -> RuleboundError:
    return RuleboundError(
        f"{request.path}, line {request.empty_lines[0]}: the output is empty, and no rule was found that explains "
        f"that. Fill it in, or remove the row."
    )


def _settled(transducer: Search, work: int) -> InferredTransducer | None:
    found = transducer(0.0, work)
    return found if found and found.settled else None
