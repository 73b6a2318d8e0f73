"""Models on the device: bundles, their roles, and how one is tried, swapped in and rolled back."""
