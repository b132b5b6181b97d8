"""Seeded random programs, and an oracle that holds the checker's verdicts on them to real calls.

python -m tests.checker.programs --start 0 --count 20000
"""
