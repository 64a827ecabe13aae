"""The order of the edits: the finding's own neighbourhood first.

A model of a new shape can cost a kernel compile, so the search starts with a
few long jumps, and bisects only what is left after them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
import functools

from mujoco_parity.commands.reduce import assets
from mujoco_parity.commands.reduce import bodies
from mujoco_parity.commands.reduce import keyframe
from mujoco_parity.commands.reduce import search as search_lib
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce import values
from mujoco_parity.commands.reduce.search import Search
from mujoco_parity.commands.reduce.tree import Node
from mujoco_parity.core import states as states_lib

# stages whose faults need no more than the element and its bodies, as a rule
_LOCAL = ('kinematics', 'tendons', 'mass', 'collision', 'constraints')
_ATTACHED = ('sensor', 'actuator', 'tendon', 'equality', 'pair', 'flex')
_OTHERS = ('geom', 'site', 'camera', 'exclude', 'numeric')
_DIGITS = (1, 2, 3, 5, 8)
_FEW_VERTICES = 12
_STIRS = 18


def start(
  search: Search, starts: Iterable[Sequence[Node]], wanted: Sequence[str]
) -> bool:
  """Finds a first case, preferring a state that a keyframe can hold.

  Args:
    search: the search, which has no case yet.
    starts: the whole model in each of some failing states, the worst first.
    wanted: the ids of the finding's elements; none, to keep the whole model.

  Returns:
    Whether any of them shows the finding.
  """

  def alone(root: Node) -> None:
    keyframe.drop_extras(root)
    _isolate(root, wanted, free=search.target.field.startswith('contact.'))

  worst: Sequence[Node] = ()
  for roots in starts:
    if wanted and not worst and search.target.stage in _LOCAL:
      if search.attempt(alone, roots):
        return True
    worst = worst or roots
    if search.attempt(keyframe.drop_extras, roots):
      return True
  return search.attempt(lambda _: None, worst)


def start_rollout(search: Search, starts: Iterable[Sequence[Node]]) -> bool:
  """Finds a first case among ever longer rollouts; returns whether it did."""
  return any(
    search.attempt(edit, roots)
    for roots in starts
    for edit in (keyframe.drop_extras, lambda _: None)
  )


def shrink(search: Search, wanted: Sequence[str]) -> None:
  """Makes the case smaller until no edit does, or time runs out."""
  # Now, while there are dampers and servos for random velocities to act on.
  _into_keyframe(search)
  any(search.attempt(edit) for edit in _jumps(search.case, wanted))
  while _fewer_elements(search, wanted) or _into_keyframe(search):
    pass
  # new values may lead to another fault of the same field, of another size
  search.least_gap = search_lib.gap(search.case.finding) / 2
  _fewer_steps(search)
  _smaller_assets(search)
  while _defaults(search) and _fewer_elements(search, wanted):
    pass
  search.doing = 'rounding numbers'
  for digits in _DIGITS:
    search.most(
      _listed(search, functools.partial(values.roundable, digits=digits)),
      functools.partial(values.round_off, digits=digits),
    )
  _defaults(search)


def _listed(search: Search, listing: Callable[[Node], list]) -> list:
  """Returns the items of the model, and those that only its variant has."""
  items = (item for root in search.case.roots for item in listing(root))
  return list(dict.fromkeys(items))


def _holders(root: Node, wanted: Iterable[str]) -> set[str]:
  """Returns the bodies that hold the elements, or hold what those refer to."""
  nodes, above = tree.index(root), tree.parents(root)
  found = set()
  for each in set(wanted) & nodes.keys():
    found |= _holders(root, tree.needs(nodes[each]))
    holder = nodes[each] if nodes[each].tag == 'body' else above[nodes[each]]
    if holder.tag == 'body':
      found.add(holder.attrib['_id'])
  return found


def _isolate(root: Node, wanted: Sequence[str], free: bool) -> None:
  """Keeps only some elements and their bodies, each hung from the world."""
  # an explicit pair is what makes its geoms collide
  pairs = [p for p in tree.of_kind(root, 'pair') if tree.needs(p) <= {*wanted}]
  wanted = [*wanted, *tree.ids(pairs)]
  tree.keep_only(root, wanted)
  holders = _holders(root, wanted)
  bodies.reroot(root, holders, free)
  tree.keep_only(root, [*wanted, *holders])


def _jumps(case: search_lib.Case, wanted: Sequence[str]) -> Iterator[tree.Edit]:
  """Yields edits that keep ever more around the finding's elements."""
  root = case.root
  nodes, above = tree.index(root), tree.parents(root)
  holders = _holders(root, wanted)
  if len(tree.of_kind(root, 'body')) <= len(holders):
    return

  def around(body_ids: Iterable[str]) -> list[str]:
    """Returns the bodies' elements, and what touches or acts on them."""
    own = {n.attrib['_id'] for body in body_ids for n in nodes[body]}
    own = {i for i in own if nodes[i].tag != 'body'} | {*body_ids, *wanted}
    for kind in reversed(_ATTACHED):
      own |= {
        *tree.ids(n for n in tree.of_kind(root, kind) if tree.needs(n) & own)
      }
    touched = [pair for pair in _touching(case) if pair & own]
    return sorted(own.union(*touched))

  def whole_tree(body: Node) -> list[str]:
    while above[body].tag == 'body':
      body = above[body]
    return tree.ids(body.iter('body'))

  below = [i for b in holders for i in tree.ids(nodes[b].iter('body'))]
  trees = [i for b in holders for i in whole_tree(nodes[b])]
  if case.finding.stage not in _LOCAL:
    yield functools.partial(_isolate, wanted=around(holders), free=False)
  for kept in (wanted, around(holders), around(below), around(trees)):
    yield functools.partial(tree.keep_only, wanted=kept)


def _touching(case: search_lib.Case) -> list[set[str]]:
  """Returns the ids of the geoms of each of the reference's contacts."""
  return [
    {tree.key('geom', case.mjm.geom(i).name) for i in geoms if i >= 0}
    for geoms in bodies.contacts(case.mjm)
  ]


def _fewer_elements(search: Search, wanted: Sequence[str]) -> bool:
  """Tries once to remove each kind of element; returns whether any went."""
  before = search.case

  def spare(*kinds: str) -> list[str]:
    root = search.case.root
    needed = tree.closure(root, wanted)
    return [i for i in tree.ids(tree.of_kind(root, *kinds)) if i not in needed]

  search.doing = 'removing bodies'
  search.most(spare('body'), tree.remove)
  search.doing = 're-rooting'
  for free in (False, True):
    for body in reversed(tree.ids(tree.of_kind(search.case.root, 'body'))):
      if _cut(search, body, wanted, free):
        break
  search.doing = 'removing elements'
  search.most(spare(*_ATTACHED, *_OTHERS), tree.remove)
  search.doing = 'freezing joints'
  search.most(spare('joint'), bodies.freeze)
  search.doing = 'merging bodies'
  fixed = tree.of_kind(search.case.root, 'body')
  fixed = [body for body in fixed if body.find('joint') is None]
  search.most(tree.ids(fixed), functools.partial(_dissolve, wanted=wanted))
  return search.case is not before


def _into_keyframe(search: Search) -> bool:
  """Looks for a state that shows the finding with a keyframe alone."""
  if not states_lib.extras(search.case.mjm):
    return False
  search.doing = 'looking for a state that a keyframe can hold'
  return search.attempt(keyframe.drop_extras) or any(
    search.attempt(functools.partial(keyframe.trade_extras, seed=seed))
    for seed in range(_STIRS)
  )


def _fewer_steps(search: Search) -> None:
  """Ends a rollout as early as still shows the finding, by bisection."""
  search.doing = 'shortening the rollout'
  too_few = 1
  while (enough := keyframe.steps(search.case.mjm)) > too_few + 1:
    count = (too_few + enough) // 2
    if not search.attempt(functools.partial(keyframe.set_steps, count=count)):
      too_few = count


def _cut(search: Search, body: str, wanted: Sequence[str], free: bool) -> bool:
  """Tries to attach a body to the world, and to drop the rest of its tree."""
  root = search.case.root
  node, above = tree.index(root)[body], tree.parents(root)
  top = node
  while above[top].tag == 'body':
    top = above[top]
  lost = {*tree.ids(top.iter())} - {*tree.ids(node.iter())}
  if not lost or lost & {*wanted, *_holders(root, wanted)}:
    return False

  def edit(root: Node) -> None:
    bodies.reroot(root, [body], free)
    tree.remove(root, [top.attrib['_id']])
    _require(root, wanted)

  return search.attempt(edit)


def _dissolve(root: Node, ids: Sequence[str], wanted: Sequence[str]) -> None:
  bodies.dissolve(root, ids)
  _require(root, wanted)


def _require(root: Node, wanted: Sequence[str]) -> None:
  """Raises ValueError, to save a trial, if the finding's element is gone."""
  if not {*wanted} <= {*tree.index(root), tree.key('body', 'world')}:
    raise ValueError('the edit removes the element')


def _smaller_assets(search: Search) -> None:
  search.doing = 'simplifying meshes and height fields'

  def everywhere(kind: str) -> list[str]:
    found = [set(tree.ids(tree.of_kind(r, kind))) for r in search.case.roots]
    return sorted(set.intersection(*found))

  def attempt(edit: Callable[..., None], *arguments: object) -> bool:
    return search.attempt(lambda root: edit(root, *arguments))

  def vertices(mesh: str) -> int:
    return len(assets.vertices(tree.index(search.case.root)[mesh]))

  for mesh in everywhere('mesh'):
    if not vertices(mesh) or attempt(assets.to_box, mesh):
      continue
    attempt(assets.to_hull, mesh)
    if 'face' not in tree.index(search.case.root)[mesh].attrib:
      for parts in (2, 4, 8):
        while vertices(mesh) > _FEW_VERTICES and any(
          attempt(assets.thin, mesh, part, parts) for part in range(parts)
        ):
          pass
  for hfield in everywhere('hfield'):
    attempt(values.reset, [(hfield, 'elevation')])
    for axis in (0, 1):
      while any(attempt(assets.crop, hfield, axis, p) for p in (0.5, 0, 1)):
        pass


def _defaults(search: Search) -> bool:
  search.doing = 'returning values to their defaults'
  # a body with geoms can take its inertia from them
  inertials = [
    inertial
    for body in tree.of_kind(search.case.root, 'body')
    for inertial in body.findall('inertial')
  ]
  changed = search.most(tree.ids(inertials), tree.remove)
  return search.most(_listed(search, values.settable), values.reset) or changed
