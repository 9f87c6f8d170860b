"""Putting another build of the core, such as one with sanitizers, in place of the installed one."""

import importlib.util
import sys


def load_core(path):
    """Call this before anything imports tarfold."""
    assert "tarfold.core" not in sys.modules
    spec = importlib.util.spec_from_file_location("tarfold.core._native", path)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    from tarfold import core

    assert core.native is module
