"""What a feature's name says of it."""

import re
from functools import lru_cache

_PICTURE = r"(im|img|image|photo|picture)s?"
_MASK = re.compile(
    r"(\w*(mask|label|seg)|segm|segment|segmentation|trimap|panoptic|semantic|gt|annot|annotation"
    rf"|class|instance)(e?s|maps?|ids?|{_PICTURE})?"
)


def name_words(name: str) -> list[str]:
    """Split a name into words, as "image/sourceId" into image, source and id."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


@lru_cache(maxsize=256)
def is_named_like_a_mask(name: str) -> bool:
    """Say whether the name has a word like "mask" or "label". "unlabeled" does not count."""
    return any(map(_MASK.fullmatch, name_words(name)))


def is_named_like_a_picture(name: str) -> bool:
    """Say whether the name has a word like "image", and not the word "mask"."""
    words = name_words(name)
    return "mask" not in words and any(re.fullmatch(_PICTURE, word) for word in words)
