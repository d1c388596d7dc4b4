"""The compiled gradient of each everyday program, as a multiple of one plain NumPy evaluation of that program."""

import timeit
from statistics import geometric_mean

import fad
from tests.programs.everyday import PROGRAMS


def seconds(f, x):
    f(x)
    return min(timeit.repeat(lambda: f(x), number=20, repeat=9))


def main():
    ratios = {name: seconds(fad.jit(fad.grad(f)), x) / seconds(f, x) for name, (f, x) in PROGRAMS.items()}
    for name, ratio in [*ratios.items(), ("geometric mean", geometric_mean(ratios.values()))]:
        print(f"{name:26}{ratio:6.2f}")


if __name__ == "__main__":
    main()
