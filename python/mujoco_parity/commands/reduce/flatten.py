"""Turns a model into a tree with no includes, defaults, frames or files."""

from collections.abc import Iterator
import contextlib
import ctypes
import pathlib
import re
from typing import NamedTuple

import mujoco
import numpy as np

from mujoco_parity import errors
from mujoco_parity.commands.reduce import assets
from mujoco_parity.commands.reduce import compiled
from mujoco_parity.commands.reduce import parameters
from mujoco_parity.commands.reduce import skeleton
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce.tree import Node
from mujoco_parity.core import names
from mujoco_parity.core import parameters as parameters_lib
from mujoco_parity.io import models

# taken from the compiled model, in which frames and mesh poses are applied
_COMPILED = {
  'body': ('pos', 'quat'),
  'joint': ('pos', 'axis'),
  'geom': ('pos', 'quat', 'size'),
  'site': ('pos', 'quat', 'size'),
  'camera': ('pos', 'quat'),
}
_INERTIAL = {
  'pos': 'ipos',
  'quat': 'iquat',
  'mass': 'mass',
  'diaginertia': 'inertia',
}
_SECTIONS = ('tendon', 'actuator', 'sensor', 'equality')
_TAGS = (*_COMPILED, *'flex mesh hfield instance pair exclude numeric'.split())
_UNUSED_TAGS = (
  'default visual keyframe light texture material skin text tuple'.split()
)
_UNUSED = 'class childclass material rgba castshadow texcoord elemtexcoord'
# with 17 digits, 0.05 prints as 0.050000000000000003
_LONG = re.compile(r'\d+\.\d{12,}(e[-+]\d+)?')
# the custom numerics that a backend reads
_READ = ('max_contact_points', 'max_geom_pairs', 'contact_sensor_maxmatch')


class Flat(NamedTuple):
  root: Node
  stale: list[str]  # the derived constants that the model holds stale values of


def flatten(source: models.Source, mjm: mujoco.MjModel) -> Flat:
  """Returns a tree that compiles to the parameters of a model.

  Args:
    source: what the model was loaded from.
    mjm: the model as it ran, with overrides and the values of its world.

  Raises:
    InputError: if MJCF cannot state one of its parameters.
  """
  label, spec = models.label(source), _spec(source)
  try:
    with models.quiet():
      original = spec and spec.compile()
      root = _tree(spec or skeleton.build(mjm, label), mjm)
      flat = mujoco.MjModel.from_xml_string(tree.render(root))
      if parameters.write(root, mjm, flat):
        flat = mujoco.MjModel.from_xml_string(tree.render(root))
  except errors.InputError:
    raise
  except (ValueError, mujoco.FatalError) as error:
    message = f'cannot write {label} as MJCF: {errors.one_line(error)}'
    raise errors.InputError(message) from error
  wrong = parameters.differing(mjm, flat)
  # Only changes from the source count; MuJoCo has saved the rest as well as it
  # can.
  if original:
    changed = parameters.differing(mjm, original)
    wrong = {name: text for name, text in wrong.items() if name in changed}
  if wrong:
    raise errors.InputError(
      f'cannot write {label} as MJCF, which has no way to state '
      + ', '.join(wrong.values())
    )
  return Flat(root, parameters.stale(mjm, flat))


def _spec(source: models.Source) -> mujoco.MjSpec | None:
  """Returns a spec of our own to edit, unless the source is compiled."""
  if isinstance(source, mujoco.MjSpec):
    return source.copy()
  is_compiled = isinstance(source, mujoco.MjModel | models.Built)
  if is_compiled or str(source).lower().endswith('.mjb'):
    return None
  return models.read_spec(str(source))


def _tree(spec: mujoco.MjSpec, mjm: mujoco.MjModel) -> Node:
  root = tree.parse(_saved(spec, mjm))
  _apply_defaults(root)
  _strip(root)
  _label(root, 'mujoco')
  order: dict[Node, int] = {}
  for kind in _COMPILED:
    _copy_compiled(root, mjm, kind)
    order |= compiled.indices(root, mjm, kind)
  # MuJoCo saves the elements of a frame apart from their siblings, so restore
  # the order
  for body in (*root.findall('worldbody'), *tree.of_kind(root, 'body')):
    tags = [child.tag for child in body]
    body[:] = sorted(body, key=lambda n: (tags.index(n.tag), order.get(n, 0)))
  assets.inline(root, mjm)
  tree.remove(root, ())
  return root


def _saved(spec: mujoco.MjSpec, mjm: mujoco.MjModel) -> str:
  """Returns MuJoCo's own text of a spec, with every element named."""
  spec.comment = ''
  # to_xml refuses a texture that was made in memory, as a terrain's often is
  for texture in list(spec.textures):
    same = {'name': texture.name, 'type': texture.type}
    spec.delete(texture)
    plain = mujoco.mjtBuiltin.mjBUILTIN_FLAT
    spec.add_texture(builtin=plain, width=1, height=1, **same)
  spec.compile()
  for kind in names.KINDS:
    for each in getattr(spec, compiled.KINDS[kind].listed):
      # what reports call it, so that a finding keeps its element's text
      each.name = each.name or names.name(mjm, kind, each.id)
  for name in parameters_lib.of(mjm):
    if name.startswith('opt.') and hasattr(spec.option, name[4:]):
      setattr(spec.option, name[4:], parameters_lib.get(mjm, name))
  spec.compile()
  with _all_digits():
    return spec.to_xml()


@contextlib.contextmanager
def _all_digits() -> Iterator[None]:
  """Makes to_xml print 17 digits and not 6; the bindings have no switch."""
  try:
    folder = pathlib.Path(mujoco.__file__).parent
    library = ctypes.CDLL(str(next(folder.glob('libmujoco.*'))))
    before = library['_mjPRIVATE__get_xml_precision']()
    put = library['_mjPRIVATE__set_xml_precision']
  except (StopIteration, OSError, AttributeError):
    # poses and inertias stay exact, and every candidate is judged anyway
    yield
    return
  put(17)
  try:
    yield
  finally:
    put(before)


def _merged(own: dict[str, str], inherited: dict[str, str]) -> dict[str, str]:
  """Overlays attributes; a short vector inherits the rest of its numbers."""
  merged = {**own, **inherited, **own}
  for name in own.keys() & inherited.keys():
    head, whole = own[name].split(), inherited[name].split()
    if len(whole) > len(head) and whole[-1][-1].isdigit():
      merged[name] = ' '.join(head + whole[len(head) :])
  return merged


def _apply_defaults(root: Node) -> None:
  classes: dict[str, dict[str, dict[str, str]]] = {'main': {}}

  def collect(default: Node, inherited: dict[str, dict[str, str]]) -> None:
    own = classes[default.get('class', 'main')] = dict(inherited)
    for node in default:
      if node.tag != 'default':
        own[node.tag] = _merged(node.attrib, own.get(node.tag, {}))
    for child in default.findall('default'):
      collect(child, own)

  def apply(node: Node, tag: str, active: str) -> None:
    active = node.get('childclass', active)
    inherited = classes[node.get('class', active)].get(tag, {})
    node.attrib = _merged(node.attrib, inherited)
    for child in node if tag in ('worldbody', 'body', 'frame') else ():
      apply(child, child.tag, active)

  for default in root.findall('default'):
    collect(default, {})
  shared = {'tendon': 'tendon', 'equality': 'equality', 'actuator': 'general'}
  for section in root:
    if section.tag == 'worldbody':
      apply(section, 'worldbody', 'main')
    elif section.tag in (*shared, 'contact', 'asset'):
      for node in section:
        apply(node, shared.get(section.tag, node.tag), 'main')


def _strip(node: Node) -> None:
  """Removes what no compared output depends on, and unwraps frames."""
  children: list[Node] = []
  for child in node:
    unread = child.tag == 'numeric' and child.get('name') not in _READ
    if child.tag not in _UNUSED_TAGS and not unread:
      _strip(child)
      children += child if child.tag == 'frame' else [child]
  node[:], node.text, node.tail = children, None, None
  for name in _UNUSED.split():
    node.attrib.pop(name, None)
  for name in node.attrib.keys() - tree.naming(node) - {'vertex', 'elevation'}:
    node.set(name, _LONG.sub(lambda n: repr(float(n[0])), node.attrib[name]))
  if node.tag == 'compiler':
    kept = ('coordinate', 'autolimits')
    node.attrib = {k: v for k, v in node.items() if k in kept}
    node.set('angle', 'radian')
  if node.tag == 'size':
    node.attrib.pop('nkey', None)
  if node.tag == 'statistic':
    node.attrib = {k: v for k, v in node.items() if k == 'meaninertia'}
  if node.tag in ('potential', 'kinetic'):  # as some versions misspell them
    node.tag = f'e_{node.tag}'
  if node.tag == 'freejoint':
    node.tag = 'joint'
    node.set('type', 'free')
  if node.get('type') == 'free':
    node.attrib.pop('limited', None)  # inherited, and ignored with a warning


def _label(node: Node, label: str) -> None:
  node.set('_id', label)
  for place, child in enumerate(node):
    section = label.removeprefix('mujoco/')
    in_path = node.get('_kind') == 'tendon'
    kind = section if section in _SECTIONS else child.tag
    if section in _SECTIONS or (kind in _TAGS and not in_path):
      child.set('_kind', kind)
      _label(child, tree.key(kind, child.get('name', f'#{place}')))
    else:
      several = len(node.findall(child.tag)) > 1
      suffix = f'/{place}' if several else ''
      _label(child, f'{label}/{child.tag}{suffix}')


def _copy_compiled(root: Node, mjm: mujoco.MjModel, kind: str) -> None:
  for node, i in compiled.indices(root, mjm, kind).items():
    for name in _COMPILED[kind]:
      values = getattr(mjm, f'{compiled.KINDS[kind].prefix}_{name}')[i]
      node.set(name, tree.text(values))
    if kind == 'body':
      node[:] = [child for child in node if child.tag != 'inertial']
      inertial = Node('inertial', _id=f'{node.get("_id")}/inertial')
      for name, array in _INERTIAL.items():
        inertial.set(name, tree.text(getattr(mjm, f'body_{array}')[i]))
      node.insert(0, inertial)
    elif kind == 'geom':
      _tidy_geom(mjm, node, i)


def _tidy_geom(mjm: mujoco.MjModel, node: Node, i: int) -> None:
  for name in ('mass', 'density', 'group', 'shellinertia'):
    node.attrib.pop(name, None)
  size = np.trim_zeros(mjm.geom_size[i], 'b')
  node.set('size', tree.text(size))
  if node.get('type') in ('mesh', 'hfield', 'sdf') or not len(size):
    del node.attrib['size']
  else:
    node.attrib.pop('mesh', None)  # the size is already fitted to it
  for asset in node.attrib.keys() & {'mesh', 'hfield'}:
    node.set(asset, compiled.name(mjm, asset, mjm.geom_dataid[i]))
  # rays pass through what is invisible
  material = mjm.geom_matid[i]
  if not (mjm.mat_rgba[material] if material >= 0 else mjm.geom_rgba[i])[3]:
    node.set('rgba', '0 0 0 0')


def anonymize(root: Node, known: dict[str, str]) -> None:
  """Replaces every name; `known` gathers the new name of each old id."""
  root.set('model', 'reduced')
  for node in root.iter():
    kind = node.get('_kind')
    if kind and kind != 'numeric' and 'name' in node.attrib:
      taken = sum(old.startswith(f'{kind} ') for old in known)
      new = known.setdefault(node.attrib['_id'], f'{kind}{taken + 1}')
      node.set('name', new)
  for node in root.iter():
    for name, kind, old in list(tree.references(node)):
      renamed = (known.get(tree.key(kind, each), each) for each in old)
      node.set(name, ' '.join(renamed))
    node.attrib.pop('user', None)
  _label(root, 'mujoco')
