"""Laying results out for a terminal or a web page."""
