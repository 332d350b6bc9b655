"""The known gaps in ONNX's operator tests, by patterns of case names less "test_".

A case that is listed here and passes fails the run, and so does one that fails and is not listed.
"""

import numpy as np

# What the refusal must say.
OUT_OF_SCOPE = {
    "batchnorm_.*_training_mode": "training mode",
}
# The recording is one draw of NumPy's generator, so only the types and shapes can match.
RANDOM = {"bernoulli|training_dropout(_default)?(_mask)?$": True}
REFUSED = {
    "cast(like)?_.*_to_FLOAT8E8M0|cast_e8m0_.*_to_FLOAT8E8M0": "rounding to float8_e8m0fnu",
    "image_decoder": "unsupported operators: ImageDecoder",
    "tfidfvectorizer": "unsupported operators: TfIdfVectorizer",
}


def mean_of_what_is_inside(x):
    """The model has no pads, so a window's overhang has nothing to count. The recording does."""
    y = np.empty((1, 1, 9, 9, 9))
    for place in np.ndindex(9, 9, 9):
        y[0, 0][place] = x[0, 0][tuple(slice(3 * i, 3 * i + 9, 2) for i in place)].mean(dtype="f8")
    return y


def exact_inverse_transform(x, axis=1):
    """The recording has a rounding error of 1.9e-7 where the answer is 0, and allows only 1e-7."""
    y = np.fft.ifft(x.astype("f8") @ [1, 1j], axis=int(axis))
    return np.stack([y.real, y.imag], -1)


def attention_rounded_once_a_node(q, k, v):
    """The recording is not of this graph: it also rounds the steps inside Softmax to float16."""

    def rounded(x):
        return x.astype("f2").astype("f8")

    scale = rounded(np.array(q.shape[-1] ** -0.25))
    q, k = rounded(q.astype("f8") * scale), rounded(k.astype("f8") * scale)
    powers = np.exp(rounded(q @ k.swapaxes(-1, -2))) * np.tri(q.shape[-2], k.shape[-2])
    return rounded(rounded(powers / powers.sum(-1, keepdims=True)) @ v)


# The right answer, from the case's inputs. It must miss the recording, and Ferrule must give it.
WRONGLY_RECORDED = {
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        mean_of_what_is_inside
    ),
    "dft_inverse": exact_inverse_transform,
    "attention_4d_causal_fp16_expanded": attention_rounded_once_a_node,
}
