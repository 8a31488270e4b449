"""A comment line that carries what a text format has no place for: labels, and trailing empty slices.

Other programs skip it. It is written only when it says something, because a few of them allow no comments at all.
"""

import json
import re
from dataclasses import dataclass

from tcomp.errors import TcompError
from tcomp.io import labels
from tcomp.io.streams import Stream
from tcomp.io.text.lines import TextFile, write_line
from tcomp.tensor.checks import checked_shape
from tcomp.tensor.labels import Labels, mode_titles, named
from tcomp.tensor.sparse_tensor import SparseTensor

VERSION = 1
_NOTE = re.compile(r"[#%] tcomp (\d{1,9}) (\{.*)")


@dataclass(frozen=True)
class Note:
    shape: tuple[int, ...]
    labels: Labels | None

    def labels_for(self, shape: tuple[int, ...]) -> Labels | None:
        """Return the labels, leaving out those of any mode whose length in `shape` differs from the note's."""
        if self.labels is None or len(shape) != len(self.shape):
            return None
        kept = [array if a == b else None for array, a, b in zip(self.labels, shape, self.shape, strict=True)]
        return named(kept, mode_titles(self.labels, len(shape)))


def find_note(text: TextFile) -> Note | None:
    for line, comment in text.comments:
        if match := _NOTE.fullmatch(comment):
            if int(match[1]) != VERSION:
                raise text.error(line, f"this comment has version {match[1]}; a newer tcomp wrote it, so upgrade")
            try:
                fields = json.loads(match[2])
                shape = checked_shape(fields["shape"])
                return Note(shape, labels.from_json(fields["labels"], shape))
            except (TcompError, *labels.DAMAGE) as error:
                raise text.error(line, f"the comment with the shape and labels is damaged ({error})") from None
    return None


def write_note(stream: Stream, tensor: SparseTensor, marker: str) -> None:
    fields = {"shape": tensor.shape, "labels": labels.to_json(tensor.labels)}
    write_line(stream, marker, "tcomp", VERSION, json.dumps(fields))
