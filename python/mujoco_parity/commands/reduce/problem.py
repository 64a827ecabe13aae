"""What a search starts from: one finding, and the model in its states."""

from collections.abc import Iterator, Sequence
import copy
import dataclasses
import itertools

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.reduce import flatten
from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import tree
from mujoco_parity.core import elements
from mujoco_parity.core import names
from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.io import models

_MOST_STATES = 6  # states to try, to find one that a keyframe can hold


def choose(
  findings: Sequence[results.Finding], choice: str | results.Signature | None
) -> results.Finding | None:
  """Returns the finding that --finding names, or else the first, if any."""
  findings = [f for f in findings if f.accepted is None]
  if isinstance(choice, results.Signature):
    return next((f for f in findings if f.signature == choice), None)
  labelled = {str(place): f for place, f in enumerate(findings, 1)}
  if choice is None or not findings:
    return next(iter(findings), None)
  for label, finding in labelled.items():
    if choice in (label, finding.stage, finding.field, finding.element):
      return finding
  valid = [
    f'{label} ({f.stage}, {f.field}, {f.element})'
    for label, f in labelled.items()
  ]
  raise errors.unknown('finding', choice, valid)


class Problem:
  """The user's model as a tree, with the backend's variant if there is one.

  Attributes:
    world: the world of the batch whose values the trees have, or None.
    stale: the derived constants that the trees cannot keep.
  """

  def __init__(
    self,
    sources: Sequence[tuple[models.Source, mujoco.MjModel]],
    finding: results.Finding,
    anonymize: bool,
  ) -> None:
    """`sources` has each model's source, and its MjModel with the overrides."""
    assert finding.where.samples is not None
    self._finding, self._states = finding, finding.where.samples
    self.world: int | None = None
    if worlds := self._states.worlds:
      self.world = int(worlds.number[0])
      own = np.flatnonzero(worlds.version == worlds.version[0])
      self._states = self._states.take(own)
    self._mjm = sources[0][1]
    self._anonymize = anonymize
    self._renamed: dict[str, str] = {}
    flats = [flatten.flatten(s, self._states.model(mjm)) for s, mjm in sources]
    self.stale = flats[0].stale
    self._roots = roots = [flat.root for flat in flats]
    named = [tree.ids(tree.of_kind(root, *names.KINDS)) for root in roots]
    if {*named[0]} != {*named[-1]}:
      raise errors.InputError(
        'to be reduced, the backend model must have the same names as the model'
      )
    if self._anonymize:
      for root in roots:
        flatten.anonymize(copy.deepcopy(root), self._renamed)

  def why_gone(self) -> str:
    """Says what the trees lack, for a finding that they do not show."""
    subject = 'the model' if self.world is None else f'world {self.world}'
    text = f'the finding does not show once {subject} is saved as MJCF'
    if self.stale:
      return (
        f'{text}. It may need the stale {", ".join(self.stale)}, which the '
        'compiler works out again; call set_const after changing the model'
      )
    if self.world is not None:
      return f'{text}, and runs alone. It may need the rest of the batch'
    return text

  @property
  def sizes(self) -> dict[str, int]:
    return tree.sizes(self._roots[0])

  def target(self) -> tuple[results.Finding, list[str]]:
    """Returns the finding as the trees will name it, and its elements' ids."""
    finding = self._finding
    assert finding.where.locus is not None
    members = elements.members(self._mjm, finding.where.locus)
    kinds = [kind for kind, _ in members]
    old = [names.name(self._mjm, *member) for member in members]
    new = [
      self._renamed.get(tree.key(kind, name), name)
      for kind, name in zip(kinds, old, strict=True)
    ]
    ids = list(map(tree.key, kinds, new))
    if 'flex' in kinds:  # each name then comes after its kind
      old, new = ([*map('{} {}'.format, kinds, each)] for each in (old, new))
    element = finding.element.removesuffix('|'.join(old)) + '|'.join(new)
    return dataclasses.replace(finding, element=element), ids

  def starts(self) -> Iterator[list[tree.Node]]:
    """Yields the trees in each of the finding's states, the worst first."""
    for row in range(min(len(self._states), _MOST_STATES)):
      yield self._in(self._states.take([row]))

  def rollouts(self) -> Iterator[list[tree.Node]]:
    """Yields the trees at ever earlier steps of the finding's rollout."""
    visited, worst = self._finding.where.judged, self._finding.state
    assert visited is not None
    for back in (2**power for power in itertools.count()):
      first = max(worst - back, 0)
      roots = self._in(visited.take([first]))
      for root in roots:
        # some errors are a finding only once later steps have them too
        keyframe.set_steps(root, min(2 * back, max(len(visited) - first, 2)))
      yield roots
      if not first and 2 * back >= len(visited):
        return

  def _in(self, state: States) -> list[tree.Node]:
    roots = copy.deepcopy(self._roots)
    for root in roots:
      keyframe.attach(root, self._mjm, state)
      if self._anonymize:
        flatten.anonymize(root, self._renamed)
    return roots
