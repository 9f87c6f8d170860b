"""When to advise `index` in place of a copy."""

import shutil

from tarfold.convert.advice.survey import Survey
from tarfold.convert.sources.protocol import can_stay_in_place
from tarfold.shards.sizes import is_worth_indexing, size_text


def against_a_copy(found: Survey) -> str:
    """Give the reason to leave these sources in place, if there is one and they can stay."""
    if not all(map(can_stay_in_place, found.files)):
        return ""
    size, sources = found.stored_size, sum(file.size for file in found.files)
    # Records that are packed or far away are first copied as they are.
    need = size + (found.unpacked_size if any(file.needs_spill for file in found.files) else 0)
    if (disk := shutil.disk_usage(".")).total and need > disk.free:
        return f"Converting needs about {size_text(need)}, and {size_text(disk.free)} are free here"
    if is_worth_indexing(size, size / sources):
        return f"Shards would take about {size_text(size)}, {size / sources:.0f} times as much"
    return ""
