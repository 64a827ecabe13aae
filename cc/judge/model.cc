#include "cc/judge/model.h"

#include <stdexcept>

namespace mujoco_parity::judge {
namespace {

#define PARAMETER(name) {#name, &Parameters::name}
constexpr std::pair<const char*, Numbers Parameters::*> kParameters[] = {
    {"opt.gravity", &Parameters::gravity},
    PARAMETER(body_mass),
    PARAMETER(body_subtreemass),
    PARAMETER(body_iquat),
    PARAMETER(dof_armature),
    PARAMETER(geom_quat),
    PARAMETER(geom_size),
    PARAMETER(geom_rbound),
    PARAMETER(geom_gap),
    PARAMETER(geom_adhesion),
    PARAMETER(geom_surfacevel),
    PARAMETER(site_quat),
    PARAMETER(pair_gap),
    PARAMETER(pair_adhesion),
    PARAMETER(actuator_gainprm),
    PARAMETER(actuator_biasprm),
    PARAMETER(actuator_dynprm),
    PARAMETER(actuator_acc0),
    PARAMETER(actuator_forcerange),
};
#undef PARAMETER

bool Holds(const Ints& values, int wanted) {
  return std::find(values.begin(), values.end(), wanted) != values.end();
}

Ints UnstoredEntries(const Model& m) {
  std::vector<bool> stored(size_t(m.ntendon) * m.nv);
  for (int row = 0; row < m.ntendon; ++row) {
    for (int k = 0; k < m.ten_J_rownnz[row]; ++k) {
      stored[row * m.nv + m.ten_J_colind[m.ten_J_rowadr[row] + k]] = true;
    }
  }
  Ints entries;
  for (size_t i = 0; i < stored.size(); ++i) {
    if (!stored[i]) entries.push_back(i);
  }
  return entries;
}

}  // namespace

Ints Model::Read(const std::string& name) const {
  const Numbers values = source_(name);
  return Ints(values.begin(), values.end());
}

int Model::Int(const std::string& name, int absent) const {
  const Numbers values = source_(name);
  return values.empty() ? absent : values[0];
}

Model::Model(Source source) : source_(std::move(source)) {
  for (const auto& [name, member] : kParameters) usual.*member = source_(name);
  const Numbers table = source_("solver_table");
  solver_table = {table.at(0), table.at(1)};
  source_ = nullptr;

  // an older MuJoCo lacks these arrays, and has one of each for an actuator
  for (int i = 0; i < nactuator; ++i) {
    const int outputs = actuator_outnum.empty() ? 1 : actuator_outnum[i];
    actuator_of.insert(actuator_of.end(), outputs, i);
    control_of.push_back(actuator_ctrladr.empty() ? i
                         : actuator_ctrlnum[i]    ? actuator_ctrladr[i]
                                                  : -1);
  }
  for (size_t sensor = 0; sensor < sensor_dim.size(); ++sensor) {
    const int dim = sensor_dim[sensor], samples = sensor_history[2 * sensor];
    sensor_of.insert(sensor_of.end(), dim, sensor);
    // a buffer holds the last tick, a cursor, the times, then the samples
    const int first = sensor_historyadr[sensor] + 2 + samples;
    for (int i = 0; i < samples * dim; ++i) {
      history_slots.push_back(first + i);
      history_columns.push_back(sensor_adr[sensor] + i % dim);
    }
  }
  unstored_ten_J = UnstoredEntries(*this);
  reads_gaps = adhesion || Holds(actuator_trntype, mjTRN_BODY) ||
               Holds(sensor_type, mjSENS_CONTACT);
  Ints bodies = pair_signature;
  std::sort(bodies.begin(), bodies.end());
  repeats_pairs =
      std::adjacent_find(bodies.begin(), bodies.end()) != bodies.end();
}

World::World(const Model& model, const std::vector<Edit>& edits)
    : Parameters(model.usual) {
  for (const Edit& edit : edits) {
    for (const auto& [name, member] : kParameters) {
      if (edit.name != name) continue;
      for (const size_t column : edit.columns) {
        if (column >= (this->*member).size()) {
          throw std::invalid_argument(edit.name + " has no entry " +
                                      std::to_string(column));
        }
      }
      edits_.emplace_back(&edit, &(this->*member));
    }
  }
}

void World::Load(size_t state) {
  for (const auto& [edit, parameter] : edits_) {
    const double* row =
        edit->values + state % edit->rows * edit->columns.size();
    for (const size_t column : edit->columns) (*parameter)[column] = *row++;
  }
}

}  // namespace mujoco_parity::judge
