"""The order of each map's channels that loses least to its readers' groups."""
