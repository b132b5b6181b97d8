"""Faster lowerings of operators, each for one platform. `choice.py` says which call gets which."""
