"""The relative shift of a reflection that is too blurred or faint for the correlation search.

An aligned view minus the reference view is a shifted copy of the reflection minus the reflection. Its spectrum is the
reflection's times `exp(i k·shift) - 1`. The likelihood of a shift combines two cues: the difference resembles that
of the network's reflection, and the remainder is weak at the zeros of this factor.
"""

import cv2
import numpy as np

from reflect_jax.imaging.flow import compute_norm, dot_channels, downsample_area, downsample_mask, gaussian_blur

DOWNSAMPLING_FACTOR = 4
# The candidates along each axis, in pixels.
SHIFTS = np.arange(-48, 49, 2, dtype=np.float32)
# In pixels. Shorter wavelengths are dominated by errors of the transmission's flow, and longer ones share one band.
MIN_WAVELENGTH, MAX_WAVELENGTH = 16, 170
BANDS_PER_OCTAVE = 2.8
# Candidate noise floors added to |exp(i k·shift) - 1|², which lies in [0, 4]. A non-uniform shift raises its zeros.
SPECTRAL_NOISE_FLOORS = (0.1, 3)
# The negative log prior per pixel of shift.
LENGTH_PENALTY = 0.75


def estimate_relative_shift(
    blended: np.ndarray, transmission: np.ndarray, aligned_view: np.ndarray, valid_mask: np.ndarray
) -> np.ndarray:
    """Returns a constant relative flow as (dx, dy). Images are linear, and `transmission` is an estimate."""
    small_mask = downsample_mask(valid_mask, DOWNSAMPLING_FACTOR).astype(np.float32)
    window = gaussian_blur(cv2.erode(small_mask, np.ones((3, 3)), borderValue=0), 1.5)[..., None]
    blended, transmission, aligned_view = map(_apply_band_pass, (blended, transmission, aligned_view))
    difference, reflection = aligned_view - blended, blended - transmission
    # Regress out the transmission, which leaks into the predicted reflection and, by exposure, into the difference.
    leakage, energy = (gaussian_blur(dot_channels(image, transmission), 6) for image in (reflection, transmission))
    reflection -= transmission * leakage / (energy + 1e-5)
    windowed = window * transmission
    difference -= transmission * (windowed * difference).sum((0, 1)) / ((windowed * transmission).sum((0, 1)) + 1e-6)

    axes = np.fft.rfftfreq(window.shape[1], DOWNSAMPLING_FACTOR), np.fft.fftfreq(len(window), DOWNSAMPLING_FACTOR)
    frequencies = np.dstack(np.meshgrid(*axes))
    is_used = (compute_norm(frequencies)[..., 0] < 1 / MIN_WAVELENGTH) & (frequencies > 0).any(-1)
    difference, reflection = (np.fft.rfft2((window * image).mean(-1))[is_used] for image in (difference, reflection))
    shifts = np.dstack(np.meshgrid(SHIFTS, SHIFTS)).reshape(-1, 2)
    costs = _compute_costs(difference, reflection, frequencies[is_used].astype(np.float32), shifts)
    return shifts[(costs + LENGTH_PENALTY * compute_norm(shifts)[:, 0]).argmin()]


def _apply_band_pass(image: np.ndarray) -> np.ndarray:
    """Downsamples `image`, and removes the low frequencies that would leak through the window."""
    small = downsample_area(image, DOWNSAMPLING_FACTOR)
    return small - gaussian_blur(small, 3)


def _compute_costs(
    difference: np.ndarray, reflection: np.ndarray, frequencies: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """Returns each shift's Gaussian negative log likelihood, from two spectra sampled at `frequencies`.

    The variance, the noise floor and the gain of `reflection` are fitted per frequency band.
    """
    band_indices = (BANDS_PER_OCTAVE * np.log2(MAX_WAVELENGTH * compute_norm(frequencies)).clip(0)).astype(int)
    bands = (band_indices == np.unique(band_indices)).astype(np.float32)
    phases = 2 * np.pi * shifts @ frequencies.T
    response, sines, cross_spectrum = 2 - 2 * np.cos(phases), np.sin(phases), difference.conj() * reflection

    def sum_bands(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        return weights @ (values[:, None] * bands)

    costs = []
    for floor in SPECTRAL_NOISE_FLOORS:
        weights = 1 / (response + floor)
        power = sum_bands(weights * response, np.abs(reflection) ** 2)
        covariance = -sum_bands(weights * response, cross_spectrum.real / 2)
        covariance -= sum_bands(weights * sines, cross_spectrum.imag)
        gain = (covariance / (power + 1e-12)).clip(0, 1)
        error = sum_bands(weights, np.abs(difference) ** 2) - 2 * gain * covariance + gain**2 * power
        costs.append(bands.sum(0) * np.log(error.clip(1e-12)) - np.log(weights) @ bands)
    return np.min(costs, 0).sum(1)
