"""Reading stored samples back, the same way for the loader, `verify` and `reshard`.

`reader.py` looks rows up in the indexes and prefetches their members. `kinds.py` has what differs
between the kinds of file. The result is `RawSamples`, whose bytes are checked as they are copied.
`stretches/` reads a few steps of long records, for windows.
"""
