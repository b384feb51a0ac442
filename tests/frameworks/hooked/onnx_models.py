"""Models small enough to make on the spot."""

import numpy
from onnx import TensorProto, helper, numpy_helper

WIDTH = 256


def widening_model():
    """Each number of the input `x` becomes WIDTH, twice over, and then one again."""
    random = numpy.random.default_rng(0)
    shapes = {"first": (1, WIDTH), "second": (WIDTH, WIDTH), "last": (WIDTH, 1)}
    weights = [
        numpy_helper.from_array(random.random(shape, numpy.float32), name)
        for name, shape in shapes.items()
    ]
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["wide"]),
        helper.make_node("MatMul", ["wide", "second"], ["mixed"]),
        helper.make_node("MatMul", ["mixed", "last"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 1]) for name in "xy")
    graph = helper.make_graph(nodes, "widening", [x], [y], weights)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def inputs_that_need(size):
    """For which the model has about `size` bytes live at once."""
    return {"x": numpy.ones((size // (2 * WIDTH * 4), 1), numpy.float32)}
