"""Batch sizes for a model that compiles once for each input shape."""

from collections.abc import Iterator

MIN_PADDED_SIZE = 256
_PADDED_SIZES = (MIN_PADDED_SIZE, 2048, 16384)
_UNPADDED_SIZES = (1, 8, 64, *_PADDED_SIZES)
_MAX_PADDING_FRACTION = 0.25


def iter_bucket_sizes(row_count: int, max_size: int | None, *, may_pad: bool) -> Iterator[int]:
    """Yield batch sizes, of which there are few, that add up to `row_count`, or more if padded."""
    sizes = _PADDED_SIZES if may_pad else _UNPADDED_SIZES
    buckets = sorted({min(size, max_size or size) for size in sizes})
    max_padding = _MAX_PADDING_FRACTION * row_count if may_pad else 0
    while row_count > 0:
        fitting = (size for size in buckets[::-1] if size <= row_count + max_padding)
        size = next(fitting, buckets[0])
        yield size
        row_count -= size
