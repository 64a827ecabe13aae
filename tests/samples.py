"""The tests' models and files. This needs nothing of the package."""

import copy
import pathlib

import mujoco

ROOT = pathlib.Path(__file__).parent.parent
CASES = ROOT / 'tests' / 'cases'
MODELS = ROOT / 'tests' / 'models'
EXAMPLES = ROOT / 'examples' / 'models'


def example(name):
  return mujoco.MjModel.from_xml_path(str(EXAMPLES / f'{name}.xml'))


def model(name):
  return mujoco.MjModel.from_xml_path(str(MODELS / f'{name}.xml'))


def case(name):
  return str(CASES / f'{name}.xml')


def variant(mjm, field, index=(), scale=1.0, shift=0.0):
  """Returns a copy with one parameter changed, and its constants redone."""
  mjm = copy.copy(mjm)
  if field == 'opt.timestep':
    mjm.opt.timestep = mjm.opt.timestep * scale + shift
    return mjm
  owner, _, name = field.rpartition('.')
  values = getattr(mjm.opt if owner else mjm, name)
  values[index] = values[index] * scale + shift
  mujoco.mj_setConst(mjm, mujoco.MjData(mjm))
  return mjm
