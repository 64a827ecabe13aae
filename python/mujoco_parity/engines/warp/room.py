"""MJWarp's room for contacts and rows: how much, and when it is full."""

from collections.abc import Callable, Iterator
import contextlib
from typing import Any

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core.record import Overflow
from mujoco_parity.engines import backend
from mujoco_parity.engines.warp import data as warp_data

# past this many worlds for each multiprocessor, it picks other solver kernels
_WORLDS_A_PROCESSOR = 4
# by the name of an OverflowType and, for versions that only print, the message
_OVERFLOWS = (
  ('NEFC', 'nefc overflow', Overflow.ROWS),
  ('NJMAX_NNZ', 'njmax_nnz overflow', Overflow.ROWS),
  ('BROADPHASE', 'broadphase overflow', Overflow.CONTACTS),
  ('NARROWPHASE', 'increase naconmax', Overflow.CONTACTS),
  ('CCD', 'CCD overflow', Overflow.CONTACTS),
  ('HFIELD', 'height field collision overflow', Overflow.HEIGHT_FIELD),
  ('CONTACT_MATCH', 'contact match overflow', Overflow.OTHER),
  ('EPA_HORIZON', 'EPA horizon', Overflow.OTHER),
  ('TACTILE', 'tactile overflow', Overflow.OTHER),
)
# the arrays of Data that tell of an overflow
COUNTERS = ('nefc', 'nacon', 'ncollision', 'overflow')
_MOST_DOUBLINGS = 6
_USUAL_ROWS = 64  # what make_data gives a model without terrain or flexes


def large_batch(device: Any) -> int:
  """Returns from how many worlds a Warp device runs the kernels of training."""
  return _WORLDS_A_PROCESSOR * device.sm_count + 1 if device.is_cuda else 0


def _capacity(given: int | None, peak: int, least: int) -> int:
  # a power of two, since some kernels are compiled for each capacity
  return given or max(least, 1 << (2 * peak - 1).bit_length())


class Room:
  """The capacities of one world. Our own grow; the user's never do.

  Attributes:
    their_data: the user's own Data, if its capacities are to be used.
  """

  def __init__(self, options: backend.Options, package: Any) -> None:
    """Takes the module of MJWarp that is to run."""
    self._options = options
    self._package = package
    self.nconmax = _capacity(options.nconmax, options.peak.contacts, 16)
    self.njmax = _capacity(options.njmax, options.peak.rows, _USUAL_ROWS)
    # A run that can be repeated needs no rows to spare, and a plain step has
    # compiled the kernels of the usual size already.
    fits = options.peak.rows <= _USUAL_ROWS and not options.njmax
    self._rows_to_try = _USUAL_ROWS if fits else self.njmax
    self.their_data = options.simulation and options.simulation.data

  @contextlib.contextmanager
  def without_spare_rows(self) -> Iterator[None]:
    spare, self.njmax = self.njmax, self._rows_to_try
    try:
      yield
    finally:
      self.njmax = spare

  def until_it_fits(
    self,
    run: Callable[[], backend.Output],
    running: Callable[[], contextlib.AbstractContextManager[Any]],
  ) -> backend.Output:
    """Repeats a run, within a context that yields what the engine prints."""
    for _ in range(_MOST_DOUBLINGS):
      with self.without_spare_rows(), running() as printed:
        result = run()
      assert result.overflow is not None
      result.overflow[:] |= announced(printed.getvalue(), result.overflow)
      bits = int(np.bitwise_or.reduce(result.overflow, axis=None))
      if bits & Overflow.CONTACTS and not self._options.nconmax:
        self.nconmax *= 2
      elif bits & Overflow.ROWS and not self._options.njmax:
        self._rows_to_try *= 2
        self.njmax = max(self.njmax, self._rows_to_try)
      else:
        break
    return result

  def overflow(self, d: Any) -> np.ndarray:
    """Returns each world's bits of Overflow."""
    bits = int(Overflow.ROWS) * (d.nefc.numpy() > d.njmax)
    if max(d.nacon.numpy()[0], d.ncollision.numpy()[0]) > d.naconmax:
      bits |= int(Overflow.CONTACTS)
    if self._options.nconmax and self.their_data is None:
      # worlds share one pool, which a batch of this one state would overflow
      used = np.bincount(warp_data.contact_worlds(d), minlength=d.nworld)
      bits |= int(Overflow.CONTACTS) * (used > self._options.nconmax)
    if hasattr(d, 'overflow'):
      bits |= reported(self._package, d.overflow.numpy())
    return bits

  def overflow_by_step(self, d: Any, counters: batch.Batch) -> np.ndarray:
    """Returns (steps, worlds) bits, given what each step left in COUNTERS."""
    bits = int(Overflow.ROWS) * (counters['nefc'] > d.njmax)
    pool = np.maximum(counters['nacon'], counters['ncollision'])
    bits |= int(Overflow.CONTACTS) * (pool > d.naconmax)
    if 'overflow' in counters:
      bits |= reported(self._package, counters['overflow'])
    return bits[..., 0]


def announced(printed: str, located: np.ndarray) -> int:
  """Returns the bits of Overflow that a message tells, and no world's flags."""
  told = sum({int(bit) for _, text, bit in _OVERFLOWS if text in printed})
  return told & ~int(np.bitwise_or.reduce(located, axis=None))


def reported(package: Any, flags: np.ndarray) -> np.ndarray:
  """Translates the Data.overflow of a module of MJWarp to bits of Overflow."""
  known, bits = (
    getattr(package, 'OverflowType', None),
    np.zeros(flags.shape, int),
  )
  for name, _, bit in _OVERFLOWS:
    bits |= int(bit) * (flags & int(getattr(known, name, 0)) != 0)
  return bits
