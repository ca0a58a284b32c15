"""Check a sample of the calls against their annotated shapes. Checking all of them doubles the time of decoding.

In each test, a function's first calls are all checked, and after that one in every few. Import this before rulebound.
"""

import functools
import inspect
from collections import Counter

import jaxtyping

FIRST = 4
EVERY = 101  # a prime, so that it does not keep meeting the same layer
calls = Counter()
_check_every_call = jaxtyping.jaxtyped


def _sampling(*, typechecker):
    check = _check_every_call(typechecker=typechecker)

    def decorate(function):
        if not inspect.isfunction(function):
            return check(function)
        checked = functools.cache(lambda: check(function))

        @functools.wraps(function)
        def call(*arguments, **options):
            if not jaxtyping.config.jaxtyping_disable:
                count = calls[function.__code__] = calls[function.__code__] + 1
                if count <= FIRST or count % EVERY == 0:
                    return checked()(*arguments, **options)
            return function(*arguments, **options)

        return call

    return decorate


jaxtyping.jaxtyped = _sampling
