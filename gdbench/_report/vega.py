"""The two things that vl-convert does for a report: it bundles Vega's JavaScript, and draws charts as SVG.

Drawing starts the JavaScript engine V8, which reserves about 64 GiB of address space and aborts the process if it
cannot. Bundling needs no V8, as long as it is given a snippet of code to end the bundle with.
"""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from gdbench._report.theme import Spec
from gdbench._support.cache import from_library
from gdbench._support.machine import address_space_limit
from gdbench.errors import InputError

_V8_GIB = 70  # V8's reservation, and room for the rest of the process.

_BUNDLE = """
import sys, vl_convert
snippet = "window.vegaEmbed = vegaEmbed; window.vega = vega; window.vegaLite = vegaLite;"
sys.stdout.buffer.write(vl_convert.javascript_bundle(snippet).encode())
"""
_DRAW = """
import json, resource, sys
_, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (hard_limit, hard_limit))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import vl_convert
json.dump([vl_convert.vegalite_to_svg(spec) for spec in json.load(sys.stdin)], sys.stdout)
"""


@functools.cache
def scripts() -> Future[str]:
    """Vega's JavaScript. Bundling it takes longer than a small report does, so call this early to overlap the two.

    It is made in another process, because vl-convert holds Python's lock all the while.
    """
    pool = ThreadPoolExecutor(1)
    bundled = pool.submit(from_library, "vl-convert-python", "bundle", _bundle)
    pool.shutdown(wait=False)
    return bundled


def as_svgs(specs: Iterable[Spec]) -> Iterator[str]:
    """Draws each chart. Under a limit on address space another process does it, so that V8 cannot abort this one."""
    limit = address_space_limit()
    if limit is None:
        import vl_convert

        yield from map(vl_convert.vegalite_to_svg, specs)
        return

    child = _run_python(_DRAW, json.dumps(list(specs)).encode())
    if child.returncode == 0:
        yield from json.loads(child.stdout)
    elif child.returncode < 0:  # A signal ended it, as V8's abort does.
        raise InputError(
            f"Figures cannot be exported under `ulimit -v` of {limit / 2**30:,.1f} GiB, because vl-convert reserves "
            f"about {_V8_GIB} GiB of address space to draw them: export where that limit is higher or only soft "
            "(`ulimit -S -v`), or use the HTML report, which works under it."
        )
    else:
        raise InputError(f"vl-convert could not draw the figures ({_cause(child)}).")


def _bundle() -> str:
    child = _run_python(_BUNDLE)
    if child.returncode:
        raise OSError(f"vl-convert could not bundle the report's scripts ({_cause(child)}).")
    return child.stdout.decode()


def _run_python(code: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    command = [sys.executable, "-P", "-c", code]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # In a session of its own the child gets no Ctrl-C, and it never writes to a terminal that this process has left.
    return subprocess.run(
        command, input=stdin, env=environment, capture_output=True, start_new_session=True, check=False
    )


def _cause(child: subprocess.CompletedProcess[bytes]) -> str:
    """The last line of a failed process's errors, or else its exit status."""
    errors = child.stderr.decode(errors="replace").strip()
    last_line = errors.rpartition("\n")[2]
    return last_line or f"status {child.returncode}"
