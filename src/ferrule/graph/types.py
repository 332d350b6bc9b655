"""The types of tensors."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ferrule.graph.dims import Dim, Shape, size_of

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


class Type(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def size(self) -> Dim:
        return size_of(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"
