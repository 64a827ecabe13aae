"""Finds the randomized values that a blow-up needs, and from what threshold."""

from collections.abc import Mapping, Sequence
import dataclasses

import mujoco
import numpy as np

from mujoco_parity.commands.guard import replay as replay_lib
from mujoco_parity.core import worlds as worlds_lib
from mujoco_parity.core.change import Change
from mujoco_parity.core.states import States
from mujoco_parity.core.worlds import Edit
from mujoco_parity.levels import variants

Entry = tuple[str, int]  # a field, and an index into its flat numbers

_MOST_THRESHOLDS = 3
_HALVINGS = 9
_TINY = 1e-9  # of the nominal value, where a search by ratios ends


@dataclasses.dataclass(frozen=True)
class Need:
  """One of the world's own numbers, without which it does not blow up.

  Attributes:
    field: its name in the model.
    index: in the flat field.
    entry: the number's name, with its element.
    value: the world's.
    nominal: the model's.
    threshold: the value nearest to the world's that was seen to hold, with the
      other needs as they are. None if there are too many needs to look for it.
  """

  field: str
  index: int
  entry: str
  value: float
  nominal: float
  threshold: float | None


def with_values(
  mjm: mujoco.MjModel,
  nominal: Sequence[Entry],
  values: Mapping[Entry, float] | None = None,
) -> Change:
  """Returns the change that gives a world some nominal values, and others."""
  wanted = {(f, i): worlds_lib.field(mjm, f)[i] for f, i in nominal}
  wanted |= values or {}

  def edit(states: States) -> States:
    assert states.worlds is not None
    edits = dict(states.worlds.edits)
    for name in {name for name, _ in wanted} & edits.keys():
      columns, own = edits[name]
      new = map(wanted.get, ((name, c) for c in columns.tolist()), own[0])
      edits[name] = Edit(columns, np.array([list(new)], float))
    return States(states.parts, dataclasses.replace(states.worlds, edits=edits))

  return Change.of_states('some nominal values', edit)


def find(replay: replay_lib.Replay, side: replay_lib.Side) -> tuple[Need, ...]:
  """Returns a set of values of which none can be spared; empty if none matters.

  Args:
    replay: which blows up.
    side: the engine on which it does.
  """
  mjm, own = replay.mjm, replay.own_values()

  def blows_up(kept: Sequence[Entry], values: Mapping[Entry, float]) -> bool:
    others = sorted(set(own) - set(kept))
    return replay.blows_up(side, with_values(mjm, others, values))

  if not own or blows_up([], {}):
    return ()
  needed = list(own)

  def spare(entries: list[Entry]) -> None:
    rest = [each for each in needed if each not in set(entries)]
    if rest and blows_up(rest, {}):
      needed[:] = rest
    elif len(entries) > 1:
      spare(entries[: len(entries) // 2])
      spare(entries[len(entries) // 2 :])

  def value(entry: Entry) -> float:
    columns, values = replay.incident.edits[entry[0]]
    return float(values[0, columns == entry[1]][0])

  def nominal(entry: Entry) -> float:
    return float(worlds_lib.field(mjm, entry[0])[entry[1]])

  # the values that are nearest to nominal go first, so the strangest one stays
  needed.sort(key=lambda each: _strangeness(value(each), nominal(each)))
  before: list[Entry] = []
  while needed != before:  # one value may have been needed only beside another
    before = list(needed)
    spare(before)

  def threshold(entry: Entry) -> float | None:
    bad, good = value(entry), nominal(entry)
    if len(needed) > _MOST_THRESHOLDS or not np.isfinite(bad):
      return None
    for _ in range(_HALVINGS):
      middle = _between(bad, good, nominal(entry))
      if blows_up(needed, {entry: middle}):
        bad = middle
      else:
        good = middle
    return good

  return tuple(
    Need(*e, variants.entry(mjm, *e), value(e), nominal(e), threshold(e))
    for e in needed
  )


def _strangeness(value: float, nominal: float) -> float:
  size = abs(value - nominal) / (abs(value) + abs(nominal))
  return size if np.isfinite(size) else np.inf


def _between(bad: float, good: float, nominal: float) -> float:
  """Returns the middle; by ratio, unless the two are on either side of 0."""
  if bad * good < 0 or not good:
    return (bad + good) / 2
  return float(np.sign(good) * np.sqrt(max(bad * good, _TINY * good * nominal)))
