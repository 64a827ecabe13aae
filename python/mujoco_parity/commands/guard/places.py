"""Finds the step, the stage and the element at which a blow-up began."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.commands.guard import replay as replay_lib
from mujoco_parity.core import batch
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import names
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.change import Change
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import watching
from mujoco_parity.io import columns

_EPSILON = float(np.finfo(np.float32).eps)
_SINGULAR = 8 * _EPSILON  # an eigenvalue that the rounding of sums can cancel
_SURGE = 3  # times the usual change of velocity in a step
_GROWTH = 1.01  # in each step, which smooth motion does not keep up
_FORCES = {
  'actuation': 'qfrc_actuator',
  'passive': 'qfrc_passive',
  'bias': 'qfrc_bias',
  'solver': 'qfrc_constraint',
}
_KINDS = {
  'qpos': 'coordinate',
  'act': 'activation',
  **dict.fromkeys(('qvel', 'qacc_warmstart', 'qfrc_applied'), 'dof'),
}


class Place(NamedTuple):
  step: int
  stage: str
  element: str


class Singular(NamedTuple):
  """A matrix that is positive definite, but not safely so in float32."""

  stage: str
  matrix: str
  condition: float
  element: str


def on_mujoco(
  replay: replay_lib.Replay, state: States
) -> tuple[mujoco.MjModel, mujoco.MjData]:
  """Returns the model of a state's world, and data in that state."""
  mjm = copy.copy(
    replay.on_mujoco(replay.mjm, replay.given.states(state)).model(replay.mjm)
  )
  mjm.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
  return mjm, state.without_bad_warm_starts().to_data(mjm)


def next_velocity(replay: replay_lib.Replay, state: States) -> np.ndarray:
  """Returns the qvel that a state's acceleration leads to, on MuJoCo."""
  mjm, mjd = on_mujoco(replay, state)
  mujoco.mj_forward(mjm, mjd)
  return mjd.qvel + mjm.opt.timestep * mjd.qacc


def jacobian(
  mjm: mujoco.MjModel, mjd: mujoco.MjData, normals: bool = False
) -> np.ndarray:
  """Returns efc_J; with `normals`, a pyramid's rows are without friction."""
  rows = mjd.efc_J[: mjd.nefc * mjm.nv].reshape(mjd.nefc, mjm.nv).copy()
  if normals:
    pyramidal = int(mujoco.mjtConstraint.mjCNSTR_CONTACT_PYRAMIDAL)
    edges = np.flatnonzero(mjd.efc_type == pyramidal)
    rows[edges] = rows[edges].reshape(-1, 2, mjm.nv).mean(axis=1).repeat(2, 0)
  return rows


def of_dof(mjm: mujoco.MjModel, dof: int) -> str:
  joint = mujoco.mj_id2name(mjm, mujoco.mjtObj.mjOBJ_JOINT, mjm.dof_jntid[dof])
  body = names.name(mjm, 'body', int(mjm.dof_bodyid[dof]))
  return f'joint {joint or f"#{mjm.dof_jntid[dof]}"} of body {body}'


def of_part(mjm: mujoco.MjModel, part: str, column: int) -> str:
  """Names the element that one number of the state belongs to."""
  if _KINDS.get(part) == 'dof':
    return of_dof(mjm, column)
  if part in _KINDS:
    return elements.describe(mjm, _KINDS[part], column).text
  if part == 'ctrl':
    name = columns.elements(mjm, part, states_lib.initial(mjm)[part].size)[
      column
    ]
    return f'actuator {name or f"#{column}"}'
  if part == 'xfrc_applied':
    return elements.describe(mjm, 'body', column // 6).text
  mocap = column // (3 if part == 'mocap_pos' else 4)
  body = int((mjm.body_mocapid == mocap).argmax())
  return elements.describe(mjm, 'body', body).text


def of_row(mjm: mujoco.MjModel, mjd: mujoco.MjData, row: int) -> str:
  """Names a constraint, and the joint that it acts on most."""
  kind, index = mjd.efc_type[row : row + 1], mjd.efc_id[row : row + 1]
  if kind[0] in batch.CONTACT_ROWS:
    contact = mjd.contact[int(index[0])]
    index = elements.pair_code(
      mjm, batch.colliders(mjm, contact.geom, contact.flex)[None]
    )
  code = int(elements.row_code(kind, index.astype(np.int64))[0])
  dof = int(np.abs(jacobian(mjm, mjd)[row])[::-1].argmax())
  return (
    f'{elements.describe(mjm, "row", code).text}, '
    f'at {of_dof(mjm, mjm.nv - 1 - dof)}'
  )


def _source(
  mjm: mujoco.MjModel, mjd: mujoco.MjData, stage: str, dof: int
) -> str:
  """Names a dof, with the actuator or the constraint that pushes it most."""
  if stage == 'solver' and mjd.nefc:
    rows = np.abs(jacobian(mjm, mjd)[:, dof])
    if rows.any():
      weights = mjd.efc_force if mjd.efc_force[rows > 0].any() else mjd.efc_D
      return of_row(mjm, mjd, int(np.nan_to_num(abs(rows * weights)).argmax()))
  if stage == 'actuation':
    owners, at = batch.expand(mjd.moment_rowadr, mjd.moment_rownnz)
    pushes = mjd.actuator_moment[at] * mjd.actuator_force[owners]
    pushes = np.nan_to_num(np.abs(pushes)) * (mjd.moment_colind[at] == dof)
    if pushes.any():
      actuator = elements.describe(
        mjm, 'actuator', int(owners[pushes.argmax()])
      )
      return f'{actuator.text}, at {of_dof(mjm, dof)}'
  return of_dof(mjm, dof)


def _mass(mjm: mujoco.MjModel, mjd: mujoco.MjData) -> np.ndarray:
  mass = np.eye(mjm.nv)
  for row in mass:
    mujoco.mj_mulM(mjm, mjd, row, row.copy())
  return mass


def without_inertia(replay: replay_lib.Replay, state: States) -> str | None:
  """Names a joint along which the mass matrix is zero or negative, if any."""
  mjm, mjd = on_mujoco(replay, state)
  mujoco.mj_fwdPosition(mjm, mjd)
  mass = _mass(mjm, mjd)
  if not (sound := mass.diagonal() > mujoco.mjMINVAL).all():
    return of_dof(mjm, int(sound.argmin()))
  scale = mass.diagonal() ** -0.5
  values, vectors = np.linalg.eigh(np.nan_to_num(mass * scale * scale[:, None]))
  if values[0] > mjm.nv * np.finfo(float).eps:
    return None
  return of_dof(mjm, int(np.abs(vectors[:, 0]).argmax()))


def singular(replay: replay_lib.Replay, state: States) -> Singular | None:
  """Returns a matrix of a step that float32 cannot factorize safely.

  An entry is rounded by the size of the terms that were summed for it, so each
  dof is scaled by those. Its inertia may be far less, as along a thin rod.
  """
  mjm, mjd = on_mujoco(replay, state)
  mujoco.mj_forward(mjm, mjd)
  mass, rows = _mass(mjm, mjd), jacobian(mjm, mjd)
  bodies, squares = mjd.crb[mjm.dof_bodyid], mjd.cdof**2
  terms = bodies[:, :3].sum(axis=1) * squares[:, :3].sum(axis=1)
  terms += bodies[:, 9] * squares[:, 3:].sum(axis=1)
  matrices = [('smooth', 'the mass matrix', mass)]
  if mjd.nefc and mjm.opt.solver == mujoco.mjtSolver.mjSOL_NEWTON:
    # the search passes through other sets of active rows than it ends in
    for active in (mjd.efc_force != 0, 1, *np.eye(mjd.nefc)[_stiffest(mjd)]):
      hessian = mass + rows.T * (mjd.efc_D * active) @ rows
      matrices.append(('solver', "the solver's Hessian", hessian))
  for stage, name, matrix in matrices:
    if not (np.isfinite(matrix).all() and (matrix.diagonal() > 0).all()):
      return None
    scale = np.maximum(matrix.diagonal(), terms) ** -0.5
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    if -_SINGULAR < values[0] < _SINGULAR:
      dof = int(np.abs(vectors[::-1, 0]).round(3).argmax())
      element = _source(mjm, mjd, stage, mjm.nv - 1 - dof)
      return Singular(stage, name, values[-1] / max(values[0], 1e-16), element)
  return None


def _stiffest(mjd: mujoco.MjData) -> np.ndarray:
  return np.argsort(-mjd.efc_D)[:4]


def last_sound(
  replay: replay_lib.Replay, outcome: replay_lib.Outcome
) -> tuple[States, int]:
  """Returns the state before each step up to the blow-up, and the first's step.

  They are the record's own, if that has every step.
  """
  blown = replay.bits & watching.BLOWN != 0
  if replay.known.all() and blown.any():
    return replay.rows.take(slice(max(blown.argmax(), 1))), replay.first
  return outcome.states.take(slice(-1)), outcome.first


def _surge(states: States, limits: np.ndarray) -> int:
  """Returns the row from which each step changed qvel more than any before.

  A change that grew steadily all along began in the first row.
  """
  changes = (np.abs(np.diff(states['qvel'], axis=0)) / limits).max(axis=1)
  for row in range(1, len(changes)):
    is_new = changes[row:].min() > changes[:row].max()
    if is_new and changes[row] > _SURGE * np.median(changes[:row]):
      ratios = changes[1 : row + 1] / changes[:row]
      is_steady = ratios.min() > _GROWTH and ratios[-1] < 2 * ratios.min()
      return 0 if is_steady and row > 1 else row
  return len(changes)


def find(
  replay: replay_lib.Replay, side: replay_lib.Side, outcome: replay_lib.Outcome
) -> Place:
  """Returns where the blow-up of a replay began."""
  states, first = last_sound(replay, outcome)
  last = states.take([-1])
  is_sudden = not replay.rule.bits(last.parts)[0] & watching.FAST
  step = first + len(states) - 1
  if not is_sudden:
    step = first + _surge(states, replay.rule.limits)
  if element := without_inertia(replay, last):
    return Place(step, 'mass', element)
  mjm, mjd = on_mujoco(replay, last)
  mujoco.mj_forward(mjm, mjd)
  if side == 'backend':
    again = outcome.states.take([-2])
    record = replay.backend(Change()).evaluate(again, step=False)
    if found := _first_bad(mjm, mjd, record):
      return Place(step, *found)
  with np.errstate(all='ignore'):
    return Place(step, *_strongest(replay, mjm, mjd, outcome))


def _first_bad(
  mjm: mujoco.MjModel,
  mjd: mujoco.MjData,
  record: Record,
) -> tuple[str, str] | None:
  """Returns the first stage that gave a NaN, and its element."""
  for field in fields.FIELDS:
    if field.name == 'contact.dist' and record.contacts is not None:
      found = record.contacts[0, ~np.isnan(record.contacts[0, :, 0])]
      for contact in found[~np.isfinite(found[:, :17]).all(axis=1)]:
        code = int(elements.pair_code(mjm, contact[:2]))
        return 'collision', elements.describe(mjm, 'pair', code).text
    values = None if field.level > 1 else field.read(record.arrays)
    if values is None or not (bad := ~np.isfinite(values[0])).any():
      continue
    count = elements.count(mjm, field.kind, bad.size)
    index = int(bad.argmax()) * count // bad.size
    if field.kind != 'dof':
      return field.stage, elements.describe(mjm, field.kind, index).text
    if field.stage in ('smooth', 'solver'):  # a solve spreads a NaN
      index = _weakest(mjm, mjd, bad, field.stage)
    return field.stage, _source(mjm, mjd, field.stage, index)
  return None


def _weakest(
  mjm: mujoco.MjModel, mjd: mujoco.MjData, among: np.ndarray, stage: str
) -> int:
  """Returns the dof whose inertia is least, against any constraints on it."""
  inertia = mjd.M[mjm.M_rowadr + mjm.M_rownnz - 1]
  load = 1.0
  if stage == 'solver' and mjd.nefc:
    load = np.abs(mjd.efc_D) @ jacobian(mjm, mjd) ** 2
  with np.errstate(all='ignore'):
    weakness = np.nan_to_num(load / np.maximum(inertia, 1e-300))
  return int(np.where(among, weakness, -1).argmax())


def _strongest(
  replay: replay_lib.Replay,
  mjm: mujoco.MjModel,
  mjd: mujoco.MjData,
  outcome: replay_lib.Outcome,
) -> tuple[str, str]:
  """Returns the stage of the force that drives the fastest-growing dof."""
  growth = np.abs(mjd.qacc) / replay.rule.limits
  changes = np.diff(outcome.states['qvel'][-2:], axis=0)[0]
  changes = np.abs(changes) / replay.rule.limits
  # a step may do far more than its acceleration, where it is solved implicitly
  if np.nanmax([0, *growth]) * mjm.opt.timestep < 0.1 * watching.CALM:
    if np.isfinite(changes).all() and changes.max() > watching.CALM:
      return 'integrator', of_dof(mjm, int(changes.argmax()))
    if not np.isfinite(changes).all():
      return 'integrator', of_dof(mjm, int(np.isfinite(changes).argmin()))
  dof = int(np.nan_to_num(growth, nan=np.inf).argmax())
  forces = {stage: getattr(mjd, name) for stage, name in _FORCES.items()}
  forces['smooth'] = mjd.qfrc_smooth + mjd.qfrc_bias
  forces['smooth'] -= mjd.qfrc_actuator + mjd.qfrc_passive
  shares = np.zeros((len(forces), mjm.nv))
  mujoco.mj_solveM(mjm, mjd, shares, np.array(list(forces.values())))
  place = int(np.nan_to_num(np.abs(shares[:, dof]), nan=np.inf).argmax())
  stage = list(forces)[place]
  # the force may act on another dof than the one that it throws
  unit = np.zeros((1, mjm.nv))
  mujoco.mj_solveM(mjm, mjd, unit, np.eye(mjm.nv)[[dof]])
  pushed = int(np.nan_to_num(np.abs(unit[0] * forces[stage])).argmax())
  return stage, _source(mjm, mjd, stage, pushed)
