"""Explains an incident in which contacts or constraint rows were dropped."""

import dataclasses
import math

import mujoco
import numpy as np

from mujoco_parity.commands.guard import places
from mujoco_parity.commands.guard import remedies
from mujoco_parity.commands.guard import replay as replay_lib
from mujoco_parity.commands.guard import result
from mujoco_parity.core import batch
from mujoco_parity.core import change as change_lib
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.io.incidents import Incident
from mujoco_parity.tasks import choosing

KINDS = ('rows', 'contacts', 'collider')

_HEADROOM = 1.25
_MOST_DOUBLINGS = 4


def with_headroom(needed: float, multiple: int = 16) -> int:
  """Returns a capacity for so many contacts or rows."""
  return multiple * max(math.ceil(_HEADROOM * needed / multiple), 1)


def busiest(incident: Incident) -> Incident:
  """Returns a full pool's incident as that of the world with most contacts."""
  if incident.kind != 'contacts':
    return incident
  states = States(incident.parts)
  finite = np.flatnonzero(states.without_bad_warm_starts().finite())
  world = 0
  if len(finite):
    engine = evaluator.installed(incident.mjm)
    counts = pipeline.constraints(engine, states.take(finite), 'ncon')['ncon']
    world = int(finite[np.nan_to_num(counts).argmax()])
  return dataclasses.replace(
    incident,
    world=world,
    steps=incident.steps[[world]],
    parts=states.take([world]).parts,
    written=np.zeros(1, bool),
  )


def explain(
  found: result.Diagnosis, others: dict[str, replay_lib.Replay]
) -> None:
  """Fills in a diagnosis. The engine's own count is proof, replayed or not."""
  replay, room = found.replay, found.replay.incident.room
  kind, outcome = replay.incident.kind, replay.run('backend')
  found.origin, found.replays = result.OVERFLOW, outcome.overflow is not None
  step = max(replay.incident.step - 1, 0)
  if outcome.overflow is not None:
    step = min(outcome.overflow, replay.incident.step)
  row = min(max(step - outcome.first, 0), len(outcome.states) - 1)
  is_of_contacts = kind in ('contacts', 'collider')
  found.place = places.Place(
    step,
    'collision' if is_of_contacts else 'constraints',
    _largest(replay, outcome.states.take([row])),
  )
  title = replay.traits.title
  if not found.replays:
    found.notes.append(f'{title} does not overflow when this world runs alone')
  if kind == 'collider':
    found.evidence.append(
      f'{title} flagged a collider that had no room for all of its contacts.'
    )
    found.advice.append(
      'For a height field, make its cells larger or the geoms on it smaller. '
      'For convex shapes, raise naccdmax.'
    )
    return

  name, asked, had = 'njmax', room.get('nefc', 0), room.get('njmax', 0)
  if is_of_contacts:
    name, asked, had = 'nconmax', room.get('nacon', 0), room.get('naconmax', 0)
  what = 'contacts or candidate pairs' if is_of_contacts else 'constraint rows'
  if asked > had:
    whose = 'All worlds together' if is_of_contacts else 'The world'
    found.evidence.append(
      f'{whose} needed {asked:,} {what}, and {title} had room for {had:,}. It '
      'dropped the rest.'
    )
  else:
    found.evidence.append(f'{title} flagged that it had dropped {what}.')
  if not found.replays:
    found.advice.append(
      f'Raise {name}.' if asked > had or is_of_contacts else 'Raise njmax_nnz.'
    )
    return
  least = asked / replay.incident.worlds if is_of_contacts else asked
  found.remedy = _enough(name, least, {'': replay, **others})
  if found.remedy is None:
    found.advice.append(f'Raise {name}; no value that was tried was enough.')


def _enough(
  name: str, least: float, replays: dict[str, replay_lib.Replay]
) -> remedies.Remedy | None:
  """Returns a capacity with which no incident overflows."""
  for replay in replays.values():
    states = replay.run('reference', beyond=replay_lib.LONG).states.take(
      slice(-1)
    )
    mjm = replay.mjm
    peak = choosing.peak(
      evaluator.installed(mjm), replay.on_mujoco(mjm, states)
    )
    least = max(least, peak.rows if name == 'njmax' else peak.contacts)
  for doublings in range(_MOST_DOUBLINGS):
    size = with_headroom(least) << doublings
    change = Change({change_lib.PREFIX + name: str(size)})
    if all(fits(each, change) for each in replays.values()):
      slowdown = remedies.slowdown(replays[''], change)
      return remedies.Remedy(change, slowdown, len(replays))
  return None


def fits(replay: replay_lib.Replay, change: Change) -> bool:
  """Whether a world neither overflows nor blows up under a change."""
  runs = (
    replay.run('backend', change, beyond)
    for beyond in (replay_lib.SOON, replay_lib.LONG)
  )
  return all(run.overflow is None and not run.blows_up for run in runs)


def _largest(replay: replay_lib.Replay, state: States) -> str:
  """Names the constraint, or the pair of geoms, that has the most rows."""
  mjm, mjd = places.on_mujoco(replay, state)
  mujoco.mj_fwdPosition(mjm, mjd)
  if not mjd.nefc:
    return 'the world'
  keys = np.c_[mjd.efc_type, mjd.efc_id, mjd.efc_id]
  contacts = np.isin(mjd.efc_type, batch.CONTACT_ROWS)
  keys[contacts, 1:] = mjd.contact.geom[mjd.efc_id[contacts]]
  _, rows, counts = np.unique(
    keys, return_index=True, return_counts=True, axis=0
  )
  return places.of_row(mjm, mjd, int(rows[counts.argmax()]))
