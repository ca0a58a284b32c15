"""Probes that papers on length generalisation use beside the Chomsky-hierarchy tasks."""

from rulebound.tasks.bases.defined import DefinedTask
from rulebound.tasks.probes.associative_recall import AssociativeRecall
from rulebound.tasks.probes.dyck import Dyck
from rulebound.tasks.probes.s5_words import S5Words
from rulebound.tasks.probes.sorting import Sorting

PROBE_TASKS: dict[str, type[DefinedTask]] = {
    "associative-recall": AssociativeRecall,
    "sorting": Sorting,
    "dyck": Dyck,
    "s5-words": S5Words,
}
