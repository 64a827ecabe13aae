"""When a real engine refuses a model, the reason names the element."""

from absl.testing import absltest
from absl.testing import parameterized
import mujoco

from tests import fixture

_MODEL = """<mujoco><option {option}/>
  <asset><mesh name="tip" vertex="0 0 0 .1 0 0 0 .1 0 0 0 .1"/></asset>
  <worldbody><geom name="floor" {floor}/><site name="mark"/>
    <body name="arm" pos="0 0 1"><joint/><site name="end" pos=".2 0 0"/>
      <geom name="hand" {hand}/></body>{more}
  </worldbody>{sections}
</mujoco>"""
_USUAL = {
  'option': '',
  'floor': 'type="plane" size="1 1 1" condim="1"',
  'hand': 'size=".1"',
  'more': '',
  'sections': '',
}
_PAD = '<adhesion name="pad" body="arm" ctrlrange="0 1"/>'
_CLOTH = '<flexcomp name="cloth" dim="2" count="2 2 1" spacing=".1 .1 .1"/>'


def _sensors(refused):
  usual = '<contact name="usual" geom1="floor" geom2="hand" reduce="mindist"/>'
  return {'sections': f'<sensor>{usual}{refused}</sensor>'}


class RefusalsTest(parameterized.TestCase):
  @parameterized.parameters(
    (
      'mjx',
      {'hand': 'type="mesh" mesh="tip" margin=".01"'},
      'margin: geom hand',
    ),
    (
      'mjx',
      {'option': 'cone="elliptic"', 'hand': 'size=".1" condim="1"'},
      'condim 1: geom floor, geom hand',
    ),
    (
      'mjx',
      {
        'floor': 'type="box" size="1 1 1"',
        'hand': 'type="cylinder" size="1 1"',
      },
      'mjGEOM_CYLINDER: geom hand',
    ),
    ('mjx', {'more': _CLOTH}, 'flex cloth'),
    ('mjx', _sensors('<contact name="s" body1="arm"/>'), 'body: sensor s)'),
    ('mjx', _sensors('<contact name="s" site="end"/>'), 'site: sensor s)'),
    ('mjx', _sensors('<contact name="s" subtree1="arm"/>'), 'tree: sensor s)'),
    ('mjx', _sensors('<contact name="s" reduce="netforce"/>'), ': sensor s)'),
    (
      'mjx',
      {'sections': f'<actuator>{_PAD}</actuator>'},
      'actuator pad',
    ),
    ('mjx', _sensors('<e_kinetic name="s"/>'), 'sensor s)'),
    (
      'warp',
      _sensors('<distance name="s" site1="mark" site2="end"/>'),
      'site: sensor s)',
    ),
    (
      'warp',
      {'more': _CLOTH.replace('dim="2"', 'dim="2" rigid="true"')},
      'flex cloth',
    ),
  )
  def test_it_names_the_element(self, backend, parts, named):
    mjm = mujoco.MjModel.from_xml_string(_MODEL.format(**_USUAL | parts))
    result = fixture.check(mjm, backend=backend, steps=1)
    self.assertEqual(result.verdict, 'inconclusive')
    self.assertIn('refuses the model', result.reason)
    self.assertIn(named, result.reason)


if __name__ == '__main__':
  absltest.main()
