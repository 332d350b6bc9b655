"""How far one engine's results are from another's."""

import numpy as np

Results = dict[str, np.ndarray]


def largest_error(ours: Results, theirs: Results) -> float:
    """As a share of each result's largest entry. Text and integers must be equal."""
    errors = [0.0]
    for name, right in theirs.items():
        if ours[name].shape != right.shape or not right.size:  # to find nothing proves nothing
            return np.inf
        if right.dtype.kind == "f":
            errors.append(np.abs(ours[name] - right).max() / np.abs(right).max())
        elif not np.array_equal(ours[name], right):
            return np.inf
    return float(np.max(errors))  # keeps a NaN


def standard_errors(ours: Results, theirs: Results) -> float:
    """The largest gap between two samples' means, or their spreads, in its standard errors."""
    gaps = []
    for name, right in theirs.items():
        mine, count = ours[name], right.size
        gaps.append((mine.mean() - right.mean()) / np.sqrt((mine.var() + right.var()) / count))
        gaps.append(np.log(mine.std() / right.std()) * np.sqrt(count - 1))
    return float(np.max(np.abs(gaps)))


def decibels(ours: Results, theirs: Results) -> float:
    """The RMS gap between two sounds' average spectra. Their lengths must be within 5%."""
    if abs(ours["sound"].size / theirs["sound"].size - 1) > 0.05:
        return np.inf
    return float(np.sqrt(np.mean((spectrum(ours["sound"]) - spectrum(theirs["sound"])) ** 2)))


def spectrum(sound: np.ndarray) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(sound, 1024)[::256]
    return 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(1024))) + 1e-5).mean(0)
