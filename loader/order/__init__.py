"""Stage 1: choose the samples of each rank and step. This reads nothing of a dataset."""

from tarfold.loader.order.tape import Order, Tape

__all__ = ["Order", "Tape"]
