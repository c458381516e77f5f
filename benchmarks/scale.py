"""Time and peak memory of a whole process that builds a problem, runs it with checks on, and saves it."""

import resource
import subprocess
import sys
import tempfile
import time


def steps(gb, size):
    return gb.families.quadratic(dim=100, condition=1e8), "gd", {"steps": size}


def diagonal(gb, size):
    return gb.families.quadratic(dim=size, rotate=False), "gd", {"steps": 200}


def sparse_matrix(gb, size):
    from scipy.sparse import diags_array

    matrix = diags_array([-1.0, 2.01, -1.0], offsets=[-1, 0, 1], shape=(size, size))
    return gb.families.quadratic(matrix=matrix), "gd", {"steps": 200}


def sparse_logistic(gb, size):
    data = {"rows": size, "features": size // 2, "density": 100 / size}
    return gb.families.logistic(data), "gd", {"steps": 200}


def runs(gb, size):
    import numpy as np

    method = gb.methods.gd(np.geomspace(1e-3, 1.9, size // 10))
    return gb.families.quadratic(dim=10), method, {"steps": 1000, "seeds": 10}


SIZES = {
    steps: (10**5, 10**6, 10**7),
    diagonal: (10**4, 10**5, 10**6),
    sparse_matrix: (10**4, 10**5, 10**6),
    sparse_logistic: (10**3, 10**4, 10**5),
    runs: (10**3, 10**4, 10**5),
}
CASES = {case.__name__: case for case in SIZES}


def measure(name, size):
    begun = time.perf_counter()
    import gdbench as gb

    problem, method, options = CASES[name](gb, size)
    with tempfile.TemporaryDirectory() as folder:
        gb.run(problem, method, tolerance=0, out=folder, **options).assert_ok()
        elapsed = time.perf_counter() - begun
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"{name:16} {size:>11,} {elapsed:7.1f} s {peak:6.2f} GiB   beta is {problem.beta.source}", flush=True)


if __name__ == "__main__":
    if sys.argv[-1].isdigit():
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        for name in sys.argv[1:] or CASES:
            for size in SIZES[CASES[name]]:
                subprocess.run([sys.executable, "-m", "benchmarks.scale", name, str(size)], check=True)
