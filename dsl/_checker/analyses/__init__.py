"""Facts about a graph, which the warnings share."""
