"""Turns names and SPECs (`module:object`, `file.py:object`) into problems, methods and guarantees."""

import dataclasses
import functools
import importlib
import inspect
import runpy
import sys
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gdbench import families
from gdbench._core.guarantee import CLAIMABLE_LAWS, Guarantee
from gdbench._core.method import Claims, Method
from gdbench._core.problem import Problem
from gdbench._core.refills import refuse_refills
from gdbench._core.settings import Settings
from gdbench._runner import naming
from gdbench._support.process import users_code_ran
from gdbench._support.signatures import signature
from gdbench.errors import InputError, one_line, unknown
from gdbench.guarantees import GUARANTEES
from gdbench.methods import BUILT_IN, frameworks
from gdbench.methods.descent import TEXTBOOK_STEP
from gdbench.methods.settings import label_of


def _bundled_folder() -> Path:
    """The wheel carries the folder of problems inside the package, and a checkout has it beside the package."""
    package = Path(__file__).parents[1]
    if (package / "problems").is_dir():
        return package / "problems"
    return package.parent / "problems"


BUNDLED = _bundled_folder()


@functools.cache
def instances() -> dict[str, dict[str, Any]]:
    """The named problems: a family and its arguments for each."""
    return tomllib.loads((BUNDLED / "instances.toml").read_text(encoding="utf-8"))


def is_spec(name: str) -> bool:
    return ":" in name or name.endswith(".py")


def as_call(name: str, arguments: Mapping[str, Any]) -> str:
    """Text such as `quadratic(dim=2, condition=10)`."""
    words = ", ".join(f"{key}={value}" for key, value in arguments.items())
    return f"{name}({words})"


def load_spec(spec: str, base: Path = Path()) -> Any:
    """Runs the file or imports the module that a SPEC names, and returns the object."""
    where, _, name = spec.rpartition(":")
    if not where or not name or name.endswith(".py"):
        raise InputError(f"{spec!r} does not name an object. Write it as file.py:object or module:object.")
    namespace = _load_namespace(where, base)
    if name not in namespace:
        public = [key for key in namespace if not key.startswith("_")]
        raise unknown(f"object in {where}:", name, public)
    return namespace[name]


def _load_namespace(where: str, base: Path) -> dict[str, Any]:
    """The global names of a file or a module. It can import from the file's folder, or from `base`."""
    path = None
    folder = base.resolve()
    if where.endswith(".py"):
        path = (base / where).resolve()
        folder = path.parent
        if not path.is_file():
            raise InputError(f"There is no file {base / where}.")

    users_code_ran.set()
    loaded_before = set(sys.modules)
    bytecode_was_off = sys.dont_write_bytecode
    other_folders = [entry for entry in sys.path if entry != str(folder)]
    sys.path[:] = [str(folder), *other_folders]
    sys.dont_write_bytecode = True  # Cached bytecode misses an edit made within the same second.
    try:
        importlib.invalidate_caches()
        if path is None:
            return vars(importlib.import_module(where))
        return runpy.run_path(str(path), run_name="_spec")
    except (Exception, SystemExit) as error:
        raise InputError(f"{where} could not be loaded: {one_line(error)}") from error
    finally:
        sys.dont_write_bytecode = bytecode_was_off
        _forget_modules(folder, loaded_before)


def _forget_modules(folder: Path, loaded_before: set[str]) -> None:
    """Unloads the user's modules, so that an edit is seen next time and workers get them by value."""
    for module in set(sys.modules) - loaded_before:
        top = module.partition(".")[0]
        if top in loaded_before:
            continue
        if (folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file():
            del sys.modules[module]


def _call(function: Callable[..., Any], what: str, /, **arguments: Any) -> Any:
    """Calls a user's function, and reports its failure as an InputError."""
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
        if not is_spec(given):
            return _registered_problem(given, arguments)
        found = load_spec(given, base)

    changes = arguments
    if callable(found):
        name = arguments.pop("name", None)
        found = _call(found, str(given), **arguments)
        if isinstance(found, Problem) and (name or arguments):
            changes = {"name": name or as_call(found.name, arguments)}
    if not isinstance(found, Problem):
        raise InputError(f"{given!r} is not a Problem, nor the name of one.")
    if not changes:
        return found

    fields = sorted(field.name for field in dataclasses.fields(Problem))
    for key in changes:
        if key not in fields:
            raise unknown("key of a Problem", key, fields)
    return dataclasses.replace(found, **changes)


def _registered_problem(name: str, arguments: dict[str, Any]) -> Problem:
    """A name that both an instance and a family have means the family once any argument but `name` is given."""
    is_family = name in families.FAMILIES
    has_arguments = any(key != "name" for key in arguments)
    if name in instances() and not (is_family and has_arguments):
        keys = {"name": name} | instances()[name] | arguments
        family = keys.pop("family")
        return families.FAMILIES[family](**keys)
    if is_family:
        return families.FAMILIES[name](**arguments)
    raise unknown("problem", name, [*families.FAMILIES, *instances()])


def as_method(given: Any, base: Path = Path(), /, claims: Claims | None = None, **settings: Any) -> Method:
    """A Method from itself, a registered name, a SPEC, an optimiser of any framework, or a factory.

    Args:
        given: Any of those. A SPEC is "file.py:object" or "module:object", and that code is run.
        base: The folder in which a SPEC's file or module is looked for.
        claims: Replaces the method's claims: a built-in method's name, or a list of guarantees.
        **settings: The method's settings. A list is a grid.

    >>> import gdbench as gb
    >>> method = gb.as_method("gd", step=[0.1, 0.2])
    >>> method, method.settings
    (Method('gd'), {'step': [0.1, 0.2]})
    """
    if not isinstance(given, str):
        method = _configured(given, settings)
    elif is_spec(given):
        method = _configured(load_spec(given, base), settings)
        object_name = given.rpartition(":")[2]
        method = dataclasses.replace(method, label=object_name)
    else:
        method = _configured(BUILT_IN.get(given, given), settings)
    if claims is None:
        return method
    return dataclasses.replace(method, claims=claims)


def _configured(given: Any, settings: Settings) -> Method:
    if isinstance(given, Method):
        if not settings:
            return given
        return dataclasses.replace(given, settings={**given.settings, **settings})
    if any(given is factory for factory in BUILT_IN.values()):
        return given(**settings)
    foreign = frameworks.adapted(given, settings)
    if foreign is not None:
        return foreign
    if isinstance(given, str):
        return _optax_by_name(given, settings)

    # optax is slow to import, and the built-in methods do without it.
    from gdbench.methods import optax_adapter

    if callable(given) and not optax_adapter.is_transformation(given):
        return _from_factory(given, settings)
    return optax_adapter.from_optax(given, **settings)


def _optax_by_name(name: str, settings: Settings) -> Method:
    from gdbench.methods import optax_catalogue

    full_name = optax_catalogue.full_name(name)
    if full_name is not None:
        return optax_catalogue.baseline(full_name, **settings)
    suggestion = optax_catalogue.full_name(f"optax.{name.lower()}")
    suggestion = suggestion or frameworks.suggestion(name)
    if suggestion is not None:
        raise InputError(f"Unknown method {name!r}. Did you mean {suggestion!r}?")
    raise unknown("method", name, [*BUILT_IN, *optax_catalogue.all_names()])


def _from_factory(factory: Callable[..., Any], settings: Settings) -> Method:
    """Calls a factory to see what it makes. An optax factory that has arguments is called again for each run."""
    from gdbench.methods import optax_adapter

    label = label_of(factory)
    takes_nothing = inspect.isfunction(factory) and not signature(factory).parameters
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


class Claimed(NamedTuple):
    """The guarantees that a method claims. One that gives any by name claims them at the textbook settings."""

    guarantees: tuple[Guarantee, ...]
    at_textbook_settings: bool


def claims_of(method: Method) -> Claimed:
    """Looks up a method's claims. An unknown name is refused."""
    assert isinstance(method.claims, tuple)
    by_name: dict[str, Guarantee] = {}
    claims = [claim for claim in method.claims if claim not in CLAIMABLE_LAWS]
    for claim in claims:
        for guarantee in _guarantees_in(claim):
            by_name[guarantee.name] = guarantee
    has_named_claim = any(isinstance(claim, str) for claim in claims)
    return Claimed(tuple(by_name.values()), at_textbook_settings=has_named_claim)


def _guarantees_in(claim: str | Guarantee) -> tuple[Guarantee, ...]:
    if isinstance(claim, Guarantee):
        return (claim,)
    if claim in BUILT_IN:
        return claims_of(BUILT_IN[claim]()).guarantees
    claimable = [name for name, guarantee in GUARANTEES.items() if not guarantee.is_audit]
    if claim in claimable:
        return (GUARANTEES[claim],)
    raise unknown("claim", claim, [*BUILT_IN, *claimable, *CLAIMABLE_LAWS])


def listed(given: Any) -> list[Any]:
    """One thing or several, as a list. An optax transformation is a tuple, and still one thing."""
    if isinstance(given, str) or hasattr(given, "update") or not isinstance(given, Iterable):
        return [given]
    return list(given)


def named_problems(problems: Sequence[Problem]) -> list[Problem]:
    """Refuses a name given twice, and data that was refilled. Problems that were never named are numbered."""
    refuse_refills((problem.name, problem._glimpses) for problem in problems)
    unique = []
    seen = Counter[str]()
    for problem in problems:
        seen[problem.name] += 1
        if seen[problem.name] > 1:
            times_given = sum(other is problem for other in problems)
            if times_given > 1 or not _has_automatic_name(problem):
                raise InputError(f"Two problems are named {problem.name!r}. Give each its own `name`.")
            problem = dataclasses.replace(problem, name=f"{problem.name} #{seen[problem.name]}")
        unique.append(problem)
    return unique


def _has_automatic_name(problem: Problem) -> bool:
    """Whether the name starts as one that was made from the family or the loss does."""
    loss_name = getattr(problem.loss, "__name__", "").replace("<lambda>", "problem")
    return problem.name.startswith(problem.family or loss_name or "problem")


def named_methods(methods: Sequence[Method]) -> list[Method]:
    """Refuses a name given twice. Unnamed methods that share a label are named by what tells them apart."""
    named = []
    for method, name in zip(methods, naming.names(methods), strict=True):
        if (
            method.lacks_rate and claims_of(method).guarantees
        ):  # They are made at the textbook step, so nothing is tuned.
            method = at_textbook_step(method)
        named.append(dataclasses.replace(method, name=name))
    return named


def at_textbook_step(method: Method) -> Method:
    """The method with 1/β for the setting that it would have tuned."""
    assert method.tune is not None
    return dataclasses.replace(method, settings={**method.settings, method.tune: TEXTBOOK_STEP})
