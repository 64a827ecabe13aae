"""Refuses a model that cannot have made the data that comes with it.

A randomized environment may show its nominal model, while each world was
stepped with another. Data holds the forward pass of its last step, so MuJoCo
computes that pass again with the given model, and the two are compared. The
pose and the velocity are taken from the pass, since the state has moved on.
"""

from collections.abc import Callable, Iterator

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.core.states import States
from mujoco_parity.engines import simulation
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline

_MOST_WORLDS = 8
_MOTION = ('xpos', 'xquat', 'cdof', 'cvel')
_POSITIONS = ('xpos', 'xipos', 'geom_xpos', 'site_xpos', 'subtree_com')
_SIZES = ('M', 'actuator_length', 'qfrc_bias', 'qfrc_passive', 'actuator_force')
# Far above rounding, and far below what anyone randomizes by.
_METRES, _SHARE = 2e-4, 5e-3
_NEAR = (
  0.3  # in metres and radians; a pose that is farther has been set by hand
)
_BACKEND_FACTOR = 10  # of the backend's own distance from MuJoCo


def require_same_model(
  mjm: mujoco.MjModel,
  own: simulation.Own,
  states: States,
  evaluate: Callable[[States], Record],
) -> None:
  """Raises InputError if some world of the data had other parameters.

  Args:
    mjm: the model as it runs.
    own: the user's model and data.
    states: the state that each world of that data has now, with the parameters
      of the given model.
    evaluate: runs the backend's forward pass. It is called only if MuJoCo's is
      not the data's, to tell a fault of the backend from another model.
  """
  assert states.worlds is not None
  by_world = any(len(e.values) > 1 for e in states.worlds.edits.values())
  # a model that is changed in place may have been randomized again since
  if (by_world and own.reader.in_place) or pipeline.sleeps(mjm) or mjm.nflex:
    return
  rows = np.flatnonzero(states.finite())
  rows = rows[states_lib.spaced(len(rows), _MOST_WORLDS)]
  names = {*_MOTION, *_POSITIONS, *_SIZES}
  held = (
    own.reader.last_pass(own.data, states, rows, names) if len(rows) else None
  )
  if held is None:
    return
  began = {
    row: _began(model, held, row)
    for row, model in enumerate(held.states.models(mjm))
  }
  if not (known := [row for row, state in began.items() if state is not None]):
    return
  held = held.take(np.array(known))
  states = States.join([state for state in began.values() if state is not None])

  reference = evaluator.installed(mjm)
  expected = pipeline.whole(reference, mjm, states, False)
  if not (apart := dict(_apart(held, expected))):
    return
  nominal = pipeline.whole(reference, mjm, States(states.parts), False)
  if not dict(_apart(held, nominal)):  # randomized after the last step
    return
  excused = dict(_apart(evaluate(states), expected, least=0))
  for name, sizes in apart.items():
    if (beyond := sizes > _BACKEND_FACTOR * excused.get(name, 0)).any():
      assert states.worlds is not None
      raise errors.InputError(
        f'm cannot have made this data: in world '
        f'{states.worlds.number[beyond.argmax()]}, {name} is not what m gives. '
        'If the worlds are randomized, give the model that really runs; '
        'check_simulation(env, state) finds it through the wrappers of '
        'Playground, and check_simulation(env) in mjlab'
      )


def _began(mjm: mujoco.MjModel, held: Record, row: int) -> States | None:
  """Returns the state that one world's last pass began from, if it shows."""
  arrays = {name: held.arrays[name][row].astype(float) for name in _MOTION}
  if not (
    arrays['cdof'].any() and np.isfinite(np.hstack([*arrays.values()])).all()
  ):
    return None
  mjd = held.states.to_data(mjm, row)
  qvel = _velocity(
    mjm, arrays['cdof'].reshape(-1, 6), arrays['cvel'].reshape(-1, 6)
  )
  poses = arrays['xpos'].reshape(-1, 3), arrays['xquat'].reshape(-1, 4)
  for body in np.flatnonzero(mjm.body_mocapid >= 0):
    mocap = mjm.body_mocapid[body]
    mjd.mocap_pos[mocap], mjd.mocap_quat[mocap] = poses[0][body], poses[1][body]

  def distance(qpos: np.ndarray) -> float:
    mjd.qpos = qpos
    return np.abs(_pose_error(mjm, mjd, *poses)).max()

  start = now = mjd.qpos.copy()
  if not np.allclose(qvel, mjd.qvel, 1e-4, 1e-4):  # a step came after the pass
    start = now.copy()
    mujoco.mj_integratePos(mjm, start, mjd.qvel, -mjm.opt.timestep)
    # unless only the poses were computed again, as by kinematics or set_const
    if min(distance(now), distance(mjm.qpos0)) < 0.1 * distance(start):
      return None
  if distance(start) > _NEAR:
    return None
  _fit(mjm, mjd, *poses)
  found = {
    n: getattr(mjd, n)[None] for n in ('qpos', 'mocap_pos', 'mocap_quat')
  }
  return held.states.take([row]).replace(found | {'qvel': qvel[None]})


def _velocity(
  mjm: mujoco.MjModel, cdof: np.ndarray, cvel: np.ndarray
) -> np.ndarray:
  """Returns the qvel by which each body moves against its parent."""
  qvel = np.zeros(mjm.nv)
  for body in np.flatnonzero(mjm.body_dofnum):
    dofs = mjm.dof_bodyid == body
    relative = cvel[body] - cvel[mjm.body_parentid[body]]
    qvel[dofs] = np.linalg.lstsq(cdof[dofs].T, relative, rcond=None)[0]
  return qvel


def _pose_error(
  mjm: mujoco.MjModel, mjd: mujoco.MjData, xpos: np.ndarray, xquat: np.ndarray
) -> np.ndarray:
  """Returns the shift and turn that would take each body to a pose."""
  mujoco.mj_kinematics(mjm, mjd)
  turns = np.zeros((mjm.nbody, 3))
  for turn, wanted, now in zip(turns, xquat, mjd.xquat, strict=True):
    mujoco.mju_subQuat(turn, wanted, now)
  turns = np.einsum('bij,bj->bi', mjd.xmat.reshape(-1, 3, 3), turns)
  return np.hstack([xpos - mjd.xpos, turns]).ravel()


def _fit(
  mjm: mujoco.MjModel, mjd: mujoco.MjData, xpos: np.ndarray, xquat: np.ndarray
) -> None:
  """Moves qpos until the bodies are nearest to some poses, by Gauss-Newton."""
  jacobian = np.zeros((mjm.nbody, 6, mjm.nv))
  for _ in range(4):
    error = _pose_error(mjm, mjd, xpos, xquat)
    mujoco.mj_comPos(mjm, mjd)
    for body, rows in enumerate(jacobian):
      mujoco.mj_jacBody(mjm, mjd, rows[:3], rows[3:], body)
    step = np.linalg.lstsq(jacobian.reshape(-1, mjm.nv), error, rcond=1e-3)[0]
    mujoco.mj_integratePos(mjm, mjd.qpos, step, 1)


def _apart(
  record: Record, expected: Record, least: float = 1
) -> Iterator[tuple[str, np.ndarray]]:
  """Yields the fields that differ by over `least`, with each world's figure.

  A difference of 1 is the largest that one model could show.
  """
  sizes = {}
  for name in (*_POSITIONS, *_SIZES):
    ours, theirs = expected.arrays.get(name), record.arrays.get(name)
    if (
      ours is None
      or theirs is None
      or not ours.size
      or ours.shape != theirs.shape
    ):
      continue
    largest = np.abs(ours).max(axis=1, keepdims=True)
    # the terms of a force may cancel, and those of an inertia hardly do
    cancelled = (1e-3 if name == 'M' else 0.1) * largest
    allowed = _SHARE * (np.abs(ours) + cancelled) + 1e-5
    if name in _POSITIONS:
      allowed = _METRES + 1e-5 * largest
    # what is all zero has not been computed yet
    sizes[name] = (np.abs(theirs - ours) / allowed).max(axis=1) * theirs.any(
      axis=1
    )
    if name == 'actuator_force' and least and not _rescaled(theirs, ours):
      del sizes[name]
  for name in ('friction', 'solref', 'solimp'):
    sizes[f'contact.{name}'] = _of_contacts(
      record, expected, batch.CONTACT[name]
    )
  sizes['efc_frictionloss'] = _of_dry_friction(record, expected)
  for name, each in sizes.items():
    if (over := each > least).any():
      yield name, np.where(over, each, 0)


def _rescaled(theirs: np.ndarray, ours: np.ndarray) -> bool:
  """Whether forces differ as by other gains, and not as by new controls.

  A loop sets the controls of the next step before it checks or records.
  """
  large = np.abs(ours) > 0.1 * np.abs(ours).max()
  ratios = theirs[large] / ours[large]
  return bool(len(ratios)) and np.mean((ratios > 0.4) & (ratios < 2.5)) > 0.9


def _relative(theirs: np.ndarray, ours: np.ndarray) -> np.ndarray:
  return np.abs(theirs - ours) / (_SHARE * np.abs(ours) + 1e-6)


def _of_contacts(
  record: Record, expected: Record, columns: slice
) -> np.ndarray:
  """Compares a parameter of the pairs of geoms that touch in both."""
  if record.contacts is None or expected.contacts is None:
    return np.zeros(len(record))
  theirs, ours = record.contacts[:, :, None], expected.contacts[:, None]
  same = (np.sort(theirs[..., :2]) == np.sort(ours[..., :2])).all(axis=-1)
  sizes = _relative(theirs[..., columns], ours[..., columns]).max(axis=-1)
  return np.where(same, sizes, 0).max(axis=(1, 2), initial=0)


def _of_dry_friction(record: Record, expected: Record) -> np.ndarray:
  if record.rows is None or expected.rows is None:
    return np.zeros(len(record))
  theirs, ours = record.rows[:, :, None], expected.rows[:, None]
  column = batch.ROW.index('frictionloss')
  sizes = _relative(theirs[..., column], ours[..., column])
  same = (theirs[..., 0] == ours[..., 0]) & (ours[..., column] > 0)
  return np.where(same, sizes, 0).max(axis=(1, 2), initial=0)
