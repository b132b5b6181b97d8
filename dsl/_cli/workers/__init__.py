"""The processes in which the user's code runs: one for each file, so that no file bears on another."""
