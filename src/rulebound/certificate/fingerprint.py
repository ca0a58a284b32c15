"""A hash of what a machine does, so that a certificate can name the rule it was checked against."""

import hashlib
import json
from collections.abc import Hashable

from rulebound.certificate.problem_graph import ProblemGraph
from rulebound.certificate.proof import TooManyError
from rulebound.structure.format import Format
from rulebound.tasks.machine import Machine


def machine_fingerprint(format: Format, machine: Machine, limit: int) -> str | None:
    """Equal for two machines exactly if they accept the same inputs and write the same symbols for them.

    It hashes the smallest graph of all problems, so the machine's code and the names of its states play no part, and
    a change in one rare step does. It is None if exploring the problems passes `limit`.
    """
    try:
        graph = ProblemGraph(format, machine, (), limit)
    except TooManyError:
        return None
    classes = _merge_equal_states(graph)
    order = [0] if graph.edges else []
    numbers = {classes[start]: 0 for start in order}
    digest = hashlib.sha256()
    for state in order:  # the list grows while it is read, which numbers the classes in a canonical order
        moves = []
        for tile, following in graph.edges[state]:
            if classes[following] not in numbers:
                numbers[classes[following]] = len(order)
                order.append(following)
            moves.append((int(tile.zone), tile.cells, tile.answer, numbers[classes[following]]))
        digest.update(json.dumps([not graph.suffix[state], moves]).encode())
    return digest.hexdigest()


def _merge_equal_states(graph: ProblemGraph) -> dict[int, int]:
    """A number for each state, shared by those from which the same problems can be completed."""
    classes = {state: int(not graph.suffix[state]) for state in graph.edges}
    while True:
        numbers: dict[Hashable, int] = {}
        finer = {}
        for state, edges in graph.edges.items():
            behaviour = (classes[state], *((tile, classes[following]) for tile, following in edges))
            finer[state] = numbers.setdefault(behaviour, len(numbers))
        if len(numbers) == len(set(classes.values())):
            return finer
        classes = finer
