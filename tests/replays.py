"""Results with a replay, for the tests of the HTML page."""

import dataclasses
import functools
from xml.sax import saxutils

import mujoco
import numpy as np

from mujoco_parity.commands.check import checking
from mujoco_parity.core import elements
from mujoco_parity.core import results
from mujoco_parity.core import states as states_lib
from mujoco_parity.engines.reference import evaluator
from mujoco_parity.engines.reference import pipeline
from mujoco_parity.report import checks
from mujoco_parity.report.html import page as html
from mujoco_parity.report.html import replay
from tests import fixture

NAME = (
  '</script>"\'<b class=mine>&lt;<img class=mine src=x onerror=alert(1)>'
  '%{x}<!--'
)
_SCENE = f"""
<mujoco>
  <asset>
    <hfield name="hill" nrow="4" ncol="6" size=".5 .5 .1 .1"/>
    <mesh name="wedge" vertex="0 0 0  .2 0 0  0 .2 0  0 0 .2"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="2 2 1"/>
    <geom type="hfield" hfield="hill" pos="0 .8 .01"/>
    <body name={saxutils.quoteattr(NAME)} pos="0 0 .12">
      <freejoint/>
      <geom name={saxutils.quoteattr(NAME)} size=".1"/>
    </body>
    <body name="arm" pos=".8 0 .8">
      <joint name="hinge" axis="0 1 0"/>
      <geom type="capsule" size=".03" fromto="0 0 0 .3 0 0"/>
      <geom type="mesh" mesh="wedge"/>
      <geom type="box" size=".04 .04 .04" pos=".3 0 0"/>
      <geom type="cylinder" size=".03 .1" pos=".2 0 0"/>
      <geom type="ellipsoid" size=".02 .1 .04" pos=".1 0 0"/>
      <geom size=".01" group="3"/>
      <site name="tip"/>
    </body>
  </worldbody>
  <tendon><fixed><joint joint="hinge" coef="1"/></fixed></tendon>
  <actuator><motor joint="hinge"/></actuator>
  <sensor><gyro site="tip"/></sensor>
</mujoco>
"""
BALL, ARM = 2, [3, 4, 5, 6, 7]


def check(mjm, **options):
  request = checking.Request(replay=True, **options)
  return checking.Job(mjm, request).check('native32')


@functools.cache
def differing():
  """The backend's ball is 5 mm larger."""
  mjm = mujoco.MjModel.from_xml_string(_SCENE)
  variant = fixture.variant(mjm, 'geom_size', (BALL, 0), shift=0.005)
  return check(mjm, backend_model=variant)


def again(result, evaluate=None, **changes):
  """Returns the result with other details, and MuJoCo as the backend."""
  engine = evaluator.installed(result.detail.mjm)
  detail = dataclasses.replace(result.detail, **changes)
  return replay.attach(
    dataclasses.replace(result, detail=detail),
    evaluate or functools.partial(pipeline.whole, engine, detail.mjm),
  )


def render(*found):
  return html.render(checks.describe(found), {'mujoco': mujoco.__version__})


def feet_only():
  """Returns a leg of which only the foot has a geom."""
  mass = '<inertial pos="0 0 -.1" mass="1" diaginertia=".01 .01 .01"/>'
  return mujoco.MjModel.from_xml_string(
    '<mujoco><worldbody><geom type="plane" size="0 0 1"/>'
    f'<body pos="0 0 .5"><freejoint/>{mass}'
    f'<body name="thigh" pos=".2 0 0"><joint name="hip"/>{mass}'
    f'<body name="calf" pos="0 0 -.2"><joint/>{mass}'
    '<geom size=".02" pos="0 0 -.2"/></body></body></body></worldbody></mujoco>'
  )


def crowd(balls):
  """Returns balls on a floor, each a little deeper than the one before."""
  bodies = ''.join(
    f'<body pos="{n % 20 / 8} {n // 20 / 8} {0.049 - n * 1e-6}">'
    f'<joint type="slide"/><geom name="ball{n}" size=".05"/></body>'
    for n in range(balls)
  )
  return mujoco.MjModel.from_xml_string(
    '<mujoco><worldbody><geom name="floor" type="plane" size="9 9 1"/>'
    f'{bodies}</worldbody></mujoco>'
  )


def at_rest(mjm, *findings):
  """Returns a result of a model's first state, for `again`."""
  detail = results.Detail(mjm, states_lib.initial(mjm), {}, np.zeros(1, bool))
  result = results.Result('model', 'other', 'match', 1, detail=detail)
  return result.with_findings(findings)


def finding_of(mjm, one, other):
  """Returns a finding in the first state, of two geoms or flexes by id."""
  code = int(elements.pair_code(mjm, np.array([one, other])))
  locus = elements.describe(mjm, 'pair', code)
  where = 'collision', 'contact.count', locus.text, None
  return results.Finding(1, *where, 0, 1, 1, 0, 10, where=results.Where(locus))
