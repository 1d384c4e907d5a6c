"""Run by every Python that the tests start. With the usual settings, garbage collection slows imports by half."""

import gc

gc.set_threshold(100_000)
