"""Reading a torchvision transform's steps and arguments, from `v2` or from its older namesakes.

Steps are known by their classes' names, so torchvision is never imported.
"""

from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

from tarfold.loader.augment import colours, geometry, policies
from tarfold.loader.augment.ending import Cast, Normalize
from tarfold.loader.augment.geometry import Fill
from tarfold.loader.augment.plan import PADDINGS, Interpolation, Kind, Size
from tarfold.loader.augment.recipe import Recipe
from tarfold.loader.augment.step import NO_SANITIZING, TRANSFORM, InTurn, OneOf, Range, Step
from tarfold.shards.errors import UsageError
from tarfold.shards.format.media import MAX_PIXELS

#: By torchvision's words, and by Pillow's numbers.
_INTERPOLATIONS: Mapping[Any, Interpolation] = {
    **dict.fromkeys(("nearest", "nearest-exact", 0), Interpolation.NEAREST),
    **dict.fromkeys(("bilinear", 2), Interpolation.BILINEAR),
    **dict.fromkeys(("bicubic", 3), Interpolation.BICUBIC),
    **dict.fromkeys(("lanczos", 1), Interpolation.LANCZOS),
}
_JITTERS = Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.HUE
#: Anything larger is a slip.
_MOST_NUMBER, _MOST_TAPS, _MOST_STEPS, _MOST_BINS = 1e9, 4095, 256, 1024
#: What to do with those things for which a transform is no place either.
_ELSEWHERE = {
    **dict.fromkeys(
        ("MixUp", "CutMix"),
        "give it as batch_transform=, with processes=1 for the same draws after a resume",
    ),
    "SanitizeBoundingBoxes": NO_SANITIZING,
    "Letterbox": "give it as crop=, with image_size=",
    "partial": "call it, as in weights.transforms()",
    "dict": "one recipe, which all of a sample's images share; for steps of each image's own, "
    "give a function as transform=",
}


class _ArgumentError(Exception):
    """Says which argument the core cannot honour."""


def read_recipe(augment: Any) -> Recipe:
    """Read the `augment` of a loader: a transform, a list of them, or None."""
    if augment is None:
        return Recipe()
    is_list = isinstance(augment, list | tuple)
    return Recipe.of(_in_turn(augment, "the list") if is_list else _step(augment))


def _step(given: Any) -> Step:
    kind = type(given)
    name = getattr(given, "__name__", kind.__name__)
    is_theirs = kind.__module__.startswith(("torchvision.transforms.", "torch.nn.modules."))
    if not (is_theirs and kind.__name__ in _READERS):
        known = next((one.__name__ for one in kind.__mro__ if one.__name__ in _READERS), None)
        why = f"it is not torchvision's own {known}" if known else "the core has no such step"
        if isinstance(given, type):
            raise UsageError(f"augment has the class {name}, and no step", fix=f"{name}(...)")
        raise UsageError(f"augment cannot run {name}: {why}", fix=_ELSEWHERE.get(name, TRANSFORM))
    try:
        return _READERS[name](given, name)
    except UsageError:  # of a step inside it
        raise
    except (_ArgumentError, TypeError, ValueError) as error:  # v1 checks some only when called
        raise UsageError(f"augment cannot run {name}: {error}", fix=TRANSFORM) from None


def _in_turn(steps: Iterable[Any], name: str) -> Step:
    return InTurn(tuple(map(_step, steps)), name=name)


def _sometimes(given: Any, step: Step) -> Step:
    return OneOf((step,), _numbers("p", given.p, 0, 1), name=step.name)


def _numbers(
    name: str, value: Any, least: float = -_MOST_NUMBER, most: float = _MOST_NUMBER
) -> tuple[float, ...]:
    """Return an argument's one number, or its several."""
    value = _untensored(value)
    numbers = tuple(map(_untensored, value)) if isinstance(value, Iterable) else (value,)
    if not (
        numbers and all(isinstance(one, Real) and least <= float(one) <= most for one in numbers)
    ):
        raise _ArgumentError(f"{name}={value!r} must lie between {least:g} and {most:g}")
    return tuple(map(float, numbers))


def _untensored(value: Any) -> Any:
    """Turn a tensor or an array into Python's numbers."""
    return value.tolist() if hasattr(value, "tolist") else value


def _range(name: str, value: Any, least: float = -_MOST_NUMBER) -> Range:
    numbers = _numbers(name, value, least)
    return numbers[0], numbers[-1]


def _whole(name: str, value: Any, least: int, most: float = MAX_PIXELS) -> tuple[int, ...]:
    numbers = _numbers(name, value, least, most)
    if any(number % 1 for number in numbers):
        raise _ArgumentError(f"{name}={value!r} must be whole")
    return tuple(map(int, numbers))


def _size(value: Any) -> Size:
    sides = _whole("size", value, 1)
    if len(sides) > 2 or sides[0] * sides[-1] > MAX_PIXELS:
        raise _ArgumentError(f"size={value!r} is no size of up to {MAX_PIXELS:,} pixels")
    return sides[0], sides[-1]


def _interpolation(given: Any, most: Interpolation) -> Interpolation:
    word = getattr(given.interpolation, "value", given.interpolation)
    if (found := _INTERPOLATIONS.get(word)) is None or found > most:
        allowed = ", ".join(one.name.lower() for one in Interpolation if one <= most)
        raise _ArgumentError(f"interpolation={word!r} is none of {allowed}")
    if found is not Interpolation.NEAREST and getattr(given, "antialias", True) is False:
        raise _ArgumentError("the core does not resize with antialias=False")
    return found


def _for_kinds(value: Any, *names: str) -> Any:
    """Look in an argument that v2 lets differ by the kind of input, by the kinds' names."""
    if not isinstance(value, dict):
        return value
    by_name = {getattr(key, "__name__", key): one for key, one in value.items()}
    return next((by_name[name] for name in (*names, "others") if name in by_name), None)


def _fill(given: Any) -> Fill:
    fills = _for_kinds(given.fill, "Image", "Video", "Tensor"), _for_kinds(given.fill, "Mask")
    return Fill(*(_numbers("fill", 0 if one is None else one) for one in fills))


def _random_choice(given: Any, name: str) -> Step:
    weights = _numbers("p", [1] * len(given.transforms) if given.p is None else given.p, 0)
    if len(weights) != len(given.transforms) or not sum(weights):
        raise _ArgumentError("p needs a weight for each step")
    shares = tuple(weight / sum(weights) for weight in weights)
    return OneOf(tuple(map(_step, given.transforms)), shares, name=name)


def _random_resized_crop(given: Any, name: str) -> Step:
    how, size = _interpolation(given, Interpolation.LANCZOS), _size(given.size)
    scale, ratio = _range("scale", given.scale, 0), _range("ratio", given.ratio, 1 / _MOST_NUMBER)
    return geometry.RandomResizedCrop(how, size, scale, ratio, name=name)


def _resize(given: Any, name: str) -> Step:
    size = () if given.size is None else _size(given.size)[: len(_whole("size", given.size, 1))]
    if len(size) == 2 and given.max_size is not None:
        raise _ArgumentError("max_size needs a size of one number, for the shorter side")
    longest = given.max_size and _whole("max_size", given.max_size, max(size, default=0) + 1)[0]
    return geometry.Resize(_interpolation(given, Interpolation.LANCZOS), size, longest, name=name)


def _pad(given: Any, name: str, is_by_axis: bool = False) -> geometry.Pad:
    padding = _whole("padding", given.padding or 0, 0)
    if len(padding) not in (1, 2, 4):
        raise _ArgumentError(f"padding={given.padding!r} must have one, two or four numbers")
    if is_by_axis and len(padding) == 4:
        left, right, top, bottom = padding
    else:
        left, top, right, bottom = (padding * 4)[:4]
    if given.padding_mode not in PADDINGS:
        raise _ArgumentError(f"padding_mode={given.padding_mode!r} is unknown")
    return geometry.Pad((top, left, bottom, right), _fill(given), given.padding_mode, name=name)


def _random_crop(given: Any, name: str) -> Step:
    is_v2, is_needed = ".v2." in type(given).__module__, bool(given.pad_if_needed)
    pad = _pad(given, name, is_by_axis=is_v2)
    pads_twice = is_needed and any(pad.padding) and not is_v2
    return geometry.RandomCrop(_size(given.size), pad, is_needed, pads_twice, name=name)


def _warp(given: Any, name: str, degrees: Range, **others: Any) -> Step:
    how = _interpolation(given, Interpolation.BILINEAR)
    centre = None if given.center is None else _range("center", given.center)
    return geometry.RandomAffine(degrees, how, _fill(given), centre, **others, name=name)


def _random_rotation(given: Any, name: str) -> Step:
    least, most = _range("degrees", given.degrees)
    return _warp(given, name, (-most, -least), expands=bool(given.expand))


def _random_affine(given: Any, name: str) -> Step:
    return _warp(
        given,
        name,
        _range("degrees", given.degrees),
        translate=_range("translate", given.translate or 0),
        scale=_range("scale", given.scale or 1, 1 / _MOST_NUMBER),
        shear=(*_numbers("shear", given.shear or (0, 0)), 0, 0)[:4],
    )


def _color_jitter(given: Any, name: str) -> Step:
    spans = {kind: getattr(given, kind.name.lower()) for kind in _JITTERS}
    ranges = ((kind, _range(kind.name.lower(), span)) for kind, span in spans.items() if span)
    return colours.Recolour(tuple(ranges), name=name)


def _recolour(given: Any, name: str, kind: Kind, amount: Any) -> Step:
    return _sometimes(given, colours.Recolour(((kind, _range("threshold", amount)),), name=name))


def _grayscale(given: Any, name: str) -> Step:
    (count,) = _whole("num_output_channels", given.num_output_channels, 1, 3)
    if count == 2:
        raise _ArgumentError("num_output_channels=2 must be 1 or 3")
    grey = colours.Recolour(((Kind.SATURATION, (0, 0)),), name=name)
    return InTurn((grey, colours.Channels(count, name=name)), name=name)


def _gaussian_blur(given: Any, name: str) -> Step:
    taps = _whole("kernel_size", given.kernel_size, 1, _MOST_TAPS)
    if len(taps) != 2 or not all(one % 2 for one in taps):
        raise _ArgumentError(f"kernel_size={given.kernel_size!r} must be two odd numbers")
    return colours.GaussianBlur(taps, _range("sigma", given.sigma, 1 / _MOST_NUMBER), name=name)


def _policy(given: Any, name: str) -> Step:
    (bins,) = _whole("num_magnitude_bins", given.num_magnitude_bins, 2, _MOST_BINS)
    strongest, count, magnitudes = policies.TRIVIAL_AUGMENT_WIDE, 1, range(bins)
    if name == "RandAugment":
        (count,) = _whole("num_ops", given.num_ops, 0, _MOST_STEPS)
        (magnitude,) = _whole("magnitude", given.magnitude, 0, bins - 1)
        strongest, magnitudes = policies.RAND_AUGMENT, range(magnitude, magnitude + 1)
    how = _interpolation(given, Interpolation.BILINEAR)
    return policies.EvenPolicy(how, _fill(given), strongest, count, magnitudes, bins, name=name)


def _auto_augment(given: Any, name: str) -> Step:
    listed = given._policies if hasattr(given, "_policies") else given.policies
    if not (pairs := tuple((_entry(*first), _entry(*second)) for first, second in listed)):
        raise _ArgumentError("its policy is empty")
    how = _interpolation(given, Interpolation.BILINEAR)
    return policies.AutoAugment(how, _fill(given), pairs, name=name)


def _entry(operation: str, share: Any, magnitude: Any) -> policies.Entry:
    if operation not in policies.AUTO_NAMES:
        raise _ArgumentError(f"its policy has the unknown operation {operation!r}")
    (magnitude,) = _whole("magnitude", magnitude or 0, 0, policies.AUTO_LAST)
    return policies.Entry(operation, _numbers("p", share, 0, 1)[0], magnitude)


def _to_dtype(given: Any, name: str) -> Step:
    image = _for_kinds(given.dtype, "Image", "Video", "Tensor")
    mask = _for_kinds(given.dtype, "Mask") if isinstance(given.dtype, dict) else None
    image, mask = (one and str(one).removeprefix("torch.") for one in (image, mask))
    return Cast(image, mask, bool(getattr(given, "scale", True)), name=name)


def _normalize(given: Any, name: str) -> Step:
    mean, std = _numbers("mean", given.mean), _numbers("std", given.std)
    if not all(std):
        raise _ArgumentError("its std has a 0")
    return Normalize(mean, std, name=name)


def _preset(given: Any, name: str) -> Step:
    """Read the `transforms()` of a classifier's weights."""
    how = _interpolation(given, Interpolation.LANCZOS)
    steps = (
        geometry.Resize(how, _size(given.resize_size)[:1], None, name=name),
        geometry.CenterCrop(_size(given.crop_size), name=name),
        Cast("float32", None, True, name=name),
        _normalize(given, name),
    )
    return InTurn(steps, name=name)


def _random_erasing(given: Any, name: str) -> Step:
    is_noise = given.value is None or isinstance(given.value, str)
    values = (0.0,) if is_noise else _numbers("value", given.value)
    scale, ratio = _range("scale", given.scale, 0), _range("ratio", given.ratio, 1 / _MOST_NUMBER)
    (share,) = _numbers("p", given.p, 0, 1)
    return colours.RandomErasing(share, scale, ratio, values, (float(is_noise),), name=name)


_READERS: Mapping[str, Callable[[Any, str], Step]] = {
    "Compose": lambda given, name: _in_turn(given.transforms, name),
    "Sequential": _in_turn,
    "RandomApply": lambda given, name: _sometimes(given, _in_turn(given.transforms, name)),
    "RandomChoice": _random_choice,
    "RandomResizedCrop": _random_resized_crop,
    "Resize": _resize,
    "CenterCrop": lambda given, name: geometry.CenterCrop(_size(given.size), name=name),
    "RandomCrop": _random_crop,
    "Pad": _pad,
    "RandomHorizontalFlip": lambda one, name: _sometimes(
        one, geometry.Flip(Kind.MIRROR, name=name)
    ),
    "RandomVerticalFlip": lambda one, name: _sometimes(one, geometry.Flip(Kind.FLIP, name=name)),
    "RandomRotation": _random_rotation,
    "RandomAffine": _random_affine,
    "ColorJitter": _color_jitter,
    "RandomGrayscale": lambda given, name: _recolour(given, name, Kind.SATURATION, 0),
    "RandomSolarize": lambda given, name: _recolour(given, name, Kind.SOLARIZE, given.threshold),
    "Grayscale": _grayscale,
    "RGB": lambda _, name: colours.Channels(3, name=name),
    "GaussianBlur": _gaussian_blur,
    "RandAugment": _policy,
    "TrivialAugmentWide": _policy,
    "AutoAugment": _auto_augment,
    # These change nothing, or only what kind of object holds the pixels.
    **dict.fromkeys(
        ("ToImage", "PILToTensor", "ToPureTensor", "ToPILImage", "Identity"),
        lambda _, name: _in_turn((), name),
    ),
    "ToTensor": lambda _, name: Cast("float32", None, True, only_bytes=True, name=name),
    "ToDtype": _to_dtype,
    "ConvertImageDtype": _to_dtype,
    "Normalize": _normalize,
    "ImageClassification": _preset,
    "RandomErasing": _random_erasing,
}
