"""Holds the smallest model so far, and tries edits on it."""

from collections.abc import Callable, Sequence
import copy
import dataclasses
import math
import time
from typing import TypeVar

import mujoco

from mujoco_parity import errors
from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce import values
from mujoco_parity.commands.reduce.tree import Node
from mujoco_parity.core import results
from mujoco_parity.explain import origin

_Item = TypeVar('_Item')

# judges the state of a rendered model; a second model is the backend's variant
Oracle = Callable[[Sequence[mujoco.MjModel]], results.Result]

# times its tolerance; a finding that is barely over it may vanish on another
# machine
_MARGIN = 10


class OutOfTimeError(Exception):
  """The budget has no room for another trial."""


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
  """A model that was loaded from its text, and showed the finding.

  Attributes:
    roots: its tree, then that of the backend's variant if there is one.
    texts: the MJCF of each.
    mjm: the first of them, compiled.
    result: of the comparison.
    finding: the one that is being kept.
  """

  roots: tuple[Node, ...]
  texts: tuple[str, ...]
  mjm: mujoco.MjModel
  result: results.Result
  finding: results.Finding

  @property
  def root(self) -> Node:
    return self.roots[0]


def gap(finding: results.Finding) -> float:
  """Returns how far apart a finding's values are; a NaN is infinitely far."""
  size = abs(finding.value - finding.reference)
  return size if math.isfinite(size) else math.inf


def same(one: results.Finding, other: results.Finding) -> bool:
  """Whether two findings have one signature, and are in one element."""
  # a NaN that has spread is in every dof, whichever of them is named
  return one.signature == other.signature and (
    one.element == other.element or origin.has_spread(one)
  )


class Search:
  """Accepts an edit only if the edited text still shows the finding.

  Attributes:
    best: the last accepted case.
    trials: how many models the oracle has judged.
    least_gap: how far apart the two values must stay.
    doing: what the present pass is, for progress.
  """

  def __init__(
    self,
    target: results.Finding,
    oracle: Oracle,
    deadline: float,
    on_trial: Callable[['Search', bool], None],
  ) -> None:
    """Starts with no case; `deadline` is on the clock of time.monotonic."""
    self.target = target
    self.best: Case | None = None
    self.trials = 0
    self.least_gap = 0.0
    self.doing = 'isolating the element'
    self._oracle, self._deadline, self._on_trial = oracle, deadline, on_trial
    self._seen: set[int] = set()
    self._slowest = 0.0

  @property
  def case(self) -> Case:
    assert self.best is not None
    return self.best

  def attempt(self, edit: tree.Edit, base: Sequence[Node] = ()) -> bool:
    """Edits the best case, or `base`; keeps that if the finding shows."""
    # a compile cannot be cut short, so leave room for one, and for the reports
    if self.best and time.monotonic() + 2 * self._slowest > self._deadline:
      raise OutOfTimeError
    roots = tuple(map(copy.deepcopy, base or self.case.roots))
    try:
      for root in roots:
        edit(root)
        values.tidy(root)
      texts = tuple(map(keyframe.render, roots))
      if hash(texts) in self._seen:
        return False
      self._seen.add(hash(texts))
      compiled = [mujoco.MjModel.from_xml_string(text) for text in texts]
    except (ValueError, mujoco.FatalError):
      return False  # such as a moving body that is left without mass

    start = time.monotonic()
    try:
      result = self._oracle(compiled)
    except (errors.InconclusiveError, errors.InputError):
      return False
    self.trials += 1
    self._slowest = max(time.monotonic() - start, 0.9 * self._slowest)
    finding = next(filter(self._shows, result.findings), None)
    if finding:
      self.best = Case(roots, texts, compiled[0], result, finding)
    self._on_trial(self, finding is not None)
    return finding is not None

  def _shows(self, finding: results.Finding) -> bool:
    return (
      same(finding, self.target)
      and finding.error >= min(self.target.error / 2, _MARGIN)
      and gap(finding) >= self.least_gap
    )

  def most(
    self, items: Sequence[_Item], edit: Callable[[Node, Sequence[_Item]], None]
  ) -> bool:
    """Applies an edit to as many items as it can, by halving on failure."""
    if not items:
      return False
    if self.attempt(lambda root: edit(root, items)):
      return True
    if len(items) == 1:
      return False
    half = len(items) // 2
    first = self.most(items[:half], edit)
    return self.most(items[half:], edit) or first
