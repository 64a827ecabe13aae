"""Carries a state on the tree, and writes it as the model's keyframe."""

from collections.abc import Iterator
import copy

import mujoco
import numpy as np

from mujoco_parity.commands.reduce import compiled
from mujoco_parity.commands.reduce import tree
from mujoco_parity.commands.reduce.tree import Node
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.states import States

NAME = 'repro'
_STEPS = 'repro/steps'  # the custom numeric that holds a rollout's length

_KEY = {
  **{name: name for name in ('time', 'qpos', 'qvel', 'act', 'ctrl')},
  'mocap_pos': 'mpos',
  'mocap_quat': 'mquat',
}
_BY_DOF = ('qvel', 'qacc_warmstart', 'qfrc_applied')
# parts that are not split among the elements, so they must be dropped before
# any element can be removed
WHOLE = ('history', 'plastic', 'plugin_state', 'userdata')
FORCES = ('qacc_warmstart', 'qfrc_applied', 'xfrc_applied')
ZEROED = ('time', 'qvel', 'act', 'ctrl', *FORCES)


def attach(root: Node, mjm: mujoco.MjModel, state: States) -> None:
  """Stores each part of the first state on the element that it belongs to."""

  def hang(node: Node, part: str, start: int, count: int) -> None:
    if part in state.parts and count:
      node.set(f'_{part}', tree.text(state[part][0, start : start + count]))

  for part in ('time', *WHOLE):
    hang(root, part, 0, state.parts.get(part, np.empty(0)).size)
  coordinates = np.diff(mjm.jnt_qposadr, append=mjm.nq)
  dofs = np.diff(mjm.jnt_dofadr, append=mjm.nv)
  for node, i in compiled.indices(root, mjm, 'joint').items():
    hang(node, 'qpos', mjm.jnt_qposadr[i], coordinates[i])
    for part in _BY_DOF:
      hang(node, part, mjm.jnt_dofadr[i], dofs[i])
  for node, i in compiled.indices(root, mjm, 'body').items():
    hang(node, 'xfrc_applied', 6 * i, 6)
    if (mocap := mjm.body_mocapid[i]) >= 0:
      hang(node, 'mocap_pos', 3 * mocap, 3)
      hang(node, 'mocap_quat', 4 * mocap, 4)
  counts = getattr(mjm, 'actuator_ctrlnum', np.ones(mjm.nu, int))
  for node, i in compiled.indices(root, mjm, 'actuator').items():
    hang(node, 'ctrl', counts[:i].sum(), counts[i])
    hang(node, 'act', mjm.actuator_actadr[i], mjm.actuator_actnum[i])
  for node, i in compiled.indices(root, mjm, 'equality').items():
    node.attrib.pop('active', None)
    if not state['eq_active'][0, i]:
      node.set('active', 'false')


def set_steps(root: Node, count: int) -> None:
  """Makes the state the start of a rollout of some steps."""
  root.set('_steps', str(count))


def steps(mjm: mujoco.MjModel) -> int:
  """Returns how many steps a rendered model is to take from its keyframe."""
  found = mujoco.mj_name2id(mjm, mujoco.mjtObj.mjOBJ_NUMERIC, _STEPS)
  return int(mjm.numeric(found).data[0]) if found >= 0 else 1


def state(mjm: mujoco.MjModel) -> States:
  """Returns the state that a rendered model holds."""
  return states_lib.initial(mjm, NAME)


def clear(node: Node, part: str) -> None:
  """Returns one element's part of the state to what a reset leaves."""
  if part in WHOLE:
    node.attrib.pop(f'_{part}', None)
  elif f'_{part}' in node.attrib:
    node.set(f'_{part}', tree.text(0 * tree.numbers(node, f'_{part}')))


def drop_extras(root: Node) -> None:
  """Clears all that a keyframe cannot hold."""
  for node in root.iter():
    for part in (*WHOLE, *FORCES):
      clear(node, part)


def trade_extras(root: Node, seed: int) -> None:
  """Clears all that a keyframe cannot hold, and randomizes the velocities."""
  drop_extras(root)
  rng = np.random.default_rng(seed)
  for joint in tree.of_kind(root, 'joint'):
    qvel = tree.numbers(joint, '_qvel')
    qvel += rng.normal(size=len(qvel)) * 3 ** (seed % 3)
    joint.set('_qvel', tree.text(qvel.astype('f')))


def _owners(root: Node) -> Iterator[Node]:
  """Yields what may carry state, in the order of the compiled model."""
  yield root
  for body in tree.of_kind(root, 'body'):
    yield body
    yield from body.findall('joint')
  yield from tree.of_kind(root, 'actuator')


def render(root: Node) -> str:
  """Returns the MJCF with the state written in."""

  def gathered(part: str) -> str:
    return ' '.join(filter(None, (n.get(f'_{part}') for n in _owners(root))))

  def says_something(part: str, words: str) -> bool:
    return bool(set(words.split()) - ({'0'} if part in ZEROED else set()))

  result = copy.copy(root)
  custom = Node('custom')
  for part in (*FORCES, *WHOLE):
    if says_something(part, words := gathered(part)):
      world = '0 0 0 0 0 0 ' if part == 'xfrc_applied' else ''
      custom.append(
        Node('numeric', name=states_lib.EXTRA_PREFIX + part, data=world + words)
      )
  if count := root.get('_steps'):
    custom.append(Node('numeric', name=_STEPS, data=count))
  key = Node('key', name=NAME)
  for part, name in _KEY.items():
    if says_something(part, words := gathered(part)):
      key.set(name, words)
  result.extend([custom, Node('keyframe')])
  result[-1].append(key)
  return tree.render(result)
