// The tuning file, for C callers: its records, and the instances that it disqualifies.
// kerndex/select/store.py defines the file, and kerndex/select/records.py explains neighbours.
#pragma once

#include "c/parser.h"
#include "raw.h"

namespace kdx {

// The build fills it in from the Python that writes the file.
struct TuningFormat {
  int version, application_id, reach;
  const char *records_query, *faults_query;
};
extern const TuningFormat kTuningFormat;

struct Record {
  Record* next;
  const Signature* signature;
  // The instance is kAny if it is gone, or if its code has changed.
  int instance, k_batch, compute_units;
  int64_t part_count;
  char stale_id[256];

  // The problem's and then each part's follow the record in memory.
  const int64_t* fields() const { return reinterpret_cast<const int64_t*>(this + 1); }
};

// What the file says about this library.
struct Tuning {
  Record* records;  // the newest first
  // For each instance, the failure that disqualifies it or null. Null itself if none has one.
  char** faults;

  const char* fault_of(int instance) const { return faults ? faults[instance] : nullptr; }
};

// Leaves `tuning` empty if there is no file. False if it cannot be read.
bool read_tuning(const char* path, Tuning* tuning);
void free_tuning(const Tuning& tuning);

// Writes what kdx_warning gives: a stale record, a disqualified instance, both or nothing.
void describe_tuning(const Tuning& tuning, const char* path, char* text, size_t room);

// Completes `choice` by a record, and gives "tuned" or "nearest"; or gives null.
const char* choose_by_record(const Tuning& tuning, const kdx_raw_problem& problem,
                             kdx_raw_choice* choice);

// If `choice`, the cost model's for what was `wanted`, is disqualified, replaces it by the next
// best. KDX_REFUSED if there is none.
kdx_status avoid_disqualified(const Tuning& tuning, const kdx_raw_problem& problem,
                              const kdx_raw_choice& wanted, kdx_raw_choice* choice);

// Each gives kAny, or null, for a name that the library lacks.
int instance_named(const char* id);
const Signature* signature_named(const char* op);

}  // namespace kdx
