"""The loops of Winograd's kernels. A task is a tile of patches by panels of output channels."""

from collections.abc import Callable, Iterator

import numpy as np

from ferrule.codegen import Index, Pointer, Span, Vec, minimum
from ferrule.codegen.memory import CACHE_LINE
from ferrule.graph import Dim, ceil_div, typical
from ferrule.kernels.kernel import FEWEST_TASKS, Kernel
from ferrule.kernels.packed import PanelLayout
from ferrule.kernels.pointwise import Epilogue
from ferrule.kernels.tiles import Depth, Tile, multiply


class Winograd:
    """Each point of a transformed patch is a row of one of the matrix products."""

    factors: Pointer | None = None  # one for each point's products

    def __init__(self, k: Kernel, out: Epilogue, layout: PanelLayout, patches: Dim) -> None:
        self.k, self.out, self.patches, dot = k, out, patches, layout.storage.dot
        self.points, self.outputs = layout.count, layout.shape[1]
        self.summed, self.lanes = Depth(dot, layout.shape[0] // self.points), k.lanes(dot.left)
        self.tile = tile = Tile.choose(k.target, dot, patches, self.outputs)
        self.weights = layout.open(k, self.summed, tile)

        self.depth = int(ceil_div(self.summed.length, self.lanes) * self.lanes)
        self.block = self._block_patches()
        # Pad each plane by a cache line, or a patch's points would all map to one cache set.
        self.input_plane = self.block * self.depth + CACHE_LINE // dot.left.itemsize
        self.output_plane = self.block * tile.width + CACHE_LINE // dot.word.itemsize
        self.inputs = k.scratch(dot.left, self.points * self.input_plane)
        self.products = k.scratch(dot.word, self.points * self.output_plane)

    def transform_input(self, patch: Index, slot: Index) -> None:
        """Fill row `slot` of each plane of `inputs`."""
        raise NotImplementedError

    def finish(self, patch: Index, slot: Index, column: Index, spans: list[Span]) -> None:
        """Store one panel of a patch's outputs."""
        raise NotImplementedError

    def _block_patches(self) -> int:
        """Enough patches to repay reading the weights, and few enough to stay in the cache."""
        cache, rows, size = self.k.target.cache_bytes, self.tile.rows, self.summed.dot.left.itemsize
        small = size * self.points * self.summed.length * self.outputs <= cache // 4
        patch_bytes = self.points * (size * self.depth + 4 * self.tile.width)
        tiles = 1 if small else max(cache // 2 // (patch_bytes * rows), ceil_div(24, rows))
        if isinstance(self.patches, int):
            needed = ceil_div(self.patches, rows)
            tiles = ceil_div(needed, ceil_div(needed, tiles))
        return int(tiles * rows)

    def emit(self, is_wanted: Vec | bool = True) -> None:
        """Unless the transforms are wanted, only `finish` runs."""
        k, tile, tiles = self.k, self.tile, self.block // self.tile.rows
        blocks, panels = ceil_div(self.patches, self.block), ceil_div(self.outputs, tile.width)
        # Each thread transforms its own inputs, so panels are shared out only if tiles are too few.
        groups = ceil_div(FEWEST_TASKS, max(ceil_div(typical(self.patches), tile.rows), 1))
        each = ceil_div(panels, min(groups, panels))
        steps = self.points * self.summed.length * ceil_div(self.outputs, tile.lanes)
        grid, work = (blocks, ceil_div(panels, each), tiles), self.patches * steps
        for (block, group, part), parts in k.merged_tasks(*grid, work=work):
            first, low = block * self.block, part * tile.rows
            high = minimum(k.dim(self.patches) - first, low + parts * tile.rows)
            with k.when(is_wanted):
                self._transform(block, low, high)
            for number in map(k.opaque, k.range(group * each, minimum((group + 1) * each, panels))):
                for column, spans in tile.panels(k, number, self.outputs):
                    with k.when(is_wanted):
                        self._multiply(low, high, column, spans)
                    for i in map(k.opaque, k.range(low, high)):
                        self.finish(first + i, i, column, spans)

    def _transform(self, block: Index, low: Index, high: Index) -> None:
        """The tiles of these slots, unless this thread has them from an earlier task."""
        k, rows = self.k, self.tile.rows
        are_ready = k.scratch(bool, self.block)
        with k.once(block):
            for top in k.range(0, self.block, rows):
                are_ready[top] = False
        for top in k.range(low, high, rows):
            with k.when(~are_ready[top]):
                are_ready[top] = True
                # Pad a tile with the last patch: leftover denormals would slow the multiplies.
                for i in map(k.opaque, k.range(top, top + rows)):
                    self.transform_input(block * self.block + minimum(i, high - 1), i)

    def _multiply(self, low: Index, high: Index, column: Index, spans: list[Span]) -> None:
        k, tile = self.k, self.tile
        for point in map(k.opaque, k.loop(self.points)):
            for use in map(k.opaque, k.range(low // tile.rows, ceil_div(high, tile.rows))):
                left = self.inputs + point * self.input_plane + use * (tile.rows * self.depth)
                rows = [left + i * self.depth for i in range(tile.rows)]
                panel = self.weights.panel(point, column, spans, use, self.block // tile.rows)
                accumulators = multiply(k, self.summed, rows, panel, spans)
                to = self.products + point * self.output_plane + use * (tile.rows * tile.width)
                for i, j in np.ndindex(tile.rows, len(spans)):
                    x = accumulators[i][j]
                    x = x * self.factors[point] if self.factors else x
                    to[i * tile.width + j * tile.lanes] = x

    def product_vectors(
        self, slot: Index, spans: list[Span]
    ) -> Iterator[tuple[Index, Span, Callable[[int], Vec]]]:
        """Loop over a panel's vectors: the first column, the span, and each point's products."""
        for counter, part in self.k.vectors(sum(span.reach for span in spans), self.tile.lanes):
            start, span = self.k.opaque(counter), part.tight

            def load(point: int, start: Index = start, lanes: int = span.lanes) -> Vec:
                row = self.products + slot * self.tile.width
                return (row + start + point * self.output_plane).load(Span(lanes))

            yield start, span, load
