"""Rewrite source in ways that change no behaviour, and compare what `dsl check` says before and after.

python -m tests.checker.invariance FOLDER...
"""
