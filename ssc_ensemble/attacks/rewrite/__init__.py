"""A cheaper graph of the same function, for steering attacks. No verdict rests on it.

`folding` merges layers into the kernel before them, and `convolutions` gives each convolution its
cheapest form. `checking` uses the result only if it matches the real model.
"""

from .checking import cheapest_graph

__all__ = ["cheapest_graph"]
