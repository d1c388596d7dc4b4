"""Install the wheel, the sdist and the git URL, each into a clean environment, and take a gradient with each extra."""

import pathlib
import subprocess
import sys
import tempfile

ROOT = pathlib.Path(__file__).resolve().parent.parent
START = "import numpy as np, fad\ng, x = fad.grad(lambda x: np.sum(x**2)), np.ones(2, 'f4')\nassert g(x)[0] == 2\n"

# For each extra, a use of it that must name it while it is absent, and what shows that it is there.
EXTRAS = {
    "jit": ("fad.jit(g, backend='llvm')", "assert fad.jit(g, backend='llvm')(x)[0] == 2"),
    "scipy": ("fad.sparse_jacobian(np.sin)(x)", "assert fad.sparse_jacobian(np.sin)(x).nnz == 2"),
    "gpu": ("fad.jit(g, backend='wgpu')", "fad.jit(g, backend='wgpu')"),
    "distributed": ("fad.distributed.sum_over(g, [x], None)", "import fad.distributed.cluster"),
    "onnx": ("fad.export.to_onnx(g, x)", "assert fad.export.to_onnx(g, x).graph.input[0].name == 'x'"),
}


def check(source: str, folder: pathlib.Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)

    def python(*args: str) -> subprocess.CompletedProcess:
        return subprocess.run([folder / "bin" / "python", *args], cwd=folder, capture_output=True, text=True)

    def succeeds(*args: str) -> None:
        done = python(*args)
        if done.returncode:
            sys.exit(f"{source}: {args} failed\n{done.stderr}")

    succeeds("-m", "pip", "install", f"fad-autodiff @ {source}")
    succeeds("-c", START + "assert fad.jit(g)(x)[0] == 2")
    for extra, (use, _) in EXTRAS.items():
        if f"[{extra}]" not in python("-c", START + use).stderr:
            sys.exit(f"{source}: the error of {use} does not name the extra {extra}")
    for extra, (_, use) in EXTRAS.items():
        succeeds("-m", "pip", "install", f"fad-autodiff[{extra}] @ {source}")
        succeeds("-c", START + use)
    print(f"{source}: fine")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
        subprocess.run(
            [sys.executable, "-m", "build", "-o", folder / "dist", folder / "clone"], check=True, capture_output=True
        )
        sources = [path.as_uri() for path in sorted((folder / "dist").iterdir())] + [f"git+file://localhost{ROOT}"]
        for number, source in enumerate(sources):
            check(source, folder / str(number))


if __name__ == "__main__":
    main()
