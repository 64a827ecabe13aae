"""A flat MJCF as an XML tree: its elements, and what refers to what.

Attributes that start with an underscore are ours and are never written. Every
element has an `_id` that no edit changes. An element that can be removed as a
whole also has a `_kind`. Each part of the state is stored on the element that
it belongs to.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
import re
from typing import Any
from xml.etree import ElementTree

import numpy as np

Node = ElementTree.Element
Edit = Callable[[Node], None]

# the attributes that name an element, by its kind
_NAMING = {
  'body': 'body body1 body2 subtree1 subtree2 target node',
  'geom': 'geom geom1 geom2',
  'site': 'site site1 site2 refsite sidesite slidersite cranksite',
  'joint': 'joint joint1 joint2 jointinparent',
  'tendon': 'tendon tendon1 tendon2',
  **{k: k for k in 'actuator camera flex mesh hfield instance'.split()},
}
_KIND = {a: kind for kind, names in _NAMING.items() for a in names.split()}
_TYPED = {'objname': 'objtype', 'refname': 'reftype'}
_ASSETS = ('mesh', 'hfield', 'instance')


def key(kind: str, name: str) -> str:
  """Returns the `_id` of a named element."""
  return f'{kind} {name}'


def index(root: Node) -> dict[str, Node]:
  """Returns every element by its id."""
  return {node.attrib['_id']: node for node in root.iter()}


def of_kind(root: Node, *kinds: str) -> list[Node]:
  """Returns the elements of some kinds, in the order of the text."""
  return [node for node in root.iter() if node.get('_kind') in kinds]


def ids(nodes: Iterable[Node]) -> list[str]:
  """Returns the id of each element."""
  return [node.attrib['_id'] for node in nodes]


def parents(root: Node) -> dict[Node, Node]:
  """Returns each element's parent."""
  return {child: node for node in root.iter() for child in node}


def numbers(node: Node, name: str, default: str = '') -> np.ndarray:
  """Returns the numbers of an attribute."""
  return np.array(node.get(name, default).split(), float)


def text(values: Any) -> str:
  """Returns the shortest text that reads back as the same numbers."""
  words = (str(value + 0) for value in np.ravel(values))
  return ' '.join(word.removesuffix('.0') for word in words)


def references(node: Node) -> Iterator[tuple[str, str, list[str]]]:
  """Yields each attribute that names elements, their kind, and the names."""
  for name, value in node.items():
    kind = node.get(_TYPED[name]) if name in _TYPED else _KIND.get(name)
    if kind:
      names = value.split() if node.tag == 'flex' else [value]
      yield name, kind.replace('xbody', 'body'), names


def naming(node: Node) -> set[str]:
  """Returns the attributes that hold names, and not values."""
  own = {'name', 'model', 'plugin', 'key', 'value'}
  return own | {name for name, _, _ in references(node)}


def needs(node: Node) -> set[str]:
  """Returns the ids that an element names, a tendon's path included."""
  parts = [node, *(child for child in node if '_kind' not in child.attrib)]
  return {
    key(kind, name)
    for part in parts
    for _, kind, names in references(part)
    for name in names
  }


def closure(root: Node, wanted: Iterable[str]) -> set[str]:
  """Returns the ids, with all they refer to and the bodies that hold them."""
  nodes, above = index(root), parents(root)
  found: set[str] = set()
  pending = list(wanted)
  while pending:
    each = pending.pop()
    if each in nodes and each not in found:
      found.add(each)
      pending += needs(nodes[each])
      if (parent := above[nodes[each]]).tag == 'body':
        pending.append(parent.attrib['_id'])
  return found


def remove(root: Node, unwanted: Collection[str]) -> None:
  """Removes elements, all that depends on them, and the assets left unused."""
  gone = set(unwanted)
  while True:
    for parent in list(root.iter()):
      parent[:] = [child for child in parent if child.get('_id') not in gone]
    present = {*index(root), key('body', 'world')}
    named = {n: needs(n) for n in root.iter() if '_kind' in n.attrib}
    used = set().union(*named.values())
    gone = set(ids(n for n, names in named.items() if not names <= present))
    gone |= set(ids(of_kind(root, *_ASSETS))) - used
    if not gone:
      return


def keep_only(root: Node, wanted: Iterable[str]) -> None:
  """Keeps only the wanted elements, their needs, and their bodies' joints."""
  kept = closure(root, wanted)
  kinds = {n.attrib['_kind'] for n in root.iter() if '_kind' in n.attrib}
  others = of_kind(root, *kinds - {'joint', 'numeric'})
  remove(root, set(ids(others)) - kept)


def sizes(root: Node) -> dict[str, int]:
  """Counts the elements of each kind; the world is not a body here."""
  kinds = 'body joint geom site tendon actuator sensor equality mesh hfield'
  return {kind: len(of_kind(root, kind)) for kind in kinds.split()}


def parse(xml: str) -> Node:
  """Reads MuJoCo's XML, whose names may hold any control character."""
  # ElementTree would refuse those, or turn them into spaces
  hide = {code: 0x10FF00 + code for code in range(32)}
  show = {hidden: code for code, hidden in hide.items()}
  xml = re.sub('="[^"]*"', lambda value: value[0].translate(hide), xml)
  root = ElementTree.fromstring(xml)
  for node in root.iter():
    node.attrib = {k: v.translate(show) for k, v in node.items()}
  return root


def render(root: Node) -> str:
  """Returns the MJCF, without our attributes and without empty sections."""

  def public(node: Node) -> Node:
    shown = {k: v for k, v in node.items() if not k.startswith('_')}
    result = Node(node.tag, shown)
    for child in map(public, node):
      if len(child) or child.attrib or child.tag == 'body':
        result.append(child)
    return result

  result = public(root)
  ElementTree.indent(result)
  xml = ElementTree.tostring(result, encoding='unicode')
  return xml.replace(' />', '/>') + '\n'
