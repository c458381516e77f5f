"""`nox` alone lints, checks types and runs the tests. `nox -l` lists the other sessions.

Sessions use the environment that nox is installed in, except those whose job is a clean install.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.default_venv_backend = "none"
ROOT = Path(__file__).parent


def module(session: nox.Session, *args: str) -> None:
    session.run(sys.executable, "-m", *args)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, and the layers of the package."""
    module(session, "ruff", "check", ".")
    module(session, "ruff", "format", "--check", ".")
    session.run(sys.executable, "-c", "from importlinter.cli import lint_imports_command as lint; lint()")


@nox.session
def types(session: nox.Session) -> None:
    """mypy on the source."""
    module(session, "mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests."""
    module(session, "pytest", "-q", *(session.posargs or ["-n", "2"]))


@nox.session
def quick(session: nox.Session) -> None:
    """The tests that compile nothing, in under a minute."""
    module(session, "pytest", "-q", "-m", "quick", "tests", *session.posargs)


@nox.session
def x64(session: nox.Session) -> None:
    """The tests with JAX's x64 setting on throughout."""
    session.run(sys.executable, "-m", "pytest", "-q", "-n", "2", env={"JAX_ENABLE_X64": "1"})


@nox.session
def stress(session: nox.Session) -> None:
    """Every case of every test: both stress grids, every planted bug, published optimiser and page of docs."""
    module(session, "pytest", "-q", "--full", *(session.posargs or ["-n", "2"]))


@nox.session
def suites(session: nox.Session) -> None:
    """Runs the named suites, or every bundled one, into reports/<suite>. A second call continues them."""
    for suite in session.posargs or sorted(path.stem for path in ROOT.glob("problems/suites/*.toml")):
        module(session, "gdbench", "run", suite, "--out", f"reports/{Path(suite).stem}")


@nox.session
def report(session: nox.Session) -> None:
    """Rebuilds and exports the report of the named folders, or of the default suite, which it runs if need be."""
    if not session.posargs:
        module(session, "gdbench", "run", "--out", "reports/default", "--no-report")
    for folder in session.posargs or ["reports/default"]:
        module(session, "gdbench", "report", folder, "--export")


@nox.session
def learn(session: nox.Session) -> None:
    """The learning-theory report."""
    module(session, "gdbench", "learn", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """The methods' time per step and time to tolerance, with compilation apart."""
    columns = "--benchmark-columns=min,median,iqr,rounds"
    module(session, "pytest", "-q", "tests/benchmarks/test_methods.py", columns, *session.posargs)


@nox.session(venv_backend="venv")
def speed(session: nox.Session) -> None:
    """gdbench beside hand-written JAX, plain PyTorch, benchopt and PEPit, with equal results asserted."""
    session.install("-e", ".[torch]", "benchopt", "pepit")
    session.run("python", "-m", "benchmarks.speed", *session.posargs)


@nox.session
def scale(session: nox.Session) -> None:
    """Time and peak memory, at the usual size and up to the largest."""
    module(session, "benchmarks.scale", *session.posargs)


@nox.session(venv_backend="venv")
@nox.parametrize("source", ["wheel", "git"])
def install(session: nox.Session, source: str) -> None:
    """Installs from a wheel built from the sdist, or from a git URL, and runs outside the checkout."""
    folder = Path(tempfile.mkdtemp())
    try:
        if source == "wheel":
            session.run(sys.executable, "-m", "build", "--outdir", str(folder), external=True, silent=True)
        session.install(str(next(folder.glob("*.whl"))) if source == "wheel" else f"git+{ROOT.resolve().as_uri()}")
        with session.chdir(folder):
            session.run("gdbench", "run")
            session.run(
                "python",
                "-c",
                "import importlib.util, importlib.resources;"
                "assert importlib.util.find_spec('problems') is None;"
                "assert importlib.resources.files('gdbench').joinpath('py.typed').is_file()",
            )
    finally:
        shutil.rmtree(folder)
