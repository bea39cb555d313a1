"""An ONNX model in float32: `observation`, and any `setpoint` and `memory`, to `action`."""

import json
import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nuqups.exports.graph import Slots, single_limits, trace
from nuqups.policies.controller import Controller
from nuqups.policies.graph import Step

OPSET, IR_VERSION = 13, 7  # old enough for embedded runtimes


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        """Add a node. An argument is a value's name, or else a constant."""
        inputs = [a if isinstance(a, str) else self.constant(a) for a in arguments]
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, values: Any) -> str:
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
        case "lookup":
            inside = op("Min", op("Max", x, 0.0), constants[0].size - 1.0)
            rows = op("Cast", op("Where", op("IsNaN", x), 0.0, inside), to=TensorProto.INT64)
            return op("Gather", constants[0], rows)
        case "positive":
            return op("Cast", op("Greater", x, 0.0), to=TensorProto.FLOAT)
        case "less":
            return op("Cast", op("Less", x, y), to=TensorProto.FLOAT)
        case "where":
            return op("Where", op("Greater", x, 0.0), *inputs[1:])
        case "argmax":
            return op("Cast", op("ArgMax", x, axis=1), to=TensorProto.FLOAT)
        case "nonfinite" | "nan":
            # Infinity minus itself is a NaN.
            unsound = op("IsNaN", x if step.operation == "nan" else op("Sub", x, x))
            return op("ReduceMax", op("Cast", unsound, to=TensorProto.FLOAT), axes=[1])
    return op(step.operation.capitalize(), *inputs)


def onnx_model(controller: Controller) -> bytes:
    op, space, window = _Builder(), controller.space, controller.window
    sizes = {
        "observation": len(space.observations),
        "setpoint": len(window.setpoints),
        "memory": Slots(window).size,
    }
    low, high = single_limits(np.array(space.low, float), np.array(space.high, float))
    names = {name: name for name in sizes} | {"low": op.constant(low), "high": op.constant(high)}
    program = trace(controller)
    for step in program.steps:
        names[step.result.name] = _emit(op, step, [names[x.name] for x in step.inputs])
    kind = TensorProto.INT64 if space.discrete else TensorProto.FLOAT
    outputs = []
    for own, name, to in ("action", "action", kind), ("memory", "next_memory", TensorProto.FLOAT):
        if value := program.outputs.get(own):
            op.nodes.append(helper.make_node("Cast", [names[value.name]], [name], to=to))
            outputs.append(helper.make_tensor_value_info(name, to, ["batch", value.size]))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size])
        for name, size in sizes.items()
        if size
    ]
    graph = helper.make_graph(op.nodes, "policy", inputs, outputs, op.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph, producer_name="nuqups", opset_imports=opsets, ir_version=IR_VERSION
    )
    labels: dict[str, Any] = {"observations": space.observations, "actions": space.actions}
    if window.setpoints:
        labels["setpoints"] = controller.setpoints.command
    helper.set_model_props(model, {key: json.dumps(value) for key, value in labels.items()})
    return model.SerializeToString()
