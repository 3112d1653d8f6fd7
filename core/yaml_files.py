"""YAML as people write it: version 1.2, so 3e-4 is a number, and a key given twice is an error.

Keywords for the user's own code have no schema, so there `no`, `None` and `(1, 2)` are read as Python would
mean them. Tags carry what YAML lacks: tuples, paths and NumPy values.
"""

import ast
import collections
import io
import re
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from ruamel.yaml import YAML, MappingNode, Node, SafeConstructor, SafeRepresenter, SequenceNode, YAMLError

from greenroom.core.errors import UsageError

KEYWORD_SETTINGS = re.compile(r"(eval[-_])?env[-_]kwargs|wrappers")
WORDS = {"yes": True, "on": True, "no": False, "off": False, "none": None}
PYTHON_SCALAR = re.compile(r"(?i:yes|no|on|off)|None|\(.*,.*\)|\([^)]*", re.S)
LONGEST_SPELLED_ARRAY = 256


def parse(text: bytes | str, origin: object, keywords: bool | None = None) -> Any:
    """`keywords` says whether all of the text holds keywords, or none; by default its headings do."""
    yaml = _yaml()
    try:
        root = yaml.compose(text)
        if root is not None and keywords is not False:
            _mark_python_scalars(root, bool(keywords))
        return root and yaml.constructor.construct_document(root)
    except (YAMLError, ValueError, TypeError, SyntaxError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise UsageError(f"{origin}{line}: {getattr(error, 'problem', error)}") from None


def read_mapping(path: Path, keywords: bool | None = None) -> dict[Any, Any]:
    try:
        document = parse(path.read_bytes(), path, keywords)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(document, dict | None):
        raise UsageError(f"{path} must hold lines of the form `setting: value`.")
    return document or {}


def render(document: Any, in_one_line: bool = False) -> str:
    yaml, text = _yaml(), io.StringIO()
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = in_one_line or None, False
    yaml.dump(document, text)
    return text.getvalue()


def _yaml() -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.Representer, yaml.width = _Constructor, _Representer, 10_000
    return yaml


def _mark_python_scalars(node: Any, are_keywords: bool) -> None:
    if isinstance(node, MappingNode):
        for key, value in node.value:
            _mark_python_scalars(value, are_keywords or bool(KEYWORD_SETTINGS.fullmatch(str(key.value))))
    elif isinstance(node, SequenceNode):
        for item in node.value:
            _mark_python_scalars(item, are_keywords)
    elif (
        are_keywords and node.tag.endswith(":str") and not node.style and PYTHON_SCALAR.fullmatch(node.value)
    ):
        node.tag = "!python"


def _python_scalar(constructor: Any, node: Any) -> Any:
    try:
        return WORDS[node.value.lower()] if node.value.isalpha() else ast.literal_eval(node.value)
    except ValueError, SyntaxError:
        raise ValueError(f"write a tuple as !tuple [1, 2] and text in quotes, not {node.value}") from None


def _numpy_value(constructor: Any, node: Any) -> Any:
    dtype, shape, values = constructor.construct_sequence(node, deep=True)
    array = np.frombuffer(values, dtype).copy() if isinstance(values, bytes) else np.array(values, dtype)
    return array[()] if shape is None else array.reshape(shape)


def _numpy_node(representer: Any, value: Any) -> Node:
    if value.dtype.kind not in "biufU":
        return representer.represent_undefined(value)
    values = value.tobytes() if value.size > LONGEST_SPELLED_ARRAY else value.tolist()
    dtype = value.dtype.str if value.dtype.kind == "U" or not value.dtype.isnative else value.dtype.name
    shape = list(value.shape) if isinstance(value, np.ndarray) else None
    return representer.represent_sequence("!numpy", [dtype, shape, values], flow_style=True)


class _Constructor(SafeConstructor):
    """Its own table of tags, so that other users of the library are not affected."""


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


for _tag in ("!tuple", "tag:yaml.org,2002:python/tuple"):
    _Constructor.add_constructor(_tag, lambda self, node: tuple(self.construct_sequence(node, deep=True)))
_Constructor.add_constructor("!python", _python_scalar)
_Constructor.add_constructor("!numpy", _numpy_value)
_Constructor.add_constructor("!path", lambda self, node: Path(node.value))
_Representer.add_representer(tuple, lambda self, items: self.represent_sequence("!tuple", items, True))
_Representer.add_representer(collections.OrderedDict, SafeRepresenter.represent_dict)
_Representer.add_representer(
    str,
    lambda self, text: self.represent_scalar(
        "tag:yaml.org,2002:str", text, "'" if PYTHON_SCALAR.fullmatch(text) else None
    ),
)
_Representer.add_multi_representer(PurePath, lambda self, path: self.represent_scalar("!path", str(path)))
_Representer.add_representer(np.ndarray, _numpy_node)
_Representer.add_multi_representer(np.generic, _numpy_node)
