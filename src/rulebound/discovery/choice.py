"""Which rule a file gets. The cheapest search comes first, and the first rule that the rows settle is kept."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from rulebound.errors import NoRuleError, RuleboundError
from rulebound.memory import keep_freed_memory
from rulebound.rules.approximate.candidate import ApproximateCandidate
from rulebound.rules.approximate.task import APPROXIMATE
from rulebound.rules.cursors.candidate import TRY_CURSORS, FileCandidate
from rulebound.rules.cursors.task import CURSOR_TASK
from rulebound.rules.registry import KINDS
from rulebound.rules.shared.disputes import MAX_NOISE
from rulebound.rules.shared.forms import may_lack_letters
from rulebound.rules.shared.rows import MIN_ROWS
from rulebound.rules.shared.rule import TRY_APPROXIMATE, Candidate, Request, Rule
from rulebound.rules.template.task import TEMPLATE
from rulebound.rules.transducer.candidate import TransducerCandidate
from rulebound.rules.transducer.search.borders import with_borders
from rulebound.rules.transducer.search.bounds import within_bounds
from rulebound.rules.transducer.search.search import WORK
from rulebound.rules.transducer.search.selection import TransducerSearches
from rulebound.rules.transducer.search.support import MIN_SUPPORT
from rulebound.rules.window.candidate import FULL_COVER, WindowCandidate
from rulebound.rules.window.task import WINDOW_TASK
from rulebound.templates.template import MAX_CELL
from rulebound.training.recipe import Recipe, bundled_recipe

OWN_RECIPES = (CURSOR_TASK, TEMPLATE)
"""Each of these asks for one kind of rule, and is named like its task."""

_FEW_LABELS = 16  # so few different outputs are labels, and not texts
_SOME_COVER = 0.5  # with less, a window may be free of conflict only because its contexts stand once
_MOSTLY_MEMORISED = 0.5  # with this share of rows on weak edges, a transducer is a list of the rows and no rule
_BRIEF_WORK = WORK // 6  # where a forgotten or wrong label is the likely cause, an exact search seldom pays
_QUICK_WORK = WORK // 20  # for searches that run before a window is kept, and so must cost it little


def base_recipe(name: str, approximate: bool) -> Recipe:
    """The recipe that the search starts from."""
    if name in OWN_RECIPES:
        return bundled_recipe(name, name)
    return bundled_recipe(APPROXIMATE, name) if approximate else bundled_recipe(WINDOW_TASK)


def choose(request: Request, only_windows: bool = False) -> Candidate:
    """Raises `NoRuleError` if nothing explains the file.

    Windows and transducers come first, and further kinds after them, in the order of their registration. A kind that
    knows of several input columns comes before those that read them joined, and a user's own before ours.
    """
    keep_freed_memory()
    if request.recipe.task == APPROXIMATE:
        return ApproximateCandidate(request)
    if request.recipe.task == CURSOR_TASK:
        return FileCandidate(request, request.recipe)
    if request.recipe.task == TEMPLATE:
        if candidate := _found_by(KINDS[TEMPLATE], request):
            return candidate
        raise NoRuleError(
            f"No template fits all rows. It needs 2 different ones, with cells of up to {MAX_CELL} characters."
        )
    early = [kind for kind in reversed(KINDS.values()) if 1 < request.columns <= kind.max_columns]
    for kind in early:
        if candidate := _found_by(kind, request):
            return candidate
    template = cache(partial(_found_by, KINDS[TEMPLATE], request))
    try:
        return _window_or_transducer(request, only_windows, template)
    except NoRuleError as error:
        if request.layout:
            raise
        is_short = len(set(request.examples.values())) < MIN_ROWS
        reason = f"No template fits all rows. {error}" if is_short else f"{error} {TRY_CURSORS} {TRY_APPROXIMATE}"
    for kind in (kind for kind in KINDS.values() if kind not in early):
        if candidate := template() if kind is KINDS[TEMPLATE] else _found_by(kind, request):
            return candidate
    raise NoRuleError(reason)


def _found_by(kind: type[Rule], request: Request) -> Candidate | None:
    own = replace(request, min_rows=kind.min_rows)
    with suppress(NoRuleError):  # such as for too few rows
        return kind.find(own) if own.rows else None
    return None


def _window_or_transducer(request: Request, only_windows: bool, template: Callable[[], Candidate | None]) -> Candidate:
    """Unless the outputs are a few words, or pieces of natural text, the order is:

    1. a window that no row contradicts and most of whose contexts recur, if its twin model bears it out;
    2. passes or a transducer that the rows settle: a plain one, or else one that reaches further;
    3. a window that nearly all rows fit, and nearly all of whose contexts recur;
    4. passes or a transducer that nearly all rows settle;
    5. any other window that nearly all rows fit;
    6. a template;
    7. a transducer that the rows settle for inputs no longer than theirs, if the field looks bounded;
    8. a transducer that fits, though the rows do not settle it.

    A context that stands once cannot contradict a window, which is why step 5 comes after step 4.
    """
    if request.empty_lines and (request.layout or len(request.examples) - len(request.empty_lines) < MIN_ROWS):
        raise _missing_label(request)
    rows = request.rows
    if only_windows or request.layout:
        return WindowCandidate(request).trained()
    transducers = TransducerSearches(rows)
    if _has_word_labels(request) and transducers.settled(WORK) and (exact := transducers.simplest(WORK)):
        return TransducerCandidate(request, with_borders(exact, rows))
    quick_search = partial(transducers.settled, _QUICK_WORK)
    # A window refuses a letter that no row has, whereas passes that only pick take any.
    if may_lack_letters([row.input for row in rows]) and (found := quick_search()) and found.rule.only_picks:
        return TransducerCandidate(request, found)
    refusal: NoRuleError | None = None
    windows = None
    try:
        windows = WindowCandidate(request)
        if windows.fits_all and windows.score.cover >= _SOME_COVER and windows.trained().is_borne_out(quick_search):
            return windows
    except NoRuleError as error:
        windows, refusal = None, error
    forgotten = 0 < len(request.empty_lines) < MIN_SUPPORT
    exact = transducers.simplest(_BRIEF_WORK if forgotten or (windows and request.allow_noise) else WORK)
    if exact and exact.settled:
        return TransducerCandidate(request, with_borders(exact, rows))
    if forgotten:
        raise _missing_label(request)
    if windows and (windows.fits_all or windows.score.cover >= FULL_COVER or not transducers.nearly_settled(exact)):
        try:
            return windows.trained()
        except NoRuleError as error:
            refusal = error
    if noisy := transducers.nearly_settled(exact):
        unexplained = sum(request.examples[line] in noisy.unexplained for line in request.empty_lines)
        if 2 * unexplained > len(request.empty_lines):
            raise _missing_label(request)
        return TransducerCandidate(request, noisy)
    if 0 < len(request.empty_lines) < max(MIN_ROWS, MAX_NOISE * len(request.examples)):  # too few to be answers
        raise _missing_label(request)
    if candidate := template():
        return candidate
    if exact and (bounded := within_bounds(exact, rows)).settled:
        return TransducerCandidate(request, bounded)
    if exact and exact.support.weak_row_share < _MOSTLY_MEMORISED:
        return TransducerCandidate(request, exact)
    raise NoRuleError(
        f"{refusal} No machine was found either, with or without a counter, a stack or parts. The search is "
        f"bounded, and short rows help it most."
    )


def _has_word_labels(request: Request) -> bool:
    """Whether the outputs are a few words. There are many ways to line those up, so a window is the dearer search."""
    outputs = {row.output for row in request.rows}
    return len(outputs) <= _FEW_LABELS and min(map(len, outputs)) > 1


def _missing_label(request: Request) -> RuleboundError:
    return RuleboundError(
        f"{request.path}, line {request.empty_lines[0]}: the output is empty, and no rule was found that explains "
        f"that. Fill it in, or remove the row."
    )
