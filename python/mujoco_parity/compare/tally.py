"""Adds up the judgements of many states, and turns them into findings."""

import collections
from collections.abc import Collection

import mujoco
import numpy as np

from mujoco_parity.compare import coverage
from mujoco_parity.compare import elements
from mujoco_parity.compare import fields
from mujoco_parity.compare import judge
from mujoco_parity.compare import results
from mujoco_parity.engines import batch
from mujoco_parity.inputs import names
from mujoco_parity.inputs.states import States

_SAMPLES = 16  # failing states kept with a finding, for experiments
_BODY_POSE = ('xpos', 'xquat')
# computed from a body's pose in the same call, so not conditioned on it
_CARRIED = ('xipos', 'cinert.inertia')
_MEASURES = {
  'smooth': ('smooth_',),
  'solver': ('reference_', 'backend_'),
  'integrator': ('backend_imbalance', 'backend_iterations'),
}


class Tally:
  """Keeps a few numbers a state, whatever the size of the model."""

  def __init__(self, mjm: mujoco.MjModel, states: States) -> None:
    self._mjm = mjm
    self.states = states
    self.errors: dict[str, np.ndarray] = {}  # by stage
    self.notes: batch.Batch = {}
    self.judged: collections.Counter[str] = collections.Counter()  # by field
    self.seen: list[coverage.Seen] = []
    self._failures: dict[str, list[np.ndarray]] = collections.defaultdict(list)

  def add(self, rows: slice, judgement: judge.Judgement) -> None:
    self.seen.append(judgement.seen)
    for name, values in judgement.notes.items():
      if name not in self.notes:
        self.notes[name] = np.zeros(len(self.states), values.dtype)
      self.notes[name][rows] = values
    for name, score in judgement.scores.items():
      field = fields.BY_NAME[name]
      if field.stage not in self.errors:
        self.errors[field.stage] = np.full(len(self.states), np.nan)
      stage = self.errors[field.stage][rows]
      np.fmax(stage, score.worst, out=stage)
      self.judged[name] += int(np.count_nonzero(~np.isnan(score.worst)))
      if len(score.failures):
        failures = score.failures.copy()
        failures['state'] += rows.start
        thin = field.kind in ('entry', 'dof', 'coordinate')
        self._failures[name].append(_thinned(failures) if thin else failures)

  def stages(
    self, findings: list[results.Finding]
  ) -> tuple[results.Stage, ...]:
    blamed = {finding.stage for finding in findings}
    listed = []
    for name in fields.STAGES:
      error = self.errors.get(name, np.full(1, np.nan))
      if judged := int(np.count_nonzero(~np.isnan(error))):
        # an error above 1 without a finding was traced to an earlier stage
        shown = error if name in blamed else error[error <= 1]
        listed.append(
          results.Stage(name, judged, float(np.nanmax(shown, initial=0)))
        )
    return tuple(listed)

  def findings(self) -> list[results.Finding]:
    """Returns a finding for each field and kind of element, in stage order."""
    failures = {k: np.concatenate(v) for k, v in self._failures.items()}
    moved = self._moved_bodies(failures)
    found = []
    for field in fields.FIELDS:
      if field.name in failures and not _repeats(field, failures):
        own = self._own(field, failures[field.name], moved)
        groups = self._groups(field.kind, own['element'])
        found += [
          self._finding(field, own[groups == g], g) for g in np.unique(groups)
        ]
    return found

  def _moved_bodies(self, failures: dict[str, np.ndarray]) -> np.ndarray:
    """Returns which bodies are at a wrong pose, or hang from one that is."""
    moved = np.zeros(self._mjm.nbody, bool)
    for name in failures.keys() & _BODY_POSE:
      moved[failures[name]['element']] = True
    for body in range(1, self._mjm.nbody):
      moved[body] |= moved[self._mjm.body_parentid[body]]
    return moved

  def _own(
    self, field: fields.Field, failures: np.ndarray, moved: np.ndarray
  ) -> np.ndarray:
    """Drops the failures of what merely rides on a moved body."""
    owners = names.bodies(self._mjm, field.kind)
    if owners is None or not (
      field.stage == 'kinematics' or field.name in _CARRIED
    ):
      return failures
    carrier = owners[failures['element']]
    if field.name in _BODY_POSE:
      return failures[~moved[self._mjm.body_parentid[carrier]] | (carrier == 0)]
    return failures[~moved[carrier]]

  def _groups(self, kind: str, codes: np.ndarray) -> np.ndarray:
    """Tells apart what different code computes, since its causes differ too."""
    mjm = self._mjm
    if kind == 'pair':
      low, high = np.sort(
        mjm.geom_type[np.array(np.divmod(codes, mjm.ngeom))], 0
      )
      return 100 * low + high
    if kind == 'reading':
      return np.repeat(mjm.sensor_type, mjm.sensor_dim)[codes]
    return codes >> 48

  def _finding(
    self, field: fields.Field, failures: np.ndarray, group: int
  ) -> results.Finding:
    failures = failures[np.argsort(-failures['error'], kind='stable')]
    worst = failures[0]
    state, index = int(worst['state']), int(worst['element'])
    locus = elements.describe(self._mjm, field.kind, index)

    largest: dict[str, float] = {}
    for each in failures[_largest_by('element', failures, _gaps(failures))]:
      text = elements.describe(self._mjm, field.kind, int(each['element'])).text
      largest[text] = max(largest.get(text, 0), float(_gaps(each)))

    # the worst state, then others from all through the order
    _, first = np.unique(failures['state'], return_index=True)
    states = failures['state'][np.sort(first)]
    spaced = np.linspace(0, len(states) - 1, min(len(states), _SAMPLES))
    prefixes = _MEASURES.get(field.stage, ())
    return results.Finding(
      level=field.level,
      stage=field.stage,
      field=field.name,
      element=locus.text,
      component=elements.component(
        self._mjm, field.name, field.kind, index, int(worst['column'])
      ),
      state=state,
      failing_states=len(states),
      reference=float(worst['reference']),
      value=float(worst['value']),
      error=float(worst['error']),
      elements=dict(sorted(largest.items(), key=lambda item: -item[1])),
      measures={
        k: float(v[state])
        for k, v in self.notes.items()
        if k.startswith(prefixes)
      },
      _locus=locus,
      _group=int(group),
      _failing=states,
      _samples=self.states.take(states[spaced.astype(int)]),
    )


def _repeats(field: fields.Field, failed: Collection[str]) -> bool:
  """Whether a field is one more view of a failed solve, in its other states."""
  stage = [n for n in field.follows if fields.BY_NAME[n].stage == field.stage]
  return field.stage in ('smooth', 'solver') and any(n in failed for n in stage)


def _gaps(failures: np.ndarray) -> np.ndarray:
  with np.errstate(invalid='ignore'):
    gaps = np.abs(failures['value'] - failures['reference'])
  return np.where(np.isnan(gaps), np.inf, gaps)


def _largest_by(key: str, failures: np.ndarray, size: np.ndarray) -> np.ndarray:
  order = np.lexsort((-size, failures[key]))
  return order[batch.places(failures[key][order]) == 0]


def _thinned(failures: np.ndarray) -> np.ndarray:
  """Keeps each state's worst failure, and each element's largest."""
  by_state = _largest_by('state', failures, failures['error'])
  by_element = _largest_by('element', failures, _gaps(failures))
  return failures[np.union1d(by_state, by_element)]
