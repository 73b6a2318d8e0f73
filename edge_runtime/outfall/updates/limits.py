"""Every limit of size and time on an update. A bundle's own, which hold wherever one is opened, are in bundle.py."""

from outfall.times import DAY, HOUR

ORDER_BYTES = 4096
ORDER_AHEAD = DAY  # one dated further ahead would lock out every order until then
PIECE_BYTES = 45_000  # in base64 and with its topic, this fits a packet of 64 kB
TRANSFER_SILENCE = HOUR  # after which the pieces are forgotten
TRIAL_S = 600
TRIAL_BYTES = 2 * 2**30
PAGE_CELLS = 50_000  # of the journal, read between two steps
PAGE_BYTES = 64 * 2**20  # unpacked


def piece_bytes(largest_payload: int) -> int:
    """Smaller if the broker has announced a lower limit. The rest is for base64 and the other fields."""
    return max(min(PIECE_BYTES, (largest_payload - 300) * 3 // 4), 100)
