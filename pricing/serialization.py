"""Serializes a model as a ZIP archive of NumPy arrays, with a JSON outline of the dataclasses that hold them.

A large array is split into chunks of rows, which can be read one at a time. Loading executes no code from the archive:
it only instantiates the dataclasses that the model's type declares.
"""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import partial
from threading import Lock
from types import UnionType
from typing import IO, Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
import pyarrow as pa
from scipy import sparse

from carprice.pricing.chunked_array import ChunkedArray, ChunkedSparseArray
from carprice.pricing.format_upgrade import upgrade_format_1
from carprice.pricing.parallel import map_in_threads

FORMAT_VERSION = 2
OUTLINE_PATH = "outline.json"
ARRAY_CHUNK_BYTES = 256 << 10
CHUNK_CODEC = "zstd"  # several times as fast as the codecs of the zipfile module
CSR_ATTRIBUTES = ("data", "indices", "indptr")

Root = TypeVar("Root")


class UnreadableModelError(Exception):
    """The bytes are not a model, or have an unsupported format version."""


def serialize(root: Any) -> bytes:
    """Return the dataclass `root` as the bytes of an archive."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        _ArchiveWriter(archive).write_root(root)
    return buffer.getvalue()


def deserialize(file: IO[bytes], root_type: type[Root], *, lazy: bool = False) -> Root:
    """Return the `root_type` instance in the seekable `file`, or raise if it is corrupt or of a later format.

    With `lazy`, each large array is a stand-in that reads from `file` on demand.
    """
    with _report_corruption():
        return _ArchiveReader(zipfile.ZipFile(file), lazy).read_root(root_type)


class _ArchiveWriter:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._paths_by_id: dict[int, str] = {}
        self._small_arrays: dict[str, np.ndarray] = {}

    def write_root(self, root: Any) -> None:
        outline = self._build_outline(root, "model")
        # Every reader needs the outline and the small arrays, so they are adjacent.
        with self._archive.open(OUTLINE_PATH, "w") as member:
            member.write(json.dumps({"format": FORMAT_VERSION, "model": outline}).encode())
        for path, array in self._small_arrays.items():
            with self._archive.open(path, "w") as member:
                np.save(member, array, allow_pickle=False)

    def _build_outline(self, value: Any, path: str) -> Any:
        if is_dataclass(value):
            # A shared object is written once; later references hold the path of its first occurrence.
            if self._paths_by_id.setdefault(id(value), path) != path:
                return self._paths_by_id[id(value)]
            names = [field.name for field in fields(value)] + list(_get_stored_properties(type(value)))
            return {name: self._build_outline(getattr(value, name), f"{path}.{name}") for name in names}
        if isinstance(value, sparse.csr_array):
            parts = [self._build_outline(getattr(value, name), f"{path}.{name}") for name in CSR_ATTRIBUTES]
            return [*parts, value.shape]
        if isinstance(value, dict):
            items = enumerate(value.items())
            return {key: self._build_outline(item, f"{path}.{index}") for index, (key, item) in items}
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype == object:
            return value.tolist()
        if value.nbytes > ARRAY_CHUNK_BYTES:
            return self._write_chunks(value, path)
        self._small_arrays[path] = value
        return path

    def _write_chunks(self, array: np.ndarray, path: str) -> dict[str, Any]:
        chunk_row_count = math.ceil(ARRAY_CHUNK_BYTES / array[:1].nbytes)
        starts = range(0, len(array), chunk_row_count)
        chunks = map_in_threads(
            lambda start: pa.compress(array[start : start + chunk_row_count].tobytes(), CHUNK_CODEC, asbytes=True),
            starts,
        )
        for chunk_index, content in enumerate(chunks):
            self._archive.writestr(zipfile.ZipInfo(f"{path}/{chunk_index}"), content, zipfile.ZIP_STORED)
        self._small_arrays[path] = np.array([array[start : start + 1].flat[0] for start in starts], array.dtype)
        return {"first_values": path, "shape": array.shape, "chunk_row_count": chunk_row_count}


class _ArchiveReader:
    def __init__(self, archive: zipfile.ZipFile, lazy: bool) -> None:
        self._archive = archive
        self._lazy = lazy
        self._lock = Lock()
        self._objects_by_path: dict[str, Any] = {}

    def read_root(self, root_type: type[Root]) -> Root:
        document = json.loads(self._archive.read(OUTLINE_PATH))
        if document["format"] == 1:
            document = {"format": 2, "model": upgrade_format_1(document["model"], self._read_array)}
        if document["format"] != FORMAT_VERSION:
            raise UnreadableModelError(f"unsupported model format {document['format']}: expected 1 to {FORMAT_VERSION}")
        root: Root = self._build_value(document["model"], root_type, "model")
        self._objects_by_path.clear()  # a lazy array refers to this reader, which must not refer back to it
        return root

    def _build_value(self, outline: Any, hint: Any, path: str) -> Any:
        if isinstance(hint, UnionType) and outline is not None:
            hint = get_args(hint)[0]
        if isinstance(hint, type) and is_dataclass(hint):
            if isinstance(outline, str):
                return self._objects_by_path[outline]
            self._objects_by_path[path] = self._build_dataclass(outline, hint, path)
            return self._objects_by_path[path]
        if hint is sparse.csr_array:
            data, indices, indptr = (self._build_value(part, np.ndarray, path) for part in outline[:3])
            if isinstance(indices, ChunkedArray):
                return ChunkedSparseArray(data, indices, indptr, tuple(outline[3]))  # type: ignore[arg-type]
            return sparse.csr_array((np.asarray(data), indices, np.asarray(indptr)), shape=tuple(outline[3]))
        if get_origin(hint) is dict:
            items = enumerate(outline.items())
            return {key: self._build_value(item, get_args(hint)[1], f"{path}.{index}") for index, (key, item) in items}
        if hint is not np.ndarray or isinstance(outline, np.ndarray):
            return outline
        if isinstance(outline, dict):
            return self._open_chunks(outline)
        return np.array(outline, object) if isinstance(outline, list) else self._read_array(outline)

    def _build_dataclass(self, outline: dict[str, Any], dataclass_type: type, path: str) -> Any:
        property_names = _get_stored_properties(dataclass_type)
        hints = get_type_hints(dataclass_type) | dict.fromkeys(property_names, np.ndarray)
        values = {name: self._build_value(item, hints[name], f"{path}.{name}") for name, item in outline.items()}
        instance = dataclass_type(**{name: value for name, value in values.items() if name not in property_names})
        vars(instance).update({name: value for name, value in values.items() if name in property_names})
        return instance

    def _open_chunks(self, outline: dict[str, Any]) -> ChunkedArray | np.ndarray:
        first_values = self._read_array(outline["first_values"])
        read_chunk = partial(self._read_chunk, outline, first_values.dtype)
        array = ChunkedArray(tuple(outline["shape"]), outline["chunk_row_count"], first_values, read_chunk)
        return array if self._lazy else np.asarray(array)

    def _read_chunk(self, outline: dict[str, Any], dtype: np.dtype, chunk_index: int) -> np.ndarray:
        row_count, *row_shape = outline["shape"]
        shape = (min(outline["chunk_row_count"], row_count - chunk_index * outline["chunk_row_count"]), *row_shape)
        with self._lock, _report_corruption():
            content = self._archive.read(f"{outline['first_values']}/{chunk_index}")
        decompressed = pa.decompress(content, math.prod(shape) * dtype.itemsize, CHUNK_CODEC, asbytes=True)
        return np.frombuffer(decompressed, dtype).reshape(shape)

    def _read_array(self, path: str) -> np.ndarray:
        with self._archive.open(path) as member:
            return np.lib.format.read_array(member, allow_pickle=False)


def _get_stored_properties(dataclass_type: type) -> tuple[str, ...]:
    """Return the names of the cached array properties that are stored, because they summarize a large array."""
    return getattr(dataclass_type, "STORED_PROPERTIES", ())


@contextmanager
def _report_corruption() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
        raise UnreadableModelError(f"the model archive is corrupt ({error})") from error
