"""The example walker, its policy and its variants."""

import runpy
import types

import mujoco
import numpy as np

import mujoco_parity
from tests import fixture

FOLDER = fixture.ROOT / 'examples' / 'policy'
MODEL = FOLDER / 'walker.xml'

walker, variants = (
  types.SimpleNamespace(**runpy.run_path(str(FOLDER / name)))
  for name in ('walker.py', 'variants.py')
)


def model():
  return mujoco.MjModel.from_xml_path(str(MODEL))


def flailing():
  """Returns a policy under which the walker is chaotic, and often falls."""
  shape = walker.CONTROLS, walker.INPUTS
  return walker.Policy(np.random.default_rng(0).normal(0, 2, shape))


def compare(mjm=MODEL, policy=walker.Policy, **options):
  """Returns the report of the example, or of what replaces parts of it."""
  usual = {
    'metrics': walker.METRICS,
    'episodes': 16,
    'steps': 25,
    'decimation': walker.DECIMATION,
  }
  return mujoco_parity.compare_policy(mjm, policy, **usual | options)
