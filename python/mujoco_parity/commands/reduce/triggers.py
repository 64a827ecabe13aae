"""The features of a model, in MJCF's words, without which a finding goes away.

A feature is an optional attribute, such as `joint armature` or `option
integrator=implicit`, or a type of element, such as `equality connect`. Its name
is the same in every model, so one change can be made to any of them. The
triggers of a finding are the features of its smallest model whose removal, one
at a time, removes it.

The shapes of two geoms that collide are put to the test in the same way: a
finding needs a shape if it goes away when another takes its place.
"""

from collections.abc import Collection, Iterator, Sequence
import contextlib
import copy
import functools
import itertools
import re
from typing import NamedTuple

import mujoco

from mujoco_parity import errors
from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import pairs
from mujoco_parity.commands.reduce import search
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce.tree import Node
from mujoco_parity.core import elements
from mujoco_parity.core import results
from mujoco_parity.explain import features as features_lib

ANY = 'any'  # stands for a shape that a finding does not need

# These say where things are, how large, and what touches or drives what. Every
# finding needs some of them, so they tell no fault from another.
_LAYOUT = (
  'pos quat axis size fromto anchor relpose gear coef polycoef divisor mocap '
  'contype conaffinity objtype reftype timestep resolution dim element vertex'
).split()
_DESCRIPTIONS = 'mujoco compiler statistic size inertial mesh hfield numeric'
# elements that are features in themselves
_OPTIONAL = 'tendon', 'equality', 'pair', 'exclude', 'flex'
_KEYWORD = re.compile(r'[A-Za-z]\w*')


def _features(root: Node) -> Iterator[tuple[str, Node, str | None]]:
  """Yields each feature's name, an element that has it, and the attribute."""
  above = tree.parents(root)
  measured = set().union(
    *map(tree.needs, tree.of_kind(root, 'sensor', 'tendon'))
  )
  for node in root.iter():
    kind = node.get('_kind', node.tag)
    if node.tag in _DESCRIPTIONS.split():
      continue
    if '_kind' in node.attrib and kind in _OPTIONAL:
      yield ' '.join(dict.fromkeys([kind, node.tag])), node, None
    elif node.tag in ('geom', 'pulley') and '_kind' not in node.attrib:
      yield f'tendon {node.tag}', above[node], None
    names = tree.naming(node)
    for attribute, value in node.items():
      if attribute.startswith('_') or attribute in _LAYOUT:
        continue
      if attribute in names:
        # of the names of other elements, only a transmission's are a choice
        if kind == 'actuator' and attribute not in ('name', 'joint'):
          yield f'actuator {attribute}', node, attribute
      # The shape of a geom that collides is part of the layout. In a finding of
      # collision, it is tried apart; see Trial.shapes.
      elif attribute != 'type' or node.get('_id') in measured:
        is_word = _KEYWORD.fullmatch(value) and attribute != 'data'
        word = f'={value}' if is_word else ''
        # a pair's attributes only take the place of its geoms'
        owner = 'geom' if kind == 'pair' else kind
        yield f'{owner} {attribute}{word}', node, attribute


def features(root: Node) -> list[str]:
  """Returns the name of each feature that a model has."""
  return sorted({name for name, _, _ in _features(root)})


def _remove(root: Node, names: Collection[str], force: int) -> None:
  """Takes features away, and with more force also what may depend on them.

  Args:
    root: the model.
    names: of the features.
    force: 0 drops their attributes. 1 also drops the state that those may have
      sized, such as an activation. 2 drops the elements that have them.
  """
  if force:
    keyframe.drop_extras(root)
  unwanted = []
  for name, node, attribute in list(_features(root)):
    if name not in names:
      continue
    if attribute is None or (force > 1 and '_kind' in node.attrib):
      unwanted.append(node)
    else:
      del node.attrib[attribute]
      if force:
        node.attrib.pop('_act', None)
  tree.remove(root, tree.ids(unwanted))


_Loaded = tuple[Sequence[Node], list[mujoco.MjModel]]


class Outcome(NamedTuple):
  """An edited model, then the backend's variant if any, and their result."""

  roots: Sequence[Node]
  models: list[mujoco.MjModel]
  result: results.Result


class Trial:
  """One finding in one model, from which features can be taken away."""

  def __init__(self, case: search.Case, oracle: search.Oracle) -> None:
    self._case, self._finding, self._oracle = case, case.finding, oracle
    self.features = sorted({n for root in case.roots for n in features(root)})
    self._outcomes: dict[tuple[str, ...], Outcome | None] = {}

  def _loaded(self, *edits: tree.Edit) -> _Loaded | None:
    """Returns the trees under some edits, and their models if they load."""
    roots = copy.deepcopy(self._case.roots)
    try:
      for root, edit in itertools.product(roots, edits):
        edit(root)
      texts = map(keyframe.render, roots)
      models = [mujoco.MjModel.from_xml_string(text) for text in texts]
      keyframe.state(models[0])
    except (ValueError, mujoco.FatalError, errors.InputError):
      return None
    return roots, models

  def edited(self, *edits: tree.Edit) -> Outcome | None:
    """Returns the model under some edits, judged; None if it cannot be."""
    return self._judged(self._loaded(*edits))

  def _judged(self, loaded: _Loaded | None) -> Outcome | None:
    if loaded:
      with contextlib.suppress(errors.InconclusiveError, errors.InputError):
        return Outcome(*loaded, self._oracle(loaded[1]))
    return None

  def outcome(self, *names: str) -> Outcome | None:
    """Returns the model without some features, taken with the least force."""
    if names not in self._outcomes:
      edits = (
        functools.partial(_remove, names=names, force=f) for f in range(3)
      )
      loaded = next(filter(None, map(self._loaded, edits)), None)
      self._outcomes[names] = self._judged(loaded)
    return self._outcomes[names]

  def _is_among(self, result: results.Result) -> bool:
    own = self._finding.signature
    for each in result.findings:
      other = each.signature
      # two geoms are the same pair in any shape
      if own.stage == 'collision' and each.element == self._finding.element:
        other = other._replace(variety=own.variety)
      if other.family == own.family and other.variety == own.variety:
        return True
    return False

  def shows_without(self, *names: str) -> bool | None:
    """Whether the finding is still there; None if that cannot be told."""
    if (outcome := self.outcome(*names)) is None:
      return None
    result = outcome.result
    if self._is_among(result):
      return True
    # another finding, or a doubt, may only hide it
    tally = result.ledger.get(self._finding.field)
    is_hidden = tally and (tally.follows or tally.undecided)
    return None if is_hidden or result.reason else False

  def is_triggered_by(self, name: str) -> bool:
    """Whether the finding goes away when this one feature does."""
    return name in self.features and self.shows_without(name) is False

  @functools.cached_property
  def shapes(self) -> tuple[str, ...]:
    """The types of a colliding pair, with ANY for each that is not needed.

    It is empty unless the finding is in the collision of two geoms.
    """
    mjm, locus = self._case.mjm, self._finding.where.locus
    if self._finding.stage != 'collision' or not locus or locus.kind != 'geom':
      return ()
    geoms = [geom for _, geom in elements.members(mjm, locus)]
    geoms.sort(key=functools.partial(pairs.is_sphere, mjm))  # the plainer last
    found = []
    kept: list[tree.Edit] = []
    for geom, other in geoms, geoms[::-1]:
      for edit in pairs.stand_ins(mjm, geom, other):
        outcome = self.edited(*kept, edit)
        if outcome and self._is_among(outcome.result):
          kept.append(edit)
          found.append(ANY)
          break
      else:
        found.append(features_lib.shape(mjm.geom_type[geom]))
    return tuple(sorted(found))
