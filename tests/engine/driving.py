"""Driving a plant with made-up blocks."""

from outfall.engine.blocks import join_blocks
from outfall_training.scans import extent, history_blocks


def whole_block(site, history):
    [block] = join_blocks(history_blocks(site, history, extent(site, history)), 10**9)
    return block


def steps_of(plant, block):
    """The outputs of a block whose rows are steps. Alerts stay with the plant's alarms."""
    [outputs] = plant.advance(block)[-1].steps
    assert plant.failure is None, plant.failure
    return outputs
