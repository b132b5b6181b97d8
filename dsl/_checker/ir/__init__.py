"""One flat graph of a trace."""
