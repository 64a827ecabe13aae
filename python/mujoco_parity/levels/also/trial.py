"""The inputs of one stage of --also, and the results that it collects."""

from collections.abc import Mapping

import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import results
from mujoco_parity.core.ledger import Account
from mujoco_parity.core.ledger import Ledger
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import calls
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.levels import comparison as comparison_lib


class Trial:
  """One stage on one backend, in a few of the judged states.

  Attributes:
    mjm: the model that the backend runs. If that is a variant, the levels have
      shown how it differs, so MuJoCo gets it too.
    accounts: what was entered so far, with a row for each of `states`.
    causes: the causes that the numbers alone show, by field or by (field,
      variety).
    gaps: fields that the model has and the backend did not give.
    notes: notes for the report.
    overflow: bits of Overflow.
  """

  def __init__(
    self, comparison: comparison_lib.Comparison, states: States, seed: int
  ) -> None:
    self._comparison = comparison
    self.mjm = comparison.setup.variant
    self.measured = comparison.setup.measured
    self.on_cpu = comparison.backend.device == 'cpu'
    self.calls = calls.of(comparison.backend)
    self.states = states
    self.rng = np.random.default_rng(seed)
    self.accounts: dict[str, Account] = {}
    self.causes: dict[str | tuple[str, int], results.Cause] = {}
    self.gaps: list[str] = []
    self.notes: list[str] = []
    self.overflow = 0

  def step(self, states: States) -> batch.Batch:
    """Returns the results of one step on fresh data, a world for each state."""
    run = self.calls.start(states)
    run.step()
    return self.calls.read(run)

  def forward(self) -> Record:
    """Returns the backend's forward pass in the states."""
    return self._comparison.backend.evaluate(self.states, False)

  def constrained(self, states: States) -> np.ndarray:
    found = pipeline.constraints(self._comparison.reference, states, 'nefc')
    return found['nefc'][:, 0] != 0

  def overflowed(self, *reads: batch.Batch) -> np.ndarray:
    """Returns the worlds in which a buffer was full, and remembers it."""
    none = np.zeros(len(next(iter(reads[0].values()))), int)
    listed = [np.ravel(read.get('overflow', none)) for read in reads]
    bits = np.bitwise_or.reduce(listed)
    self.overflow |= int(np.bitwise_or.reduce(bits))
    return bits > 0

  def enter(
    self,
    accounts: Mapping[str, Account],
    origins: np.ndarray,
    skipped: np.ndarray | None = None,
  ) -> None:
    """Adds accounts of worlds. Each state keeps the error of its worst world.

    Args:
      accounts: by field, with a row for each world.
      origins: the state that each world began in.
      skipped: a mask of the worlds to leave out.
    """
    for name, new in accounts.items():
      new = new if skipped is None else new.without(skipped)
      count = len(self.states)
      nothing = Account(
        np.full(count, np.nan), np.zeros(count, np.int8), new.excess[:0]
      )
      old = self.accounts.get(name, nothing)
      error, allowance = old.error.copy(), old.allowance.copy()
      np.fmax.at(error, origins, new.error)
      worst = new.error == error[origins]
      allowance[origins[worst]] = new.allowance[worst]
      excess = new.excess.copy()
      excess['state'] = origins[excess['state']]
      self.accounts[name] = Account(
        error, allowance, np.concatenate([old.excess, excess])
      )

  def ledger(self) -> Ledger:
    return Ledger.bare(self.mjm, self.states, self.accounts)
