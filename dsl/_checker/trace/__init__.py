"""From a case to its outcome: paths, witnesses and replays."""
