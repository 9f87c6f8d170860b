"""The threads in which all stages work ahead of the caller, and their timing."""
