"""Copies of a user's function, with all the objects that it reaches."""

import contextlib
import io
import pickle

import cloudpickle

from jaxqr.studies import content, plain
from jaxqr.studies.plain import Function


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, classes: list[type] | None) -> None:
        super().__init__(file)
        self._classes = classes

    def reducer_override(self, value: object) -> object:
        for number, generator in enumerate(plain.GLOBAL_GENERATORS):
            if value is generator:
                return plain.global_generator, (number,)
        return super().reducer_override(value)

    def persistent_id(self, value: object) -> int | None:
        if self._classes is None or not isinstance(value, type):
            return None
        self._classes.append(value)
        return len(self._classes) - 1


def pickled(function: Function, classes: list[type] | None = None) -> bytes:
    """The user's modules go as they are in memory if they can, since their files may differ.

    Given a list of `classes`, it appends each class to that and stores only its place.
    """

    def dumped() -> bytes:
        _Pickler(file := io.BytesIO(), classes).dump(function)
        return file.getvalue()

    with contextlib.suppress(Exception), contextlib.ExitStack() as undo:
        for module in content.modules_of(function):
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return dumped()
    return dumped()


def spare(function: Function) -> Function:
    """A copy to try out, if one can be made, so that a trial leaves no mark on a model or a list of the user's."""
    classes: list[type] = []  # they are shared, since to load a copy of a class here would rewrite the original

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> type:
            return classes[place]

    try:
        copy: Function = Unpickler(io.BytesIO(pickled(function, classes))).load()
    except Exception:
        return function
    return copy
