"""The papers' networks, and ways to look inside any Keras classifier."""

from .inspection import layer_activations
from .networks import robust_cnn, small_cnn, ssc_cnn, substitute_cnn, vgg

__all__ = ["layer_activations", "robust_cnn", "small_cnn", "ssc_cnn", "substitute_cnn", "vgg"]
