"""What an analyst would look at in snapshots of acceleration. Arrays are [snapshots, samples]."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

G = 9806.65  # mm/s²
VELOCITY = (10.0, 1000.0)  # Hz
BANDS = 7  # octaves, up to half the sample rate; the lowest reaches down to 0
DEMODULATED = (0.1, 0.4)  # of the sample rate: above the shaft's own tones, where impacts ring
SHOWN, SHOWN_LINES, DECIBELS = 0.05, 256, 64  # of the sample rate; and a kept spectrum's size and depth
SLIP = 0.03  # by which a fault's line may lie off its order
FAULTS = {"bpfo": "outer_race", "bpfi": "inner_race", "bsf": "ball", "ftf": "cage"}


def figures_among(names: Sequence[str], channels: Sequence[str]) -> set[str]:
    kinds = ("rms", "peak", "crest", "kurtosis", "velocity", "band_", "envelope_", *FAULTS.values())
    starts = tuple(f"{channel}_{kind}" for channel in channels for kind in kinds)
    return {name for name in names if name.startswith(starts)}


def are_clipped(x: np.ndarray) -> np.ndarray:
    """[snapshots] whether far more samples lie at an extreme than at the value next to it."""
    clipped = np.zeros(len(x), bool)
    for extreme in (x.max(1), x.min(1)):
        counts = np.count_nonzero(x == extreme[:, None], 1)
        for row in np.flatnonzero(counts >= 5):
            away = np.abs(x[row] - extreme[row])
            beside = np.count_nonzero(away == away[away > 0].min(initial=np.inf))
            clipped[row] |= counts[row] > 3 * beside and away.mean() > away.std()
    return clipped


def figures(
    x: np.ndarray, rate: float, lines: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each figure [snapshots] by its name, and the envelope spectra as text. `lines` are the FAULTS' frequencies."""
    from scipy import fft  # slow to load

    x, count = x - x.mean(1, keepdims=True), x.shape[1]
    squares = np.square(x)
    rms, peak = np.sqrt(squares.mean(1, dtype=float)), np.sqrt(squares.max(1), dtype=float)
    found = {"rms": rms, "peak": peak, "crest": peak / rms}
    found["kurtosis"] = np.square(squares / np.square(rms, dtype="f4")[:, None]).mean(1, dtype=float)

    hz, power = fft.rfftfreq(count, 1 / rate), _power(x)
    counted = (hz >= VELOCITY[0]) & (hz <= VELOCITY[1])
    found["velocity"] = G * np.sqrt(power[:, counted] @ (2 * np.pi * hz[counted]) ** -2.0)
    edges = np.append(0, rate / 2 ** np.arange(BANDS, 0, -1))
    for low, high in pairwise(edges):
        found[f"band_{low:.0f}_{high:.0f}_hz"] = np.sqrt(
            power[:, (hz > low) & (hz <= high)].sum(1, dtype=float)
        )

    band, size = slice(*(round(share * count) for share in DEMODULATED)), fft.next_fast_len(count // 2)
    envelope = np.abs(fft.ifft(fft.rfft(x)[:, band], size)) * np.float32(2 * size / count)
    found["envelope_rms"] = envelope.std(1, dtype=float)
    power, step = _power(envelope - envelope.mean(1, keepdims=True)), rate / count
    # A tone's power falls into three lines, wherever it lies between them.
    amplitude = np.sqrt(2 * (power[:, :-2] + power[:, 1:-1] + power[:, 2:]))
    amplitude = np.pad(amplitude, ((0, 0), (1, 0)))[:, : max(round(SHOWN * count), 4)]
    highest = amplitude[:, 2:].argmax(1) + 2
    found["envelope_peak"], found["envelope_peak_hz"] = amplitude[np.arange(len(x)), highest], step * highest
    for order, line in lines.items():
        # A ball strikes both races in each turn.
        each = [_height(amplitude, times * line / step) for times in (1, 2)[: 1 + (order == "bsf")]]
        found[FAULTS[order]] = np.fmax.reduce(each)
    return found, _as_text(amplitude)


def _power(x: np.ndarray) -> np.ndarray:
    """Each line's share of the mean square, under a Hann window."""
    from scipy import fft

    window = np.hanning(x.shape[1] + 1)[:-1].astype("f4")
    spectrum = fft.rfft(x * (window * np.sqrt(2 / (x.shape[1] * (window @ window)))))
    return np.asarray(np.square(spectrum.real) + np.square(spectrum.imag))


def _height(amplitude: np.ndarray, line: np.ndarray) -> np.ndarray:
    """[snapshots] the highest near each one's `line`; NaN where that is unknown or out of range."""
    near = np.abs(np.arange(amplitude.shape[1]) - line[:, None]) <= np.maximum(SLIP * line, 0.5)[:, None]
    return np.asarray(np.fmax.reduce(np.where(near, amplitude, np.nan), 1))


def _as_text(amplitude: np.ndarray) -> list[str]:
    """The top amplitude, and a byte for each line's decibels below it."""
    first = np.unique(np.arange(SHOWN_LINES) * amplitude.shape[1] // SHOWN_LINES)
    lines = np.maximum.reduceat(amplitude, first, 1) + 1e-30
    top = lines.max(1, keepdims=True)
    codes = np.rint(np.minimum(-20 * np.log10(lines / top) / DECIBELS, 1) * 255).astype(np.uint8)
    return [f"{most:.4g} {base64.b64encode(row).decode()}" for most, row in zip(top[:, 0].tolist(), codes)]


def spectrum_from(text: str) -> np.ndarray:
    """The amplitudes of evenly spaced lines, from 0 up to SHOWN times the sample rate."""
    top, codes = text.split(" ")
    return np.asarray(
        float(top) * 10 ** (np.frombuffer(base64.b64decode(codes), np.uint8) / 255 * DECIBELS / -20)
    )
