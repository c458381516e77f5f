"""Turns names and SPECs (`module:object`, `file.py:object`) into problems, methods and guarantees."""

import dataclasses
import functools
import importlib
import inspect
import runpy
import sys
import tomllib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gdbench import families
from gdbench._core.guarantee import Guarantee
from gdbench._core.method import Claims, Method, per_problem
from gdbench._core.problem import Problem
from gdbench._runner import naming
from gdbench.errors import InputError, one_line, unknown
from gdbench.guarantees import GUARANTEES
from gdbench.methods import BUILT_IN

# The wheel carries this folder inside the package, and a checkout has it beside the package.
_PACKAGE = Path(__file__).parents[1]
BUNDLED = _PACKAGE / "problems" if (_PACKAGE / "problems").is_dir() else _PACKAGE.parent / "problems"


@functools.cache
def instances() -> dict[str, dict[str, Any]]:
    """The named problems: a family and its arguments for each."""
    return tomllib.loads((BUNDLED / "instances.toml").read_text(encoding="utf-8"))


def is_spec(name: str) -> bool:
    return ":" in name or name.endswith(".py")


def load_spec(spec: str, base: Path = Path()) -> Any:
    """Runs the file or imports the module that a SPEC names, and returns the object."""
    where, _, name = spec.rpartition(":")
    if not where or not name or name.endswith(".py"):
        raise InputError(f"{spec!r} does not name an object. Write it as file.py:object or module:object.")
    path = (base / where).resolve() if where.endswith(".py") else None
    if path is not None and not path.is_file():
        raise InputError(f"There is no file {base / where}.")
    folder = base.resolve() if path is None else path.parent
    before, cached = set(sys.modules), sys.dont_write_bytecode
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    sys.dont_write_bytecode = True  # Cached bytecode misses an edit made within the same second.
    try:
        importlib.invalidate_caches()
        found = vars(importlib.import_module(where)) if path is None else runpy.run_path(str(path), run_name="_spec")
    except (Exception, SystemExit) as error:
        raise InputError(f"{where} could not be loaded: {one_line(error)}") from error
    finally:
        sys.dont_write_bytecode = cached
        # Forgetting the user's modules means that an edit is seen next time, and that workers get them by value.
        for module in set(sys.modules) - before:
            top = module.partition(".")[0]
            if top not in before and ((folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file()):
                del sys.modules[module]
    if name not in found:
        raise unknown(f"object in {where}:", name, (key for key in found if not key.startswith("_")))
    return found[name]


def _call(function: Any, what: str, /, **arguments: Any) -> Any:
    try:
        return function(**arguments)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what} failed: {one_line(error)}") from error


def as_problem(given: Any, base: Path = Path(), /, **arguments: Any) -> Problem:
    """A Problem from itself, an instance's name, a family's name or a SPEC, and the arguments to build it with."""
    found = given
    if isinstance(given, str):
        if is_spec(given):
            found = load_spec(given, base)
        elif given in instances() and not (given in families.FAMILIES and arguments.keys() - {"name"}):
            described = {"name": given} | instances()[given] | arguments
            return families.FAMILIES[described.pop("family")](**described)
        elif given in families.FAMILIES:
            return families.FAMILIES[given](**arguments)
        else:
            raise unknown("problem", given, [*families.FAMILIES, *instances()])
    if callable(found):
        name = arguments.pop("name", None)
        found = _call(found, str(given), **arguments)
        if isinstance(found, Problem) and (name or arguments):
            words = ", ".join(f"{key}={value}" for key, value in arguments.items())
            arguments = {"name": name or f"{found.name}({words})"}
    if not isinstance(found, Problem):
        raise InputError(f"{given!r} is not a Problem, nor the name of one.")
    for key in arguments.keys() - (fields := {field.name for field in dataclasses.fields(Problem)}):
        raise unknown("key of a Problem", key, sorted(fields))
    return dataclasses.replace(found, **arguments) if arguments else found


def as_method(given: Any, base: Path = Path(), /, claims: Claims | None = None, **settings: Any) -> Method:
    """A Method from itself, a registered name, a SPEC, an optax transformation, or a factory of either kind."""
    if isinstance(given, str) and is_spec(given):
        method = _configured(load_spec(given, base), settings)
        method = dataclasses.replace(method, label=given.rpartition(":")[2])
    else:
        method = _configured(BUILT_IN.get(given, given) if isinstance(given, str) else given, settings)
    return method if claims is None else dataclasses.replace(method, claims=claims)


def _configured(given: Any, settings: dict[str, Any]) -> Method:
    if isinstance(given, Method):
        return dataclasses.replace(given, settings={**given.settings, **settings}) if settings else given
    if any(given is factory for factory in BUILT_IN.values()):
        return given(**settings)
    from gdbench.methods import optax_adapter, optax_catalogue

    if isinstance(given, str):
        names = [*optax_catalogue.factories(), *optax_catalogue.REFUSED]
        short = {name.replace(".contrib", ""): name for name in names} | dict(zip(names, names, strict=True))
        if given not in short:
            near = f"optax.{given.lower()}"
            raise (
                unknown("method", given, [*BUILT_IN, *names])
                if near not in short
                else InputError(f"Unknown method {given!r}. Did you mean {short[near]!r}?")
            )
        return optax_catalogue.baseline(short[given], **settings)
    if callable(given) and not optax_adapter.is_transformation(given):
        return _from_factory(given, settings)
    return optax_adapter.from_optax(given, **settings)


def _from_factory(factory: Any, settings: dict[str, Any]) -> Method:
    """Calls a factory to see what it makes. One that makes optax transformations is called again for each run."""
    from gdbench.methods import optax_adapter

    function = getattr(factory, "func", factory)
    label = getattr(function, "__name__", type(function).__name__)
    takes_nothing = inspect.isfunction(factory) and not inspect.signature(factory).parameters
    try:
        built = _call(factory, label, **settings)
    except InputError as failure:
        if takes_nothing:
            raise
        # An optax factory may lack its learning rate, or have been given a whole grid.
        try:
            return optax_adapter.from_optax(factory, **settings)
        except optax_adapter.ReturnsMethod:
            raise failure from failure.__cause__
    if isinstance(built, Method):
        return built
    if takes_nothing:
        return dataclasses.replace(_configured(built, {}), label=label)
    return optax_adapter.from_optax(factory, **settings)


def claims_of(method: Method) -> tuple[tuple[Guarantee, ...], bool]:
    """The guarantees that a method claims, and whether at textbook settings, as when it names them."""
    found: dict[str, Guarantee] = {}
    assert isinstance(method.claims, tuple)
    for claim in method.claims:
        if isinstance(claim, Guarantee):
            found[claim.name] = claim
        elif claim in BUILT_IN:
            found |= {guarantee.name: guarantee for guarantee in claims_of(BUILT_IN[claim]())[0]}
        elif claim in GUARANTEES and not GUARANTEES[claim].is_audit:
            found[claim] = GUARANTEES[claim]
        else:
            raise unknown("claim", claim, [*BUILT_IN, *(name for name, g in GUARANTEES.items() if not g.is_audit)])
    return tuple(found.values()), any(isinstance(claim, str) for claim in method.claims)


def listed(given: Any) -> list[Any]:
    """One thing or several, as a list. An optax transformation is a tuple, and still one thing."""
    several = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "update")
    return list(given) if several else [given]


def named_problems(problems: Sequence[Problem]) -> list[Problem]:
    """Refuses a name given twice. Problems that were never named are numbered instead."""
    unique, seen = [], Counter[str]()
    for problem in problems:
        seen[problem.name] += 1
        if seen[problem.name] > 1:
            automatic = problem.name.startswith(
                problem.family or getattr(problem.loss, "__name__", "").replace("<lambda>", "problem") or "problem"
            )
            if not automatic or sum(other is problem for other in problems) > 1:
                raise InputError(f"Two problems are named {problem.name!r}. Give each its own `name`.")
            problem = dataclasses.replace(problem, name=f"{problem.name} #{seen[problem.name]}")
        unique.append(problem)
    return unique


def named_methods(methods: Sequence[Method]) -> list[Method]:
    """Refuses a name given twice. Unnamed methods that share a label are named by what tells them apart."""
    named = []
    for method, name in zip(methods, naming.names(methods), strict=True):
        if method.tuned and method.claims:  # A claim is made at the textbook step, so there is nothing to tune.
            method = at_textbook_step(method)
        named.append(dataclasses.replace(method, name=name))
    return named


def at_textbook_step(method: Method) -> Method:
    assert method.tune is not None
    return dataclasses.replace(method, settings={**method.settings, method.tune: per_problem(lambda p: 1 / p.beta)})
