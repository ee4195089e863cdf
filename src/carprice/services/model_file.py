"""Random access to a model's file in the database."""

import io
from bisect import bisect_right
from itertools import accumulate
from typing import Any

from sqlalchemy import Engine, text

from carprice.core.errors import CarpriceError

PIECE_SIZES_SQL = text("SELECT length(bytes) FROM model_files WHERE model_id = :model_id ORDER BY piece")
# The column is stored uncompressed, so PostgreSQL reads only the pages of the substring.
READ_SQL = text("SELECT substr(bytes, :start, :size) FROM model_files WHERE model_id = :model_id AND piece = :piece")


class ModelFile(io.RawIOBase):
    """A read-only file that holds no connection between reads. A stored file never changes, but it can be deleted."""

    def __init__(self, engine: Engine, model_id: int) -> None:
        self._engine = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._model_id = model_id
        self._position = 0
        with self._engine.connect() as connection:
            sizes = connection.scalars(PIECE_SIZES_SQL, {"model_id": model_id}).all()
        if not sizes:
            raise self._build_deleted_error()
        self._piece_offsets = list(accumulate(sizes, initial=0))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._piece_offsets[-1]}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._piece_offsets[-1]:
            return 0
        piece = bisect_right(self._piece_offsets, self._position) - 1
        start = self._position - self._piece_offsets[piece] + 1
        parameters = {"model_id": self._model_id, "piece": piece, "start": start, "size": len(buffer)}
        with self._engine.connect() as connection:
            content = connection.scalar(READ_SQL, parameters)
        if content is None:
            raise self._build_deleted_error()
        buffer[: len(content)] = bytes(content)
        self._position += len(content)
        return len(content)

    def _build_deleted_error(self) -> CarpriceError:
        return CarpriceError(f"Model {self._model_id} was deleted while it was in use. Run the command again.")
