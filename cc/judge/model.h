// What the rules need to know of an mjModel, under MuJoCo's names.
#ifndef CC_JUDGE_MODEL_H_
#define CC_JUDGE_MODEL_H_

#include <functional>
#include <string>

#include "cc/judge/arrays.h"

namespace mujoco_parity::judge {

// A row of the table of fixed tolerances; see core/fields.py.
struct Fixed {
  double absolute = 0, relative = 0;

  double Around(double x) const { return absolute + relative * std::abs(x); }
};

// The parameters that a world of a batch may have values of its own for.
struct Parameters {
  Numbers gravity, body_mass, body_subtreemass, body_iquat, dof_armature;
  Numbers geom_quat, geom_size, geom_rbound, geom_gap, geom_adhesion;
  Numbers geom_surfacevel, site_quat, pair_gap, pair_adhesion;
  Numbers actuator_gainprm, actuator_biasprm, actuator_dynprm, actuator_acc0;
  Numbers actuator_forcerange;
};

class Model {
 public:
  // Returns a field of the model, flat, or an enumerator such as
  // `mjtJoint.mjJNT_FREE`. If this MuJoCo lacks it, the result is empty.
  using Source = std::function<Numbers(const std::string&)>;

  explicit Model(Source source);

  // Returns a geom's or a flex's type, given its id in a table of contacts.
  int ColliderType(int id) const {
    return id < ngeom ? geom_type[id] : mjGEOM_FLEX;
  }
  // Returns where a diagonal entry is in mjData.M.
  int Diagonal(int dof) const { return M_rowadr[dof] + M_rownnz[dof] - 1; }

 private:
  Ints Read(const std::string& name) const;
  int Int(const std::string& name, int absent = -1) const;
  Source source_;

#define INT(name) const int name = Int(#name)
#define INTS(name) const Ints name = Read(#name)
#define REALS(name) const Numbers name = source_(#name)
#define ENUM(type, name) const int name = Int(#type "." #name)
 public:
  // clang-format off
  INT(nq); INT(nv); INT(nu); INT(na); INT(nC); INT(nbody); INT(ngeom);
  INT(nsite); INT(nflex); INT(nflexvert); INT(ntendon); INT(nwrap);
  INT(nsensordata); INT(nhistory);

  INTS(body_parentid); INTS(body_rootid);
  INTS(jnt_type); INTS(jnt_qposadr); INTS(jnt_dofadr);
  INTS(dof_bodyid); INTS(dof_jntid); INTS(dof_treeid); INTS(dof_simplenum);
  REALS(dof_invweight0);
  INTS(M_rownnz); INTS(M_rowadr); INTS(M_colind);
  INTS(geom_type); INTS(geom_bodyid); INTS(geom_priority); INTS(site_bodyid);
  INTS(flex_vertadr); INTS(flex_vertnum); REALS(flex_radius); REALS(flex_gap);
  INTS(pair_geom1); INTS(pair_geom2); INTS(pair_signature);
  INTS(tendon_adr); INTS(wrap_type); REALS(tendon_lengthspring);
  REALS(tendon_stiffness); REALS(tendon_damping);
  INTS(ten_J_rownnz); INTS(ten_J_rowadr); INTS(ten_J_colind);
  INTS(actuator_trntype); INTS(actuator_dyntype); INTS(actuator_gaintype);
  INTS(actuator_biastype); INTS(actuator_actadr); INTS(actuator_actnum);
  INTS(actuator_actearly); INTS(actuator_ctrllimited); INTS(actuator_history);
  INTS(actuator_ctrladr); INTS(actuator_ctrlnum); INTS(actuator_outnum);
  REALS(actuator_ctrlrange); REALS(actuator_gear);
  INTS(sensor_type); INTS(sensor_needstage); INTS(sensor_dim); INTS(sensor_adr);
  INTS(sensor_objtype); INTS(sensor_objid); INTS(sensor_reftype);
  INTS(sensor_refid); INTS(sensor_history); INTS(sensor_historyadr);

  ENUM(mjtJoint, mjJNT_FREE); ENUM(mjtJoint, mjJNT_BALL);
  ENUM(mjtJoint, mjJNT_SLIDE);
  ENUM(mjtGeom, mjGEOM_PLANE); ENUM(mjtGeom, mjGEOM_SPHERE);
  ENUM(mjtGeom, mjGEOM_CAPSULE); ENUM(mjtGeom, mjGEOM_CYLINDER);
  ENUM(mjtGeom, mjGEOM_BOX); ENUM(mjtGeom, mjGEOM_FLEX);
  ENUM(mjtObj, mjOBJ_GEOM); ENUM(mjtWrap, mjWRAP_JOINT);
  ENUM(mjtTrn, mjTRN_JOINTINPARENT); ENUM(mjtTrn, mjTRN_BODY);
  ENUM(mjtGain, mjGAIN_AFFINE); ENUM(mjtBias, mjBIAS_AFFINE);
  ENUM(mjtBias, mjBIAS_MUSCLE);
  ENUM(mjtDyn, mjDYN_FILTEREXACT); ENUM(mjtDyn, mjDYN_MUSCLE);
  ENUM(mjtDyn, mjDYN_PID); ENUM(mjtDyn, mjDYN_DCMOTOR);
  ENUM(mjtSensor, mjSENS_FORCE); ENUM(mjtSensor, mjSENS_TORQUE);
  ENUM(mjtSensor, mjSENS_CONTACT); ENUM(mjtSensor, mjSENS_SUBTREEANGMOM);
  ENUM(mjtSensor, mjSENS_RANGEFINDER); ENUM(mjtSensor, mjSENS_GEOMDIST);
  ENUM(mjtSensor, mjSENS_GEOMNORMAL); ENUM(mjtSensor, mjSENS_GEOMFROMTO);
  ENUM(mjtSensor, mjSENS_TACTILE); ENUM(mjtStage, mjSTAGE_ACC);
  ENUM(mjtConstraint, mjCNSTR_EQUALITY);
  ENUM(mjtConstraint, mjCNSTR_FRICTION_DOF);
  ENUM(mjtConstraint, mjCNSTR_FRICTION_TENDON);
  ENUM(mjtConstraint, mjCNSTR_LIMIT_JOINT);
  ENUM(mjtConstraint, mjCNSTR_LIMIT_TENDON);
  ENUM(mjtConstraint, mjCNSTR_CONTACT_FRICTIONLESS);
  ENUM(mjtConstraint, mjCNSTR_CONTACT_ELLIPTIC);
  // clang-format on
#undef ENUM
#undef REALS
#undef INTS
#undef INT

  const double timestep = source_("opt.timestep").at(0);
  const double tolerance = source_("opt.tolerance").at(0);
  const double ccd_tolerance = source_("opt.ccd_tolerance").at(0);
  const double meaninertia = source_("stat.meaninertia").at(0);
  const int iterations = Int("opt.iterations");
  const bool elliptic = Int("opt.cone") == Int("mjtCone.mjCONE_ELLIPTIC");
  const bool rk4 = Int("opt.integrator") == Int("mjtIntegrator.mjINT_RK4");
  const bool adhesion = Int("flg_adhesion", 0);
  const bool surfacevel = Int("flg_surfacevel", 0);
  const int nactuator = actuator_trntype.size();
  const int colliders = std::max(ngeom + nflex, 1);

  Parameters usual;
  Fixed solver_table;  // the fixed tolerance of qacc

  Ints actuator_of;      // the actuator of each number of actuator_force
  Ints control_of;       // each actuator's first number of ctrl, or -1
  Ints sensor_of;        // the sensor of each number of sensordata
  Ints history_slots;    // where `history` holds samples of sensors
  Ints history_columns;  // the number of sensordata that each is a sample of
  Ints unstored_ten_J;   // the entries of a dense ten_J that MuJoCo leaves out
  bool reads_gaps;       // whether a contact beyond its margin has any effect
  bool repeats_pairs;    // whether two <pair> elements may have the same geoms
};

// Some entries of a parameter. State i takes row i % rows of the values.
struct Edit {
  std::string name;
  std::vector<size_t> columns;
  const double* values;
  size_t rows;
};

// The parameters of one state's world.
class World : public Parameters {
 public:
  // The edits must outlive it. Those of other parameters are ignored.
  World(const Model& model, const std::vector<Edit>& edits);
  World(const World&) = delete;

  void Load(size_t state);

 private:
  std::vector<std::pair<const Edit*, Numbers*>> edits_;
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_MODEL_H_
