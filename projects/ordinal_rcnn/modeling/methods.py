"""The registry behind MODEL.ORDINAL_HEAD.METHOD: the methods in `ordinal/`, and users' own."""

import os
import runpy
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from detectron2.config import CfgNode
from torch import Tensor

from ..ordinal.base import OrdinalMethod
from ..ordinal.baselines import RegressionHead, SoftmaxHead
from ..ordinal.clm import CLMHead
from ..ordinal.coral import CORALHead
from ..ordinal.corn import CORNHead
from ..ordinal.emd import EMDHead
from ..ordinal.ord2seq import Ord2SeqHead
from ..ordinal.ornn import ORNNHead
from ..ordinal.sord import SORDHead
from ..structures.errors import OrdinalRCNNError, suggest

FILES_VARIABLE = "ORDINAL_RCNN_METHODS"
"""The environment variable that lists Python files of further methods, as PATH lists folders."""

_Method = TypeVar("_Method", bound=type[OrdinalMethod])


class _ConfiguredSORD(SORDHead):
    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {"grade_values": cfg.MODEL.ORDINAL_HEAD.SORD.GRADE_VALUES}


class _ConfiguredOrd2Seq(Ord2SeqHead):
    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        keys = cfg.MODEL.ORDINAL_HEAD.ORD2SEQ
        return {"dim": keys.DIM, "num_layers": keys.NUM_LAYERS, "num_heads": keys.NUM_HEADS}


METHODS: dict[str, type[OrdinalMethod]] = {
    "clm": CLMHead,
    "coral": CORALHead,
    "corn": CORNHead,
    "emd": EMDHead,
    "ord2seq": _ConfiguredOrd2Seq,
    "ornn": ORNNHead,
    "regression": RegressionHead,
    "softmax": SoftmaxHead,
    "sord": _ConfiguredSORD,
}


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
    """Build the method that MODEL.ORDINAL_HEAD.METHOD names, for a (K,) prior over grades."""
    head = cfg.MODEL.ORDINAL_HEAD
    method = find_method(head.METHOD)
    map_shape = (map_channels, head.POOLER_RESOLUTION, head.POOLER_RESOLUTION)
    try:
        return method(
            in_features=in_features, map_shape=map_shape, prior=prior, **method.from_config(cfg)
        )
    except OrdinalRCNNError as error:
        section = head.METHOD.upper()
        if section not in head:
            raise
        raise OrdinalRCNNError(f"In MODEL.ORDINAL_HEAD.{section}, {error}") from None
