"""The maths of the structure channel: cells, groups, affinities, blueprint and calibration."""
