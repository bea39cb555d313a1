"""An ONNX model in float32: `observation` (batch, D) to `action` (batch, F)."""

import json
import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nuqups.exports.graph import single_limits, trace
from nuqups.policies.controller import Controller
from nuqups.policies.graph import Step

OPSET, IR_VERSION = 13, 7  # old enough for embedded runtimes


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        """Add a node. An argument is a value's name, or else a constant."""
        inputs = [a if isinstance(a, str) else self._constant(a) for a in arguments]
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _constant(self, values: Any) -> str:
        """A list is of indices or sizes, and anything else of real numbers."""
        array = np.array(values, np.int64 if isinstance(values, list) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name


def _emit(op: _Builder, step: Step, inputs: list[str]) -> str:
    x, y, constants = inputs[0], inputs[-1], step.constants
    match step.operation:
        case "take":
            return op("Gather", x, constants[0].tolist(), axis=1)
        case "join":
            return op("Concat", *inputs, axis=1)
        case "rescale":
            return op("Add", op("Mul", x, constants[0]), constants[1])
        case "affine":
            return op("Add", op("MatMul", x, constants[0]), constants[1])
        case "distances":
            gaps = op("Sub", op("Unsqueeze", x, [1]), constants[0])
            squares = op("Mul", op("Mul", gaps, constants[1]), gaps)
            return op("ReduceSum", squares, [2], keepdims=0)
        case "outer":
            return op("Flatten", op("Mul", op("Unsqueeze", x, [2]), op("Unsqueeze", y, [1])))
        case "atan2":
            acute = op("Atan", op("Div", op("Abs", x), op("Max", op("Abs", y), 1e-30)))
            angle = op("Where", op("Less", y, 0.0), op("Sub", math.pi, acute), acute)
            return op("Where", op("Less", x, 0.0), op("Neg", angle), angle)
        case "row":
            return op("Flatten", op("Gather", constants[0], op("Cast", x, to=TensorProto.INT64)))
        case "positive":
            return op("Cast", op("Greater", x, 0.0), to=TensorProto.FLOAT)
        case "less":
            return op("Cast", op("Less", x, y), to=TensorProto.FLOAT)
        case "where":
            return op("Where", op("Greater", x, 0.0), *inputs[1:])
        case "argmax":
            return op("Cast", op("ArgMax", x, axis=1), to=TensorProto.FLOAT)
        case "limit":
            low, high = single_limits(*constants[:2])
            # Infinity minus itself is a NaN, so this sum is 0 only for finite observations.
            unsound = op("ReduceSum", op("Sub", "observation", "observation"), [1])
            safe = op("Where", op("IsNaN", op("Add", x, unsound)), constants[2], x)
            return op("Min", op("Max", safe, low), high)
    return op(step.operation.capitalize(), *inputs)


def onnx_model(controller: Controller) -> bytes:
    op, space, names = _Builder(), controller.policy.space, {"observation": "observation"}
    for step in trace(controller):
        last = names[step.result.name] = _emit(op, step, [names[x.name] for x in step.inputs])
    kind = TensorProto.INT64 if space.discrete else TensorProto.FLOAT
    op.nodes.append(helper.make_node("Cast", [last], ["action"], to=kind))
    sizes = len(space.observations), len(space.actions)
    graph = helper.make_graph(
        op.nodes,
        "policy",
        [helper.make_tensor_value_info("observation", TensorProto.FLOAT, ["batch", sizes[0]])],
        [helper.make_tensor_value_info("action", kind, ["batch", sizes[1]])],
        op.constants,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph, producer_name="nuqups", opset_imports=opsets, ir_version=IR_VERSION
    )
    labels = {"observations": space.observations, "actions": space.actions}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in labels.items()})
    return model.SerializeToString()
