"""ONNX in float32: `observation`, and any `setpoint`, `upcoming` and `memory`, to `action`."""

import json
import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nuqups.exports.traces import single_limits, trace
from nuqups.policies.controller import Controller
from nuqups.tracing.symbols import Node, Symbol, needed

OPSET, IR_VERSION = 13, 7  # old enough for embedded runtimes
# The others are spelled as in NumPy, with a capital.
OPERATORS = {
    "absolute": "Abs",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "power": "Pow",
    "matmul": "MatMul",
}


class _Builder:
    """A value is (batch, size) between nodes. Constants have no batch."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.values: dict[Node, str | np.ndarray] = {}

    def __call__(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        """Add a node. An argument is a value's name, or else a constant."""
        inputs = [a if isinstance(a, str) else self.constant(a) for a in arguments]
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, values: Any) -> str:
        """Whole numbers are indices or sizes."""
        array = np.asarray(values)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def shaped(self, x: Symbol) -> Any:
        value = self.values[x.node]
        if not isinstance(value, str):
            return value[x.places]
        whole = np.array_equal(x.places, np.arange(x.node.size))
        return value if whole else self("Gather", value, x.places, axis=1)

    def batched(self, x: Symbol) -> str:
        """A vector, with a batch even if it is constant."""
        if isinstance(value := self.shaped(x), str):
            return value
        rows = self("Slice", self("Shape", "observation"), [0], [1])
        return self("Expand", value, self("Concat", rows, [x.size], axis=0))


def _emit(op: _Builder, node: Node) -> str:
    if node.operation == "join":
        return op("Concat", *map(op.batched, node.operands), axis=1)
    inputs = [op.shaped(x) for x in node.operands]
    x, y, last = inputs[0], inputs[-1], node.operands[0].ndim
    match node.operation:
        case "arctan2":
            acute = op("Atan", op("Div", op("Abs", x), op("Max", op("Abs", y), 1e-30)))
            angle = op("Where", op("Less", y, 0.0), op("Sub", math.pi, acute), acute)
            return op("Where", op("Less", x, 0.0), op("Neg", angle), angle)
        case "lookup":
            return op("Gather", x, op("Cast", y, to=TensorProto.INT64))
        case "less" | "less_equal":
            test = "Less" if node.operation == "less" else "LessOrEqual"
            return op("Cast", op(test, x, y), to=TensorProto.FLOAT)
        case "isfinite":  # a NaN is less than nothing
            return op("Cast", op("Less", op("Abs", x), math.inf), to=TensorProto.FLOAT)
        case "where":
            return op("Where", op("Greater", x, 0.0), *inputs[1:])
        case "sum":
            return op("ReduceSum", x, [last], keepdims=0)
        case "prod" | "max" | "min":
            return op(f"Reduce{node.operation.capitalize()}", x, axes=[last], keepdims=0)
        case "argmax":
            return op("Cast", op("ArgMax", x, axis=last, keepdims=0), to=TensorProto.FLOAT)
    spelled = node.operation.replace("arc", "a").capitalize()
    return op(OPERATORS.get(node.operation, spelled), *inputs)


def onnx_model(controller: Controller) -> bytes:
    """A policy that needs no memory has none here, so a bad reading is a fault at once."""
    op, space, window = _Builder(), controller.space, controller.window
    results = trace(controller, remembers=not window.plain)
    if window.plain:
        del results["memory"]
    low, high = single_limits(np.array(space.low, float), np.array(space.high, float))
    known, shapes = {"low": low, "high": high}, {}
    for node in needed(results.values()):
        if node.operation == "constant":
            op.values[node] = node.content
        elif node.operation != "input":
            value = _emit(op, node)
            op.values[node] = value if len(node.shape) == 1 else op("Flatten", value)
        elif node.content in known:
            op.values[node] = known[node.content]
        else:
            op.values[node], shapes[node.content] = op("Flatten", node.content), node.shape
    kind = TensorProto.INT64 if space.discrete else TensorProto.FLOAT
    outputs = []
    for own, name, to in ("action", "action", kind), ("memory", "next_memory", TensorProto.FLOAT):
        if own in results:
            op.nodes.append(helper.make_node("Cast", [op.shaped(results[own])], [name], to=to))
            outputs.append(helper.make_tensor_value_info(name, to, ["batch", results[own].size]))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shapes[name]])
        for name in ("observation", "setpoint", "upcoming", "memory")
        if name in shapes
    ]
    graph = helper.make_graph(op.nodes, "policy", inputs, outputs, op.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph, producer_name="nuqups", opset_imports=opsets, ir_version=IR_VERSION
    )
    labels: dict[str, Any] = {"observations": space.observations, "actions": space.actions}
    labels["fault"] = controller.fault.tolist()
    if window.setpoints:
        labels["setpoints"] = controller.setpoints.command
    helper.set_model_props(model, {key: json.dumps(value) for key, value in labels.items()})
    return model.SerializeToString()
