"""Finds whose a blow-up is, by replaying it on one engine after another."""

from collections.abc import Iterator
import contextlib
import os

import numpy as np

from mujoco_parity import errors
from mujoco_parity import progress
from mujoco_parity.commands.guard import inputs
from mujoco_parity.commands.guard import needs as needs_lib
from mujoco_parity.commands.guard import overflows
from mujoco_parity.commands.guard import places
from mujoco_parity.commands.guard import remedies
from mujoco_parity.commands.guard import replay as replay_lib
from mujoco_parity.commands.guard import result
from mujoco_parity.commands.guard.replay import Replay
from mujoco_parity.commands.guard.replay import Side
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.engines import interface
from mujoco_parity.engines import watching
from mujoco_parity.engines.reference import native
from mujoco_parity.io import incidents

_MOST_OTHERS = 5
_LAST_BITS = 1e-6  # of a float32
_MORE_ROOM = 4  # times the recorded capacity


def run(
  path: str, replay: Replay, device: str | None, cure: bool = True
) -> result.Diagnosis:
  """Returns all that experiments can tell of an incident.

  Args:
    path: its file, beside which others of its kind may be.
    replay: the incident, with the user's own overrides.
    device: where the backend runs.
    cure: whether to look for the values that it needs, and for a remedy.
  """
  found = result.Diagnosis(replay, path)
  incident = replay.incident
  if replay.given and _is_stopped(replay, device):
    found.stopped = found.replays = True
    return found
  others = _others(path, replay, device) if cure else iter(())
  with progress.task('replaying the incident'):
    if incident.kind in overflows.KINDS:
      overflows.explain(found, dict(others))
    elif fault := inputs.bad_number(replay):
      _explain_bad_number(found, fault)
    else:
      _explain_blow_up(found, others, cure)
  recorded = replay.rows.take(replay.known)
  found.motion = recorded.take(recorded.finite())
  if found.origin and not found.replays and incident.device != 'cpu':
    found.notes.append(
      f"it was recorded on {incident.device}, whose kernels differ from a CPU's"
    )
  return found


def _is_stopped(replay: Replay, device: str | None) -> bool:
  """Whether the incident replays as recorded, and not under the overrides."""
  control = Replay(replay.incident, replay.name, device)
  if replay.incident.kind in overflows.KINDS:
    overflowed = control.run('backend').overflow is not None
    return overflowed and overflows.fits(replay, Change())
  if inputs.bad_number(replay) and replay.incident.kind != 'warm_start':
    return False
  sides: list[Side] = ['backend']
  if not control.run('backend').blows_up:
    if not control.blows_up('reference', beyond=replay_lib.SOON):
      return False
    sides.insert(0, 'reference')
  return remedies.holds(replay, sides, Change())


def _others(
  path: str, replay: Replay, device: str | None
) -> Iterator[tuple[str, Replay]]:
  """Yields the folder's other incidents with the same symptom and model."""
  ours, count = replay.incident, 0
  for other in incidents.in_folder(os.path.dirname(path) or '.'):
    if count == _MOST_OTHERS or os.path.samefile(other, path):
      continue
    try:
      theirs = overflows.busiest(incidents.load(other))
    except errors.InputError:
      continue
    if all(
      of(ours) == of(theirs)
      for of in (
        lambda each: (each.kind, each.backend, each.room.get('njmax')),
        lambda each: (each.mjm.names, each.mjm.nv, each.mjm.opt),
      )
    ):
      count += 1
      yield other, Replay(theirs, replay.name, device, replay.given)


def _tried(found: result.Diagnosis, side: Side, title: str) -> bool:
  """Replays on an engine, notes the outcome, and says if it blew up."""
  replay = found.replay
  span = f'from step {replay.first:,} to {replay.last + replay_lib.SOON:,}'
  try:
    step = replay.run(side).step
  except errors.InconclusiveError as error:
    if side == 'backend':
      raise
    found.tried.append(f'{title}: {error}')
    return side == 'reference'
  outcome = f'holds {span}' if step is None else f'blows up in step {step:,}'
  found.tried.append(f'{title} {outcome}')
  return step is not None


def _explain_bad_number(found: result.Diagnosis, fault: inputs.Fault) -> None:
  replay = found.replay
  found.replays = _tried(found, 'backend', replay.traits.title)
  _blame(found, fault, 'backend')
  if replay.incident.kind == 'warm_start' and found.replays:
    cold = iter([Change.of('flag.warmstart=disable')])
    found.remedy = remedies.find(replay, ['backend'], cold, {})


def _blame(found: result.Diagnosis, fault: inputs.Fault, side: Side) -> None:
  replay = found.replay
  found.origin, found.place = result.INPUT, fault.place
  found.evidence.append(fault.what)
  if remedies.holds(replay, ['reference', side], fault.mended):
    found.evidence.append(
      f'With {fault.mended}, it holds for {replay_lib.LONG:,} steps.'
    )
  else:
    found.notes.append(f'with {fault.mended}, the world still blows up')
  found.advice.append(fault.advice)


def _explain_blow_up(
  found: result.Diagnosis, others: Iterator[tuple[str, Replay]], cure: bool
) -> None:
  replay = found.replay
  title = replay.traits.title
  found.replays = _tried(found, 'backend', title)
  in_float64 = _tried(found, 'reference', 'float64 MuJoCo')
  if not (found.replays or in_float64):
    _explain_no_replay(found)
    return
  if not in_float64 and _blows_up_later(replay):
    in_float64 = True
    found.tried.append('float64 MuJoCo blows up later, by the same values')
  side: Side = 'reference' if in_float64 else 'backend'
  sides: list[Side] = [side, 'backend'] if in_float64 else [side]
  if not in_float64 and _is_overflow(found):
    return

  with progress.task('putting nominal values back'):
    found.needs = needs_lib.find(replay, side) if cure else ()
  found.place = _place(replay, side)
  if fault := _guilty_input(replay, side, bool(found.needs)):
    _blame(found, fault, side)
  elif in_float64:
    _blame_model(found)
  else:
    _blame_arithmetic(found)
  if not cure:
    return
  alike = {
    path: other
    for path, other in others
    if not inputs.bad_number(other)
    and other.blows_up(side, beyond=replay_lib.SOON)
    and _is_alike(_place(other, side), _place(replay, side))
  }
  stage = found.place.stage if found.place else 'mass'
  changes = remedies.candidates(replay, stage, found.needs)
  found.remedy = remedies.find(replay, sides, changes, alike)


def _blows_up_later(replay: Replay) -> bool:
  """Whether float64 only takes longer. Held controls alone must not do it."""
  nominal = needs_lib.with_values(replay.mjm, replay.own_values())
  return replay.blows_up('reference') and not replay.blows_up(
    'reference', nominal
  )


def _place(replay: Replay, side: Side) -> places.Place | None:
  with contextlib.suppress(errors.InconclusiveError):
    if not (outcome := replay.run(side)).blows_up:
      # MuJoCo takes longer, so the backend shows where it began
      side, outcome = 'backend', replay.run('backend')
    return places.find(replay, side, outcome)
  return None  # MuJoCo cannot hold the world's model


def _is_alike(one: places.Place | None, other: places.Place | None) -> bool:
  return (one and one[1:]) == (other and other[1:])


def _guilty_input(
  replay: Replay, side: Side, has_needs: bool
) -> inputs.Fault | None:
  with contextlib.suppress(errors.InconclusiveError):
    for fault in inputs.suspects(replay):
      is_excused = fault.may_be_fine and has_needs
      if not is_excused and remedies.holds(replay, [side], fault.mended):
        return fault
  return None


def _blame_model(found: result.Diagnosis) -> None:
  replay = found.replay
  found.origin = result.MODEL
  found.evidence.append(
    'MuJoCo blows up too, in float64.'
    if found.place
    else "MuJoCo cannot even work out the constants of this world's model."
  )
  if not found.place:
    element = found.needs[0].entry if found.needs else 'the model'
    found.place = places.Place(replay.first, 'mass', element)
  if replay.bits[0] & watching.FAST and not replay.is_written:
    found.notes.append(
      'the world was fast already in the first step that was kept, so the '
      'trouble may have begun earlier, and in another way'
    )
  elif found.place.step == replay.first and not replay.is_written:
    found.evidence.append('It was under way in the first step that was kept.')
  if not found.replays:
    found.notes.append(f'{replay.traits.title} itself does not blow up here')


def _is_overflow(found: result.Diagnosis) -> bool:
  """Blames a blow-up on dropped rows, if it goes away with more room."""
  replay = found.replay
  if replay.run('backend').overflow is None or 'njmax' not in replay.room:
    return False
  roomy = Change.of(f'backend.njmax={_MORE_ROOM * replay.room["njmax"]}')
  if replay.blows_up('backend', roomy):
    return False
  overflows.explain(found, {})
  return True


def _shadow_blows_up(found: result.Diagnosis) -> bool:
  """Whether MuJoCo blows up once it is made to round as float32 does."""
  if _tried(found, 'shadow', 'MuJoCo with its model and states rounded'):
    return True
  if not (version := native.version()):
    return False
  # a build of another release tells only by how its two precisions differ
  return _tried(found, 'f32', f'MuJoCo {version} built in float32') and (
    not _tried(found, 'f64', f'MuJoCo {version} built in float64')
  )


def _spared_by_rounding(replay: Replay, state: States) -> int:
  """Returns how many neighbours of a state hold, if the state itself does not.

  Its pose and its zeros are kept, since a fault of logic may need just those.
  """
  moved = state.only(('qvel', 'qacc_warmstart', 'act', 'ctrl'))
  shape = replay_lib.WORLDS, 1
  rng = np.random.default_rng(0)
  for name, values in moved.items():
    noise = rng.uniform(-_LAST_BITS, _LAST_BITS, np.tile(values, shape).shape)
    noise[0] = 0
    moved[name] = values * (1 + noise)
  starts = state.repeat(replay_lib.WORLDS).replace(moved)
  engine = replay.backend(Change()).start(starts)
  after = engine.follow(interface.Plan(starts, 1)).after
  holds = replay.rule.bits(after)[0] & watching.BLOWN == 0
  return 0 if holds[0] else int(holds.sum())


def _blame_arithmetic(found: result.Diagnosis) -> None:
  """Tells float32 from the engine, where float64 MuJoCo holds."""
  replay, title = found.replay, found.replay.traits.title
  place, before = found.place, replay.run('backend').states.take([-2])
  if place and places.without_inertia(replay, before):
    found.origin = result.MODEL
    found.evidence.append(
      'Its mass matrix is not positive definite, even in float64. MuJoCo gets '
      'by only because it clamps the pivots.'
    )
    return
  found.evidence.append(f'{title} blows up, and MuJoCo in float64 holds.')
  reasons = []
  if _shadow_blows_up(found):
    reasons.append('MuJoCo blows up too when it rounds to float32.')
  in_float64 = None
  if replay.traits.in_float64:
    in_float64 = _tried(found, 'wide', f'{title} in float64')
    if in_float64:
      found.evidence.append(f'{title} blows up in float64 as well.')
    else:
      reasons.append(f'{title} itself holds in float64.')
      found.advice.append(f'To run in float64, {replay.traits.float64_remedy}.')

  if place and place.stage in ('smooth', 'solver', 'integrator'):
    if singular := places.singular(replay, before):
      found.place = place._replace(
        stage=singular.stage, element=singular.element
      )
      reasons.append(
        f'In that step {singular.matrix} has the condition number '
        f'{singular.condition:.1g}, which is too large to factorize in float32.'
      )
    elif not reasons and (spared := _spared_by_rounding(replay, before)):
      reasons.append(
        f'It hangs on rounding: of {replay_lib.WORLDS} copies of that step, '
        f'whose velocities and forces differ in their last bits, {spared} hold.'
      )
  if reasons and not in_float64:
    found.origin = result.FLOAT32
    found.evidence += reasons
    return
  found.origin = result.ENGINE
  if not in_float64:
    found.evidence.append(
      'MuJoCo also holds when it rounds to float32, and no matrix is near '
      'singular.'
    )
  if in_float64 is None and not native.version():
    found.notes.append(
      'this install has no float32 build of MuJoCo, so rounding was only '
      'emulated, and an underflow of float32 would pass for a fault'
    )
  found.advice.append(
    f'To report it: mujoco-parity reduce {found.path} --out=small.xml'
  )


def _explain_no_replay(found: result.Diagnosis) -> None:
  replay, room = found.replay, found.replay.incident.room
  _shadow_blows_up(found)
  found.tried.append(
    f'each in {replay_lib.WORLDS} worlds, which start at other steps or a '
    'little apart'
  )
  if room.get('nacon', 0) > room.get('naconmax', 0):
    found.advice.append(
      'The pool of contacts was full at the time, which one world cannot '
      'replay. Raise nconmax first.'
    )
  if replay.incident.device != 'cpu':
    found.advice.append(
      f'It was recorded on {replay.incident.device}. A GPU runs other kernels '
      'than a CPU, and may not repeat its own sums.'
    )
  found.advice.append(
    'An incident does not hold callbacks, what is written to the data after '
    'watch(d), or the other worlds.'
  )
