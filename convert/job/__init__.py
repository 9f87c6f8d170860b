"""The stages as the steps of one job, which Beam runs on this machine or on many."""
