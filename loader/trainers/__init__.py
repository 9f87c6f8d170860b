"""Meeting what trainers ask of a loader, without importing any of them."""
