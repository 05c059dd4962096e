"""Labelled images from any source, in one form and one order."""

from .classes import read_class_names
from .dataset import AuditImages, Dataset
from .images import read_image
from .load import (
    DataSource,
    load_audit_images,
    load_dataset,
    load_mnist_or_sample,
    load_named,
    named_file,
)
from .reading import Origin, Reading

__all__ = [
    "AuditImages",
    "DataSource",
    "Dataset",
    "Origin",
    "Reading",
    "load_audit_images",
    "load_dataset",
    "load_mnist_or_sample",
    "load_named",
    "named_file",
    "read_class_names",
    "read_image",
]
