"""Answers from models of formats 1 and 2, just as their releases gave them. Nothing here trains.

It is imported only when such a model, or a night of format 1, is opened. These models keep no state, so each
night reads all files.
"""
