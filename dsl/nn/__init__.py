"""Layers: records that are generic in their dtype, written with the public API alone.

Each has a constructor, `init`. Every method of a layer is `proved` by the tests, and is declared with `prove=False`
so that a first call does not prove it again. A caller's proof still traces through it.
"""

from dsl.nn._attention import MultiHeadAttention
from dsl.nn._convolution import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, GroupedConv1d, GroupedConv2d
from dsl.nn._dense import MLP, Embedding, GatedMLP, Linear
from dsl.nn._dropout import Dropout
from dsl.nn._grouped_attention import GroupedQueryAttention, KVCache
from dsl.nn._norms import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from dsl.nn._recurrent import GRUCell, LSTMCell
from dsl.nn._rotary import Rotary

__all__ = [
    "MLP",
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Dropout",
    "Embedding",
    "GRUCell",
    "GatedMLP",
    "GroupNorm",
    "GroupedConv1d",
    "GroupedConv2d",
    "GroupedQueryAttention",
    "KVCache",
    "LSTMCell",
    "LayerNorm",
    "Linear",
    "MultiHeadAttention",
    "RMSNorm",
    "Rotary",
]
