import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from emberboost.objectives.special import digamma, log_gamma, mills_ratio


def test_the_special_functions_are_scipys():
    x = np.concatenate([np.logspace(-12, 12, 200), np.linspace(0.01, 12, 200)])
    assert_allclose([log_gamma(value) for value in x], special.gammaln(x), rtol=1e-14, atol=1e-12)
    assert_allclose([digamma(value) for value in x], special.digamma(x), rtol=1e-14, atol=1e-12)
    expected = special.erfcx(x / np.sqrt(2)) * np.sqrt(np.pi / 2)
    assert_allclose([mills_ratio(value) for value in x], expected, rtol=5e-14)
