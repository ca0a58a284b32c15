"""Random PSL programs and prompts, and a comparison of every back end with the naive interpreter.

Run this file to compare many more pairs than the tests do: `python tests/psl_helpers.py 10000`.
"""

import sys
from collections import Counter
from random import Random

from rulebound import RuleboundError, psl
from rulebound.psl.backends.reference import interpret
from rulebound.psl.ir import Ref

CONSTANTS = {"A": "a", "B": "b", "C": "C", "0": "0", "1": "1", "2": "2", "FAR": "40", "STOP": ".", "EOP": "EOP"}
WORDS = ["a", "a", "b", "b", "C", "new", "0", "1", "2", "3", "7", "007", "40", "99999", "EOP"]
MAX_ROUNDS = 12


def random_prompt(random):
    return " ".join(random.choices(WORDS[: random.choice([4, 10, 15])], k=random.randint(1, 7)))


def random_source(random):
    registers = ["s", "p", "x", "y", "z"]
    roles = {"symbol": "s", "output": random.choice("ssssxp")}
    for role, register, chance in (("position", "p", 0.9), ("parse", "y", 0.5), ("eop", "z", 0.5)):
        if random.random() < chance:
            roles[role] = register

    def ref(cell, shifted=0.15):
        shift = random.choice(["@pos_increment", "@pos_decrement"]) if random.random() < shifted else ""
        return f"{random.choice('ssppxyz' if not shift else 'sppppx')}[{cell}]{shift}"

    def constant():
        return random.choice(["A", "A", "B", "1", "2", *CONSTANTS])

    def term(cells):
        operator = random.choice(["==", "==", "==", "==", "!=", "!=", "not ==", "not !="])
        left, right = random.choice(cells), random.choice(cells)
        kind = random.random()
        if kind < 0.2:
            listed = ", ".join(constant() for _ in range(random.randint(0, 4)))
            return f"{ref(left, 0.05)} {random.choice(['in', 'not in'])} [{listed}]"
        if kind < 0.45:
            return f"{ref(left, 0.05)} {operator} {constant()}"
        if kind < 0.7 and "n" in cells:
            register = random.choice("sspx")
            shift = random.choice(["", "@pos_increment", "@pos_decrement"]) * (register == "p")
            return f"{register}[n] {operator} {register}[N]{shift}"
        return f"{ref(left, 0.05)} {operator} {ref(right)}"

    def production():
        terms = [term("Nn" if random.random() < 0.7 else "N") for _ in range(random.choice([1, 1, 1, 2, 2, 3]))]
        condition = " and ".join(terms) if random.random() < 0.9 else "p[N] == p[N]"
        cell = "n" if "[n]" in condition else "N"
        writes = [
            f"    {random.choice('sxxxyyzzp')}[N] = {ref(cell, 0.25) if random.random() < 0.7 else constant()}"
            for _ in range(random.choice([0, 1, 1, 1, 2, 2, 3]))
        ]
        return [f"{random.choice(['where', 'where_lm', 'where_rm', 'where_rm'])} {condition}:", *writes]

    lines = [
        f"registers: {{{', '.join(f'{name}: {name}' for name in registers)}}}",
        f"constants: {{{', '.join(f'{name}: {value!r}' for name, value in CONSTANTS.items())}}}",
        f"system: {{{', '.join(f'{role}: {register}' for role, register in roles.items())}}}",
    ]
    for number in range(random.randint(1, 6)):
        if random.random() < 0.5:
            lines.append(f"causal_attn: {random.choice(['true', 'false', 'reverse'])}")
        if number and random.random() < 0.25:
            body = [line for _ in range(random.choice([0, 1, 1, 2, 2, 3])) for line in production()]
            until = " and ".join(term("N") for _ in range(random.randint(1, 2)))
            lines += ["repeat:", *body, f"until {random.choice(['NO_CHANGE', until])}"]
        else:
            lines += production()
    return "\n".join(lines) + "\n"


def constructs(program):
    """The kinds of thing that a program uses."""
    found = {f"loop {'until' if loop.until else 'to no change'}" for loop in program.loops}
    for production in program.productions:
        side = "rightmost" if production.rightmost else "leftmost"
        found.add("local" if production.is_local else f"binding, {side}, mask {production.mask}")
        found.add(f"{min(len(production.comparisons(True)), 2)} inequalities between cells")
        for value in (assignment.value for assignment in production.assignments):
            found.add(f"copy from {value.cell} shifted {value.shift}" if isinstance(value, Ref) else "write a constant")
    for term in program.terms():
        right = term.right.cell if isinstance(term.right, Ref) else "list" if term.listed else "constant"
        found.add(f"{term.left.cell} {'!=' if term.negated else '=='} {right}")
        found.update(f"test side {side} shifted {ref.shift}" for side, ref in enumerate(term.refs) if ref.shift)
    return found


def outcome(work):
    try:
        return work()
    except RuleboundError as error:
        for cause in ("has not settled", "is unset"):
            if cause in str(error):
                return cause
        raise


def naive_trace(program, prompt, limit):
    return [
        ([{name: [cell[name] for cell in cells] for name in program.registers} for cells in states], token)
        for states, token in interpret(program, prompt, limit, MAX_ROUNDS)
    ]


def compare(program, prompts, limit):
    """Hold all back ends against the naive interpreter, layer by layer. Returns whether softmax took the program."""
    backends = [psl.compile(program), psl.compile(program, "dat")]
    try:
        backends.append(psl.compile(program, "softmax", max_length=12))
    except RuleboundError as error:
        if "cannot express" not in str(error):
            raise
    options = {"max_new_tokens": limit, "max_rounds": MAX_ROUNDS}
    answers = {}
    for prompt in prompts:
        expected = answer = outcome(lambda prompt=prompt: naive_trace(program, prompt, limit))
        if isinstance(expected, list):
            tokens = [token for _, token in expected]
            answer = "is unset" if None in tokens else answers.setdefault(prompt, " ".join(tokens))
        for backend in backends:
            traced = outcome(lambda backend=backend, prompt=prompt: backend.trace(prompt, **options))
            if isinstance(traced, list):
                traced = [([snapshot.table for snapshot in snapshots], token) for snapshots, token in traced]
            assert traced == expected, (type(backend).__name__, prompt, program.source)
        # A trace never uses the cache, and a run does.
        for backend in backends[:2]:
            cached = outcome(lambda backend=backend, prompt=prompt: backend.run(prompt, **options))
            assert cached == answer, (type(backend).__name__, prompt, program.source)
    assert backends[1].run(list(answers), **options) == list(answers.values()), (answers, program.source)
    return len(backends) == 3


if __name__ == "__main__":
    import torch

    torch.set_num_threads(1)
    counts = Counter()
    for seed in range(int(sys.argv[1]) // 4):
        random = Random(f"long/{seed}")
        program = psl.parse(random_source(random))
        accepted = compare(program, [random_prompt(random) for _ in range(4)], random.randint(1, 4))
        counts.update({"pairs": 4, "programs": 1, "programs that softmax accepts": accepted})
        counts.update(constructs(program) if accepted else ())
    for name, count in sorted(counts.items()):
        print(f"{count:6} {name}")
