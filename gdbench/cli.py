"""The command line. It parses and prints, and imports the rest only when a command needs it."""

import dataclasses
import datetime
import enum
import itertools
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import gdbench as gb
from gdbench._support.process import take_over
from gdbench.errors import InputError, one_line, printable_lines

app = typer.Typer(
    help="Benchmark first-order optimisers in JAX, and check every step against the theory.\n\n"
    "Exit status: 0 all is well; 1 a violation, a crashed run, a regression or no certified bound; 2 bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_INTERRUPTED = 130
_SPEC = "a registered name, module:object or file.py:object"
Out = Annotated[Path | None, typer.Option(help="The output folder. By default, a new one under reports/.")]
Export = Annotated[
    bool, typer.Option("--export", help="Also write figures (PDF, SVG) and tables (LaTeX, Markdown, CSV).")
]


class Topic(enum.StrEnum):
    problems = enum.auto()
    methods = enum.auto()
    guarantees = enum.auto()
    suites = enum.auto()


def _say(text: object, error: bool = False) -> None:
    print(printable_lines(str(text)), file=sys.stderr if error else sys.stdout)


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _new_folder(name: str) -> Path:
    plain_name = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    stem = f"{plain_name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    folder = Path("reports", stem)
    for number in itertools.count(2):
        if not folder.exists():
            break
        folder = Path("reports", f"{stem}-{number}")
    return folder


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda share: bar.update(task, completed=share)


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs dask. Install gdbench with its extra: pip install ".[dask]".') from None
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No dask scheduler answers at {address} ({one_line(error)}).") from None
    with client:
        yield client.get_executor(pure=False)


def _publish(results: gb.Results, folder: Path, export: bool, reset: bool = False, **given: Any) -> None:
    """`given` are options of `Results.export`. The others stay as the last export had them, unless `reset`."""
    _say(f"Report: {results.report(folder / 'report.html')}")
    destination = folder / "export"
    is_asked_for = export or reset or given
    if not is_asked_for and not destination.is_dir():  # Files that are already there must not fall behind the results.
        return
    from gdbench._report.export_options import ExportOptions

    kept = ExportOptions()
    if not reset:
        kept = dataclasses.replace(ExportOptions.read(destination), **dict.fromkeys(given))
    if str(kept):
        _say(f"Kept from the last export: {kept}. `gdbench report {folder} --reset` drops these options.")
    paths = results.export(destination, **vars(kept) | given)
    _say(f"Exported {len(paths)} files to {destination}")


@app.command()
def run(
    suite: Annotated[str, typer.Argument(help="A bundled suite's name or a TOML file.")] = "default",
    method: Annotated[list[str] | None, typer.Option(metavar="SPEC", help=f"Adds a method: {_SPEC}.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder, or a results folder to continue.")] = None,
    steps: Annotated[int | None, typer.Option(help="Replaces the suite's budget.")] = None,
    passes: Annotated[float | None, typer.Option(help="The same, in passes over the data.")] = None,
    measure: Annotated[str | None, typer.Option(help="gap, gradient, held_out, accuracy or a monitor.")] = None,
    record_every: Annotated[int | None, typer.Option(help="The steps between recorded points.")] = None,
    tolerance: Annotated[float | None, typer.Option(help="Replaces the suite's. 0 never stops early.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Replaces the suite's.")] = None,
    trials: Annotated[int | None, typer.Option(help="The settings that each tuned method tries.")] = None,
    timing: Annotated[bool, typer.Option("--timing", help="Also measure wall time.")] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this dask scheduler.")] = None,
    report: Annotated[bool, typer.Option(help="Write report.html.")] = True,
    export: Export = False,
) -> None:
    """Run a suite, check every step, and write a report."""
    folder = out or _new_folder(Path(suite).stem)
    options = _given(steps=steps, tolerance=tolerance, seeds=seeds, timing=timing or None)
    options |= _given(passes=passes, measure=measure, record_every=record_every, trials=trials)
    if report:
        from gdbench._report.vega import scripts

        scripts()
    with ExitStack() as stack:
        progress = stack.enter_context(_progress_bar())
        executor = stack.enter_context(_cluster(scheduler)) if scheduler else None
        try:
            results = gb.run_suite(suite, method or [], out=folder, executor=executor, progress=progress, **options)
        except KeyboardInterrupt, OSError:
            if (folder / "results.json").exists():
                _say(f"Finished work is saved. To continue, run the same command with --out {folder}", error=True)
            raise
    _say(f"{results}\n\nResults: {folder}")
    if report or export or (folder / "report.html").exists():
        _publish(results, folder, export)
    raise typer.Exit(0 if results.ok else 1)


@app.command("list")
def list_(topic: Annotated[Topic | None, typer.Argument(help="By default, all four.")] = None) -> None:
    """List the problems, methods, guarantees or suites."""
    from gdbench import catalogue

    _say("\n\n".join(catalogue.as_text(each) for each in ([topic] if topic else Topic)))


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    export: Export = False,
    method: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Export this one. Repeat for more.")] = None,
    problem: Annotated[list[str] | None, typer.Option(metavar="NAME", help="The same, for problems.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="NAME=TEXT", help="Export a name as this text.")] = None,
    width: Annotated[float | None, typer.Option(metavar="INCHES", help="Export for a column of this width.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Export without the last export's options.")] = False,
) -> None:
    """Rebuild the report of saved results. It runs nothing."""
    from gdbench._report.export_options import parse_labels

    results = gb.load(folder)
    labels = parse_labels(label or [], [*results.manifest.methods, *results.manifest.problems])
    options = _given(methods=method or None, problems=problem or None, labels=labels or None, width=width)
    _say(f"{results}\n")
    _publish(results, folder, export, reset, **options)


@app.command()
def verify(
    method: Annotated[str, typer.Argument(metavar="SPEC", help=f"The method: {_SPEC}.")],
    claims: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A built-in method, a guarantee or a law. Repeat for more.")
    ] = None,
    like: Annotated[str | None, typer.Option(metavar="SPEC", help="A method whose every step it must take.")] = None,
) -> None:
    """Hold a method to the laws of every optimiser, to its claims, and to a reference."""
    results = gb.verify(method, claims=claims or None, like=like)
    _say(results)
    raise typer.Exit(0 if results.ok else 1)


@app.command()
def prove(
    method: Annotated[str, typer.Argument(metavar="SPEC", help=f"The method: {_SPEC}.")],
    steps: Annotated[int, typer.Option(help="How many steps it takes.")] = 15,
    condition: Annotated[float | None, typer.Option(help="beta/mu. Without it, all convex functions.")] = None,
    measure: Annotated[str, typer.Option(help="gap, gradient or distance.")] = "gap",
    out: Out = None,
    report: Annotated[bool, typer.Option(help="Write proof.html.")] = True,
) -> None:
    """Find a linear method's exact worst case, with a certificate and the function that attains it."""
    proof = gb.prove(method, steps=steps, condition=condition, measure=measure)  # type: ignore[arg-type]
    _say(proof)
    if report and proof.bound is not None:
        _say(f"\nReport: {proof.report((out or _new_folder('proof')) / 'proof.html')}")
    raise typer.Exit(1 if proof.bound is None else 0)


@app.command()
def baseline(folder: Annotated[Path, typer.Argument(metavar="DIR")], file: Path) -> None:
    """Write a small file to commit, for `compare` to use as OLD."""
    from gdbench.analysis.regression import write_baseline

    write_baseline(gb.load(folder), file)
    _say(f"Baseline: {file}")


@app.command()
def compare(
    old: Annotated[Path, typer.Argument(help="A results folder or a baseline file.")],
    new: Annotated[Path, typer.Argument(help="A results folder or a baseline file.")],
    threshold: Annotated[float, typer.Option(min=0, help="How much more a run may cost, as a fraction.")] = 0.1,
) -> None:
    """Exit 1 if NEW is worse than OLD in a status, a verdict or an evaluation count, or lacks a run."""
    from gdbench.analysis import regression

    if old.is_dir():
        before = regression.baseline(regression.whole(gb.load(old)))
    else:
        before = regression.read_baseline(old)
    results = gb.load(new) if new.is_dir() else None
    if results is not None and results.earlier:
        raise InputError(
            f"{new} has {results.earlier} runs that an earlier call left there, and they could hide a regression. "
            "Run into a new folder, or compare a baseline written from this one."
        )
    after = regression.read_baseline(new) if results is None else regression.baseline(results)
    changes = regression.compare(before, after, threshold=threshold)
    worse = changes[changes["regression"]]
    if results is not None and not results.manifest.complete and not len(worse):
        raise InputError(f"The last call on {new} did not finish, so its runs may be older ones. Finish it first.")
    for row in worse.itertuples():
        case = ", ".join(filter(None, [f"{row.method} on {row.problem}", row.settings, f"seed {row.seed}"]))
        _say(f"{case}: {row.change}")
    _say(f"{len(worse)} of {len(changes)} runs regressed.")
    raise typer.Exit(1 if len(worse) else 0)


@app.command()
def learn(
    data: Annotated[str | None, typer.Argument(help="A CSV or LIBSVM file. Without one, the whole tour.")] = None,
    family: Annotated[str | None, typer.Option(help="The model. By default it is chosen from the labels.")] = None,
    method: Annotated[str | None, typer.Option(metavar="SPEC", help=f"The optimiser: {_SPEC}.")] = None,
    target: Annotated[str | None, typer.Option(help="The column to predict, by name or position.")] = None,
    drop: Annotated[list[str] | None, typer.Option(help="A column to leave out.")] = None,
    missing: Annotated[str | None, typer.Option(help='For a missing cell: "drop" the row or use the "mean".')] = None,
    header: Annotated[bool | None, typer.Option(help="Whether the first row names the columns.")] = None,
    decimal: Annotated[str | None, typer.Option(help='The decimal mark, "." or ",".')] = None,
    intercept: Annotated[bool, typer.Option("--intercept", help="Add a constant feature.")] = False,
    standardize: Annotated[bool, typer.Option("--standardize", help="Scale each feature.")] = False,
    l2: Annotated[float | None, typer.Option(help="The L2 penalty.")] = None,
    held_out: Annotated[float | None, typer.Option(help="The share of rows to hold out.")] = None,
    repeats: Annotated[int | None, typer.Option(help="Samples for each point of a learning curve.")] = None,
    steps: Annotated[int | None, typer.Option(help="The most steps of a run.")] = None,
    seed: Annotated[int | None, typer.Option(help="Picks the split and the simulations.")] = None,
    out: Out = None,
) -> None:
    """Set optimization error beside approximation and generalization error."""

    def column(word: str) -> str | int:
        return int(word) if re.fullmatch(r"-?\d+", word) else word

    folder = out or _new_folder("learn")
    held = list(out.iterdir()) if out is not None and out.exists() else []
    if any(path.name != "report.html" or b"<title>Learning " not in path.read_bytes() for path in held):
        raise InputError(f"{out} holds other files. Choose a new or empty folder.")
    options = _given(family=family, method=method, missing=missing, l2=l2, steps=steps, seed=seed)
    options |= _given(header=header, decimal=decimal, held_out=held_out, repeats=repeats)
    options |= _given(target=target and column(target), drop=drop and [column(word) for word in drop])
    study = gb.learning.study(data, **options, **_given(intercept=intercept or None, standardize=standardize or None))
    folder.mkdir(parents=True, exist_ok=True)
    _say(f"{study}\n\nReport: {study.report(folder / 'report.html')}")
    raise typer.Exit(0 if study.ok else 1)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_: _say(f"Note: {message}", error=True)
    take_over()
    try:
        app(prog_name="gdbench")
    except (InputError, OSError, MemoryError) as error:
        cause = f"out of memory. {error}" if isinstance(error, MemoryError) else error
        _say(f"Error: {cause}", error=True)
        sys.exit(2)
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:  # Python would wait for a thread whose method never returns.
            sys.stdout.flush()
            os._exit(_INTERRUPTED)
        raise
