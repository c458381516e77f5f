"""Runs any method on the tasks of the laws, with no recorder, in any precision."""

from gdbench._core.method import HostMethod, Method
from gdbench._verification.subjects.base import Subject
from gdbench._verification.subjects.compiled import CompiledSubject
from gdbench._verification.subjects.host import HostSubject


def subject_of(method: Method, claims: frozenset[str] = frozenset()) -> Subject:
    """`claims` names the guarantees that the method is told of, which can change the point that it reports."""
    if isinstance(method, HostMethod):
        return HostSubject(method, claims)
    return CompiledSubject(method, claims)
