"""Where a tensor's elements lie, relative to its first one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ferrule.graph import Dim, Shape, same, size_of


@dataclass(frozen=True, eq=False)
class Layout:
    shape: Shape
    strides: Shape  # in elements

    @staticmethod
    def dense(shape: Shape) -> Layout:
        return Layout(shape, tuple(size_of(shape[axis + 1 :]) for axis in range(len(shape))))

    def runs(self, axes: Iterable[int]) -> list[tuple[Dim, Dim]]:
        """These axes as (size, stride) pairs. Neighbours that one stride covers are merged."""
        if (runs := self._runs.get(axes := tuple(axes))) is None:
            runs = self._runs[axes] = self._merged(axes)
        return runs

    @cached_property
    def _runs(self) -> dict[tuple[int, ...], list[tuple[Dim, Dim]]]:
        return {}

    def _merged(self, axes: Iterable[int]) -> list[tuple[Dim, Dim]]:
        runs: list[tuple[Dim, Dim]] = []
        for axis in axes:
            size, stride = self.shape[axis], self.strides[axis]
            if same(size, 1):
                continue
            if runs and same(runs[-1][1], size * stride):
                size = size * runs.pop()[0]
            runs.append((size, stride))
        return runs

    @property
    def has_dense_rows(self) -> bool:
        return not self.shape or same(self.shape[-1], 1) or same(self.strides[-1], 1)

    def broadcast(self, shape: Shape) -> Layout:
        axes = zip(self.shape, self.strides, shape, strict=True)
        strides = (0 if same(old, 1) or old != new else stride for old, stride, new in axes)
        return Layout(shape, tuple(strides))

    def transposed(self, perm: Sequence[int]) -> Layout:
        return Layout(tuple(self.shape[i] for i in perm), tuple(self.strides[i] for i in perm))

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same elements in the same order, if strides can describe that."""
        runs = self.runs(range(len(self.shape)))
        if len(runs) <= 1:
            step = runs[0][1] if runs else 1
            return Layout(shape, tuple(step * stride for stride in Layout.dense(shape).strides))
        strides: list[Dim] = []
        covered: Dim = 1
        for dim in reversed(shape):
            strides.append(runs[-1][1] * covered if runs else 0)
            covered = covered * dim
            if runs and same(covered, runs[-1][0]):
                runs, covered = runs[:-1], 1
        return None if runs else Layout(shape, tuple(reversed(strides)))


def last_run(layouts: Iterable[Layout], axes: Sequence[int]) -> tuple[int, ...]:
    """As many of the last of `axes` as every layout can step through with one stride."""
    layouts, start = list(layouts), len(axes)
    while start and all(len(layout.runs(axes[start - 1 :])) <= 1 for layout in layouts):
        start -= 1
    return tuple(axes[start:])
