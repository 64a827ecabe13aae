"""Compares a field that has the same elements in every state."""

import mujoco
import numpy as np

from mujoco_parity.compare import elements
from mujoco_parity.compare import fields
from mujoco_parity.compare import scores
from mujoco_parity.engines import batch
from mujoco_parity.noise import bounds
from mujoco_parity.noise import gaps
from mujoco_parity.noise import table

# float32 flushes numbers below this to zero, and MuJoCo clamps at 1e-15
_TINY = 1e-14


def read(field: fields.Field, source: batch.Batch) -> np.ndarray | None:
  name, width, columns = field.part or (field.name, 0, None)
  values = source.get(name)
  if values is None or not width:
    return values
  return values.reshape(len(values), -1, width)[..., columns].reshape(
    len(values), -1
  )


class Dense:
  """One field. Its tolerance is the floor, or else the shadows' noise."""

  def __init__(
    self,
    mjm: mujoco.MjModel,
    field: fields.Field,
    reference: np.ndarray,
    value: np.ndarray,
    terms: bounds.Terms,
    measured: bool,
  ) -> None:
    self.field = field
    self.reads: tuple[str, ...] = (field.part[0] if field.part else field.name,)
    self.reference = reference
    self.value = _aligned(mjm, field, value, reference)
    columns = reference.shape[1]
    self._per_element = columns // elements.count(mjm, field.kind, columns)
    # measured tolerances are by element, and the table's by number
    self._width = self._per_element if measured else 1
    self._difference = gaps.difference(self.value, reference, self._width)

    self._size = gaps.size(reference, self._width)
    summed = field.terms(terms, field.kind)
    if np.ndim(summed) and np.shape(summed)[1] > 1 and not measured:
      summed = np.repeat(summed, self._per_element, axis=1)
    self.floor = (
      field.floor * table.EPSILON * np.fmax(self._size, summed) + _TINY
    )
    if not measured:
      self.loosen(self.table())
    self._noise = np.zeros_like(self.floor)

  def table(self) -> np.ndarray:
    return self.field.tolerance.around(self._size)

  def loosen(self, extra: np.ndarray | float) -> None:
    self.floor = self.floor + extra

  def _tolerance(self) -> np.ndarray:
    return np.maximum(self.floor, table.SAFETY * self._noise)

  def _error(self) -> np.ndarray:
    return self._difference / self._tolerance()

  def failing(self) -> np.ndarray:
    return scores.out_of_tolerance(self._error().max(axis=1))

  def widen(self, sample: batch.Batch, rows: np.ndarray) -> None:
    values = read(self.field, sample)
    if values is not None:
      some = rows if len(rows) < len(self._noise) else slice(None)
      moved = gaps.spread(values, self.reference[some], self._width)
      self._noise[some] = np.maximum(self._noise[some], moved)

  def witness(self, single: batch.Batch, double: batch.Batch) -> np.ndarray:
    """Takes in the native builds; returns the states where they count.

    They count where the float64 build agrees with the reference to within
    float32's noise. They never widen a tolerance past the table: an old
    build's own float32 instability must not excuse a backend's.
    """
    ours, twin = read(self.field, single), read(self.field, double)
    if ours is None or twin is None or twin.shape != self.reference.shape:
      return np.zeros(len(self.reference), bool)
    noise = gaps.difference(ours, twin, self._width)
    age = gaps.difference(twin, self.reference, self._width)
    largest = noise.max(axis=1, keepdims=True)
    agrees = (age <= np.maximum(largest, self._tolerance() / table.SAFETY)).all(
      1
    )
    agrees &= np.isfinite(largest[:, 0])
    noise = np.minimum(noise, self.table() / table.SAFETY)
    np.maximum(self._noise, noise, out=self._noise, where=agrees[:, None])
    return agrees

  def judged(self) -> dict[str, scores.Score]:
    error = self._error()
    largest = error.max(axis=1)
    if not (largest > 1).any():
      return {self.field.name: scores.Score(largest, scores.NO_FAILURES)}
    state, at = np.nonzero(error > 1)
    columns = at[:, None] * self._width + np.arange(self._width)
    value = self.value[state[:, None], columns]
    reference = self.reference[state[:, None], columns]
    worst = gaps.difference(value, reference).argmax(axis=1)
    element, column = np.divmod(at * self._width + worst, self._per_element)
    each = np.arange(len(state))
    found = scores.failures(
      state=state,
      element=element,
      column=column,
      error=error[state, at],
      reference=reference[each, worst],
      value=value[each, worst],
    )
    return {self.field.name: scores.Score(largest, found)}


def _aligned(
  mjm: mujoco.MjModel, field: fields.Field, value: np.ndarray, like: np.ndarray
) -> np.ndarray:
  """Flips quaternions to the reference's sign: both are the same rotation."""
  if field.name == 'xquat':
    starts = 4 * np.arange(mjm.nbody)
  elif field.name == 'sensordata':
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
