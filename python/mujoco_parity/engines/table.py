"""The one table of backends. It imports no engine, so that --help is quick."""

from typing import NamedTuple


class Row(NamedTuple):
  """Where a backend's parts are.

  Attributes:
    folder: under engines/.
    engine: the subclass of Backend in the folder's engine.py.
    needs: the subclass of Needs in its install.py.
    has_script: whether its script.py and script.py.tmpl can write a reproducer.
    module: the module that defines the user's own models, which its
      simulation.py reads.
    has_probe: whether its probe.py can see which of its functions run.
    robots: real robots that its package ships, from the folder of `module`.
  """

  folder: str
  engine: str = 'Backend'
  needs: str = 'Needs'
  has_script: bool = False
  module: str | None = None
  has_probe: bool = False
  robots: tuple[str, ...] = ()


_HUMANOID = 'test_data/humanoid/humanoid.xml'

ROWS = {
  'warp': Row(
    'warp',
    has_script=True,
    module='mujoco_warp',
    has_probe=True,
    robots=(_HUMANOID, 'test_data/aloha_pot/scene.xml'),
  ),
  'mjx': Row('mjx', has_script=True, module='mujoco.mjx', robots=(_HUMANOID,)),
  'mjx64': Row('mjx', 'Backend64', has_script=True),
  'mjx_warp': Row('mjx_warp'),
  'native32': Row('native'),
  'newton': Row('newton', 'MujocoBackend', 'MujocoNeeds'),
  'steel': Row('newton', 'SteelBackend'),
  'pinocchio': Row('pinocchio'),
}

# the backend when none is given, and the package that brings it and MuJoCo
DEFAULT, DEFAULT_PACKAGE = 'warp', 'mujoco-warp'
