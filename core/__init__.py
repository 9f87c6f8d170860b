"""The native core: the work that is per sample, done for a batch at a time without the GIL.

Python decides and the core executes. It does what it can of each call, and names the items that it
left: an unusual JPEG, or a member that failed its check. The caller's plain Python code then reads
those, or says what is wrong with them. Where the core was not built, that code does all the work.

`_native.pyi` lists the calls, and `src/` has the C.
"""

try:
    import tarfold.core._native as _native
except ModuleNotFoundError:
    _absence = "was not built"
except ImportError as error:  # as when libjpeg has been removed since
    _absence = f"cannot be loaded ({error})"
else:
    native, _absence = _native, ""

#: Whether `native` is there to be called. Tests switch this off to get the plain versions.
is_native = not _absence

HOW_TO_BUILD = (
    "install a C compiler and the headers of Python and libjpeg-turbo (on Debian and Ubuntu, "
    "`apt install gcc python3-dev libjpeg-dev`), and then tarfold again from the same path or URL, "
    "with `pip install --force-reinstall --no-deps --no-cache-dir`"
)


def describe() -> str:
    """Say in one line which code runs, and how to get the native core if it does not."""
    if is_native:
        return f"the native core ({native.variants()[-1]}, libjpeg-turbo {native.JPEG_VERSION})"
    reason = _absence or "is switched off"
    return f"plain Python, which is slower: the native core {reason}. To get it, {HOW_TO_BUILD}"
