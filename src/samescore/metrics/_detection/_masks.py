"""Masks as arrays, run lengths or polygons become pycocotools' compressed run lengths.

That library trusts its input: runs that do not fill the image make it loop for ever. So all is checked here.
"""

import array
import contextlib
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from samescore._arrays import as_array, is_array, to_host
from samescore._errors import InputError, install
from samescore.metrics._detection._images import Side
from samescore.metrics._detection._polygons import drawn
from samescore.metrics._detection._runs import Runs, covered, decoded

#: `{"size": [height, width], "counts": bytes}`
Rle = dict[str, Any]
#: The parts of one object, each x, y, x, y and so on.
_Polygons = list[list[float]]

_MOST_PIXELS = 2**32 - 1
_FARTHEST = 1e6  # Drawing a polygon takes memory in proportion to its perimeter.
_FORMS = (
    "A mask is a bool array (height, width), {'size': [height, width], 'counts': ...}, or a list of polygons."
)


class _MaskError(Exception):
    """Its text continues "prediction[3] has ..."."""


def library() -> Any:
    try:
        from pycocotools import mask  # type: ignore[import-untyped]
    except ImportError:
        raise InputError(f"Masks need pycocotools. {install('vision')}") from None
    return mask


def read_masks(found: Side, wanted: Side) -> tuple[list[Rle], list[Rle]]:
    """The masks of all detections, and of all targets. Those of one image have one size."""
    library()
    masks = {
        side: [_read_image(side, *each) for each in enumerate(side.entries("masks"))]
        for side in (wanted, found)
    }
    for image in range(len(found.images)):
        size = _stated_size(wanted, image) or _stated_size(found, image)
        origin = "the image has"
        for side in (wanted, found):
            for mask in masks[side][image]:
                if isinstance(mask, dict) and size is None:
                    size, origin = mask["size"], f"the {side.argument}'s first mask has"
                elif isinstance(mask, dict) and mask["size"] != size:
                    sizes = f"{_spelled(mask['size'])}, but {origin} {_spelled(size)}"
                    raise side.error(image, f"has a mask of {sizes} (height x width).")
        for side in (wanted, found):
            own = masks[side][image]
            if size is None and own:
                raise side.error(image, "has polygons, which need the image's 'height' and 'width'.")
            own[:] = [mask if isinstance(mask, dict) else _drawn(mask, size) for mask in own]
    for side, images in masks.items():
        side.count("masks", np.array([len(own) for own in images], np.int64))
    return [mask for own in masks[found] for mask in own], [mask for own in masks[wanted] for mask in own]


def read_runs(found: Side, wanted: Side) -> tuple[Runs, Runs]:
    """`read_masks`, as the runs that overlaps are computed from."""
    library()
    # `read_masks` takes whatever else there is, and says what is wrong.
    with contextlib.suppress(KeyError, OverflowError, TypeError, ValueError, _MaskError):
        sizes = [
            _stated_size(wanted, image) or _stated_size(found, image) for image in range(len(found.images))
        ]
        if (
            None not in sizes
            and (theirs := _runs_at_once(wanted, sizes))
            and (ours := _runs_at_once(found, sizes))
        ):
            return ours, theirs
    masks, target_masks = read_masks(found, wanted)
    return _runs_of(masks), _runs_of(target_masks)


def _runs_at_once(side: Side, sizes: list[Any]) -> Runs | None:
    """The usual case, sound masks as COCO's JSON gives them, checked and drawn together. None for any other."""
    images, coordinates = side.entries("masks"), array.array("d")
    if set(map(type, images)) != {list}:
        return None
    texts: list[bytes] = []
    is_drawn, lengths, owners = [], [], []
    for masks, size in zip(images, sizes, strict=True):
        for mask in masks:
            if type(mask) is list:
                for part in mask:
                    coordinates.fromlist(part)
                    lengths.append(len(part))
                    owners.append(len(texts))
                texts.append(b"")
            elif type(mask) is dict and mask["size"] == size:
                text = mask["counts"]
                texts.append(text.encode() if type(text) is str else _from_runs(size, text)["counts"])
            else:
                return None
            is_drawn.append(type(mask) is list)
    counts, chosen = np.array(list(map(len, images)), np.int64), np.array(is_drawn, bool)
    runs, shapes = decoded(texts), np.repeat(sizes, counts, 0)
    corners, parts = np.array(coordinates), np.array(lengths, np.int64)
    are_polygons = (abs(corners) <= _FARTHEST).all() and (parts >= 6).all() and not (parts % 2).any()
    if not (are_polygons and (chosen | (runs.pixels() == shapes.prod(1))).all()):
        return None
    side.count("masks", counts)
    return (
        runs.replaced(chosen, drawn(corners, parts, np.array(owners, np.int64), shapes))
        if chosen.any()
        else runs
    )


def _runs_of(masks: Sequence[Rle]) -> Runs:
    return decoded([mask["counts"] for mask in masks])


def mask_areas(masks: Sequence[Rle]) -> np.ndarray:
    return _runs_of(masks).areas


def _read_image(side: Side, image: int, masks: Any) -> list[Any]:
    try:
        if is_array(masks) and len(masks.shape) > 1:
            masks = to_host(as_array(masks, "masks"))
            if len(masks) and not (masks.ndim == 3 or (masks.ndim == 4 and masks.shape[1] == 1)):
                raise _MaskError(f"masks of the shape {masks.shape}, but (n, height, width) is needed.")
        elif isinstance(masks, str | bytes) or not (isinstance(masks, Sequence) or np.ndim(masks) == 1):
            raise _MaskError(f"masks of type {type(masks).__name__}, but one per object is needed. {_FORMS}")
        return [_read_mask(mask) for mask in masks]
    except _MaskError as error:
        raise side.error(image, f"has {error}") from None
    except (KeyError, OverflowError, TypeError, ValueError):
        raise side.error(image, f"has a mask that cannot be read. {_FORMS}") from None


def _read_mask(mask: Any) -> Rle | _Polygons:
    if isinstance(mask, Mapping):
        return _from_runs(_size(*mask["size"]), mask["counts"])
    if is_array(mask):
        return _from_pixels(to_host(as_array(mask, "masks")))
    if type(mask) is list and all(map(_is_plain_polygon, mask)):
        return mask
    parts = [np.asarray(part) for part in mask]
    for part in parts:
        if part.dtype.kind not in "iuf" or not part.ndim or part.shape[1:] not in ((), (2,)) or part.size % 2:
            raise _MaskError(f"a polygon that is not a list of x, y, x, y and so on. {_FORMS}")
        if not np.abs(part).max(initial=0) <= _FARTHEST:
            raise _MaskError("a polygon with a corner that is not finite, or a million pixels away.")
    # Fewer than three corners enclose nothing, and pycocotools would take two for a box.
    return [part.ravel().tolist() for part in parts if part.size >= 6]


def _is_plain_polygon(part: Any) -> bool:
    """Whether this is a sound polygon as JSON gives it. NumPy takes several times as long to say so."""
    if type(part) is not list or len(part) < 6 or len(part) % 2 or type(part[0]) not in (float, int):
        return False
    try:
        return math.hypot(*part) <= _FARTHEST
    except (OverflowError, TypeError):
        return False


def _from_pixels(pixels: np.ndarray) -> Rle:
    if pixels.dtype.kind == "f":
        raise _MaskError("masks of floats, but bools are needed. Apply your threshold, as in masks > 0.5.")
    pixels = pixels[0] if pixels.ndim == 3 and len(pixels) == 1 else pixels
    _size(*pixels.shape)
    rle: Rle = library().encode(np.asfortranarray(pixels, bool).view(np.uint8))
    return rle


def _from_runs(size: list[int], counts: Any) -> Rle:
    if isinstance(counts, str | bytes):
        text = counts.encode() if isinstance(counts, str) else counts
        pixels, rle = covered(text), {"size": size, "counts": text}
    else:
        runs = list(map(operator.index, counts))
        pixels, rle = sum(runs) if min(runs) >= 0 else -1, None
    if pixels < 0:
        raise _MaskError("a mask whose 'counts' are not run lengths.")
    if pixels != math.prod(size):
        raise _MaskError(f"a mask whose runs cover {pixels:,} pixels, but its size is {_spelled(size)}.")
    return rle or library().frPyObjects({"size": size, "counts": runs}, *size)


def _drawn(polygons: _Polygons, size: Any) -> Rle:
    if not polygons:
        return _from_runs(size, [math.prod(size)])
    parts = library().frPyObjects(polygons, *size)
    rle: Rle = parts[0] if len(parts) == 1 else library().merge(parts)
    return rle


def _stated_size(side: Side, image: int) -> list[int] | None:
    height, width = side.images[image].get("height"), side.images[image].get("width")
    try:
        return None if height is None and width is None else _size(height, width)
    except (TypeError, ValueError, OverflowError, _MaskError):
        problem = f"has the height {height!r} and the width {width!r}, but both must be numbers of pixels."
        raise side.error(image, problem) from None


def _size(height: Any, width: Any) -> list[int]:
    size = [int(height), int(width)]
    if size != [height, width] or min(size) < 1 or math.prod(size) > _MOST_PIXELS:
        raise _MaskError(f"a mask of {height} x {width}, but a mask has from 1 to {_MOST_PIXELS:,} pixels.")
    return size


def _spelled(size: Any) -> str:
    return f"{size[0]} x {size[1]}"
