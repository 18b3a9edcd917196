"""Digests of a user's code and data, which are the same in every process.

Code is known by the program that JAX traces from it. That holds every constant, closure, global and helper that has
a say in the result, and no comment or name. A second reading, of the Python objects, says which of them changed.
Plain Python, which JAX cannot trace, is known by that reading alone.
"""

import contextlib
import functools
import hashlib
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Sequence
from typing import TypedDict

import jax
import numpy as np
import pandas as pd
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var

import jaxqr
from jaxqr.core import target
from jaxqr.studies.plain import GLOBAL_GENERATORS, Function

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Code(TypedDict):
    """What a folder records of a user's function."""

    program: str
    traced_by: str  # the libraries' versions
    parts: dict[str, str]  # a digest for each function, global and closure variable that it reaches


def traced(function: Function, arguments: tuple[object, ...]) -> ClosedJaxpr:
    """The function's program for these arguments or their shapes."""
    with jax.enable_x64(True), target.forms_for("cpu"):  # the same on every device
        # A new lambda, since JAX remembers an old function's trace when a global changes.
        return jax.make_jaxpr(lambda *values: function(*values))(*arguments)


def of_code(source: object, programs: Sequence[ClosedJaxpr] = ()) -> Code:
    """The record of `source`, from which these programs were traced. Plain Python has none."""
    reader = _Reader()
    reader.parts["its arguments or settings"] = reader.digest(source)
    versions = f"jax {jax.__version__}, jaxqr {jaxqr.__version__}"
    digests = [of_program(program) for program in programs] or list(reader.parts.values())
    return {"program": _hash(digests), "traced_by": versions, "parts": reader.parts}


def is_own(part: object) -> bool:
    """Whether a prior, term or outcome is of a class from outside jaxqr."""
    return part is not None and type(part).__module__.partition(".")[0] != "jaxqr"


def modules_of(source: object) -> list[types.ModuleType]:
    """The user's own modules that it reaches."""
    (reader := _Reader()).digest(source)
    return [sys.modules[name] for name in sorted(reader.modules & set(sys.modules) - {"__main__"})]


def change(stored: Code, asked: Code) -> str | None:
    """What changed, in words."""
    if stored["program"] == asked["program"]:
        return None
    if stored["parts"] == asked["parts"]:  # another version of JAX may trace the same code differently
        return "a value that it reads changed" if stored["traced_by"] == asked["traced_by"] else None
    changed = (name for name, digest in asked["parts"].items() if stored["parts"].get(name, digest) != digest)
    return f"{next(changed, 'its code')} changed"


def of_values(values: np.ndarray | pd.Series) -> str:
    """The digest of an array or a column."""
    array = np.asarray(values)
    return _hash([array.shape, array.tolist() if array.dtype.hasobject else [array.dtype.str, array.tobytes()]])


def _hash(value: object) -> str:
    """Of bytes, of a nested list, or of anything else by its text."""
    data = " ".join(map(_hash, value)) if isinstance(value, list) else value
    return hashlib.sha256(data if isinstance(data, bytes) else ascii(data).encode()).hexdigest()[:16]


def of_program(closed: ClosedJaxpr | Jaxpr) -> str:
    """The digest of a jaxpr: its operations, their wiring, and its constants in full."""
    jaxpr, numbers = closed.jaxpr if isinstance(closed, ClosedJaxpr) else closed, dict[object, int]()

    def variable(v: Var | Literal) -> object:
        return _Reader().digest(v.val) if isinstance(v, Literal) else (numbers.setdefault(v, len(numbers)), str(v.aval))

    def setting(name: str, value: object) -> object:
        if isinstance(value, tuple | list):
            return [setting(name, item) for item in value]
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return of_program(value)
        if name == "callback":  # Python that runs outside the program
            return _Reader().whole(value)
        return of_values(value) if isinstance(value, np.ndarray) else _ADDRESS.sub("", repr(value))

    lines: list[object] = [_Reader().digest(list(getattr(closed, "consts", ())))]
    lines.append([variable(v) for v in (*jaxpr.constvars, *jaxpr.invars)])
    for step in jaxpr.eqns:
        settings = [[name, setting(name, value)] for name, value in sorted(step.params.items()) if name != "name"]
        lines.append([step.primitive.name, settings, [variable(v) for v in (*step.invars, *step.outvars)]])
    return _hash([*lines, [variable(v) for v in jaxpr.outvars]])


class _Reader:
    """Follows Python objects through a user's own code. What a library defines is known by its name."""

    def __init__(self) -> None:
        self.parts: dict[str, str] = {}  # the innermost come first
        self.modules: set[str] = set()  # the user's own
        self._seen: dict[int, object] = {}
        self._names: set[str] = set()  # all that the code read so far mentions

    def whole(self, value: object) -> str:
        """One digest for a value and all that it reaches."""
        return _hash([self.digest(value), list(self.parts.values())])

    def digest(self, value: object) -> str:
        """The digest of a value, apart from the named parts, which are recorded on the way."""
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return _hash(value)
        if any(value is generator for generator in GLOBAL_GENERATORS):  # each call seeds it
            return _hash(type(value).__name__)
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return of_values(np.asarray(jax.random.key_data(value)))
        if hasattr(type(value), "__array__") and not isinstance(value, type):
            return _hash([of_values(np.asarray(value)), str(list(getattr(value, "columns", ())))])
        if isinstance(value, set | frozenset):
            return _hash(sorted(map(self.digest, value)))
        if isinstance(value, tuple):
            return _hash([self.digest(item) for item in value])
        if id(value) in self._seen:
            return _hash(list(self._seen).index(id(value)))
        self._seen[id(value)] = value  # held, so that no later object takes its id
        return _hash([self.digest(item) for item in self._contents(value)])

    def _contents(self, value: object) -> Iterator[object]:
        if isinstance(value, list | dict):
            yield from value.items() if isinstance(value, dict) else value
        elif isinstance(value, types.CodeType):
            self._names.update(value.co_names)
            yield from (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, classmethod | staticmethod):
            yield value.__func__
        elif isinstance(value, types.ModuleType):
            yield value.__name__
        elif isinstance(value, types.FunctionType) and _is_users(value.__globals__.get("__name__", "")):
            self.modules.add(value.__module__)
            self._read_function(value)
        elif isinstance(value, type) and _is_users(value.__module__):
            members = {k: v for k, v in vars(value).items() if not k.startswith("_abc") and k[:2] != "__"}
            yield from (value.__bases__, members, vars(value).get("__call__"))
        elif hasattr(value, "__wrapped__"):  # under jit, vmap or a cache
            yield value.__wrapped__
        elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            yield value.__qualname__
            yield from _closure(value).values()
        else:
            yield type(value)
            with contextlib.suppress(Exception):  # a lock or an open file has none
                yield value.__reduce_ex__(4)[1:3]  # the state that pickle would store

    def _read_function(self, function: types.FunctionType) -> None:
        label, outer, self._names = function.__qualname__.rpartition("<locals>.")[2], self._names, set()
        self._seen.pop(id(function.__code__), None)  # closures share their code
        self._record(f"the code of {label}", function.__code__)
        names, self._names = sorted(self._names), outer
        used = {name: function.__globals__[name] for name in names if name in function.__globals__} | _closure(function)
        modules = [value for value in used.values() if isinstance(value, types.ModuleType)]
        for module in modules:  # which grows, for a module within a package
            if _is_users(module.__name__):
                self.modules.add(module.__name__)
                members = {name: vars(module)[name] for name in names if name in vars(module)}
                used |= {f"{module.__name__}.{name}": value for name, value in members.items()}
                modules += [v for v in members.values() if isinstance(v, types.ModuleType) and v not in modules]
        self._record(f"a default argument of {label}", (function.__defaults__, function.__kwdefaults__))
        for name, value in used.items():
            self._record(f"{name}, which {label} uses,", value)

    def _record(self, name: str, value: object) -> None:
        digest = self.digest(value)
        self.parts[name] = _hash([self.parts.get(name), digest])  # lambdas share a name


def _closure(function: object) -> dict[str, object]:
    if not isinstance(function, types.FunctionType):
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def _is_users(module: str) -> bool:
    """Whether a module is neither jaxqr, nor Python's own, nor installed."""
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    installed = file.startswith(_LIBRARY_FOLDERS) or "site-packages" in file
    return package == "__main__" or not (package == "jaxqr" or package in sys.stdlib_module_names or installed)
