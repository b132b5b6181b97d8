"""What `save` writes beside the tensors: one JSON text in safetensors' metadata, and that text's checksum."""

import dataclasses
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dsl.io._errors import CheckpointError, quoted
from dsl.io._files import parse_json
from dsl.io._table import extend_crc
from dsl.io._trees import join

VERSION = 2
BLOCK = 1 << 19
"""The bytes from one running checksum to the next. They are in the cache still when they are written."""

_KEY = "tensor-dsl"
_CHECKSUM_KEY = "tensor-dsl.crc32c"


def show_crc(crc: int) -> str:
    """Always as long, so that the header's size is known before the checksums are."""
    return f"{crc:08x}"


@dataclasses.dataclass
class Notes:
    """Each section is keyed by a path in the saved tree."""

    static: dict[str, Any] = dataclasses.field(default_factory=dict)
    nodes: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What kind of list, dict or record is there."""
    encoded: dict[str, Any] = dataclasses.field(default_factory=dict)
    crc32c: dict[str, Any] = dataclasses.field(default_factory=dict)
    running_crc32c: dict[str, Any] = dataclasses.field(default_factory=dict)
    """For a tensor of several blocks, the checksum so far at the start of each but the first."""

    def crc_up_to(self, key: str, offset: int, file: Path) -> int:
        """The checksum of a tensor's bytes before the start of a block."""
        if not offset:
            return 0
        end = 8 * offset // BLOCK
        try:
            return int(self.running_crc32c[key][end - 8 : end], 16)
        except (TypeError, ValueError):
            raise CheckpointError(file, "the metadata is damaged", key) from None

    def as_metadata(self) -> dict[str, str]:
        text = json.dumps({"version": VERSION, **vars(self)}, separators=(",", ":"))
        return {_KEY: text, _CHECKSUM_KEY: _checksum(text)}

    def add_part(self, name: str, other: "Notes") -> None:
        """Take in the notes of a tree that lies at `name`."""
        for ours, theirs in ((self.static, other.static), (self.nodes, other.nodes)):
            ours |= {join(name, path) if path else name: note for path, note in theirs.items()}

    def add_shard(self, other: "Notes", keys: Collection[str], file: Path) -> None:
        """Take in the notes of a shard that supplies the tensors `keys`."""
        self.encoded |= {key: other.encoded[key] for key in keys if key in other.encoded}
        self.crc32c |= {key: other.crc32c[key] for key in keys if key in other.crc32c}
        self.running_crc32c |= {key: other.running_crc32c[key] for key in keys if key in other.running_crc32c}
        for name, value in other.static.items():
            if self.static.setdefault(name, value) != value:
                reason = f"another shard has another value of {quoted(name)}; they are from different checkpoints"
                raise CheckpointError(file, reason)
        for name, note in other.nodes.items():
            match self.nodes.setdefault(name, note), note:
                case {"dict": list(known)}, {"dict": list(more)} if known != more:
                    known += more


def read_notes(metadata: Mapping[str, str], keys: Collection[str], file: Path) -> Notes:
    if _KEY not in metadata and _CHECKSUM_KEY not in metadata:
        return Notes()
    ours = parse_json(text := metadata.get(_KEY, "{}"), file, "the metadata")
    if type(version := ours.get("version")) is int and version > VERSION:
        raise CheckpointError(file, f"a later release saved it, in format {version}; upgrade tensor-dsl")
    notes = Notes(*(ours.get(section.name, {}) for section in dataclasses.fields(Notes)))
    is_whole = (version == 1 and "crc32c" not in ours) or metadata.get(_CHECKSUM_KEY) == _checksum(text)
    if not is_whole or not all(isinstance(section, dict) for section in vars(notes).values()):
        raise CheckpointError(file, "the metadata is damaged")
    # Another program may have dropped tensors, or added some, and kept the metadata.
    if (lost := notes.crc32c.keys() - keys) and (new := keys - notes.crc32c.keys()):
        raise CheckpointError(file, f"it was not saved, but {quoted(min(lost))} was; the header is damaged", min(new))
    return notes


def others_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in metadata.items() if key not in (_KEY, _CHECKSUM_KEY)}


def _checksum(text: str) -> str:
    return show_crc(extend_crc(0, text.encode()))
