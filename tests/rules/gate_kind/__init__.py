"""A toy kind that is hardened on a coded task: the rule is which gates of the prior stay open."""

from dataclasses import dataclass

from rulebound.certificate.columns import ColumnProof
from rulebound.rules.registry import register_kind
from rulebound.rules.shared.rule import Finished, Rule, Stored
from rulebound.tasks.task import Task


@register_kind
@dataclass(frozen=True)
class GateRule(Rule):
    kind = "gates"

    coded: Task
    open: tuple[str, ...] = ()

    @classmethod
    def for_task(cls, task):
        return cls(task)

    def task(self):
        return self.coded

    def finish(self, model):
        prior = model.prior
        prior.harden_()
        gates = zip(prior.relations, prior.open_relations(0), strict=True)
        return Finished(GateRule(self.coded, tuple(relation.label for relation, is_open in gates if is_open)))

    def proofs(self, model, reference):
        yield ColumnProof(self.task(), reference)

    def words(self, verdict):
        return [f"The model reads {' and '.join(self.open)}."]

    def save(self):
        return Stored(self.open)

    @classmethod
    def load(cls, stored, task, model):
        return cls(task, tuple(stored.content))
