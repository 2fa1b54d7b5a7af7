"""Prints the Python package's public names, one a line, for scripts/check-api.sh.

A function has a further line for each parameter, with its position if a caller can rely on that.
"""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "python"))

import coordd
import coordd.client
import coordd.testing


def names(path: str, value: object) -> Iterator[str]:
    yield path
    if inspect.isfunction(value):
        parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
        for position, p in enumerate(parameters):
            yield f"{path}({position}: {p.name})" if p.kind < p.VAR_POSITIONAL else f"{path}({p.name})"
    elif inspect.isclass(value):
        members = dict.fromkeys(inspect.get_annotations(value)) | dict(vars(value))
        if value in (coordd.Stream, coordd.KeyedStream):
            del members["__init__"]  # Only a Job makes them.
        for name, member in members.items():
            if not name.startswith("_") or (name == "__init__" and member.__module__.startswith("coordd")):
                yield from names(f"{path}.{name}", member)


for module in (coordd, coordd.client, coordd.testing):
    for name in module.__all__:
        print(*names(f"{module.__name__}.{name}", getattr(module, name)), sep="\n")
