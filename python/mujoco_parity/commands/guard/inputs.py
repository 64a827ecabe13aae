"""Finds a blow-up that came from outside: from an action, a push or a reset.

Any unstable model needs something to stir it. So an input is blamed only if it
is itself out of the ordinary, and the world holds once that is mended.
"""

from collections.abc import Iterator
import functools
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity.commands.guard import places
from mujoco_parity.commands.guard import replay as replay_lib
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.engines import watching

_FORCES = ('ctrl', 'qfrc_applied', 'xfrc_applied')
_MOCAP = ('mocap_pos', 'mocap_quat')
_STAGES = {
  'ctrl': 'actuation',
  'act': 'actuation',
  'qvel': 'bias',
  'qfrc_applied': 'smooth',
  'xfrc_applied': 'smooth',
  'qacc_warmstart': 'solver',
}
_FAST = 0.5  # of the guard's speed, in a state that was written
_VIOLENT = 0.01  # of the guard's speed, gained in one step
_GENTLE = 1e-3  # of such an input, which still stirs an unstable model
_DEEP = 0.5  # of the thinner geom's half size, or in radians or metres
_PROJECTIONS = 20


class Fault(NamedTuple):
  """An input that is out of the ordinary.

  Attributes:
    place: where it enters.
    what: a sentence that describes it.
    mended: the change that makes it ordinary.
    advice: a sentence on how the user does that.
    may_be_fine: whether a model with other values could well take it.
  """

  place: places.Place
  what: str
  mended: Change
  advice: str
  may_be_fine: bool = False


def bad_number(replay: replay_lib.Replay) -> Fault | None:
  """Returns a NaN, or a huge number, that no step has computed."""
  rows, mjm = replay.rows, replay.mjm
  bad = replay.bits & (watching.NAN | watching.INPUT | watching.WARM_START)
  row = int((bad != 0).argmax())
  was_written = row == 0 and replay.is_written
  # A step's own bad qacc also reaches qvel, at least as a runaway.
  is_lost = replay.bits[row] & (watching.NAN | watching.RUNAWAY)
  if not bad[row] or (is_lost and not was_written):
    return None
  masks = {
    name: ~(np.abs(values) <= watching.LARGEST)
    for name, values in rows.only(watching.WATCHED).items()
  }
  part = next(name for name, mask in masks.items() if mask[row].any())
  column = int(masks[part][row].argmax())

  def mend(states: States) -> States:
    default = states_lib.initial(mjm)
    return states.replace({
      name: np.where(mask, default[name], states[name])
      for name, mask in masks.items()
    })  # fmt: skip

  element = places.of_part(mjm, part, column)
  advice = (
    f'Check what writes {part}, and replace such numbers before the step.'
  )
  if part == 'ctrl':
    advice = (
      'Check the actions before the step. A policy gives a NaN when its '
      'observation or its weights hold one.'
    )
  elif part == 'qacc_warmstart':
    advice = 'Set qacc_warmstart to zero in every world that you reset.'
  return Fault(
    places.Place(replay.first + row, _STAGES.get(part, 'kinematics'), element),
    f'{part} was given {rows[part][row, column]:.3g} there, before the step.',
    Change.of_states(f'a finite {part}', mend),
    advice,
  )


def suspects(replay: replay_lib.Replay) -> Iterator[Fault]:
  """Yields the finite inputs that are out of the ordinary."""
  if replay.is_written:
    yield from _fast_start(replay)
    yield from _deep_start(replay)
  yield from _violent(replay)


def _first_state(text: str, part: str, values: np.ndarray) -> Change:
  def edit(states: States) -> States:
    return states.replace({part: np.vstack([values, states[part][1:]])})

  return Change.of_states(text, edit)


def _fast_start(replay: replay_lib.Replay) -> Iterator[Fault]:
  qvel = replay.rows['qvel'][0]
  excess = np.abs(qvel) / (_FAST * replay.rule.limits)
  if excess.max() > 1:
    dof = int(excess.argmax())
    element = places.of_part(replay.mjm, 'qvel', dof)
    yield Fault(
      places.Place(replay.first, 'bias', element),
      f'A reset or a push gave it the velocity {qvel[dof]:.3g}.',
      _first_state('a slow start', 'qvel', _GENTLE * qvel / excess.max()),
      'Bound the velocities that resets and pushes write.',
    )


def _violations(
  mjm: mujoco.MjModel, mjd: mujoco.MjData
) -> tuple[np.ndarray, np.ndarray]:
  """Returns how far each row is violated, and what would be a lot for it."""
  mujoco.mj_fwdPosition(mjm, mjd)
  is_equality = mjd.efc_type == int(mujoco.mjtConstraint.mjCNSTR_EQUALITY)
  errors = np.where(is_equality, mjd.efc_pos, np.minimum(mjd.efc_pos, 0))
  scales = np.full(mjd.nefc, _DEEP * min(1, mjm.stat.extent))
  for row in np.flatnonzero(np.isin(mjd.efc_type, batch.CONTACT_ROWS)):
    geoms = mjd.contact.geom[mjd.efc_id[row]]
    halves = mjm.geom_aabb[geoms[geoms >= 0], 3:]
    scales[row] = _DEEP * halves[halves > 0].min(initial=mjm.stat.meansize)
  return errors, scales


def _deep_start(replay: replay_lib.Replay) -> Iterator[Fault]:
  """Yields a state that was written far inside a geom, or past a constraint."""
  mjm, mjd = places.on_mujoco(replay, replay.rows.take([0]))
  errors, scales = _violations(mjm, mjd)
  if not (np.abs(errors) > scales).any():
    return
  row = int((np.abs(errors) / scales).argmax())
  element, depth = places.of_row(mjm, mjd, row), abs(errors[row])
  is_contact = mjd.efc_type[row] in batch.CONTACT_ROWS
  for _ in range(_PROJECTIONS):  # by Gauss-Newton
    if not (violated := np.abs(errors) > _GENTLE * scales).any():
      break
    jacobian = places.jacobian(mjm, mjd, normals=True)[violated]
    move = np.linalg.lstsq(jacobian, -errors[violated], rcond=1e-6)[0]
    mujoco.mj_integratePos(mjm, mjd.qpos, move, 1)
    errors, scales = _violations(mjm, mjd)
  what = f'The state was written with this constraint violated by {depth:.3g}.'
  if is_contact:
    what = f'It was reset with these geoms {depth:.3g} m into each other.'
  yield Fault(
    places.Place(
      replay.first, 'collision' if is_contact else 'constraints', element
    ),
    what,
    _first_state('a start that is moved clear', 'qpos', mjd.qpos.copy()),
    'Reset to a pose that is clear of the ground, other geoms and limits.',
  )


def _violent(replay: replay_lib.Replay) -> Iterator[Fault]:
  """Yields the driving parts that in one step give a great speed."""
  rows, mjm = replay.rows, replay.mjm
  sound = np.flatnonzero(replay.known & (replay.bits & watching.BLOWN == 0))
  for part, values in rows.only((*_FORCES, *_MOCAP)).items():
    usual = values[:1] if part in _MOCAP else np.zeros_like(values[:1])
    if part == 'ctrl' and mjm.actuator_ctrllimited.size == usual.size:
      # a control within its range is one that the model is meant to take
      usual = np.where(mjm.actuator_ctrllimited, values, usual)
    extra = values - usual
    for row in sound[extra.any(axis=1)[sound]]:
      one = rows.take([row])
      without = one.replace({part: (values - extra)[[row]]})
      given, spared = (places.next_velocity(replay, s) for s in (one, without))
      gain = np.nan_to_num(np.abs(given - spared), nan=watching.LARGEST)
      if (excess := (gain / replay.rule.limits).max() / _VIOLENT) <= 1:
        continue
      share = _GENTLE / excess * abs(extra[row]).max() / abs(extra[sound]).max()
      gentle = {part: usual + share * extra}
      column = int(np.abs(extra[row]).argmax())
      yield Fault(
        places.Place(
          replay.first + int(row),
          _STAGES.get(part, 'kinematics'),
          places.of_part(mjm, part, column),
        ),
        f'{part} was {values[row, column]:.3g} there, which changes a '
        f'velocity by {gain.max():.3g} in one step.',
        Change.of_states(
          f'a small {part}', functools.partial(States.replace, parts=gentle)
        ),
        'Give it a ctrlrange.' if part == 'ctrl' else f'Bound {part}.',
        may_be_fine=True,
      )
      break
