"""Keeps the host ahead of chosen streams, so that memory reused too early shows as wrong bytes.

No stall can hang a host that waits: the stand-in runs a stalled stream's work for a blocking call,
and on a GPU a stall is a kernel that ends by itself.
"""

import ctypes

import torch

# The stand-in runs queued work at every fourth query.
QUERIES_THAT_RUN_WORK = 4


class Stalls:
    def __init__(self, stand_in, gpu_cycles):
        self._stand_in = stand_in
        self._gpu_cycles = gpu_cycles
        self._stalled = set()

    def stall(self, stream):
        self._stalled.add(stream)
        if self._stand_in:
            self._stand_in.stand_in_stall(ctypes.c_void_p(stream.cuda_stream), True)
        else:
            self._sleep(stream)

    def resume(self, stream):
        self._stalled.discard(stream)
        if self._stand_in:
            self._stand_in.stand_in_stall(ctypes.c_void_p(stream.cuda_stream), False)

    def resume_all(self):
        for stream in list(self._stalled):
            self.resume(stream)

    def let_others_overtake(self, streams):
        """Runs what no stall holds back, and renews the stalls that have ended."""
        for stream in streams:
            if self._stand_in:
                any(stream.query() for _ in range(QUERIES_THAT_RUN_WORK))
            elif stream in self._stalled and stream.query():
                self._sleep(stream)

    def _sleep(self, stream):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(self._gpu_cycles)
