"""Returns attributes to their defaults, and rounds the numbers that stay."""

from collections.abc import Collection, Iterator

import numpy as np

from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce.tree import Node

Place = tuple[str, str]  # an element's id, and one of its attributes

# without these an element does not load, or is another element
_STRUCTURE = (
  'type objtype reftype angle size vertex face nrow ncol mass diaginertia '
  'coef divisor element dim'
).split()
_STATE = ('qpos', 'mocap_pos', 'mocap_quat', *keyframe.ZEROED)
_IDENTITY = {'pos': '0 0 0', 'quat': '1 0 0 0', 'axis': '0 0 1'}


def _attributes(root: Node) -> Iterator[tuple[Node, str]]:
  """Yields the attributes that are not names."""
  for node in root.iter():
    naming = tree.naming(node)
    for name in node.attrib:
      ours = name.startswith('_') and name[1:] not in (*_STATE, *keyframe.WHOLE)
      if name not in naming and not ours:
        yield node, name


def _required(node: Node, name: str) -> bool:
  return name in _STRUCTURE or (node.tag, name) == ('inertial', 'pos')


def tidy(root: Node) -> None:
  """Drops attributes that hold the identity, which needs no trial."""
  for node in tree.of_kind(root, 'body', 'joint', 'geom', 'site', 'camera'):
    for name, identity in _IDENTITY.items():
      if node.get(name) == identity:
        del node.attrib[name]


def settable(root: Node) -> list[Place]:
  """Returns the attributes, and the parts of the state, that have a default."""
  return [
    (node.attrib['_id'], name)
    for node, name in _attributes(root)
    if name[1:] in keyframe.WHOLE
    or (name[1:] in keyframe.ZEROED and tree.numbers(node, name).any())
    or not (name.startswith('_') or _required(node, name))
  ]


def reset(root: Node, places: Collection[Place]) -> None:
  """Returns attributes, or parts of the state, to their defaults."""
  nodes = tree.index(root)
  for owner, name in places:
    if owner in nodes and name.startswith('_'):
      keyframe.clear(nodes[owner], name[1:])
    elif owner in nodes:
      nodes[owner].attrib.pop(name, None)


def _rounded(words: str, digits: int) -> str:
  """Rounds to significant digits; what is not a real number stays."""
  try:
    numbers = np.array(words.split(), float)
  except ValueError:
    return words
  if not set(words) & set('.e'):
    return words
  numbers[np.abs(numbers) < 0.1 ** (digits + 3) * np.abs(numbers).max()] = 0
  return tree.text([float(f'{number:.{digits}g}') for number in numbers])


def roundable(root: Node, digits: int) -> list[Place]:
  """Returns the attributes that rounding would shorten."""
  return [
    (node.attrib['_id'], name)
    for node, name in _attributes(root)
    if len(_rounded(node.attrib[name], digits)) < len(node.attrib[name])
  ]


def round_off(root: Node, places: Collection[Place], digits: int) -> None:
  """Rounds attributes to some significant digits."""
  nodes = tree.index(root)
  for owner, name in places:
    if owner in nodes and name in nodes[owner].attrib:
      nodes[owner].set(name, _rounded(nodes[owner].attrib[name], digits))
