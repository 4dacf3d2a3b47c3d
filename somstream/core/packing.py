"""The binary format of checkpoints, stored rows and views: MessagePack with arrays, optionally compressed.

Layout: `SOMS`, a version byte, a byte that is 1 if the rest is zlib-compressed, then one MessagePack map. An array is
extension type 1, holding `[dtype, shape, bytes]`; a text column is type 2, holding `[names, int32 codes]`.

In a checkpoint the sixth byte is 2. An 8-byte size and the bytes of the large arrays then precede the map, in which
each of them is extension type 3, holding `[dtype, shape, offset]`.
"""

import math
import zlib
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from somstream.core.errors import InputError
from somstream.core.table import encode_categories

VERSION = 1
MAX_UNPACKED_BYTES = 512 * 2**20
_MAGIC = b"SOMS"
_HEADER_BYTES = 6
_ARRAY_EXTENSION = 1
_TEXT_EXTENSION = 2
_ARRAY_REFERENCE_EXTENSION = 3
_CHECKPOINT_HEADER = _MAGIC + bytes([VERSION, 2])
_SIZE_BYTES = 8
_MIN_REFERENCED_ARRAY_BYTES = 4096


def pack(content: dict[str, Any], *, compress: bool = False) -> bytes:
    """Serialize nested dicts, lists, numbers, strings, bytes and arrays.

    Parameters
    ----------
    content : dict
        The data. Tuples are unpacked as lists. An array of dtype object must hold strings.
    compress : bool, default False
        Whether to compress the result with zlib.

    Returns
    -------
    data : bytes
        The input for `unpack`.
    """
    body = msgpack.packb(content, default=_pack_array)
    return _MAGIC + bytes([VERSION, compress]) + (zlib.compress(body, 1) if compress else body)


def unpack(data: bytes) -> dict[str, Any]:
    """Deserialize packed data, such as the payload of a retained view or of a reply.

    Parameters
    ----------
    data : bytes
        The output of `pack`.

    Returns
    -------
    content : dict
        Nested dicts and lists, with arrays as writable NumPy arrays.

    Raises
    ------
    InputError
        If `data` is corrupt or has an unsupported version.

    Examples
    --------
    >>> import numpy as np
    >>> from somstream.core.packing import pack, unpack
    >>> unpack(pack({"hits": np.array([3, 0, 1])}))
    {'hits': array([3, 0, 1])}
    """
    return _unpack_map(data, lambda extension_type, content: _unpack_array(extension_type, content).copy())


def unpack_read_only(data: bytes) -> dict[str, Any]:
    """Like `unpack`, but numeric arrays are read-only, which saves a copy of each."""
    return _unpack_map(data, _unpack_array)


def pack_checkpoint(state: dict[str, Any]) -> bytes:
    """Like `pack`, but each large array is copied only once, to an offset that stays the same while no array grows."""
    buffers: list[Any] = []
    array_bytes = 0

    def pack_value(value: Any) -> Any:
        nonlocal array_bytes
        if not isinstance(value, np.ndarray) or value.dtype == object or value.nbytes < _MIN_REFERENCED_ARRAY_BYTES:
            return _pack_array(value)
        reference = msgpack.packb([value.dtype.str, value.shape, array_bytes])
        buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        array_bytes += value.nbytes
        return msgpack.ExtType(_ARRAY_REFERENCE_EXTENSION, reference)

    body = msgpack.packb(state, default=pack_value)
    return b"".join([_CHECKPOINT_HEADER, array_bytes.to_bytes(_SIZE_BYTES), *buffers, body])


def unpack_checkpoint(data: bytes) -> dict[str, Any]:
    """Invert `pack_checkpoint`, or `pack`, which wrote version 1 checkpoints."""
    if not data.startswith(_CHECKPOINT_HEADER):
        return unpack(data)
    arrays_start = _HEADER_BYTES + _SIZE_BYTES
    arrays_end = arrays_start + int.from_bytes(data[_HEADER_BYTES:arrays_start])

    def unpack_value(extension_type: int, content: bytes) -> np.ndarray:
        if extension_type != _ARRAY_REFERENCE_EXTENSION:
            return _unpack_array(extension_type, content).copy()
        dtype, shape, offset = msgpack.unpackb(content)
        return np.frombuffer(data, dtype, math.prod(shape), arrays_start + offset).reshape(shape).copy()

    return msgpack.unpackb(memoryview(data)[arrays_end:], ext_hook=unpack_value)


def _unpack_map(data: bytes, decode_extension: Callable[[int, bytes], Any]) -> dict[str, Any]:
    if not data.startswith(_MAGIC) or len(data) < _HEADER_BYTES:
        raise InputError(f"this is not packed somstream data: it does not start with {_MAGIC.decode()} and a version")
    version, is_compressed = data[len(_MAGIC) : _HEADER_BYTES]
    if version != VERSION:
        raise InputError(f"the packed data has version {version}; this somstream reads {VERSION}. Upgrade somstream")
    body: bytes | memoryview = memoryview(data)[_HEADER_BYTES:]
    try:
        if is_compressed:
            body = zlib.decompressobj().decompress(body, MAX_UNPACKED_BYTES)
        content = msgpack.unpackb(body, ext_hook=decode_extension)
    except (ValueError, TypeError, IndexError, SyntaxError, zlib.error) as error:
        raise InputError(f"the packed data is damaged ({error})") from error
    if not isinstance(content, dict):
        raise InputError(f"the packed data is damaged (it holds a {type(content).__name__}; expected a map)")
    return content


def _pack_array(value: Any) -> Any:
    if isinstance(value, np.number | np.bool):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"cannot pack a value of type {type(value).__name__}")
    if value.dtype == object:
        names, codes = encode_categories(value)
        return msgpack.ExtType(_TEXT_EXTENSION, msgpack.packb([names, codes.astype("<i4").tobytes()]))
    return msgpack.ExtType(_ARRAY_EXTENSION, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))


def _unpack_array(extension_type: int, data: bytes) -> np.ndarray:
    if extension_type == _TEXT_EXTENSION:
        names, codes = msgpack.unpackb(data)
        return np.array([str(name) for name in names], object)[np.frombuffer(codes, "<i4")]
    dtype, shape, buffer = msgpack.unpackb(data)
    return np.frombuffer(buffer, dtype).reshape(shape)
