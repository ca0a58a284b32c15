"""Cursors as they are registered: their rule, and the ways to learn one."""

from rulebound.rules.cursors.candidate import CodedCandidate, brief_candidate
from rulebound.rules.cursors.rule import CursorRule
from rulebound.rules.cursors.task import CodedCursorTask
from rulebound.rules.shared.rule import Candidate, Request
from rulebound.tasks.task import Task


class CursorKind(CursorRule):
    @classmethod
    def find(cls, request: Request) -> Candidate | None:
        return brief_candidate(request)

    @classmethod
    def for_task(cls, task: Task) -> Candidate:
        return CodedCandidate(CodedCursorTask(task))
