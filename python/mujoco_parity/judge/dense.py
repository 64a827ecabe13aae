"""Compares a field that has the same elements in every state.

This applies cc/judge/dense.h to a batch, for rollouts and the stages of --also.
"""

from collections.abc import Collection, Iterator
import functools
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.core import compiled
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import ledger
from mujoco_parity.core.record import Record
from mujoco_parity.judge import comparand
from mujoco_parity.judge.tolerance import allowances
from mujoco_parity.judge.tolerance import shadows


class Rule(NamedTuple):
  """How a field is compared.

  Attributes:
    table: its fixed tolerance.
    epsilons: its `rounding` allowance.
    measured: if so, the numbers of an element share a tolerance. Otherwise each
      number has its own, which is at least the table's.
    per_element: how many numbers each element has.
    quaternions: where each begins; both of its signs are the same rotation.
  """

  table: fields.Fixed
  epsilons: float
  measured: bool
  per_element: int = 1
  quaternions: Collection[int] = ()


def rule(
  mjm: mujoco.MjModel, field: fields.Field, columns: int, measured: bool
) -> Rule:
  """Returns the rule of a dense field that has `columns` numbers a state."""
  quaternions: Collection[int] = ()
  if field.name == 'xquat':
    quaternions = 4 * np.arange(mjm.nbody)
  elif field.kind == 'reading':
    quaternion = int(mujoco.mjtDataType.mjDATATYPE_QUATERNION)
    quaternions = mjm.sensor_adr[mjm.sensor_datatype == quaternion]
  per_element = columns // elements.count(mjm, field.kind, columns)
  return Rule(field.table, field.epsilons, measured, per_element, quaternions)


class Dense:
  """One field in some states, under a tolerance that can grow.

  Sizes and caps broadcast to `table`, which has an entry for each tolerance.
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
    own = rule(mjm, field, reference.shape[1], measured)
    shape = len(reference), reference.shape[1] // own.per_element
    self.compiled = compiled.rules.Dense(
      own, reference, value, np.broadcast_to(terms, shape)
    )

  @functools.cached_property
  def value(self) -> np.ndarray:
    """The backend's numbers, with each quaternion of the reference's sign."""
    return self.compiled.value()

  @functools.cached_property
  def table(self) -> np.ndarray:
    return self.compiled.table()

  @property
  def reference(self) -> np.ndarray:
    return self.compiled.reference()

  @property
  def tolerance(self) -> allowances.Tolerance:
    found = self.compiled.tolerances().reshape(self.table.shape)
    return allowances.Tolerance.of(found)

  def failing(self) -> np.ndarray:
    """Returns the states with a finite number out of tolerance."""
    return self.compiled.failing()

  def allow(
    self, allowance: allowances.Allowance, size: np.ndarray | float
  ) -> None:
    """Adds an allowance; one that is NaN allows nothing."""
    self.compiled.allow(allowance.code, np.broadcast_to(size, self.table.shape))

  def allow_for_noise(
    self,
    allowance: allowances.Allowance,
    moved: np.ndarray,
    cap: np.ndarray | None = None,
  ) -> None:
    """Allows SAFETY times how far rounding moves each number.

    Noise past the cap, which is by default a shadow's, leaves a doubt.
    """
    shape = self.table.shape
    caps = moved[:, :0] if cap is None else np.broadcast_to(cap, shape)
    self.compiled.widen_by(allowance.code, np.broadcast_to(moved, shape), caps)

  def widen(self, sample: Record, picked: np.ndarray, rows: np.ndarray) -> None:
    """Widens the tolerance by how far a shadow's sample is from MuJoCo.

    `picked` indexes the sample's states, and `rows` the same states here.
    """
    if (values := self.field.read(sample.arrays)) is not None:
      self.compiled.widen(rows.tolist(), values[picked])

  def prefer(self, rows: np.ndarray, other: np.ndarray) -> None:
    """Uses `other` as the reference where it is nearer to the backend.

    The choice is made for each element, in the states of `rows`.
    """
    self.compiled.prefer(rows.tolist(), other)

  def accounts(self) -> dict[str, ledger.Account]:
    error, allowance, excess = self.compiled.account()
    account = ledger.Account(error, allowance, comparand.excesses(excess))
    return {self.field.name: account}


def while_failing(
  compared: Collection[Dense],
) -> Iterator[tuple[int, np.ndarray]]:
  """Yields each further sample's number, and the states that still fail."""
  for sample in range(shadows.MOST_SAMPLES):
    failing = np.any([each.failing() for each in compared], axis=0)
    if not len(rows := np.flatnonzero(failing)):
      return
    yield sample, rows
