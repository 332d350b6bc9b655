"""Complex numbers, as pairs of real tensors, and Fourier transforms."""

from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.formats.common.checks import expect_axes, single_size
from ferrule.formats.common.fourier import dft
from ferrule.formats.common.picks import entries_of
from ferrule.formats.tensorflow import elementwise  # noqa: F401 (what `on_complex` adds to)
from ferrule.formats.tensorflow.items import Complex
from ferrule.formats.tensorflow.registry import importer, on_complex
from ferrule.graph import Dim, Value, constant

LONGEST_DIRECT = 4096  # a transform is a product with a matrix of this many rows
PART = "Tout=float"


@importer("Complex", gives="Tout=complex64")
def from_parts(real: Value, imag: Value) -> Complex:
    shape = ops.broadcast_shapes(real.shape, imag.shape)
    return Complex(ops.broadcast_to(real, shape), ops.broadcast_to(imag, shape))


@importer("Real", gives=PART)
def real(x: Complex) -> Value:
    return x.real


@importer("Imag", gives=PART)
def imag(x: Complex) -> Value:
    return x.imag


@importer("Conj")
def conjugate(x: Complex) -> Complex:
    return Complex(x.real, -x.imag)


@importer("ComplexAbs", gives=PART)
def magnitude(x: Complex) -> Value:
    a, b = (ops.cast(part, np.float64) for part in x.parts)  # the squares could overflow float32
    return ops.as_type(ops.sqrt(a * a + b * b), x.real.dtype)


@importer("Angle", gives=PART)
def angle(x: Complex) -> Value:
    return ops.atan2(x.imag, x.real)


@on_complex("Add", "AddV2")
def add(x: Complex, y: Complex) -> Complex:
    return Complex(x.real + y.real, x.imag + y.imag)


@on_complex("Sub")
def subtract(x: Complex, y: Complex) -> Complex:
    return Complex(x.real - y.real, x.imag - y.imag)


@on_complex("Neg")
def negate(x: Complex) -> Complex:
    return Complex(-x.real, -x.imag)


@on_complex("Mul")
def multiply(x: Complex, y: Complex) -> Complex:
    return Complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


@on_complex("Div", "RealDiv")
def divide(x: Complex, y: Complex) -> Complex:
    size = magnitude(y)
    turned = multiply(x, Complex(y.real / size, -y.imag / size))
    return Complex(turned.real / size, turned.imag / size)


@on_complex("Exp")
def exp(x: Complex) -> Complex:
    size = ops.exp(x.real)
    return Complex(size * ops.cos(x.imag), size * ops.sin(x.imag))


def _waves(rows: int, columns: int, length: int, like: Value) -> Complex:
    """exp(-2 pi i * row * column / length). Half turns are exactly real, which `Angle` shows."""
    ops.expect(length > 0, f"a transform's length is {length}")
    steps = np.arange(length)
    circle = np.exp(-2j * np.pi * steps / length)
    circle.imag[2 * steps % length == 0] = 0
    places = np.outer(np.arange(rows), np.arange(columns)) % length
    return Complex(*(constant(x.astype(like.dtype)[places]) for x in (circle.real, circle.imag)))


def _fitted(x: Value, length: Dim) -> Value:
    """Cropped, or padded with zeros, on the last axis."""
    expect_axes(x, 1)
    return ops.pad(x, [*[(0, 0)] * (x.rank - 1), (0, length - x.shape[-1])])


@importer("RFFT", gives="Tcomplex=complex64")
def real_transform(x: Value, fft_length: Value) -> Complex:
    if not isinstance(n := single_size(fft_length), int) or n > LONGEST_DIRECT:
        return Complex(*entries_of(dft(ops.unsqueeze(x, -1), n, onesided=True)))
    waves = _waves(n, n // 2 + 1, n, x)
    return Complex(*(ops.matmul(_fitted(x, n), part) for part in waves.parts))


@importer("IRFFT", gives="Treal=float")
def inverse_real_transform(x: Complex, fft_length: Value) -> Value:
    """Each bin but the first and the middle one also stands for its mirror image."""
    if not isinstance(n := single_size(fft_length), int) or n > LONGEST_DIRECT:
        return ops.squeeze(dft(ops.stack(x.parts, -1), n, inverse=True, onesided=True), -1)
    waves = _waves(n // 2 + 1, n, n, x.real)
    weights = np.where(2 * np.arange(n // 2 + 1)[:, None] % n, 2 / n, 1 / n)
    pairs = zip(x.parts, waves.parts, strict=True)
    a, b = (ops.matmul(_fitted(part, n // 2 + 1), wave * weights) for part, wave in pairs)
    return a + b


@importer("FFT", gives="Tcomplex=complex64")
def transform(x: Complex) -> Complex:
    expect_axes(x.real, 1)
    if not isinstance(n := x.real.shape[-1], int) or n > LONGEST_DIRECT:
        return Complex(*entries_of(dft(ops.stack(x.parts, -1), n)))
    cos, sin = _waves(n, n, n, x.real).parts
    return Complex(
        ops.matmul(x.real, cos) - ops.matmul(x.imag, sin),
        ops.matmul(x.real, sin) + ops.matmul(x.imag, cos),
    )


@importer("IFFT", gives="Tcomplex=complex64")
def inverse_transform(x: Complex) -> Complex:
    y = conjugate(transform(conjugate(x)))
    return Complex(*(part / part.shape[-1] for part in y.parts))


def _along(x: Complex, axis: int, length: Dim, function: Callable[[Complex], Complex]) -> Complex:
    """A transform of another axis than the last, which is first cropped or padded."""
    y = function(Complex(*(_fitted(ops.move_axis(part, axis, -1), length) for part in x.parts)))
    return Complex(*(ops.move_axis(part, -1, axis) for part in y.parts))


def _several_axes(count: int) -> None:
    """A transform of the last `count` axes is one transform of each."""

    def others(
        x: Complex, lengths: Sequence[Dim], function: Callable[[Complex], Complex]
    ) -> Complex:
        expect_axes(x.real, count)
        ops.expect(len(lengths) == count, f"{len(lengths)} lengths for {count} axes")
        for axis in range(-count, -1):
            x = _along(x, axis, lengths[axis], function)
        return x

    @importer(f"FFT{count}D", gives="Tcomplex=complex64")
    def forward(x: Complex) -> Complex:
        return transform(others(x, x.real.shape[-count:], transform))

    @importer(f"IFFT{count}D", gives="Tcomplex=complex64")
    def inverse(x: Complex) -> Complex:
        return inverse_transform(others(x, x.real.shape[-count:], inverse_transform))

    @importer(f"RFFT{count}D", gives="Tcomplex=complex64")
    def from_reals(x: Value, lengths: Value) -> Complex:
        return others(real_transform(x, entries_of(lengths)[-1]), ops.dims(lengths), transform)

    @importer(f"IRFFT{count}D", gives="Treal=float")
    def to_reals(x: Complex, lengths: Value) -> Value:
        y = others(x, ops.dims(lengths), inverse_transform)
        return inverse_real_transform(y, entries_of(lengths)[-1])


_several_axes(2)
_several_axes(3)
