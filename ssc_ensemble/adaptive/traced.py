"""Finding tensors inside a traced model, where Lambda layers and subclasses hide nothing."""

import math

import tensorflow as tf

from ..attacks.adapter import origin
from ..models.graph import Tensor

_READS_ONLY_SHAPE = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
_WEIGHTED_SUMS = {"MatMul", "BatchMatMulV2", "Einsum", "Conv2D", "DepthwiseConv2dNative"}
_AFFINE = {
    *(
        "Identity",
        "IdentityN",
        "Cast",
        "Reshape",
        "Squeeze",
        "ExpandDims",
        "Transpose",
        "ReverseV2",
    ),
    *("StridedSlice", "Slice", "GatherV2", "ConcatV2", "Pack", "Pad", "PadV2", "MirrorPad"),
    *("BiasAdd", "AddV2", "AddN", "Sub", "Neg", "Mul", "RealDiv"),
}


def inner_scores(outputs: Tensor, images: Tensor) -> list[Tensor]:
    """The last linear layers' outputs, if a head follows them that is more than one softmax."""
    sources, linear = _sources(images), set()
    for op, inputs in sources.items():
        is_pooling = op.type == "Mean" and inputs[0].shape.rank == 4
        follows = _is_affine(op) and all(tensor.op in linear for tensor in inputs)
        if op.type in _WEIGHTED_SUMS or is_pooling or follows:
            linear.add(op)
    last = origin(outputs)
    if (last.op.inputs[0] if last.op.type in ("Softmax", "Sigmoid") else last).op in linear:
        return []
    found, waiting, seen = [], [outputs], set()
    while waiting:
        if (tensor := waiting.pop()).op not in seen:
            seen.add(tensor.op)
            if tensor.op not in linear:
                waiting += sources.get(tensor.op, [])
            elif (size := _size(tensor)) and size == tensor.shape[-1]:
                found.append(tensor)
    return found


def image_copies(images: Tensor) -> list[Tensor]:
    """Every tensor so far that is as large as the image, and a nonlinear function of it."""
    nonlinear, found = set(), []
    for op, inputs in _sources(images).items():
        is_linear = _is_affine(op) or op.type in _WEIGHTED_SUMS
        if not is_linear or any(tensor.op in nonlinear for tensor in inputs):
            nonlinear.add(op)
            # A mere rescaling or reordering has a true gradient that is worth keeping.
            if (not is_linear or len(inputs) > 1) and len(op.outputs) == 1:
                found += [tensor for tensor in op.outputs if _is_shaped_like(tensor, images)]
    return found


def _is_shaped_like(tensor: Tensor, images: Tensor) -> bool:
    if not tensor.dtype.is_floating or _size(tensor) != _size(images):
        return False
    return bool(tensor.shape.rank == 2 or tensor.shape[1:3] == images.shape[1:3])


def _sources(images: Tensor) -> dict[tf.Operation, list[Tensor]]:
    """Each operation that depends on the pixels, in order, with its inputs that do."""
    sources: dict[tf.Operation, list[Tensor]] = {}
    for op in images.graph.get_operations():
        inputs = [tensor for tensor in op.inputs if tensor.op in sources or tensor is images]
        if inputs and op.type not in _READS_ONLY_SHAPE:
            sources[op] = inputs
    return sources


def _is_affine(op: tf.Operation) -> bool:
    if op.type == "Cast":
        return bool(op.inputs[0].dtype.is_floating and op.outputs[0].dtype.is_floating)
    return op.type in _AFFINE


def _size(tensor: Tensor) -> int | None:
    """The number of values for each image, if the first axis is the batch and the rest is known."""
    if not tensor.shape.rank or tensor.shape[0] is not None or None in tensor.shape[1:].as_list():
        return None
    return math.prod(tensor.shape[1:])
