"""A Keras model as a flat list of steps, with nested models opened.

This is the only module that reads Keras's private graph attributes.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
from keras import ops

Tensor = Any
_FLOATS_PER_BATCH = 2**26
_UNKNOWN_FLOATS_PER_PIXEL = 200


@dataclass(frozen=True)
class Step:
    """One call of a layer. It reads and writes numbered slots; slot 0 is the image."""

    layer: Any
    run: Callable[..., Any]
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    input_shape: tuple[int | None, ...] = ()
    output_shape: tuple[int | None, ...] = ()
    rewritten: bool = False


@dataclass(frozen=True)
class Graph:
    """Steps in the order that they run, at inference."""

    steps: tuple[Step, ...]
    output: int

    def __call__(self, images: Tensor) -> Tensor:
        return self.slots(images)[self.output]

    def slots(self, images: Tensor) -> dict[int, Tensor]:
        """Every intermediate value."""
        values = {0: images}
        for step in self.steps:
            results = step.run(*(values[slot] for slot in step.reads))
            values.update(zip(step.writes, keras.tree.flatten(results), strict=True))
        return values

    def steps_of(self, kind: type) -> list[Step]:
        return [step for step in self.steps if isinstance(step.layer, kind)]

    def batch_size(self, image_shape: tuple[int, ...], limit: int = 128) -> int:
        """How many images keep the activations of one pass near 256 MB."""
        shapes = [step.output_shape for step in self.steps]
        if all(shape and None not in shape for shape in shapes):
            floats = sum(math.prod(size or 1 for size in shape) for shape in shapes)
        else:
            floats = _UNKNOWN_FLOATS_PER_PIXEL * math.prod(image_shape)
        return max(2, min(limit, _FLOATS_PER_BATCH // floats))


def flatten(model: keras.Model) -> Graph:
    """The model's steps. A subclassed model has no graph to read, so it is a single step."""
    functional = _functional(model)
    if functional is None:
        return whole(model)
    steps: list[Step] = []
    (output,) = _append_steps(functional, [0], steps, itertools.count(1))
    return Graph(tuple(steps), output)


def whole(model: keras.Model) -> Graph:
    """The model's own call, as a single step."""
    return Graph((Step(model, partial(model, training=False), (0,), (1,)),), output=1)


def all_layers(model: keras.Model) -> list[keras.Layer]:
    """The model and every layer inside it, at any depth, including those of custom layers."""
    return model._flatten_layers()


def takes_whole_numbers(model: keras.Model) -> bool:
    """Whether the model's input is of a type such as uint8."""
    inputs = list(getattr(model, "inputs", None) or ())
    return len(inputs) == 1 and "int" in inputs[0].dtype


def _truncate(images: Tensor) -> Tensor:
    """Keras's cast of an input to whole numbers, but with the gradient kept."""
    images = ops.cast(images, "float32")
    return ops.stop_gradient(ops.trunc(images)) + (images - ops.stop_gradient(images))


def _functional(layer: Any) -> Any:
    if type(layer).call is keras.Sequential.call:
        return layer._functional
    is_plain_graph = isinstance(layer, keras.Function) and isinstance(layer, keras.Model)
    return layer if is_plain_graph and type(layer).call.__module__.startswith("keras.") else None


def _append_steps(
    model: Any, input_slots: list[int], steps: list[Step], fresh: Iterator[int]
) -> list[int]:
    slot_of = {id(tensor): slot for tensor, slot in zip(model.inputs, input_slots, strict=True)}
    if takes_whole_numbers(model):
        shape, (slot,) = model.inputs[0].shape[1:], input_slots
        slot_of[id(model.inputs[0])] = truncated = next(fresh)
        steps.append(Step(None, _truncate, (slot,), (truncated,), shape, shape))
    for depth in sorted(model._nodes_by_depth, reverse=True):
        for node in model._nodes_by_depth[depth]:
            if node.is_input or id(node.outputs[0]) in slot_of:
                continue
            reads = [slot_of[id(tensor)] for tensor in node.input_tensors]
            nested = _functional(node.operation)
            if nested is not None and _ranks(nested.inputs) == _ranks(node.input_tensors):
                writes = _append_steps(nested, reads, steps, fresh)
            else:
                writes = [next(fresh) for _ in node.outputs]
                shapes = node.input_tensors[0].shape[1:], node.outputs[0].shape[1:]
                run = partial(_run_node, node)
                steps.append(Step(node.operation, run, tuple(reads), tuple(writes), *shapes))
            slot_of.update(zip(map(id, node.outputs), writes, strict=True))
    return [slot_of[id(tensor)] for tensor in model.outputs]


def _ranks(tensors: list[keras.KerasTensor]) -> list[int]:
    # Keras adds or drops a channel axis on entering a model, and a step would not.
    return [len(tensor.shape) for tensor in tensors]


def _run_node(node: Any, *inputs: Tensor) -> Tensor:
    values = dict(zip(map(id, node.input_tensors), inputs, strict=True))
    args, kwargs = node.arguments.fill_in(values)
    if getattr(node.operation, "_call_has_training_arg", False):
        kwargs = {**kwargs, "training": False}
    return node.operation(*args, **kwargs)
