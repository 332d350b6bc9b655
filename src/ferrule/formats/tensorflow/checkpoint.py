"""Reading a checkpoint: an index of tensors, as a LevelDB table, and files of their raw bytes."""

from collections.abc import Iterator
from io import BytesIO

import google_crc32c
import numpy as np

from ferrule.errors import FerruleError, blame
from ferrule.formats.common.small_floats import from_codes, is_bfloat16
from ferrule.formats.fetch import ModelFile
from ferrule.formats.tensorflow.messages import parse
from ferrule.formats.tensorflow.tensors import declared_dtype, from_bytes, type_name
from ferrule.graph import Value, constant
from ferrule.ops import expect

PREFIX = "variables/variables"
MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
FOOTER = 48
CODES = np.dtype(np.uint16)  # of bfloat16
MAX_KEY = 1 << 12
DAMAGED = "it is damaged or cut short"


class Checkpoint:
    def __init__(self, file: ModelFile) -> None:
        self._file = file
        with blame(name := f"{PREFIX}.index"):
            self._entries = read_index(file.side_file(name).read())
            expect(b"" in self._entries, DAMAGED)
            self._header = parse("BundleHeader", self._entries[b""], DAMAGED)
            expect(not self._header.endianness, "big-endian checkpoints are not supported")

    def read(self, key: bytes) -> Value:
        with blame(f"the checkpoint's tensor {key.decode(errors='replace')!r}"):
            expect(key in self._entries, "it is missing")
            entry = parse("BundleEntry", self._entries[key], DAMAGED)
            expect(not entry.slices, "partitioned variables are not supported")
            with blame(
                name := f"{PREFIX}.data-{entry.shard_id:05}-of-{self._header.num_shards:05}"
            ):
                shard = self._file.side_file(name)
                expect(0 <= entry.offset <= entry.offset + entry.size <= shard.size, DAMAGED)
                expect(
                    checksum(data := shard.read(entry.offset, entry.size)) == entry.crc32c, DAMAGED
                )
            array = from_bytes(data, declared_dtype(type_name(entry.dtype)), entry.shape)
            expect(array.dtype.kind != "c", "it is complex")
            if array.dtype == bool:
                return constant(array)
            if is_bfloat16(array.dtype):
                return from_codes(shard.constant(entry.offset, CODES, array.shape), array.dtype)
            return shard.constant(entry.offset, array.dtype, array.shape)


def checksum(data: bytes) -> int:
    """CRC-32C, masked as LevelDB does so that checksums of checksums stay strong."""
    crc = int(google_crc32c.value(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def read_index(table: bytes) -> dict[bytes, bytes]:
    """The footer points to a block that points to the blocks of entries."""
    expect(len(table) >= FOOTER and table.endswith(MAGIC), DAMAGED)
    footer = BytesIO(table[-FOOTER:])
    _varint(footer), _varint(footer)  # a block of metadata, which checkpoints leave empty
    entries: dict[bytes, bytes] = {}
    total = 0
    for _, pointer in _entries(_block(table, footer)):
        block = _block(table, BytesIO(pointer))
        expect((total := total + len(block)) <= len(table), DAMAGED)
        entries.update(_entries(block))
    return entries


def _block(table: bytes, pointer: BytesIO) -> bytes:
    start, size = _varint(pointer), _varint(pointer)
    end = start + size  # then come a byte for the compression, and the checksum
    expect(size >= 4 and end + 5 <= len(table), DAMAGED)
    expect(
        checksum(table[start : end + 1]).to_bytes(4, "little") == table[end + 1 : end + 5], DAMAGED
    )
    expect(table[end] == 0, "compressed checkpoints are not supported")
    return table[start:end]


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key reuses the start of the one before. The block ends in a table for seeking."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    expect(end >= 0, DAMAGED)
    stream, key = BytesIO(block[:end]), b""
    while stream.tell() < end:
        shared, rest, size = _varint(stream), _varint(stream), _varint(stream)
        fits = shared <= len(key) and shared + rest <= MAX_KEY
        expect(fits and stream.tell() + rest + size <= end, DAMAGED)
        key = key[:shared] + stream.read(rest)
        yield key, stream.read(size)


def _varint(stream: BytesIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        expect(byte := stream.read(1), DAMAGED)
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise FerruleError(DAMAGED)
