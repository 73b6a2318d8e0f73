"""Drafting a site file from a plant's exports."""
