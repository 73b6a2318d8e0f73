"""Tables of experiments with no time axis: comparing learners on them, and proposing what to try next."""
