"""The files of `flax.serialization.to_bytes`. They have no index, so Flax reads them whole."""

from collections.abc import Collection
from pathlib import Path

from dsl.io._files import File, reporting_damage
from dsl.io._leaves import LeafCheckpoint, needing_extra

_SMALL_MAPS, _SHORT_TEXTS = range(0x81, 0x90), range(0xA1, 0xC0)
_LARGE_MAP = 0xDE  # followed by two bytes for its length


def is_msgpack(file: File) -> bool:
    """By its suffix, or since it starts as a dict with names does. Flax's own checkpoints have no suffix."""
    head = file.head(4).ljust(4, b"\0")
    first_key = head[1] if head[0] in _SMALL_MAPS else head[3] if head[0] == _LARGE_MAP else None
    return first_key in _SHORT_TEXTS or file.path.suffix.lower() == ".msgpack"


class FlaxFile(LeafCheckpoint):
    _format = "Flax's msgpack"

    def __init__(self, path: Path, shards: Collection[Path]) -> None:
        super().__init__(path)
        self._shards = shards
        self._metadata["format"] = "flax"
        with needing_extra(path, "flax", "flax"):
            from flax.serialization import msgpack_restore
        for file in map(File, shards):
            file.refuse_pointer()
            with file.opened() as stream, reporting_damage(file.path, "the file"):
                self._add_values(msgpack_restore(stream.readall()))

    def _files(self) -> set[Path]:
        return super()._files() | set(self._shards)
