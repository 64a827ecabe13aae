// Draws layers of shapes with three.js. All of a page's views share one renderer.
'use strict';

const GROUND_RADII = 12;  // how far around the view's centre ground is drawn
const BEHIND = 1.002;  // how much further from the eye a ghost is drawn

class Painter {
  /** The shared painter, or null if the browser has no WebGL. */
  static shared() {
    if (!Painter.one || Painter.one.renderer.getContext().isContextLost()) {
      const canvas = document.createElement('canvas');
      const context = canvas.getContext('webgl2', {antialias: true, alpha: false});
      Painter.one = context && new Painter(canvas, context);
    }
    return Painter.one;
  }

  constructor(canvas, context) {
    this.renderer = new THREE.WebGLRenderer({canvas, context});
    this.materials = new Map();
    const shades = [255, 236, 236, 255].flatMap((grey) => [grey, grey, grey, 255]);
    this.tiles = Object.assign(
        new THREE.DataTexture(new Uint8Array(shades), 2, 2),
        {wrapS: THREE.RepeatWrapping, wrapT: THREE.RepeatWrapping});
    this.tiles.needsUpdate = true;
  }

  material({geom, colour}, opacity, colorWrite) {
    const isGround = !geom.radius;
    const key = [colour.getHex(), opacity, colorWrite, isGround].join();
    if (!this.materials.has(key)) {
      this.materials.set(key, new THREE.MeshLambertMaterial({
        color: colour,
        opacity,
        colorWrite,
        map: isGround ? this.tiles : null,
        fog: isGround,
        // blends as `transparent` does, but is ordered by `renderOrder` alone
        blending: THREE.CustomBlending,
        side: THREE.DoubleSide,
      }));
    }
    return this.materials.get(key);
  }

  /** An empty scene, lit from beside the camera, whose ground fades out. */
  stage(camera, sky) {
    const stage = new THREE.Scene(), {distance, radius} = camera;
    stage.background = sky;
    stage.fog = new THREE.Fog(sky, distance + radius, distance + 7 * radius);
    const lamp = new THREE.DirectionalLight(0xffffff, 0.5);
    lamp.position.set(-0.4, 0.75, 0.55).applyQuaternion(camera.quaternion);
    return stage.add(lamp, new THREE.AmbientLight(0xffffff, 0.55));
  }

  /**
   * Returns a canvas with the layers drawn in their order.
   *
   * A layer is a list of {geom, shape, pose, colour}, with an `alpha`. Only its
   * nearest surface shows, so a translucent one is a single shaded skin. One
   * that is `behind` does not show where it coincides with an earlier one.
   */
  paint(layers, camera, density, sky) {
    const stage = this.stage(camera, sky), patches = [];
    const tile = 2 ** Math.round(Math.log2(camera.radius / 2.5));
    this.tiles.repeat.setScalar(0.5 / tile);
    const away = new THREE.Matrix4().makeScale(BEHIND, BEHIND, BEHIND)
        .setPosition(camera.position.clone().multiplyScalar(1 - BEHIND));
    layers.forEach(({items, alpha, behind}, order) => {
      for (const item of items) {
        let {geom, shape, pose} = item;
        if (!shape) {
          shape = patch(geom.size, pose, camera.center, GROUND_RADII * camera.radius);
          patches.push(shape);
        }
        // a translucent layer writes its depth first, and its colour after
        for (const shows of alpha < 1 ? [false, true] : [true]) {
          const mesh = new THREE.Mesh(shape, this.material(item, alpha, shows));
          mesh.matrixAutoUpdate = false;
          mesh.matrix.copy(behind ? away.clone().multiply(pose) : pose);
          mesh.renderOrder = 2 * order + shows;
          stage.add(mesh);
        }
      }
    });
    this.renderer.setDrawingBufferSize(camera.width, camera.height, density);
    this.renderer.render(stage, camera);
    patches.forEach((each) => each.dispose());
    return this.renderer.domElement;
  }
}
