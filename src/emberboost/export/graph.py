"""Builds an ONNX graph. A value is known by its name; a NumPy array or scalar becomes a constant."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from emberboost.base.errors import InputError

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("Writing ONNX needs the extra [onnx]: pip install onnx.") from error

DOUBLE, INT64, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING

_ML = "ai.onnx.ml"
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
# The first versions with regular expressions, and with trees that add up in float64.
_OPSETS, _IR_VERSION = {"": 20, _ML: 5}, 10
_MAX_BYTES = 2**31 - 1  # Of a protobuf message.

Value = str


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        """`reserved` are the names that inputs may take."""
        self._taken = set(reserved)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[int, Any] = {}
        self._outputs: list[Any] = []
        self._size = 0

    def input(self, position: int, name: str, kind: int, description: str) -> Value:
        """One value for each row. Inputs are listed by `position`."""
        self._inputs[position] = helper.make_tensor_value_info(name, kind, ["rows"], description)
        return name

    def output(self, name: str, value: Value, kind: int, width: int | None, description: str) -> None:
        name = self.free(name)
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        shape = ["rows"] if width is None else ["rows", width]
        self._outputs.append(helper.make_tensor_value_info(name, kind, shape, description))

    def __call__(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> Value:
        """Add a node, and return its first output. A Python float is a double and an int is an int64."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        outputs = [self.free(f"{operator}:{len(self._nodes)}:{i}") for i in range(n_outputs)]
        attributes = {key: _tensor(x) if isinstance(x, np.ndarray) else x for key, x in attributes.items()}
        domain = _ML if operator in _ML_OPERATORS else ""
        self._nodes.append(self._counted(helper.make_node(operator, names, outputs, domain=domain, **attributes)))
        return outputs[0]

    def look_up(self, value: Value, keys: Any, results: Any, default: int) -> Value:
        """int64: the entry of `results` whose key equals the value. Keys are strings, int64 or float64."""
        tensors = {"keys_tensor": keys, "values_tensor": np.asarray(results, np.int64)}
        return self("LabelEncoder", value, **tensors, default_tensor=np.array([default], np.int64))

    def columns(self, values: Sequence[Value]) -> Value:
        """[row, column], from vectors."""
        return self("Concat", *(self("Unsqueeze", value, [1]) for value in values), axis=1)

    def serialize(self, metadata: dict[str, str]) -> bytes:
        inputs = [self._inputs[position] for position in sorted(self._inputs)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "emberboost", inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="emberboost",
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> Value:
        array = np.asarray(value)
        self._constants.append(self._counted(_tensor(array, self.free(f"constant:{len(self._constants)}"))))
        return str(self._constants[-1].name)

    def _counted(self, message: Any) -> Any:
        self._size += message.ByteSize()
        if self._size > _MAX_BYTES:
            raise InputError("This model does not fit into ONNX's limit of 2 GB. Export fewer rounds.")
        return message

    def free(self, name: str) -> str:
        """This name, or a longer one if it is taken."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def strings(texts: Iterable[str]) -> Any:
    """NumPy's own string type would drop trailing zero characters."""
    return np.array(list(texts), object)


def _tensor(array: Any, name: str = "") -> Any:
    return numpy_helper.from_array(array, name)
