// Compares contacts by geom pair, matching each point with the nearest.
#ifndef CC_JUDGE_CONTACTS_H_
#define CC_JUDGE_CONTACTS_H_

#include <array>

#include "cc/judge/account.h"
#include "cc/judge/collision.h"
#include "cc/judge/dense.h"
#include "cc/judge/tables.h"

namespace mujoco_parity::judge {

// The contacts of every geom pair that touches in one state, in either engine.
//
// A pair is ambiguous if rounding changes its number of contacts in MuJoCo
// itself. The backend may then have any number that MuJoCo reaches.
class Contacts {
 public:
  // The count, the fields of Geometry, and then the parameters.
  static constexpr const char* kNames[] = {
      "contact.count",         "contact.dist",
      "contact.normal",        "contact.pos",
      "contact.frame",         "contact.dim",
      "contact.includemargin", "contact.friction",
      "contact.solref",        "contact.solreffriction",
      "contact.solimp"};
  static constexpr int kFields = std::size(kNames) - 1;

  // Takes a rule for each of kNames. The arguments must outlive it.
  Contacts(const Model& m, const Parameters& own, const Rule* rules)
      : m_(m), own_(own), rules_(rules + 1) {}

  // Begins anew, with MuJoCo's poses and contacts, and the backend's contacts.
  void Start(const Arrays& ours, const Numbers& theirs);

  // Whether a count, or a finite number of Geometry, is out of tolerance.
  bool Failing() const;

  // Widens the tolerances by how far a shadow's contacts are from MuJoCo's.
  void Widen(const Numbers& sample);

  bool Ambiguous() const;

  // Whether any tolerance of Geometry is more than rounding.
  bool Searched() const;

  // Fills an account for each of kNames, and ends the comparison.
  void Enter(Account* accounts);

  struct Point {
    int64_t pair;
    double reach;
    std::array<double, contact::kColumns> row;
  };
  // The points of one pair in one engine.
  struct Points {
    const Point *first, *last;

    const Point* begin() const { return first; }
    const Point* end() const { return last; }
    int size() const { return last - first; }
  };

 private:
  // The two numbers of a field that differ most.
  struct Worst {
    double difference = 0, reference = 0, value = 0;
    int column = 0;
  };
  using Differences = std::array<Worst, kFields>;

  struct Pair {
    int64_t code;
    Points ours;
    Placement placement;
    double grazing = 0;  // rounding may remove a contact that is no deeper
    int fewest = 0, most = 0;  // the counts that MuJoCo reaches
    int their_sure = 0, their_count = 0;
    Differences worst = {};

    int Off() const;  // how far the backend's count is outside that range
    bool IsMisplaced() const;
  };

  void Read(const Numbers& table, std::vector<Point>& points) const;
  void AddPair(const Arrays& poses, int64_t code);
  Differences Compare(const Pair& pair, Points other, int fields) const;

  const Model& m_;
  const Parameters& own_;
  const Rule* rules_;  // of the fields after the count
  std::vector<Point> ours_, others_;
  std::vector<Pair> pairs_;
};

}  // namespace mujoco_parity::judge

#endif  // CC_JUDGE_CONTACTS_H_
