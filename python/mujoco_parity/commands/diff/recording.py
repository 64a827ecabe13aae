"""What a deployed program did: its states, its controls and its network."""

from collections.abc import Mapping, Sequence
import dataclasses
from typing import Self

import numpy as np

Parts = dict[str, np.ndarray]

# what a step starts from, and what drives it
STATE = ('qpos', 'qvel', 'act', 'qacc_warmstart')
DRIVE = ('ctrl', 'qfrc_applied')


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
  """A run of the deployed program.

  Attributes:
    rows: for each step of the physics, the state before it and what drove it,
      in the layout of the deployed model. `time` runs on across resets.
    calls: for each call of the network, the row whose state it was made in.
    observations: what the program gave the network in each call.
    actions: what it got back.
    resets: the calls before which the program started an episode.
    untouched: how many calls came before we began to probe it.
    is_sampled: whether only the rows of the calls were recorded, so that those
      between them are our own simulation.
    has_controls: whether those were recorded.
  """

  rows: Mapping[str, np.ndarray]
  calls: np.ndarray
  observations: np.ndarray
  actions: np.ndarray
  resets: np.ndarray
  untouched: int
  is_sampled: bool = False
  has_controls: bool = True

  def __len__(self) -> int:
    return len(self.calls)

  @classmethod
  def join(cls, runs: Sequence[Self]) -> Self:
    starts = np.cumsum([0, *(len(run.rows['time']) for run in runs)])
    rows = {k: np.concatenate([r.rows[k] for r in runs]) for k in runs[0].rows}
    return cls(
      rows,
      np.concatenate(
        [r.calls + at for r, at in zip(runs, starts, strict=False)]
      ),
      np.concatenate([run.observations for run in runs]),
      np.concatenate([run.actions for run in runs]),
      np.concatenate([run.resets for run in runs]),
      runs[0].untouched,
    )

  def since(self, call: int) -> Self:
    """Returns the part from one call on."""
    names = 'calls', 'observations', 'actions', 'resets'
    kept = {name: getattr(self, name)[call:] for name in names}
    return dataclasses.replace(
      self, **kept, untouched=max(self.untouched - call, 0)
    )

  def periods(self) -> np.ndarray:
    """Returns the calls whose action was in force until the next call."""
    return np.flatnonzero(~self.resets[1:])

  def period(self) -> float:
    """Returns the usual time between two calls."""
    gaps = np.diff(self.rows['time'][self.calls, 0])[self.periods()]
    usual = np.median(gaps)
    return float(gaps[np.abs(gaps - usual) <= usual].mean())

  def substeps(self) -> int:
    return int(np.median(np.diff(self.calls)[self.periods()]))
