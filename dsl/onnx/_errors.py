"""What can go wrong with a model, beyond the shapes and dtypes of its tensors."""

from dsl._ops.host import NeedsValues


class ModelError(ValueError):
    """A file is not a valid ONNX model, or a model or a call uses something that is not supported."""

    __module__ = "dsl.onnx"

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


def printable(name: str) -> str:
    """A name from a file, with anything that a terminal would act on written as an escape."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)


def needs_values(what: str) -> NeedsValues:
    """A model that is called on known inputs catches this, and cuts its graph at the node that raised it."""
    repair = "call it outside `jit`, or pass a value that is known when the function is traced, such as a Python list"
    return NeedsValues(f"{what}, so it cannot be compiled\n  = {repair}")
