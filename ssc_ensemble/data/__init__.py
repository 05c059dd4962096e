"""Labelled images from any source, in one form and one order."""

from .dataset import Dataset
from .images import read_image
from .load import DataSource, load_dataset, load_mnist_or_sample, load_named

__all__ = [
    "DataSource",
    "Dataset",
    "load_dataset",
    "load_mnist_or_sample",
    "load_named",
    "read_image",
]
