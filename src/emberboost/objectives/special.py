"""Special functions of the likelihoods, without loops, from operations that give the same bits on every device."""

from __future__ import annotations

from emberboost.formulas.language import device_function, f64
from emberboost.formulas.maths import log

LOG_ROOT_TWO_PI = 0.9189385332046728
SHIFT = 8.0  # The asymptotic series are good to 1e-12 from here on.


@device_function
def mills_ratio(z: f64) -> f64:
    """The standard normal's mass above z >= 0, over its density at z, to 3e-14."""
    inverse = 1.0 / (z + 4.0)
    t = 1.0 - 8.0 * inverse
    u = t * t
    # (z + 4) times the ratio, interpolated at 20 Chebyshev points of t = (z - 4) / (z + 4).
    even = 1.6048370169546511e-06 + u * (
        -1.2900159934137676e-06 + u * (4.076232058467936e-07 - 5.695340941848114e-08 * u)
    )
    even = -0.008722292113322802 + u * (0.00033422365827887355 + u * (-4.702656760127654e-06 + u * even))
    even = 1.8932190633084487 + u * (0.9704095548749293 + u * (0.15139176206857802 + u * even))
    odd = 2.534227627527154e-06 + u * (-3.7263318865277853e-07 + 3.304596647472275e-08 * u)
    odd = 8.808440793495444e-05 + u * (-1.4818005668369741e-05 + u * odd)
    odd = -0.01890045082425184 + u * (0.004087855204933565 + u * (-0.0005792662348929062 + u * odd))
    odd = -1.5237709108199775 + u * (-0.46754096299947756 + u * odd)
    return (even + t * odd) * inverse


@device_function
def _rising_product(x: f64) -> tuple[f64, f64]:
    """Return x (x + 1) ... (x + 7) and its derivative. The factors pair up from both ends."""
    pair = x * (x + 7.0)
    low, high = pair * (pair + 12.0), (pair + 6.0) * (pair + 10.0)
    return low * high, ((2.0 * pair + 12.0) * high + low * (2.0 * pair + 16.0)) * (2.0 * x + 7.0)


@device_function
def log_gamma(x: f64) -> f64:
    """For x > 0: Stirling's series, after stepping a small x up."""
    product, _ = _rising_product(x)
    large = x + SHIFT if x < SHIFT else x
    r = 1.0 / (large * large)
    series = (1 / 12.0 - r * (1 / 360.0 - r * (1 / 1260.0 - r * (1 / 1680.0 - r * (1 / 1188.0))))) / large
    return (large - 0.5) * log(large) - large + LOG_ROOT_TWO_PI + series - log(product if x < SHIFT else 1.0)


@device_function
def digamma(x: f64) -> f64:
    """The derivative of `log_gamma`."""
    product, slope = _rising_product(x)
    large = x + SHIFT if x < SHIFT else x
    r = 1.0 / (large * large)
    series = r * (1 / 12.0 - r * (1 / 120.0 - r * (1 / 252.0 - r * (1 / 240.0 - r * (1 / 132.0)))))
    return log(large) - 0.5 / large - series - (slope / product if x < SHIFT else 0.0)
