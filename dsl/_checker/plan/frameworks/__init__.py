"""What the planner knows of Equinox and Flax. Neither is imported: a class of theirs shows that it is loaded."""
