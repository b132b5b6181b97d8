import numpy as np
import scipy.special

import dsl
from dsl import f32, special
from tests.ops.harness import Case, T, operator_tests


def case(name, *operands, **options):
    return Case(getattr(special, name), getattr(scipy.special, name), *operands, returns="a b", **options)


POSITIVE, SHARE = T("a b", low=0.2, high=6), T("a b", low=0.02, high=0.98)
CASES = [
    *[case(name, T("a b", low=-4, high=4)) for name in ("erfc", "ndtr", "i0", "i1", "i0e", "i1e", "sinc")],
    *[case(name, T("a b", low=-2, high=4)) for name in ("gamma", "gammaln", "digamma")],
    *[case(name, SHARE) for name in ("erfinv", "ndtri", "logit")],
    case("log_ndtr", T("a b", low=-30, high=6)),
    *[
        case(name, POSITIVE, T("b", low=0.2, high=6))
        for name in ("betaln", "gammainc", "gammaincc", "xlogy", "xlog1py")
    ],
    case("zeta", T("a b", low=1.5, high=6), T("b", low=0.5, high=3)),
    case("zeta", T("a b", low=1.5, high=6), 1, dtypes=f32),
    case("xlogy", 0, T("a b", then=np.zeros_like), dtypes=f32),
    case("betainc", POSITIVE, T("b", low=0.2, high=6), SHARE),
]
TestOperators = operator_tests(CASES)


def test_log_ndtr_keeps_its_digits_in_both_tails():
    x = np.array([-200, -30, 0, 5, 7, 20.0])

    np.testing.assert_allclose(special.log_ndtr(dsl.tensor(x)), scipy.special.log_ndtr(x), rtol=1e-11)


def test_the_slope_of_log_ndtr_is_right_on_both_sides_and_at_zero():
    x = np.array([-40, -1, 0, 3, 40.0])

    slope = dsl.grad(lambda x: special.log_ndtr(x).sum())(dsl.tensor(x))

    np.testing.assert_allclose(slope, np.exp(-(x**2) / 2 - scipy.special.log_ndtr(x)) / np.sqrt(2 * np.pi), rtol=1e-9)
