"""Compares a field that has the same elements in every state."""

from collections.abc import Collection, Iterator

import mujoco
import numpy as np

from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import ledger
from mujoco_parity.core.record import Record
from mujoco_parity.judge import comparand
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import gaps
from mujoco_parity.judge.tolerance import shadows
from mujoco_parity.judge.tolerance.allowances import EPSILON
from mujoco_parity.judge.tolerance.allowances import SAFETY

# how many of an element's excesses are kept; enough to tell rounding's tail
# from a fault
_MOST_KEPT = 16


class Dense:
  """Compares one field.

  A measured tolerance is shared by the numbers of an element. Under the table,
  each number has its own.
  """

  def __init__(
    self,
    mjm: mujoco.MjModel,
    field: fields.Field,
    reference: np.ndarray,
    value: np.ndarray,
    terms: np.ndarray | float,
    measured: bool,
  ) -> None:
    """`terms` is the size of the terms that are summed into each element."""
    self.field = field
    self._unmoved = self.reference = reference
    self.value = _aligned(mjm, field, value, reference)
    columns = reference.shape[1]
    self._per_element = columns // elements.count(mjm, field.kind, columns)
    self._width = self._per_element if measured else 1
    self._difference = gaps.difference(self.value, reference, self._width)

    size = gaps.size(reference, self._width)
    if np.ndim(terms) and np.shape(terms)[1] > 1 and not measured:
      terms = np.repeat(terms, self._per_element, axis=1)
    scale = np.fmax(size, terms)
    self.tolerance = allowances.Tolerance(
      field.epsilons * EPSILON * scale + comparand.TINY
    )
    self.table = field.table.around(size)
    self._most_noise = allowances.MOST_NOISE * scale.max(axis=1, keepdims=True)
    if not measured:
      self.tolerance.allow(allowances.TABLE, self.table)

  def _error(self) -> np.ndarray:
    return self._difference / self.tolerance.size

  def failing(self) -> np.ndarray:
    return np.any(comparand.out_of_tolerance(self._error()), axis=1)

  def widen(self, sample: Record, picked: np.ndarray, rows: np.ndarray) -> None:
    if (values := self.field.read(sample.arrays)) is None or not len(rows):
      return
    some = rows if len(rows) < len(self.value) else slice(None)
    values = values[picked] if len(picked) < len(values) else values
    moved = gaps.spread(values, self._unmoved[some], self._width)
    self.tolerance.widen(some, moved, self.table[some] + self._most_noise[some])

  def prefer(self, rows: np.ndarray, other: np.ndarray) -> None:
    """Uses `other` as the reference where it is nearer to the backend.

    The choice is made for each element, in the states of `rows`.
    """
    gap = gaps.difference(self.value[rows], other, self._width)
    whole = (len(rows), -1, self._per_element // self._width)
    nearer = gap.reshape(whole).max(2) < self._difference[rows].reshape(
      whole
    ).max(2)
    nearer &= np.isfinite(other).reshape(*nearer.shape, -1).all(axis=2)
    self.reference = self.reference.copy()
    self.reference[rows] = np.where(
      np.repeat(nearer, self._per_element, axis=1), other, self.reference[rows]
    )
    self._difference[rows] = gaps.difference(
      self.value[rows], self.reference[rows], self._width
    )

  def shadow_natively(self, single: Record, double: Record) -> np.ndarray:
    """Allows for the native builds' rounding, and returns in which states.

    The builds count only where the float64 build agrees with the reference to
    within float32's noise, since they may be of another version of MuJoCo.

    Args:
      single: the float32 build's results.
      double: the float64 build's.
    """
    ours, exact = self.field.read(single.arrays), self.field.read(double.arrays)
    if ours is None or exact is None or exact.shape != self.reference.shape:
      return np.zeros(len(self.reference), bool)
    noise = gaps.difference(ours, exact, self._width)
    apart = gaps.difference(exact, self._unmoved, self._width)
    largest = noise.max(axis=1, keepdims=True)
    agrees = (apart <= np.maximum(largest, self.tolerance.size / SAFETY)).all(1)
    agrees &= np.isfinite(largest[:, 0])
    room = np.where(agrees[:, None], SAFETY * noise, 0)
    self.tolerance.allow(allowances.NATIVE_SHADOW, room, self.table)
    return agrees

  def accounts(self) -> dict[str, ledger.Account]:
    error = self._error()
    worst = np.arange(len(error)), error.argmax(axis=1)
    excess = ledger.excesses(state=np.zeros(0))
    if (error[worst] > 1).any():
      excess = _thinned(self._excess(*np.nonzero(error > 1)))
    source = self.tolerance.source(*worst)
    return {self.field.name: ledger.Account(error[worst], source, excess)}

  def _excess(self, state: np.ndarray, at: np.ndarray) -> np.ndarray:
    columns = at[:, None] * self._width + np.arange(self._width)
    value = self.value[state[:, None], columns]
    reference = self.reference[state[:, None], columns]
    worst = gaps.difference(value, reference).argmax(axis=1)
    element, column = np.divmod(at * self._width + worst, self._per_element)
    each = np.arange(len(state))
    return comparand.excesses(
      self.tolerance,
      (state, at),
      self._difference,
      state=state,
      element=element,
      column=column,
      reference=reference[each, worst],
      value=value[each, worst],
    )


def while_failing(
  compared: Collection[Dense],
) -> Iterator[tuple[int, np.ndarray]]:
  """Yields each further sample's number, and the states that still fail."""
  for sample in range(shadows.MOST_SAMPLES):
    failing = np.any([each.failing() for each in compared], axis=0)
    if not len(rows := np.flatnonzero(failing)):
      return
    yield sample, rows


def _thinned(excess: np.ndarray) -> np.ndarray:
  """Keeps only the worst excesses of each state and of each element.

  Those with a doubt and those without are ranked separately.
  """
  state, element = (
    2 * excess[name] + (excess['doubt'] > 0) for name in ('state', 'element')
  )
  kept = (
    comparand.largest_by(state, excess['error']),
    comparand.largest_by(element, excess['error'], _MOST_KEPT),
    comparand.largest_by(element, ledger.differences(excess)),
  )
  return excess[np.unique(np.concatenate(kept))]


def _aligned(
  mjm: mujoco.MjModel, field: fields.Field, value: np.ndarray, like: np.ndarray
) -> np.ndarray:
  """Flips quaternions to the reference's sign: both are the same rotation."""
  if field.name == 'xquat':
    starts = 4 * np.arange(mjm.nbody)
  elif field.kind == 'reading':
    quaternion = int(mujoco.mjtDataType.mjDATATYPE_QUATERNION)
    starts = mjm.sensor_adr[mjm.sensor_datatype == quaternion]
  else:
    return value
  columns = starts[:, None] + np.arange(4)
  flipped = np.einsum('sqi,sqi->sq', value[:, columns], like[:, columns]) < 0
  if flipped.any():
    value = value.copy()
    value[:, columns] *= np.where(flipped, -1, 1)[:, :, None]
  return value
