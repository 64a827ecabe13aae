"""Checks that numbers which cannot be compared with MuJoCo's are finite."""

import mujoco
import numpy as np

from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import ledger
from mujoco_parity.core.record import Record
from mujoco_parity.core.record import Trajectory

# parts of the state that a step leaves for the next, and that no user reads
_CARRIED = ('qacc_warmstart', 'history', 'plastic', 'plugin_state')


def _account(
  count: int, state: np.ndarray, **columns: np.ndarray
) -> ledger.Account:
  """Returns an account in which `state` fails and the rest is not compared."""
  error = np.full(count, np.nan)
  error[state] = np.inf
  excess = ledger.excesses(state=state, error=np.inf, **columns)
  return ledger.Account(error, np.zeros(count, np.int8), excess)


def of_rollout(trajectory: Trajectory) -> dict[str, ledger.Account]:
  """Returns an account for each carried part that is somewhere not finite."""
  accounts = {}
  for name in trajectory.after.keys() & _CARRIED:
    with np.errstate(over='ignore'):
      values = trajectory[name].astype(np.float32)
    step, at = np.nonzero(~np.isfinite(values))
    if len(step):
      accounts[f'rollout.{name}'] = _account(
        len(trajectory), step, element=at, value=values[step, at]
      )
  return accounts


def of_rows(mjm: mujoco.MjModel, record: Record) -> dict[str, ledger.Account]:
  """Returns the accounts of rows that cannot be paired with MuJoCo's."""
  assert record.rows is not None
  listed = record.rows[..., 0] < (batch.CONTACT_ROWS[-1] + 1) << 44
  if record.overflow is not None:
    listed &= record.overflow[:, None] == 0
  accounts = {}
  for column, name in enumerate(batch.ROW):
    if f'efc_{name}' in fields.BY_NAME:
      values = record.rows[..., column]
      state, slot = np.nonzero(listed & ~np.isfinite(values))
      kind, ids, place = batch.split_keys(record.rows[state, slot, 0])
      contact = np.isin(kind, batch.CONTACT_ROWS)
      ids[contact] = _pairs(mjm, record, state[contact], ids[contact])
      accounts[f'efc_{name}'] = _account(
        len(record),
        state,
        element=elements.row_code(kind, ids),
        column=place,
        value=values[state, slot],
      )
  return accounts


def _pairs(
  mjm: mujoco.MjModel, record: Record, state: np.ndarray, ids: np.ndarray
) -> np.ndarray:
  """Returns the pair code of each contact, or that of an unknown pair."""
  codes = np.full(len(ids), elements.unknown_pair(mjm))
  if record.contacts is not None:
    listed = ids < batch.counts(record.contacts)[state]
    geoms = np.nan_to_num(record.contacts[state[listed], ids[listed], :2])
    codes[listed] = elements.pair_code(mjm, geoms)
  return codes
