"""Sizes MJWarp's buffers for contacts and rows, and detects their overflow."""

from collections.abc import Callable, Iterator
import contextlib
from typing import Any

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core.record import Overflow
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import console
from mujoco_parity.engines import guest
from mujoco_parity.engines import interface
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.warp import data as warp_data

# past this many worlds for each multiprocessor, MJWarp picks other solver
# kernels
_WORLDS_A_PROCESSOR = 4
# the name of each OverflowType, its message for versions that only print one,
# and our bit
_OVERFLOWS = (
  ('NEFC', 'nefc overflow', Overflow.ROWS),
  ('NJMAX_NNZ', 'njmax_nnz overflow', Overflow.ROWS),
  ('BROADPHASE', 'broadphase overflow', Overflow.CONTACTS),
  ('NARROWPHASE', 'increase naconmax', Overflow.CONTACTS),
  ('CCD', 'CCD overflow', Overflow.CONTACTS),
  ('HFIELD', 'height field collision overflow', Overflow.HEIGHT_FIELD),
  ('CONTACT_MATCH', 'contact match overflow', Overflow.OTHER),
  ('EPA_HORIZON', 'EPA horizon', Overflow.OTHER),
  ('NVMAX', 'nvmax overflow', Overflow.OTHER),
  ('TACTILE', 'tactile overflow', Overflow.OTHER),
)
# these flags are not about a buffer
_OTHER_FLAGS = ('ITERATIONS', 'LS_ITERATIONS', 'BADQACC')
# the arrays of Data that show an overflow
COUNTERS = ('nefc', 'nacon', 'ncollision', 'overflow')
_MOST_DOUBLINGS = 6
# Times the pool that overflowed, to find the worlds that lost contacts.
_LARGER_POOL = 8
_DISTANCE_SENSORS = [
  int(getattr(mujoco.mjtSensor, f'mjSENS_GEOM{name}'))
  for name in ('DIST', 'NORMAL', 'FROMTO')
]
_CAPACITIES = ('naconmax', 'naccdmax', 'njmax', 'njmax_nnz')
_MOST_CPU_BYTES = 2 << 30  # of the buffers that --nconmax and --njmax ask for
_CONTACT_BYTES, _ROW_BYTES = 256, 64  # about, and without the row's Jacobian
_MOST_DENSE_DOFS = 32
_FEWEST_WORLDS = 16  # in a batch of a check
_USUAL_ROWS = 64  # what make_data gives a model without terrain or flexes


def large_batch(device: Any) -> int:
  """Returns the smallest batch that runs the same kernels as training."""
  return _WORLDS_A_PROCESSOR * device.sm_count + 1 if device.is_cuda else 0


def require_memory(
  mjm: mujoco.MjModel, options: backend.Options, device: Any, worlds: int
) -> None:
  """Raises InputError if the capacities that the user asks for are too large.

  Args:
    mjm: the model.
    options: with --nconmax and --njmax.
    device: Warp's. The limit is half of a GPU's memory, and 2 GiB on the CPU.
    worlds: how many are to have those capacities.
  """
  row = _ROW_BYTES + 4 * min(max(mjm.nv, 16), _MOST_DENSE_DOFS)
  given = {'nconmax': options.nconmax or 0, 'njmax': options.njmax or 0}
  needed = worlds * (given['nconmax'] * _CONTACT_BYTES + given['njmax'] * row)
  limit = device.total_memory // 2 if device.is_cuda else _MOST_CPU_BYTES
  if needed > limit:
    flags = ' and '.join(f'--{k}={v}' for k, v in given.items() if v)
    raise errors.InputError(
      f'{flags} would take about {needed / 2**30:.1f} GiB in {worlds} worlds, '
      f'and the limit on {device.alias} is {limit / 2**30:.0f} GiB; these '
      'capacities are those of one world'
    )


def _capacity(given: int | None, peak: int, least: int) -> int:
  # a power of two, since some kernels are compiled for each capacity
  return given or max(least, 1 << (2 * peak - 1).bit_length())


class Room:
  """The capacities of one world.

  Those that we chose grow after an overflow. Those that the user gave never do.

  Attributes:
    their_data: the user's own Data, if its capacities are to be used.
  """

  def __init__(
    self,
    mjm: mujoco.MjModel,
    options: backend.Options,
    package: Any,
    device: Any,
    view: Callable[[Any], Any] = lambda d: d,
  ) -> None:
    """Chooses the capacities to begin with.

    Args:
      mjm: the model.
      options: the backend's.
      package: the module of MJWarp that is to run.
      device: Warp's.
      view: gives the part of a user's data that has its capacities.
    """
    self._mjm, self._options, self._device = mjm, options, device
    self._package = package
    self._pools = 1  # multiplies the room for contacts
    self.nconmax = _capacity(options.nconmax, options.peak.contacts, 16)
    self.njmax = _capacity(options.njmax, options.peak.rows, _USUAL_ROWS)
    # A run that can be repeated needs no spare rows, and a plain step has
    # already compiled the kernels of the usual size.
    fits = options.peak.rows <= _USUAL_ROWS and not options.njmax
    self._rows_to_try = _USUAL_ROWS if fits else self.njmax
    theirs = options.simulation and options.simulation.data
    self.their_data = None if theirs is None else view(theirs)
    if self.their_data is None:
      self.require_memory(options.worlds or _FEWEST_WORLDS)

  def sizes(self, worlds: int) -> dict[str, int]:
    """Returns the arguments of make_data that size the buffers of a batch."""
    if (theirs := self.their_data) is None:
      self.require_memory(worlds)
      sizes = {'naconmax': self.nconmax * worlds, 'njmax': self.njmax}
    else:
      sizes = {n: getattr(theirs, n) for n in _CAPACITIES if hasattr(theirs, n)}
      if getattr(theirs, 'nvmax', self._mjm.nv) < self._mjm.nv:
        sizes['nvmax'] = theirs.nvmax
    for name in sizes.keys() & {'naconmax', 'naccdmax'}:
      sizes[name] *= self._pools
    return sizes

  def require_memory(self, worlds: int) -> None:
    require_memory(self._mjm, self._options, self._device, worlds)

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
    """Repeats `run` with larger buffers until it no longer overflows.

    `running` is a context that yields what the engine prints.
    """
    forget_warnings = console.checkpoint()
    for _ in range(_MOST_DOUBLINGS):
      forget_warnings()  # those of an attempt in buffers that we made too small
      with self.without_spare_rows(), running() as printed:
        result = run()
      assert result.overflow is not None
      result.overflow[:] |= announced(printed.getvalue(), result.overflow)
      bits = int(np.bitwise_or.reduce(result.overflow, axis=None))
      if self.their_data is not None:
        break
      if bits & Overflow.CONTACTS and not self._options.nconmax:
        self.nconmax *= 2
      elif bits & Overflow.ROWS and not self._options.njmax:
        self._rows_to_try *= 2
        self.njmax = max(self.njmax, self._rows_to_try)
      else:
        break
    return result

  def rollouts(
    self,
    plan: interface.Plan,
    start: Callable[[States], interface.Engine],
    running: Callable[[], contextlib.AbstractContextManager[Any]],
  ) -> interface.Rollouts:
    """Implements Backend.rollouts, for an Engine whose `follow` reads nefc."""
    found = self.until_it_fits(lambda: start(plan.starts).follow(plan), running)
    rows = found.after.pop('nefc')[..., 0]
    full = (found.overflow & Overflow.CONTACTS).any(axis=1)
    if full.any() and len(plan.starts) > 1 and _rows_tell_all(self._mjm):
      larger = guest.attribute(self, '_pools', _LARGER_POOL)
      with larger, self.without_spare_rows():
        _spare_intact_worlds(start(plan.starts), plan, found, rows)
    return found

  def overflow(self, d: Any) -> np.ndarray:
    """Returns each world's bits of Overflow."""
    bits = overflow(self._package, d)
    if self._options.nconmax and self.their_data is None and self._pools == 1:
      # worlds share one pool, so flag a world that alone would overflow nconmax
      used = np.bincount(warp_data.contact_worlds(d), minlength=d.nworld)
      bits |= int(Overflow.CONTACTS) * (used > self._options.nconmax)
    return bits

  def overflow_by_step(self, d: Any, counters: batch.Batch) -> np.ndarray:
    """Returns (steps, worlds) bits, given what each step left in COUNTERS."""
    bits = int(Overflow.ROWS) * (counters['nefc'] > d.njmax)
    pool = np.maximum(counters['nacon'], counters['ncollision'])
    bits |= int(Overflow.CONTACTS) * (pool > d.naconmax)
    if 'overflow' in counters:
      bits |= reported(self._package, counters['overflow'])
    return bits[..., 0]


def overflow(package: Any, d: Any) -> np.ndarray:
  """Returns each world's bits of Overflow, given MJWarp's module and Data."""
  bits = int(Overflow.ROWS) * (d.nefc.numpy() > d.njmax)
  if max(d.nacon.numpy()[0], d.ncollision.numpy()[0]) > d.naconmax:
    bits |= int(Overflow.CONTACTS)
  if hasattr(d, 'overflow'):
    bits |= reported(package, d.overflow.numpy())
  return bits


def of_rows(record: Record, rows: np.ndarray) -> Record:
  """Returns a record of some rows without the overflow of the other worlds.

  `until_it_fits` needs that of all, to tell whose overflow was printed.

  Args:
    record: of the rows, but with the overflow of the whole batch.
    rows: their places in the batch.
  """
  assert record.overflow is not None
  return record.replace(overflow=record.overflow[rows])


def _rows_tell_all(mjm: mujoco.MjModel) -> bool:
  """Whether any harm that a full pool does to a step shows as lost rows."""
  measures = np.isin(mjm.sensor_type, _DISTANCE_SENSORS).any()
  return pipeline.step_keeps_forward(mjm) and not measures


def _spare_intact_worlds(
  roomy: interface.Engine,
  plan: interface.Plan,
  found: interface.Rollouts,
  rows: np.ndarray,
) -> None:
  """Clears Overflow.CONTACTS in the worlds that lost nothing to a full pool.

  All worlds share one pool of contacts, and MJWarp flags them all when it is
  full. So each such step is taken again with more room. A world that then has
  as many constraint rows as it had was not harmed.

  Args:
    roomy: the same worlds with a larger pool.
    plan: what was rolled out.
    found: its result, which is changed in place.
    rows: (steps, worlds) nefc in that rollout.
  """
  full = int(Overflow.CONTACTS)
  harmed = np.zeros(len(roomy), bool)
  for step in np.flatnonzero((found.overflow & full).any(axis=1)).tolist():
    before = {k: v[step - 1] for k, v in found.after.items()} if step else {}
    roomy.write(plan.starts.replace(before | plan.at(step)).parts)
    roomy.step()
    needed = roomy.read('nefc')['nefc'][:, 0]
    intact = (needed == rows[step]) & (roomy.mishaps().overflow & full == 0)
    found.overflow[step, intact] &= ~full
    harmed |= ~intact
    if harmed.all():
      return


def announced(printed: str, located: np.ndarray) -> int:
  """Returns the overflows that were printed but that no world's flags show."""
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
  # a flag of a newer release counts as a full buffer, so that it is not missed
  names = (*(name for name, _, _ in _OVERFLOWS), *_OTHER_FLAGS)
  understood = sum(int(getattr(known, name, 0)) for name in names)
  return bits | int(Overflow.OTHER) * (flags & ~understood != 0)
