"""ONNX's seven kinds of branch, as tests of whether a feature lies in an interval."""

from dataclasses import dataclass, replace

import numpy as np

from ferrule.graph import Array, DType
from ferrule.ops import expect
from ferrule.ops.trees import Trees

LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@dataclass(frozen=True)
class Branches:
    """Roots and children are numbered as in `Trees`."""

    roots: Array
    features: Array
    modes: Array
    splits: Array
    children: Array  # [branches, 2]: if true, and if false
    missing_is_true: Array

    def with_members(self, members: Array) -> "Branches":
        """Each test of a set becomes a chain of equalities. NaN ends each set in `members`."""
        owners, is_end = np.flatnonzero(self.modes == MEMBER), np.isnan(members)
        sets = np.cumsum(is_end) - is_end
        count = int(sets[-1]) + 1 if len(sets) else 0
        expect(count == len(owners), f"it has {count} sets for {len(owners)} tests of membership")
        sets, members = sets[~is_end], members[~is_end]
        links, parents = len(self.modes) + np.arange(len(sets)), owners[sets]
        is_last = np.diff(sets, append=count) > 0
        tails = self.children[parents]
        tails[~is_last, 1] = links[~is_last] + 1
        # The test itself remains as the chain's head. It equals nothing, but places a NaN.
        splits, children = self.splits.copy(), self.children.copy()
        is_first = np.diff(sets, prepend=-1) > 0
        splits[owners], children[parents[is_first], 1] = np.nan, links[is_first]
        modes = np.where(self.modes == MEMBER, EQ, self.modes)
        heads = replace(self, modes=modes, splits=splits, children=children)
        return heads._extended(parents, EQ, members, tails)

    def trees(self, dtype: DType) -> Trees:
        """With bounds of this type. Whichever side a NaN takes must be the outside."""
        b = self._without_missing_equals()
        is_flipped = b.missing_is_true | (b.modes == NEQ)
        opposite = np.array([GT, GTE, LT, LEQ, EQ, EQ])
        modes = np.where(is_flipped, opposite[b.modes], b.modes)
        with np.errstate(over="ignore"):
            near = b.splits.astype(dtype)
            under, over = np.nextafter(near, -np.inf), np.nextafter(near, np.inf)
        # Where the split has no such number, or is itself left out, the bound moves inwards.
        highs = np.where(np.where(modes == LT, near >= b.splits, near > b.splits), under, near)
        lows = np.where(np.where(modes == GT, near <= b.splits, near < b.splits), over, near)
        is_empty = ((modes == LT) & (b.splits == -np.inf)) | ((modes == GT) & (b.splits == np.inf))
        lows[modes <= LT], highs[(modes == GTE) | (modes == GT)] = -np.inf, np.inf
        highs[is_empty] = np.nan
        is_all = np.isnan(b.splits) & is_flipped & (b.modes != NEQ)  # every number fails the test
        lows[is_all], highs[is_all] = -np.inf, np.inf
        children = np.where(is_flipped[:, None], b.children[:, ::-1], b.children)
        return Trees(b.roots, b.features, lows, highs, children)

    def _without_missing_equals(self) -> "Branches":
        """One number and NaN are not the outside of any interval, so they take two tests."""
        parents = np.flatnonzero((self.modes == EQ) & self.missing_is_true)
        children = self.children.copy()
        children[parents, 1] = len(children) + np.arange(len(parents))
        first = replace(self, children=children, missing_is_true=self.missing_is_true.copy())
        first.missing_is_true[parents] = False
        return first._extended(
            parents, LEQ, np.full(len(parents), np.inf), self.children[parents, ::-1]
        )

    def _extended(self, parents: Array, mode: int, splits: Array, children: Array) -> "Branches":
        """With one more test of each parent's feature."""
        return Branches(
            self.roots,
            np.append(self.features, self.features[parents]),
            np.append(self.modes, np.full(len(parents), mode)),
            np.append(self.splits, splits),
            np.append(self.children, children, axis=0),
            np.append(self.missing_is_true, np.zeros(len(parents), bool)),
        )
