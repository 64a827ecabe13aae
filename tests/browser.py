"""Headless Chromium, driven through the DevTools protocol on a pipe."""

import base64
import json
import os
import pathlib
import select
import shutil
import subprocess
import tempfile

_SECONDS = 180
_FLAGS = (
  '--headless',
  '--remote-debugging-pipe',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-dev-shm-usage',
  '--disable-quic',
  '--disable-sync',
  '--hide-scrollbars',
  # WebGL without a GPU
  '--use-angle=swiftshader',
  '--enable-unsafe-swiftshader',
)
# Chromium reads descriptor 3 and writes to 4
_PIPED = ('sh', '-c', 'exec "$@" 3<&0 4>&1 </dev/null >&2', 'sh')


def _program():
  for name in (
    os.environ.get('MUJOCO_PARITY_CHROMIUM', ''),
    'chromium-headless-shell',
    'chromium',
    'google-chrome',
  ):
    if found := shutil.which(name):
      return found
  raise RuntimeError('put Chromium on PATH, or in MUJOCO_PARITY_CHROMIUM')


class Browser:
  """One tab, and the errors and requests of the page that it last opened."""

  def __init__(self):
    self.errors, self.requests = [], []
    self._buffer, self._calls, self._session = b'', 0, {}
    self._loaded = False
    self._home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    home = self._home.name
    self._log = pathlib.Path(home, 'log')
    flags = [*_FLAGS, f'--user-data-dir={home}']
    flags += ['--no-sandbox'] * (os.geteuid() == 0)
    with self._log.open('w') as log:
      self._process = subprocess.Popen(
        [*_PIPED, _program(), *flags],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        bufsize=0,
        env=os.environ | {'HOME': home},
      )
    tab = self.call('Target.createTarget', url='about:blank')
    self._session = self.call('Target.attachToTarget', flatten=True, **tab)
    for domain in ('Page', 'Runtime', 'Log', 'Network'):
      self.call(f'{domain}.enable')
    self.resize(1160, 900)

  def close(self):
    self._process.stdin.close()
    try:
      self._process.wait(10)
    except subprocess.TimeoutExpired:
      self._process.kill()
      self._process.wait()
    self._process.stdout.close()
    self._home.cleanup()

  def resize(self, width, height):
    size = dict(width=width, height=height, deviceScaleFactor=1, mobile=False)
    self.call('Emulation.setDeviceMetricsOverride', **size)

  def open(self, path):
    self.errors, self.requests, self._loaded = [], [], False
    self.call('Page.navigate', url=pathlib.Path(path).absolute().as_uri())
    while not self._loaded:
      self._receive()

  def run(self, script):
    """Returns the value of an expression, awaited if it is a promise."""
    reply = self.call(
      'Runtime.evaluate',
      expression=script,
      awaitPromise=True,
      returnByValue=True,
    )
    if 'exceptionDetails' in reply:
      raise RuntimeError(reply['result'].get('description'))
    return reply['result'].get('value')

  def click(self, selector, across=0.5):
    """Clicks some way across an element, and returns where."""
    box = self.run(f"""{{
      const element = document.querySelector({json.dumps(selector)});
      element.scrollIntoView({{block: 'nearest'}});
      element.getBoundingClientRect().toJSON();
    }}""")
    x, y = box['x'] + across * box['width'], box['y'] + box['height'] / 2
    self.mouse('mouseMoved', x, y)
    for kind in ('mousePressed', 'mouseReleased'):
      self.mouse(kind, x, y, button='left', clickCount=1)
    return x, y

  def mouse(self, kind, x, y, **options):
    self.call('Input.dispatchMouseEvent', type=kind, x=x, y=y, **options)

  def screenshot(self):
    return base64.b64decode(self.call('Page.captureScreenshot')['data'])

  def call(self, method, **params):
    self._calls += 1
    message = dict(id=self._calls, method=method, params=params)
    self._process.stdin.write(
      json.dumps(message | self._session).encode() + b'\0'
    )
    while (reply := self._receive()).get('id') != self._calls:
      pass
    if 'error' in reply:
      raise RuntimeError(f'{method}: {reply["error"]}')
    return reply['result']

  def _receive(self):
    pipe = self._process.stdout
    while b'\0' not in self._buffer:
      ready = select.select([pipe], [], [], _SECONDS)[0]
      if not (more := ready and pipe.read(1 << 20)):
        raise RuntimeError(f'Chromium is silent:\n{self._log.read_text()}')
      self._buffer += more
    text, self._buffer = self._buffer.split(b'\0', 1)
    message = json.loads(text)
    params = message.get('params', {})
    match message.get('method'):
      case 'Page.loadEventFired':
        self._loaded = True
      case 'Network.requestWillBeSent':
        self.requests.append(params['request']['url'])
      case 'Runtime.exceptionThrown' | 'Page.javascriptDialogOpening':
        self.errors.append(params)
      case 'Runtime.consoleAPICalled' if params['type'] == 'error':
        self.errors.append(params)
      case 'Log.entryAdded' if params['entry']['level'] == 'error':
        self.errors.append(params['entry'])
    return message
