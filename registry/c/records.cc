#include "c/records.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "queue.h"

namespace kdx {
namespace {

// SQLite is opened at run time, so that only those who have records need it.
class Database {
 public:
  enum { kOk = 0, kError = 1, kCorrupt = 11, kNotADatabase = 26, kRow = 100, kDone = 101 };

  explicit Database(const char* path) : path_(path) {}
  ~Database() {
    if (statement_) finalize_(statement_);
    if (connection_) close_(connection_);
  }

  bool open() {
    constexpr int kReadOnly = 1, kReadWrite = 2, kWaitMilliseconds = 60000;
    void* sqlite = dlopen("libsqlite3.so.0", RTLD_NOW);
    int (*open)(const char*, void**, int, const char*), (*wait)(void*, int);
    const auto bind = [&](const char* name, auto& function) {
      return (function = reinterpret_cast<decltype(+function)>(dlsym(sqlite, name)));
    };
    if (!sqlite || !bind("sqlite3_open_v2", open) || !bind("sqlite3_busy_timeout", wait) ||
        !bind("sqlite3_prepare_v2", prepare_) || !bind("sqlite3_step", step_) ||
        !bind("sqlite3_column_text", text_) || !bind("sqlite3_finalize", finalize_) ||
        !bind("sqlite3_errmsg", message_) || !bind("sqlite3_close", close_))
      return fail("%s is read through libsqlite3.so.0: install that, or move the file away", path_);
    // A journal is left by a writer that was killed, and only a writer can undo its work.
    char journal[4400];
    snprintf(journal, sizeof journal, "%s-journal", path_);
    const int mode = access(journal, F_OK) == 0 ? kReadWrite : kReadOnly;
    return succeeded(open(path_, &connection_, mode, nullptr)) &&
           succeeded(wait(connection_, kWaitMilliseconds));
  }

  // Calls `visit` at each row, until it gives false.
  template <class Visit>
  bool query(const char* sql, Visit visit) {
    finalize_(statement_);
    int status = prepare_(connection_, sql, -1, &statement_, nullptr);
    if (status != kOk) return succeeded(status);
    while ((status = step_(statement_)) == kRow) {
      if (!visit()) return false;
    }
    return succeeded(status);
  }

  const char* text(int column) const {
    const char* found = text_(statement_, column);
    return found ? found : "";
  }
  int64_t number(int column) const { return strtoll(text(column), nullptr, 10); }

  bool damaged(const char* cause) const {
    return fail("%s is damaged (%s); restore it, or move it away to do without", path_, cause);
  }

 private:
  bool succeeded(int status) const {
    if (status == kOk || status == kDone) return true;
    const bool is_broken = status == kError || status == kCorrupt || status == kNotADatabase;
    return is_broken ? damaged(message_(connection_))
                     : fail("%s cannot be used: %s", path_, message_(connection_));
  }

  const char* path_;
  void *connection_ = nullptr, *statement_ = nullptr;
  int (*prepare_)(void*, const char*, int, void**, const char**);
  int (*step_)(void*), (*finalize_)(void*), (*close_)(void*);
  const char* (*text_)(void*, int), *(*message_)(void*);
};

bool check_format(Database& database, const char* path, int64_t size) {
  return database.query(
      "SELECT * FROM pragma_application_id, pragma_user_version, pragma_page_size", [&] {
        if (database.number(0) != kTuningFormat.application_id)
          return database.damaged("it is not a kerndex tuning file");
        if (database.number(1) > kTuningFormat.version)
          return fail(
              "%s has tuning format %s, and this library reads up to %d; build it with a newer "
              "kerndex",
              path, database.text(1), kTuningFormat.version);
        return size % database.number(2) == 0 || database.damaged("it is cut short");
      });
}

enum class Parsed { kWhole, kTooWide, kNonsense };

// Commas separate fields, and semicolons parts.
Parsed parse_fields(const char* text, int width, int64_t* fields) {
  Parsed parsed = Parsed::kWhole;
  for (int column = 0;;) {
    char* end;
    const int64_t value = strtoll(text, &end, 10);
    if (end == text || !strchr(",;", *end)) return Parsed::kNonsense;
    if (column < width)
      fields[column++] = value;
    else
      parsed = Parsed::kTooWide;
    if (!*end) return parsed;
    if (*end == ';') fields += width, column = 0;
    text = end + 1;
  }
}

bool same_fields(const Record& record, const int64_t* fields, const int64_t* parts,
                 int64_t part_count) {
  const int width = record.signature->op->fields;
  const size_t bytes = width * sizeof(int64_t);
  return record.part_count == part_count && memcmp(record.fields(), fields, bytes) == 0 &&
         (!part_count || memcmp(record.fields() + width, parts, part_count * bytes) == 0);
}

// The roles of kerndex/select/records.py: how a field must compare with a neighbour's.
enum Role : char { kSame = '=', kSameAlignment = '%', kSize = '~' };

// The product of the ratios of the sizes, or 0 if the problems are not neighbours.
double distance(const Record& record, const kdx_raw_problem& problem) {
  if (record.part_count || problem.part_count) return 0;
  const auto alignment = [](int64_t stride) { return (stride | 16) & -(stride | 16); };
  double product = 1;
  for (int i = 0; const char role = record.signature->roles[i]; ++i) {
    const int64_t one = record.fields()[i], other = problem.fields[i];
    if (one == other) continue;
    if (role == kSame || (role == kSameAlignment && alignment(one) != alignment(other))) return 0;
    if (role != kSize) continue;
    const double small = least(one, other), large = most(one, other);
    if (small < 1 || large > kTuningFormat.reach * small) return 0;
    product *= large / small;
  }
  return product;
}

// By the first size in which they differ.
bool is_larger(const Record& one, const Record& other) {
  for (int i = 0; const char role = one.signature->roles[i]; ++i) {
    if (role == kSize && one.fields()[i] != other.fields()[i])
      return one.fields()[i] > other.fields()[i];
  }
  return false;
}

// The columns of the two queries.
enum Column { kInstance, kCode, kFailure, kOp = kFailure, kFields, kUnits, kKBatch };

// The instance that the current row names, or kAny if it is gone or its code has changed.
int instance_of_row(const Database& database) {
  const int found = instance_named(database.text(kInstance));
  return found != kAny && strcmp(kInstances[found].digest, database.text(kCode)) == 0 ? found
                                                                                      : kAny;
}

bool read_records(Database& database, Record** records) {
  return database.query(kTuningFormat.records_query, [&] {
    const Signature* signature = signature_named(database.text(kOp));
    if (!signature) return true;
    int64_t part_count = 0;
    for (const char* at = database.text(kFields); *at; ++at) part_count += *at == ';';
    const int width = signature->op->fields;
    auto* record = static_cast<Record*>(
        calloc(1, sizeof(Record) + (1 + part_count) * width * sizeof(int64_t)));
    if (!record) return fail("out of host memory");
    *record = {nullptr,
               signature,
               instance_of_row(database),
               int(database.number(kKBatch)),
               int(database.number(kUnits)),
               part_count,
               ""};
    if (record->instance == kAny)
      snprintf(record->stale_id, sizeof record->stale_id, "%s", database.text(kInstance));
    const Parsed parsed =
        record->k_batch < 1
            ? Parsed::kNonsense
            : parse_fields(database.text(kFields), width, const_cast<int64_t*>(record->fields()));
    if (parsed == Parsed::kWhole) {
      *records = record;
      records = &record->next;
      return true;
    }
    // One that is too wide uses a feature that this library lacks.
    free(record);
    return parsed == Parsed::kTooWide || database.damaged("a row of records makes no sense");
  });
}

bool read_faults(Database& database, char**& faults) {
  return database.query(kTuningFormat.faults_query, [&] {
    const int instance = instance_of_row(database);
    if (instance == kAny) return true;
    if (!faults) faults = static_cast<char**>(calloc(kInstanceCount, sizeof(char*)));
    if (faults && !faults[instance]) faults[instance] = strdup(database.text(kFailure));
    return (faults && faults[instance]) || fail("out of host memory");
  });
}

// A stale record that no newer one has replaced, or null.
const Record* stale_record(const Record* records) {
  for (const Record* stale = records; stale; stale = stale->next) {
    if (stale->instance != kAny) continue;
    const int64_t* parts = stale->fields() + stale->signature->op->fields;
    const Record* newer = records;
    while (newer != stale &&
           (newer->signature != stale->signature || newer->compute_units != stale->compute_units ||
            !same_fields(*newer, stale->fields(), parts, stale->part_count)))
      newer = newer->next;
    if (newer == stale) return stale;
  }
  return nullptr;
}

}  // namespace

int instance_named(const char* id) {
  for (int i = 0; i < kInstanceCount; ++i) {
    if (strcmp(kInstances[i].id, id) == 0) return i;
  }
  return kAny;
}

const Signature* signature_named(const char* op) {
  const Signature* const* found = kSignatures;
  while (*found && strcasecmp((*found)->op->name, op) != 0) ++found;
  return *found;
}

bool read_tuning(const char* path, Tuning* tuning) {
  struct stat status;
  if (stat(path, &status))
    return errno == ENOENT || fail("%s cannot be used: %s", path, strerror(errno));
  Database database(path);
  return database.open() && check_format(database, path, status.st_size) &&
         read_records(database, &tuning->records) && read_faults(database, tuning->faults);
}

void free_tuning(const Tuning& tuning) {
  for (Record *record = tuning.records, *next; record; record = next) {
    next = record->next;
    free(record);
  }
  for (int i = 0; tuning.faults && i < kInstanceCount; ++i) free(tuning.faults[i]);
  free(tuning.faults);
}

void describe_tuning(const Tuning& tuning, const char* path, char* text, size_t room) {
  *text = 0;
  if (const Record* stale = stale_record(tuning.records)) {
    snprintf(text, room,
             "%.300s: a record names %s, which is gone or has changed. Such records are kept and "
             "not used. Run kerndex tune again: it times only what is new",
             path, stale->stale_id);
  }
  for (int i = 0; i < kInstanceCount; ++i) {
    if (!tuning.fault_of(i)) continue;
    const size_t used = strlen(text);
    snprintf(text + used, room - used, "%s%s is disqualified, and runs only if instance= names it",
             used ? "\n" : "", kInstances[i].id);
  }
}

const char* choose_by_record(const Tuning& tuning, const kdx_raw_problem& problem,
                             kdx_raw_choice* choice) {
  const kdx_raw_choice wanted = *choice;
  const Record* nearest = nullptr;
  double least_distance = 0;
  for (const Record* record = tuning.records; record; record = record->next) {
    if (record->instance == kAny || tuning.fault_of(record->instance) ||
        record->compute_units != problem.compute_units ||
        strcmp(record->signature->op->name, problem.op) != 0 ||
        (wanted.instance != kAny && wanted.instance != record->instance) ||
        (wanted.k_batch != kAny && wanted.k_batch != record->k_batch))
      continue;
    const bool is_own = same_fields(*record, problem.fields, problem.parts, problem.part_count);
    const double apart = distance(*record, problem);
    // Of two that are equally near, the larger wins, and then the newer.
    const bool is_nearer = apart && (!nearest || apart < least_distance ||
                                     (apart == least_distance && is_larger(*record, *nearest)));
    kdx_raw_choice offered{record->instance, record->k_batch, 0, 0};
    if (!(is_own || is_nearer) || kdx_raw_select(&problem, &offered) != KDX_OK) continue;
    *choice = offered;
    if (is_own) return "tuned";
    nearest = record, least_distance = apart;
  }
  return nearest ? "nearest" : nullptr;
}

kdx_status avoid_disqualified(const Tuning& tuning, const kdx_raw_problem& problem,
                              const kdx_raw_choice& wanted, kdx_raw_choice* choice) {
  const int first = choice->instance;
  if (!tuning.fault_of(first)) return KDX_OK;
  for (int i = 0; wanted.instance == kAny && i < kInstanceCount; ++i) {
    kdx_raw_choice offered{i, wanted.k_batch, 0, 0};
    if (!tuning.fault_of(i) && kdx_raw_select(&problem, &offered) == KDX_OK &&
        (choice->instance == first || offered.microseconds < choice->microseconds))
      *choice = offered;
  }
  if (choice->instance != first) return KDX_OK;
  fail("%s%s is disqualified, since kerndex tune found: %s",
       wanted.instance == kAny ? "no instance accepts the problem. " : "", kInstances[first].id,
       tuning.fault_of(first));
  return KDX_REFUSED;
}

}  // namespace kdx
