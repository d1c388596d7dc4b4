"""Workloads whose time goes to complex arithmetic, special functions and Fourier transforms."""

import numpy as onp

from benchmarks.standard import seeded


def impedance_fit(s):
    """Complex functions: equivalent circuits of 24 battery cells, each measured at 700 frequencies."""
    np, r = s.np, seeded()

    def misfit(theta, omega, measured):
        series, transfer, capacity, order, diffusion, delay = np.exp(theta)[:, :, None]
        depth = np.sqrt(1j * omega * delay)
        branch = transfer + diffusion * np.tanh(depth) / depth
        impedance = series + 1 / (1 / branch + capacity * (1j * omega) ** order)
        return np.sum(np.abs(np.log(impedance / measured)) ** 2)

    theta = onp.array([-1.0, 0.0, -3.0, -0.2, 0.5, 1.0])[:, None] + r.normal(size=(6, 24)) / 20
    measured = r.uniform(0.5, 2, (24, 700)) * onp.exp(-1j * r.random((24, 700)))
    return s.grad(misfit), (theta, onp.geomspace(1e-2, 1e3, 700), measured)


def survey_topics(s):
    """Special functions: a variational bound with Dirichlet topics and probit answers, for 1,200 people."""
    np, r, sp = s.np, seeded(), s.special

    def bound(params, counts, answers):
        log_concentration, loadings = params
        concentration = np.exp(log_concentration)
        total = np.sum(concentration, axis=1, keepdims=True)
        log_share, share = sp.digamma(concentration) - sp.digamma(total), concentration / total
        entropy = np.sum(sp.gammaln(concentration) - (concentration - 1) * log_share) - np.sum(sp.gammaln(total))
        score = share @ loadings
        score = 0.5 * score * (1 + sp.erf(score / 2**0.5)) - 0.3
        return entropy + np.sum(counts * log_share + sp.xlogy(counts, share)) + np.sum(sp.log_ndtr(answers * score))

    params = [r.normal(size=(1200, 12)), 3 * r.normal(size=(12, 20))]
    return s.grad(bound), (params, r.poisson(2.0, (1200, 12)) * 1.0, r.choice([-1.0, 1.0], (1200, 20)))


def phase_retrieval(s):
    """Two-dimensional FFTs: 6 blurred diffraction patterns of an object of 160 x 160 pixels, in single precision."""
    np, r = s.np, seeded()

    def misfit(phase, probes, blur, patterns):
        wave = np.fft.fft2(probes * np.exp(1j * phase), norm="ortho")
        intensity = np.fft.irfft2(np.fft.rfft2(wave.real**2 + wave.imag**2) * blur)
        return np.mean((intensity - patterns) ** 2)

    probes = onp.exp(2j * onp.pi * r.random((6, 160, 160))).astype("c8")
    blur = onp.exp(-40 * (onp.fft.fftfreq(160)[:, None] ** 2 + onp.fft.rfftfreq(160) ** 2)).astype("f4")
    return s.grad(misfit), (r.random((160, 160), "f4"), probes, blur, r.random((6, 160, 160), "f4"))


WORKLOADS = [impedance_fit, survey_topics, phase_retrieval]
