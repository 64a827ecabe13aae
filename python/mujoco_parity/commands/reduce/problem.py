"""What a search starts from: one finding, and the model in its states."""

from collections.abc import Iterator, Sequence
import copy
import dataclasses
import functools

import mujoco

from mujoco_parity import errors
from mujoco_parity.commands.reduce import flatten
from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import tree
from mujoco_parity.core import elements
from mujoco_parity.core import names
from mujoco_parity.core import results
from mujoco_parity.inputs import overrides as overrides_lib

_MOST_STATES = 6  # to try for one that needs no more than a keyframe


def require_text(*sources: object) -> None:
  """Fails on a model that has no source to edit."""
  for source in sources:
    if str(source).lower().endswith('.mjb'):
      raise errors.InputError(
        f'cannot reduce {source}: a compiled model cannot be edited; '
        'give its MJCF or URDF'
      )


def choose(
  findings: Sequence[results.Finding], choice: str | None
) -> results.Finding | None:
  """Returns the finding that --finding names, or else the first, if any."""
  findings = [f for f in findings if f.accepted is None]
  labelled = {str(place): f for place, f in enumerate(findings, 1)}
  # no single state shows a finding that only a whole rollout does
  if choice is None or not findings:
    return next((f for f in findings if f.stage != 'rollout'), None)
  for label, finding in labelled.items():
    if choice in (label, finding.stage, finding.field, finding.element):
      return finding if finding.stage != 'rollout' else None
  valid = [
    f'{label} ({f.stage}, {f.field}, {f.element})'
    for label, f in labelled.items()
  ]
  raise errors.unknown('finding', choice, valid)


class Problem:
  """The user's model as a tree, with the backend's variant if there is one."""

  def __init__(
    self,
    sources: Sequence[tuple[str, mujoco.MjModel]],
    overrides: Sequence[str],
    anonymize: bool,
  ) -> None:
    """Takes the path of each model, and it compiled with the overrides."""
    self._sources = sources
    self._mjm = sources[0][1]
    self._anonymize = anonymize
    self._renamed: dict[str, str] = {}
    listed = [overrides_lib.split(each)[0] for each in overrides]
    self._overridden = [n for n in listed if not n.startswith('backend.')]

  @functools.cached_property
  def _roots(self) -> list[tree.Node]:
    roots = [flatten.flatten(*s, self._overridden) for s in self._sources]
    named = [tree.ids(tree.of_kind(root, *names.KINDS)) for root in roots]
    if {*named[0]} != {*named[-1]}:
      raise errors.InputError(
        'to be reduced, the backend model must have the same names as the model'
      )
    if self._anonymize:
      for root in roots:
        flatten.anonymize(copy.deepcopy(root), self._renamed)
    return roots

  @property
  def sizes(self) -> dict[str, int]:
    return tree.sizes(self._roots[0])

  def target(
    self, finding: results.Finding
  ) -> tuple[results.Finding, list[str]]:
    """Returns a finding as the trees will name it, and its elements' ids."""
    assert finding._locus is not None and self._roots
    members = elements.members(self._mjm, finding._locus)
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

  def starts(self, finding: results.Finding) -> Iterator[list[tree.Node]]:
    """Yields the trees in each of a finding's states, the worst first."""
    assert finding._samples is not None
    for row in range(min(len(finding._samples), _MOST_STATES)):
      roots = copy.deepcopy(self._roots)
      for root in roots:
        keyframe.attach(root, self._mjm, finding._samples.take([row]))
        if self._anonymize:
          flatten.anonymize(root, self._renamed)
      yield roots
