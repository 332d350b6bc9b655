"""Ensembles of decision trees."""

import numpy as np

from ferrule.graph import Array, Value
from ferrule.ops.trees import Trees, Votes, forest
from ferrule.testing.runner import case
from ferrule.testing.trial import Trial
from ferrule.testing.values import extreme, small, whole


@case(20)
def trees(t: Trial) -> list[Value]:
    dtype, features = t.pick(["f4", "f4", "f8"]), t.pick([1, 3, 20])
    x = t.tensor(dtype, [t.size([1, 1, 7, 8, 29, 128, 300]), features], t.pick([small, extreme]))
    branches, leaves, targets = t.pick([0, 1, 40]), t.pick([1, 30]), t.pick([1, 1, 2, 7, 19])

    def numbers(low: int, high: int, *shape: int) -> Array:
        return t.array("i8", shape, whole(low, high))

    def nodes(places: Array) -> Array:
        return np.where(places < branches, places, ~(places % leaves))

    highs = t.array(dtype, [branches])
    lows = highs - (numbers(0, 3, branches) if t.chance(0.5) else np.inf)
    children = nodes(np.arange(branches)[:, None] + numbers(1, 15, branches, 2))
    roots = nodes(numbers(0, branches, t.pick([1, 3, 8, 21])))
    voters = numbers(0, leaves - 1, t.pick([0, leaves // 4, 5 * leaves]))
    votes = Votes(voters, numbers(0, targets - 1, len(voters)), t.array(dtype, [len(voters)]))
    ensemble = Trees(roots, numbers(0, features - 1, branches), lows, highs, children)
    return t.finish(forest(x, ensemble, votes, targets, t.pick(["add", "add", "min", "max"])))
