"""Records in memory, as converting and loading both parse them: alone, or a run as columns."""
