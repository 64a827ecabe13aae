"""`--also=laws`: holds each engine to the laws, even where the two agree.

A comparison cannot show a fault that both engines have. This can, but only past
the fixed tolerances of MuJoCo's recipe. It adds warnings, and leaves the
verdict alone.
"""

import collections
from collections.abc import Callable, Iterator, Sequence
import contextlib
import dataclasses
import functools
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity import progress
from mujoco_parity.arbiter import conservation
from mujoco_parity.arbiter import contacts
from mujoco_parity.arbiter import formulas
from mujoco_parity.arbiter import geometry
from mujoco_parity.arbiter import symmetries
from mujoco_parity.arbiter.inputs import Inputs
from mujoco_parity.arbiter.inputs import UnknownError
from mujoco_parity.arbiter.symmetries import Runs
from mujoco_parity.core import elements
from mujoco_parity.core import fields
from mujoco_parity.core import results
from mujoco_parity.core.record import Record
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.judge import alignment
from mujoco_parity.levels import comparison as comparison_lib
from mujoco_parity.tasks import busiest

_STATES = 6
_DEEPEST = 16  # pairs whose depths are compared under a symmetry
_SIDES = {results.REFERENCE: 'MuJoCo', results.BACKEND: 'the backend'}
# a solver may stop short of these, so only a converged one is held to them
_SOLVED = ('qacc', 'qfrc_constraint')


class _Breach(NamedTuple):
  """One law that one engine breaks in one state."""

  law: str
  row: int
  text: str  # it follows "In state 3,"


def _tolerance(name: str, values: np.ndarray) -> float:
  largest = np.nan_to_num(np.abs(values), posinf=0).max(initial=0)
  return float(fields.BY_NAME[name].table.around(largest))


def _has_converged(mjm: mujoco.MjModel, record: Record) -> np.ndarray:
  """Returns where a solver ended by its tolerance, at the usual or a finer."""
  opt = mjm.opt
  is_fine = (
    opt.solver == mujoco.mjtSolver.mjSOL_NEWTON and opt.tolerance <= 1e-6
  )
  is_fine = is_fine and opt.ls_iterations >= 20 and not opt.noslip_iterations
  if record.iterations is None or not is_fine:
    return np.zeros(len(record), bool)
  return record.iterations < opt.iterations


class _Audit:
  """The laws, applied to a few states.

  Attributes:
    skipped: what the arbiter had no test for.
  """

  def __init__(
    self, comparison: comparison_lib.Comparison, usual: Runs
  ) -> None:
    self._comparison, self._mjm, self._usual = comparison, comparison.mjm, usual
    self.skipped: dict[str, None] = {}

  @contextlib.contextmanager
  def _trying(self) -> Iterator[None]:
    try:
      yield
    except UnknownError as error:
      self.skipped[str(error)] = None

  def of_one_engine(self, record: Record) -> Iterator[_Breach]:
    """Yields the breaches of formulas, balances and geometry."""
    converged = _has_converged(self._mjm, record)
    for row, mjm in enumerate(record.states.models(self._mjm)):
      given = formulas.inputs(mjm, record, row)
      for field in fields.FIELDS:
        is_solved = field.name in _SOLVED and not converged[row]
        if not (is_solved or field.name in fields.PLACEMENT):
          yield from self._formula(given, field, row)
      for law in (conservation.momenta, conservation.energy):
        with self._trying():
          yield from self._balances(given, law, row)
      if given.contacts is not None and 'geom_xpos' in record.arrays:
        yield from self._geometry(given, record, row)

  def _formula(
    self, given: Inputs, field: fields.Field, row: int
  ) -> Iterator[_Breach]:
    truth = formulas.Truth(given, field)
    tolerance = _tolerance(field.name, np.array([v for *_, v in truth.own]))
    for element, column, value in truth.own:
      with self._trying():
        valid = truth.at(element, column)
        true = valid[np.abs(valid - value).argmin()]
        if not abs(value - true) <= tolerance:
          place = elements.describe(given.mjm, field.kind, element).text
          law = formulas.law(field)
          text = (
            f'{field.name} of {place} is {value:.6g}, but {true:.6g} by {law}'
          )
          yield _Breach(f'the formula of {field.name}', row, text)
          return

  def _balances(
    self,
    given: Inputs,
    law: Callable[[Inputs], Iterator[conservation.Balance]],
    row: int,
  ) -> Iterator[_Breach]:
    if pipeline.is_discrete(given.mjm):
      raise UnknownError('the discrete integrator')
    name = 'energy' if law is conservation.energy else 'momentum'
    for text, left_over, scale in law(given):
      if left_over > fields.FORCE.around(np.array(scale)):
        text += f' changes at a rate of {left_over:.3g} that no force explains'
        yield _Breach(f'the balance of {name}', row, text)

  def _geometry(
    self, given: Inputs, record: Record, row: int
  ) -> Iterator[_Breach]:
    assert given.contacts is not None
    mjm = given.mjm
    rigid = given.contacts[given.contacts[:, :2].max(axis=1) < mjm.ngeom]
    for code in np.unique(elements.pair_code(mjm, rigid[:, :2])):
      with self._trying():
        pair = contacts.pair(mjm, record, record, row, code)
        least = fields.POSE.absolute
        room = pair.room._replace(dist=max(pair.room.dist, least))
        truth = geometry.Truth(dataclasses.replace(pair, room=room))
        if (flaw := truth.flaws()[0]).size > 1:
          geoms = elements.describe(mjm, 'pair', int(code)).text
          law = f'the geometry of {pair.first.name}-{pair.second.name} contacts'
          yield _Breach(
            law, row, f'the {geoms} {truth}, and it has {flaw.text}'
          )

  def under(self, symmetry: symmetries.Symmetry) -> list[list[_Breach]]:
    """Returns MuJoCo's breaches of a symmetry, and the backend's."""
    with self._trying():
      states = self._usual.backend.states
      again = symmetry.run(self._comparison, states, False)
      return [
        list(self._changes(symmetry, before, after))
        for before, after in zip(self._usual, again, strict=True)
      ]
    return [[], []]

  def _changes(
    self, symmetry: symmetries.Symmetry, before: Record, after: Record
  ) -> Iterator[_Breach]:
    mjm = self._mjm
    old, new = (symmetries.invariants(mjm, each) for each in (before, after))
    same = _has_converged(mjm, before) & _has_converged(mjm, after)
    same &= symmetry.has_same_contacts(before, after)
    if before.contacts is not None and after.contacts is not None:
      old['contact.dist'] = symmetries.depths(before, _DEEPEST)
      new['contact.dist'] = symmetries.depths(after, _DEEPEST)
    for name in (each for each in old if each in new):
      for row in range(len(before)):
        gaps = np.nan_to_num(np.abs(new[name][row] - old[name][row]))
        if name == 'sensordata' and not same[row]:
          late = mjm.sensor_needstage == int(mujoco.mjtStage.mjSTAGE_ACC)
          gaps *= ~np.repeat(late, mjm.sensor_dim)
        table = 'qacc' if name == 'sensordata' else name
        if name in _SOLVED and not same[row]:
          continue
        if gaps.max(initial=0) > _tolerance(table, old[name][row]):
          kind = fields.BY_NAME[name].kind
          place = 'a pair'
          if kind != 'pair':
            place = elements.describe(mjm, kind, int(gaps.argmax())).text
          text = f'{name} of {place} changes by {gaps.max():.3g}'
          yield _Breach(f'the symmetry {symmetry.text}', row, text)


@dataclasses.dataclass(frozen=True)
class Broken:
  """A law that one engine breaks, or both: an entry of `extra.laws`."""

  law: str
  broken_by: tuple[str, ...]
  evidence: str

  def __str__(self) -> str:
    who = 'both engines break'
    if len(self.broken_by) == 1:
      who = f'{_SIDES[self.broken_by[0]]} breaks'
    return f'{who} {self.law}. {self.evidence}'


def _entries(
  found: Sequence[Sequence[_Breach]], states: np.ndarray
) -> Iterator[Broken]:
  """Yields an entry for each law, given MuJoCo's breaches and the backend's."""
  by_law: dict[str, dict[str, _Breach]] = collections.defaultdict(dict)
  for side, breaches in zip(_SIDES, found, strict=True):
    for each in breaches:
      by_law[each.law].setdefault(side, each)
  for law, sides in by_law.items():
    texts = [
      f'In state {states[each.row]} of {_SIDES[side]}, {each.text}.'
      for side, each in sides.items()
    ]
    yield Broken(law, tuple(sides), ' '.join(texts))


def add(
  comparison: comparison_lib.Comparison,
  result: results.Result,
  spec: mujoco.MjSpec | None,
) -> results.Result:
  """Returns the result with a warning for each law that an engine breaks.

  Args:
    comparison: the two engines.
    result: what the levels found.
    spec: the model's source, if it has one; its bodies are then reordered.
  """
  assert result.detail is not None
  judged = result.detail.states
  chosen = busiest.with_others(comparison.reference, judged, _STATES)
  states = judged.take(chosen).without_bad_warm_starts()
  with (
    progress.task('holding both engines to the laws'),
    np.errstate(all='ignore'),
  ):
    complete = functools.partial(alignment.complete, comparison.mjm)
    usual = Runs(*map(complete, symmetries.runs(comparison, states, step=True)))
    audit = _Audit(comparison, usual)
    found = [list(audit.of_one_engine(record)) for record in usual]
    listed = [*symmetries.WITHOUT_COMPILING, symmetries.JACOBIAN]
    for symmetry in [*listed, symmetries.of_bodies(spec)]:
      for breaches, more in zip(found, audit.under(symmetry), strict=True):
        breaches += more
  entries = list(_entries(found, chosen))
  notes = [f'{results.WARNING}{each}' for each in entries]
  summary = f'both engines were held to the laws in {len(states)} states'
  if not entries:
    summary += ', and keep them'
  if audit.skipped:
    summary += f'; there is no test for {", ".join(audit.skipped)}'
  return dataclasses.replace(
    result,
    notes=(*result.notes, *notes, summary),
    extra={**result.extra, 'laws': entries},
  )
