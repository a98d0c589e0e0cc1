"""The values of MODEL.ORDINAL_HEAD.METHOD: the package's methods, and users' own."""

import os
import runpy
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import TypeVar

from detectron2.config import CfgNode
from torch import Tensor

from ...structures.errors import OrdinalRCNNError, suggest
from .base import OrdinalMethod

FILES_VARIABLE = "ORDINAL_RCNN_METHODS"
"""The environment variable that lists Python files of further methods, as PATH lists folders."""

METHODS: dict[str, type[OrdinalMethod]] = {}

_Method = TypeVar("_Method", bound=type[OrdinalMethod])


def register_ordinal_method(name: str) -> Callable[[_Method], _Method]:
    """Return a class decorator that makes `name` a value of MODEL.ORDINAL_HEAD.METHOD.

    A name that another class holds is refused. Defining the same class again, as a notebook
    does, replaces it.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise OrdinalRCNNError(
            f"A method's name is {name!r}. Use letters, digits and underscores, as in "
            '@register_ordinal_method("my_method").'
        )

    def register(method: _Method) -> _Method:
        if not issubclass(method, OrdinalMethod):
            raise OrdinalRCNNError(f"Derive {method.__name__} from OrdinalMethod to register it.")
        if name == "flat" or repr(METHODS.get(name, method)) != repr(method):
            raise OrdinalRCNNError(f"The method name {name!r} is taken. Choose another.")
        METHODS[name] = method
        return method

    return register


def find_method(name: str, also_suggest: Iterable[str] = ()) -> type[OrdinalMethod]:
    """Return the method of a name, looking in the files of ORDINAL_RCNN_METHODS if need be."""
    if name not in METHODS:
        for file in filter(None, os.environ.get(FILES_VARIABLE, "").split(os.pathsep)):
            _run_file(Path(file).absolute())
    if name not in METHODS:
        hint = suggest(name, sorted([*METHODS, *also_suggest]))
        raise OrdinalRCNNError(
            f"There is no ordinal method {name!r}. {hint} For a method of your own, set "
            f"{FILES_VARIABLE} to the Python file that registers it."
        )
    return METHODS[name]


@cache
def _run_file(path: Path) -> None:
    if not path.is_file():
        raise OrdinalRCNNError(f"{FILES_VARIABLE} lists {path}, which is no file. Check the path.")
    runpy.run_path(str(path), run_name=path.stem)


def build_ordinal_method(
    cfg: CfgNode, in_features: int, map_channels: int, prior: Tensor
) -> OrdinalMethod:
    """Build the method that MODEL.ORDINAL_HEAD.METHOD names."""
    method = find_method(cfg.MODEL.ORDINAL_HEAD.METHOD)
    side = cfg.MODEL.ORDINAL_HEAD.POOLER_RESOLUTION
    return method(
        in_features=in_features,
        map_shape=(map_channels, side, side),
        prior=prior,
        **method.from_config(cfg),
    )
