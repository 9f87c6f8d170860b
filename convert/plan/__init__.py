"""Stage 6: from the scans' rows, fix each record's fold, shard and position."""
