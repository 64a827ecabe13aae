"""Runs both engines again in a few of a finding's states, and takes votes."""

from collections.abc import Callable, Iterator
import contextlib
import functools

import mujoco
import numpy as np

from mujoco_parity.arbiter import contacts
from mujoco_parity.arbiter import formulas
from mujoco_parity.arbiter import geometry
from mujoco_parity.arbiter import optimum
from mujoco_parity.arbiter import symmetries
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.arbiter.votes import NEAR
from mujoco_parity.arbiter.votes import Outcome
from mujoco_parity.arbiter.votes import Vote
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import names
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Record
from mujoco_parity.engines import registry
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.engines.reference import staged
from mujoco_parity.judge import alignment
from mujoco_parity.levels import comparison as comparison_lib

_STATES = 8
# Two engines choose other valid contacts far more often than one gives a false
# one. So contacts get more states, those of the largest effect first, and the
# votes are counted after each of these numbers of them.
_CONTACT_STATES = (32, 64, 128, 256)
_PAIRS = 4  # in each state
_AFTER_CONTACTS = fields.STAGES[fields.STAGES.index('collision') :]


def _off(value: float, valid: np.ndarray) -> float:
  return float(np.nan_to_num(np.abs(valid - value), nan=np.inf).min())


def rounds(finding: results.Finding) -> list[np.ndarray]:
  """Returns failing states for each hearing; the first has the worst state."""
  failing, effects = finding.where.failing, finding.where.effects
  if finding.field not in fields.PLACEMENT:
    return [failing[states_lib.spaced(len(failing), _STATES)]]
  if effects is not None:
    failing = failing[np.argsort(-effects, kind='stable')]
  return [rows for rows in np.split(failing, _CONTACT_STATES)[:-1] if len(rows)]


class Hearing:
  """One finding of levels 1 and 2, in some of its states."""

  def __init__(
    self,
    comparison: comparison_lib.Comparison,
    finding: results.Finding,
    rows: np.ndarray,
  ) -> None:
    assert finding.where.judged is not None
    self._comparison, self._mjm = comparison, comparison.mjm
    self._field = field = fields.BY_NAME[finding.field]
    # at level 3, a report's numbers are those of the rollout's steps
    self._labels = [f'In state {row}' for row in rows]
    if finding.level == 3:
      self._labels = ['In one step of the rollout'] * len(rows)
    self._step = field.stage == 'integrator'

    states = comparison.setup.change.states(finding.where.judged.take(rows))
    record = comparison.evaluate(states, self._step)
    self._given, self._states = states, states.without_bad_warm_starts()
    record = record.replace(states=self._states)
    self._theirs = alignment.complete(self._mjm, record)
    ledger = comparison.judge(self._states, self._step)(record)
    excess = ledger.accounts[field.name].excess
    varieties = elements.variety(self._mjm, field.kind, excess['element'])
    excess = excess[varieties == finding.where.variety]
    excess = excess[np.argsort(-excess['error'], kind='stable')]
    # by state, the numbers that fail, the worst first
    self._failing = {
      int(row): excess[excess['state'] == row]
      for row in np.unique(excess['state'])
    }

  def votes(self) -> list[Vote]:
    """Returns a vote for each state that shows the finding again."""
    is_placed = self._field.name in fields.PLACEMENT
    return list(
      self._each(self._by_geometry if is_placed else self._by_formula)
    )

  def _each(
    self, test: Callable[[mujoco.MjModel, int], Vote]
  ) -> Iterator[Vote]:
    rows = list(self._failing)
    for row, mjm in zip(
      rows, self._states.take(rows).models(self._mjm), strict=True
    ):
      try:
        yield test(mjm, row)
      except UnknownError as error:
        yield Vote(Outcome.UNKNOWN, f'The arbiter has no test for {error}.')

  def _name(self, number: np.void) -> str:
    """Returns what a report calls one number."""
    field, element = self._field, int(number['element'])
    part = elements.component(
      self._mjm, field.name, field.kind, element, int(number['column'])
    )
    text = elements.describe(self._mjm, field.kind, element).text
    return f'{field.name} of {text}' + (f' ({part})' if part else '')

  @functools.cached_property
  def _unstaged(self) -> Record:
    """MuJoCo's results from its own earlier stages."""
    reference, mjm = self._comparison.reference, self._mjm
    record = pipeline.whole(reference, mjm, self._states, self._step)
    return alignment.complete(mjm, record)

  def _by_formula(self, mjm: mujoco.MjModel, row: int) -> Vote:
    field, number = self._field, self._failing[row][0]
    reference, value = float(number['reference']), float(number['value'])
    start = f'{self._labels[row]}, {self._name(number)}'
    if np.isfinite(reference) and not np.isfinite(value):
      text = f'{start} is {value} in the backend and finite in MuJoCo.'
      return Vote(Outcome.BACKEND, text)

    at, gap = (number['element'], number['column']), abs(value - reference)
    # being much nearer than the other engine does not yet make one right
    room = max(number['tolerance'], field.table.around(np.array(reference)))
    near = min(NEAR * gap, float(room))
    given = formulas.inputs(mjm, self._theirs, row)
    valid = formulas.Truth(given, field).at(*at)
    ours, theirs = (_off(each, valid) for each in (reference, value))
    true = valid[
      np.abs(valid - (value if theirs < ours else reference)).argmin()
    ]
    is_right = np.array([ours, theirs]) <= near
    words = names.told_apart(true, reference, value)
    text = (
      f'{start} is {words[0]} by {formulas.law(field)}. MuJoCo has {words[1]} '
      f'and the backend {words[2]}.'
    )
    if field.name in ('qacc', 'qfrc_constraint'):
      costs = self._costs(given, row)
      # one number of an unfinished solve may be right by luck
      is_right &= costs <= NEAR**2 * costs[::-1]
      text += (
        f' Their costs are {costs[0]:.2g} and {costs[1]:.2g} over the least.'
      )
    outcome = Outcome.of(*is_right)
    if outcome == Outcome.REFERENCE:
      # MuJoCo was given the backend's earlier stages, which may be the fault
      own = formulas.Truth(formulas.inputs(mjm, self._unstaged, row), field)
      if own.miss(*at) <= 2 * NEAR * gap:
        text += ' But MuJoCo obeys that law when it has its own earlier stages.'
        return Vote(Outcome.UNKNOWN, text)
      if registry.untested_version():
        raise UnknownError('what a MuJoCo newer than this release may mean')
    return Vote(outcome, text)

  @functools.cached_property
  def _staged(self) -> Record:
    """MuJoCo's results from the backend's earlier stages."""
    mjm, reference = self._mjm, self._comparison.reference
    depth = staged.Depth.POSES
    if self._field.stage == 'solver':
      depth = staged.deepest(reference, mjm, self._states, False)
    state = alignment.exact_state(mjm, self._states)
    return staged.run(reference, mjm, depth, state, self._theirs, False).record

  def _costs(self, given: formulas.Inputs, row: int) -> np.ndarray:
    """Returns how far MuJoCo's cost is over the least, and the backend's."""
    problem = optimum.Problem(given)
    both = self._staged.arrays['qacc'][row], given['qacc']
    costs = np.array([problem.cost(qacc) for qacc in both])
    return np.fmax(costs - problem.cost(problem.solution), 0)

  def _by_geometry(self, mjm: mujoco.MjModel, row: int) -> Vote:
    found = []
    for code in list(dict.fromkeys(self._failing[row]['element']))[:_PAIRS]:
      if elements.pair_of(mjm, code).max() >= mjm.ngeom:
        raise UnknownError('the contacts of a flex')
      pair = contacts.pair(mjm, self._staged, self._theirs, row, code)
      vote = geometry.vote(pair)
      geoms = names.pair(mjm, *elements.pair_of(mjm, code))
      text = f'{self._labels[row]}, the {geoms} {vote.evidence}'
      found.append(vote._replace(evidence=text))
    worst = min(found, key=lambda each: list(Outcome).index(each.outcome))
    if {Outcome.BACKEND, Outcome.REFERENCE} <= {each.outcome for each in found}:
      worst = worst._replace(outcome=Outcome.BOTH)
    ours, theirs = np.max([each.misses or (0, 0) for each in found], axis=0)
    return worst._replace(misses=(ours, theirs))

  def votes_by_symmetry(self) -> list[Vote]:
    """Returns the votes of the first symmetry that only one engine breaks."""
    if self._field.name not in symmetries.invariants(self._mjm, self._theirs):
      return []
    for symmetry in symmetries.WITHOUT_COMPILING:
      with contextlib.suppress(UnknownError):
        found = list(self._under(symmetry))
        if any(each.outcome != Outcome.UNKNOWN for each in found):
          return found
    return []

  def _under(self, symmetry: symmetries.Symmetry) -> Iterator[Vote]:
    field, usual = self._field, symmetries.Runs(self._unstaged, self._theirs)
    again = symmetry.run(self._comparison, self._given, self._step)
    ours, theirs = symmetries.changes(self._mjm, usual, again, field.name)
    is_kept = np.all(
      list(map(symmetry.has_same_contacts, usual, again)), axis=0
    )
    is_kept |= field.stage not in _AFTER_CONTACTS
    for row, (number, *_) in self._failing.items():
      at = row, number['element']
      changes = np.abs([ours[at], theirs[at]])
      shares = changes / abs(number['value'] - number['reference'])
      least, most = np.sort(shares)
      outcome = Outcome.UNKNOWN
      if is_kept[row] and most > 2 * NEAR and least < NEAR * min(most, 1):
        outcome = Outcome.BACKEND if shares.argmax() else Outcome.REFERENCE
      yield Vote(
        outcome,
        f'{self._labels[row]}, {self._name(number)} must stay the same '
        f'{symmetry.text}. It changes by {changes[0]:.2g} in MuJoCo and by '
        f'{changes[1]:.2g} in the backend.',
      )
