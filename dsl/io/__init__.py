"""Checkpoints into typed models: safetensors, npz, and those of Orbax, Flax, Equinox, TensorFlow and lamp."""

from dsl.io._bundle import BundleReader
from dsl.io._checkpoint import Checkpoint
from dsl.io._errors import CheckpointError
from dsl.io._lamp_stream import LampReader
from dsl.io._load import load
from dsl.io._open import open, read_lamp
from dsl.io._save import orbax_args, save

__all__ = [
    "BundleReader",
    "Checkpoint",
    "CheckpointError",
    "LampReader",
    "load",
    "open",
    "orbax_args",
    "read_lamp",
    "save",
]
