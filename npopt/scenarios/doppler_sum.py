"""The density of a target in K clutter, summed over Dopplers and textures, without the textures that cannot matter.

A texture's term is c · M. Its weight and determinant make c, and M is the mean over the Dopplers of exp(−q) / (1 + g),
where q is the row's quadratic form under H1 and g the target's gain. Both q and g rise as the texture weakens, so M
falls. That bounds the strong textures by M ≤ 1, and the weak ones by the last M that was worked out.
"""

import math

import numpy as np

from npopt.core.arrays import Array, chunks

# Of a row's density, on each side. The rule over the textures is itself good to about 1e-4.
LOG_NEGLIGIBLE = math.log(1e-6)
# A row's exponents are below its greatest quadratic form, so float32 holds them to this times 1e-7, and far better in
# all but signals that no threshold could miss.
LOUDEST_SINGLE = 3000.0
# exp overflows float32 at 88, and is slow on results that underflow.
SAFE_EXPONENT = 60.0


class DopplerSum:
    """At one SNR. The `filters` give the real and then the imaginary parts of vᴴ z for every Doppler.

    `precisions` are [textures, n] and `gains` [Dopplers, textures].
    """

    def __init__(self, filters: Array, precisions: Array, log_constants: Array, gains: Array, snr: float) -> None:
        strongest_first = np.argsort(precisions.sum(axis=1))
        self._precisions, self._log_constants = precisions[strongest_first], log_constants[strongest_first, None]
        dampings = 1 / (1 + gains.T[strongest_first])
        # Their squared outputs are the exponents of the likelihood ratio.
        self._filters = filters * np.tile(self._precisions, 2)[:, None] * np.tile(np.sqrt(snr * dampings), 2)[..., None]
        self._weights, self._log_dampings = dampings / len(gains), np.log(dampings.mean(axis=1, keepdims=True))
        self._bank, self._scales = filters, snr * dampings
        bounds = (self._log_constants + self._log_dampings)[:, 0]
        self._log_bounds_so_far = np.logaddexp.accumulate(bounds)
        self._log_constants_after = np.append(np.logaddexp.accumulate(self._log_constants[:0:-1, 0])[::-1], -np.inf)

    def log_density(self, rotated: Array) -> Array:
        """Of [2, n, rows], in the clutter's eigenbasis."""
        forms = self._precisions @ np.square(rotated).sum(axis=0)
        # No exponent is negative, so each term is at least its value without them.
        floors = (self._log_constants + self._log_dampings - forms).max(axis=0)
        columns = rotated.reshape(-1, len(floors))
        np.maximum(floors, self._of_likeliest_doppler(columns, forms), out=floors)
        firsts = self._log_bounds_so_far.searchsorted(floors + LOG_NEGLIGIBLE).clip(max=len(forms) - 1)
        is_quiet, densities = forms[-1] < LOUDEST_SINGLE, np.empty(len(floors))
        for chosen, dtype in ((is_quiet, np.float32), (~is_quiet, np.float64)):
            rows = np.flatnonzero(chosen)
            # Rows that are alike come together, so those that need a texture are nearly one slice.
            rows = rows[np.argsort(floors[rows])]
            for piece in chunks(len(rows), self._filters.shape[1]):
                own = rows[piece]
                z = np.ascontiguousarray(columns.take(own, axis=1), dtype)
                densities[own] = self._sweep(z, forms.take(own, axis=1), floors[own], firsts[own])
        return densities

    def _of_likeliest_doppler(self, z: Array, forms: Array) -> Array:
        """The log of one Doppler's largest term. It is the closer floor where a target passes for strong clutter."""
        dopplers, precisions = self._weights.shape[1], np.tile(self._precisions, 2)
        # Any Doppler gives a floor, so a middling texture may choose it.
        outputs = np.square(z.T @ self._filters[len(forms) // 2].T)
        best = (outputs[:, :dopplers] + outputs[:, dopplers:]).argmax(axis=1)
        terms, imaginary = (precisions @ (self._bank.T.take(at, axis=1) * z) for at in (best, best + dopplers))
        terms *= terms
        terms += np.square(imaginary, out=imaginary)
        terms *= self._scales.take(best, axis=1)
        terms += (np.log(self._weights) + self._log_constants).take(best, axis=1)
        terms -= forms
        return np.asarray(terms.max(axis=0))

    def _sweep(self, z: Array, forms: Array, floors: Array, firsts: Array) -> Array:
        """From each row's first texture to where the rest is negligible. The `firsts` ascend."""
        filters, weights = self._filters.astype(z.dtype), self._weights.astype(z.dtype)
        terms, largest, start = np.full(forms.shape, -np.inf), floors.copy(), 0
        stops, dopplers = firsts.searchsorted(np.arange(len(forms)), "right").tolist(), weights.shape[1]
        for texture, stop in enumerate(stops):
            if start == stop:
                continue
            outputs = filters[texture] @ z[:, start:stop]
            np.square(outputs, out=outputs)
            exponents = np.add(outputs[:dopplers], outputs[dopplers:], out=outputs[:dopplers])
            log_means = -forms[texture, start:stop]
            if exponents.max() > SAFE_EXPONENT:
                exponents -= (top := exponents.max(axis=0))
                np.maximum(exponents, -SAFE_EXPONENT, out=exponents)
                log_means += top
            log_means += np.log(weights[texture] @ np.exp(exponents, out=exponents))
            own = np.add(log_means, self._log_constants[texture], out=terms[texture, start:stop])
            np.maximum(largest[start:stop], own, out=largest[start:stop])
            is_done = log_means + (self._log_constants_after[texture] - LOG_NEGLIGIBLE) < largest[start:stop]
            start = stop if is_done.all() else start + int(is_done.argmin())
        terms -= largest
        return np.asarray(largest + np.log(np.exp(np.maximum(terms, -SAFE_EXPONENT, out=terms), out=terms).sum(axis=0)))
