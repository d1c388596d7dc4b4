"""scipy.special. The rows call the drop-ins, so they need no call-site hooks."""

import numpy as np

import fad
from fad.scipy import special
from tests.table import Sample, positive, real, row

ORDERS = np.array([0, 1, 3])


def unit(*shape):
    return Sample(shape, 0.1, 0.9)


def rows(names, *args, **options):
    """One row for several functions of the same arguments."""
    functions = [getattr(special, name) for name in names.split() if hasattr(special, name)]
    name = "scipy.special." + ", ".join(names.split())
    return row(name, lambda *xs: [f(*xs) for f in functions], *args, **options)


def of_order(names, orders, *args, **options):
    functions = [getattr(special, name) for name in names.split()]
    name = "scipy.special." + ", ".join(names.split())
    return row(name, lambda x: [f(orders, x) for f in functions], *args, **options)


def logsumexps(a, b):
    return (
        special.logsumexp(a),
        special.logsumexp(a, axis=(0, -1), keepdims=True),
        special.logsumexp(a, 1, b * b),
        special.logsumexp(a, 0, b, return_sign=True),
    )


ROWS = [
    rows("gamma gammaln loggamma gammasgn digamma factorial", positive(3)),
    rows("rgamma erf erfc erfi erfcx dawsn ndtr log_ndtr", real(3)),
    row("scipy.special.log_ndtr, curvature", fad.grad(fad.grad(special.log_ndtr)), real()),
    rows("wofz erf erfcx dawsn log_ndtr", Sample((2,), -1, 1), complex=True),
    rows("erfinv erfcinv ndtri logit entr expi exp1", unit(3)),
    rows("ndtri_exp zeta", Sample((3,), -3, -0.1)),
    rows("expit log_expit softplus exprel expm1 exp2 exp10", real(3)),
    rows("beta betaln poch binom comb", Sample((2, 1), 3, 5), positive(2)),
    rows("xlogy xlog1py rel_entr kl_div huber pseudo_huber boxcox boxcox1p", positive(2, 1), positive(2)),
    rows("inv_boxcox inv_boxcox1p", unit(2), Sample((2,), -0.5, 1)),
    rows("kv kve", real(2, 1), positive(2)),
    rows("gammainc gammaincc stdtr", positive(2, 1), positive(2)),
    rows("gammaincinv gammainccinv stdtrit", Sample((2,), 1, 3), unit(2)),
    rows("betainc betaincc betaincinv betainccinv", Sample((2,), 1, 3), Sample((), 1, 3), unit(2)),
    rows("j0 j1 y0 y1 i0 i1 k0 k1", positive(2)),
    rows("i0e i1e k0e k1e", positive(2)),
    of_order("jv yv iv kv kve hankel1 hankel2", 1.5, positive(2), complex=True),
    of_order("ive yn kn polygamma", ORDERS, positive(3)),
    row("scipy.special.polygamma, fixed", lambda x: [special.polygamma(n, x) for n in (1, 3)], positive(3)),
    of_order("spherical_jn spherical_yn spherical_in spherical_kn", ORDERS, positive(3)),
    of_order("eval_legendre eval_chebyt eval_hermite eval_hermitenorm eval_laguerre", ORDERS, real(3)),
    row("scipy.special.eval_gegenbauer", lambda x: special.eval_gegenbauer(ORDERS, 0.7, x), real(3)),
    row("scipy.special.eval_genlaguerre", lambda x: special.eval_genlaguerre(ORDERS, 0.7, x), real(3)),
    row("scipy.special.hyp1f1", lambda x: special.hyp1f1(0.5, 1.5, x), real(2)),
    row("scipy.special.lambertw", lambda x: (special.lambertw(x), special.lambertw(x, -1)), positive(2), complex=True),
    rows("ellipk ellipe", Sample((3,), -2, 0.8)),
    rows("ellipkinc ellipeinc ellipj", Sample((2, 1), -4, 4), unit(2)),
    rows("elliprf elliprd elliprg", positive(2), positive(), positive(2)),
    row("scipy.special.elliprj", lambda x: (special.elliprj(0, 1, x, x[0]), special.elliprc(x, 2)), positive(2)),
    rows("airy fresnel sici shichi", positive(2), complex=True),
    rows("airye ellipkm1", positive(2)),
    row("scipy.special.hyp2f1", lambda a, z: special.hyp2f1(a, 0.5, a[0] + 1, z), positive(2), Sample((), -0.3, 0.3)),
    row("scipy.special.hyperu", lambda x: (special.hyperu(0.5, 1.25, x), special.hyp0f1(1.5, x)), positive(2)),
    row("scipy.special.sph_harm_y", lambda x, y: special.sph_harm_y(3, ORDERS, x, y), positive(2, 1), real(3)),
    rows("voigt_profile", real(2), positive(), positive(2)),
    row("scipy.special.zeta, Hurwitz", special.zeta, Sample((2,), 1.5, 4), positive(2)),
    row("scipy.special.multigammaln", lambda a: special.multigammaln(a, 3), Sample((2,), 1.5, 4)),
    row("scipy.special.logsumexp", logsumexps, real(2, 3), real(3)),
    row("scipy.special.softmax", lambda x: (special.softmax(x), special.softmax(x, 0)), real(2, 3)),
    row("scipy.special.log_softmax", lambda x: (special.log_softmax(x), special.log_softmax(x, -1)), real(2, 3)),
]
