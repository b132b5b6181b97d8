"""From what people pass for a TensorFlow checkpoint to its index file."""

import os
import re
from pathlib import Path, PureWindowsPath

from google.protobuf import text_format

from dsl.io._errors import CheckpointError, quoted
from dsl.io._files import File, list_folder
from dsl.io._messages import MESSAGES, to_text
from dsl.io._table import is_table

_MEMBER = re.compile(r"(.+)\.(index|meta|data-\d{5,}-of-\d{5,})", re.DOTALL)
_STATE_FIELD = re.compile(rb"model_checkpoint_path\s*:")


def find_index(path: Path) -> Path | None:
    """The index that `path` stands for, or None if `path` says nothing of a TensorFlow checkpoint."""
    if os.path.isfile(index := f"{path}.index"):
        return Path(index)
    if os.path.isdir(path):
        if os.path.isfile(state := path / "checkpoint") and _is_state(File(state)):
            return _latest(File(state))
        return _saved_model(path)
    if path.name in ("saved_model.pb", "saved_model.pbtxt") and os.path.isfile(path):
        return _saved_model(path.parent)
    if (member := _MEMBER.fullmatch(path.name)) and (
        member[2] != "meta" or os.path.isfile(path.with_name(f"{member[1]}.index"))
    ):
        return path.with_name(f"{member[1]}.index")
    if os.path.isfile(path):
        file = File(path)
        if is_table(file):
            raise CheckpointError(path, V1)
        return _latest(file) if _is_state(file) else None
    if os.path.isdir(path.parent) and any(n.startswith(f"{path.name}.data-") for n in list_folder(path.parent)):
        return Path(index)  # reading it will say that it is missing
    return None


V1 = (
    "this is a TensorFlow V1 checkpoint, a single file without an `.index`, which cannot be read; "
    "restore it in TensorFlow and save it again"
)


def _saved_model(folder: Path) -> Path | None:
    index = folder / "variables" / "variables.index"
    return index if os.path.isfile(index) or os.path.isfile(folder / "saved_model.pb") else None


def _is_state(file: File) -> bool:
    if file.path.name == "checkpoint":
        file.refuse_pointer()
    # Other formats are sometimes saved under that name. Without its NULs, UTF-16 is told what is wrong with it.
    head = file.head(4096).replace(b"\0", b"")
    return b"{" not in head[:16] and _STATE_FIELD.search(head) is not None


def _latest(state: File) -> Path:
    """The index that a `checkpoint` file names. It is sought in the file's own folder, wherever it was written."""
    try:
        text = state.read_text().decode("utf-8-sig")
        message = text_format.Merge(text, MESSAGES["State"](), allow_unknown_field=True)
    except UnicodeDecodeError:
        raise CheckpointError(state.path, "the text is not UTF-8; save it as that, or pass the prefix") from None
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise CheckpointError(state.path, f"the text cannot be parsed: {error}") from None
    named = to_text(message.model_checkpoint_path)
    written = PureWindowsPath(named)  # reads both kinds of slash
    parts = written.parts[bool(written.anchor) :][-32:]
    for start in range(len(parts)):
        prefix = state.path.parent.joinpath(*parts[start:])
        if ".." in parts[start:]:
            continue
        if os.path.isfile(f"{prefix}.index"):
            return Path(f"{prefix}.index")
        if os.path.isfile(prefix) and is_table(File(prefix)) and prefix.suffix != ".index":
            raise CheckpointError(prefix, V1)
    present = [quoted(n.removesuffix(".index")) for n in list_folder(state.path.parent) if n.endswith(".index")]
    repair = f"; pass the prefix of one that is: {', '.join(present[:10])}" if present else ""
    raise CheckpointError(state.path, f"it names the checkpoint {quoted(named)}, which is not in its folder{repair}")
