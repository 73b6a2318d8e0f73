"""Readings in, outputs out, with no clock, file or socket. Training, backtest and the service all run this.

A stage takes N steps at once, and keeps all that it carries between calls in its `state`. Any split of the steps into
blocks gives the same outputs, and so does saving and restoring the states between two blocks.
"""
