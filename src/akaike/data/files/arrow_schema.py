"""Edit a serialised Arrow schema that has 128-bit integers, which pyarrow refuses to parse.

Polars embeds such a schema in Parquet files. The layout is that of Arrow's `Message.fbs` and
`Schema.fbs`.
"""

import struct
from collections.abc import Iterator

# Indices of members in the FlatBuffers tables Message, Schema, Field and Int.
_MESSAGE_HEADER = 2
_SCHEMA_FIELDS = 1
_FIELD_TYPE_TAG, _FIELD_TYPE, _FIELD_CHILDREN = 2, 3, 5
_INT_BIT_WIDTH = 0
_INT_TAG = 2
_PREFIX_BYTES = 8


def _read_integer(buffer: bytearray, offset: int, code: str = "<i") -> int:
    return int(struct.unpack_from(code, buffer, offset)[0])


def _follow_offset(buffer: bytearray, offset: int) -> int:
    return offset + _read_integer(buffer, offset)


def _find_member(buffer: bytearray, table: int, index: int) -> int:
    """Return the offset of member `index` of `table`, or 0 if it is absent."""
    vtable, entry = table - _read_integer(buffer, table), 4 + 2 * index
    if entry >= _read_integer(buffer, vtable, "<H"):
        return 0
    relative_offset = _read_integer(buffer, vtable + entry, "<H")
    return relative_offset and table + relative_offset


def _iterate_tables(buffer: bytearray, table: int, index: int) -> Iterator[int]:
    if member := _find_member(buffer, table, index):
        vector = _follow_offset(buffer, member)
        for element in range(_read_integer(buffer, vector)):
            yield _follow_offset(buffer, vector + 4 + 4 * element)


def _narrow_field(buffer: bytearray, field: int) -> bool:
    """Narrow 128-bit integers recursively. Return whether `field` itself had 128 bits."""
    for child in _iterate_tables(buffer, field, _FIELD_CHILDREN):
        _narrow_field(buffer, child)
    if buffer[_find_member(buffer, field, _FIELD_TYPE_TAG)] != _INT_TAG:
        return False
    integer_type = _follow_offset(buffer, _find_member(buffer, field, _FIELD_TYPE))
    bit_width = _find_member(buffer, integer_type, _INT_BIT_WIDTH)
    if _read_integer(buffer, bit_width) != 128:
        return False
    struct.pack_into("<i", buffer, bit_width, 64)
    return True


def narrow_integer_fields(message: bytes) -> tuple[bytes, list[int]]:
    """Return `message` with 128-bit integers declared as 64-bit, and those fields' indices."""
    buffer = bytearray(message)
    root = _follow_offset(buffer, _PREFIX_BYTES)
    schema = _follow_offset(buffer, _find_member(buffer, root, _MESSAGE_HEADER))
    fields = _iterate_tables(buffer, schema, _SCHEMA_FIELDS)
    indices = [index for index, field in enumerate(fields) if _narrow_field(buffer, field)]
    return bytes(buffer), indices
