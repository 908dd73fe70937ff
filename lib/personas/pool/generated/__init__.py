"""Generate features that trees could hardly find for themselves, such as ratios and crosses."""
