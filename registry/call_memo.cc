// The short way from a Python call to its launch, for tensors that are laid out as an earlier
// call's were. It reads them through DLPack's C exchange interface, and is handed the few
// functions of Python's stable ABI that it needs, so it builds without Python's headers.
// Callers hold the interpreter's lock, which also guards the memo.
#include <stdlib.h>
#include <string.h>

#include "raw.h"

namespace {

struct DLTensor {
  char* data;
  int32_t device_type, device_index, rank;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};

// DLPackExchangeAPI, major version 1.
struct Exchange {
  uint32_t major, minor;
  void *older, *unused[3];
  int (*view)(void* object, DLTensor*);
  int (*current_stream)(int32_t device_type, int32_t device_index, void** stream);
};

// In the order of _interpreter() in kerndex/dispatch/memo.py.
struct Interpreter {
  intptr_t (*tuple_size)(void*);
  void* (*tuple_item)(void*, intptr_t);
  void* (*new_tuple)(intptr_t);
  int (*set_tuple_item)(void*, intptr_t, void*);
  int (*next_in_dict)(void*, intptr_t* position, void** key, void** value);
  void* (*dict_item)(void*, void* key);
  void* (*from_long)(long);
  void* (*as_pointer)(void*);
  int (*is_instance)(void* object, void* type);
  void* (*attribute)(void* object, void* name);
  void* (*call)(void* callable, void* positional, void* named);
  void* (*call_with)(void* callable, ...);
  void (*keep)(void*), (*release)(void*);
  void (*clear_error)();
  void *none, *no, *tensor_type, *requires_grad, *is_grad_enabled;
  const Exchange* exchange;
} python;

constexpr int kMaxTensors = 24, kMaxRank = 6, kBuckets = 512, kHostDevice = 1;
constexpr int kLaunched = 0, kUnknown = -1;

// A call's tensors, in the op's order, and then the workspace. They are borrowed.
struct Objects {
  int count;
  void* items[kMaxTensors];

  bool take(void* tuple) {
    count = python.tuple_size(tuple);
    if (count > kMaxTensors) return false;
    for (int i = 0; i < count; ++i) items[i] = python.tuple_item(tuple, i);
    return true;
  }
};

// Everything about a call's tensors that the choice of a plan, or the checks before it, rest on.
struct Call {
  int length;
  // Its first word has a bit for each tensor that is given.
  int64_t key[1 + kMaxTensors * (2 * kMaxRank + 3)];
  void* addresses[kMaxTensors];
  int32_t device_type, device_index;

  void add(int64_t word) { key[length++] = word; }
  uint64_t hash() const {
    uint64_t hash = 0;
    for (int i = 0; i < length; ++i) hash = (hash ^ key[i]) * 0x9e3779b97f4a7c15 + 1;
    return hash >> 32;
  }
};

using Launch = kdx_status (*)(const kdx_raw_plan*, void* const*, void*, void*);

// Followed in memory by its key. With no plan, `answer` tells Python what to allocate first.
struct Entry {
  Entry* next;
  Launch launch;
  const kdx_raw_plan* plan;
  int answer, length;
};

}  // namespace

struct kdx_memo {
  uint32_t written;  // a bit for each tensor that the op writes
  bool has_stream;
  void* stream;
  Entry* buckets[kBuckets];

  // False for anything that only the full checks in Python can judge.
  bool read(const Objects& objects, Call& call) const {
    const char *first[kMaxTensors], *end[kMaxTensors];
    uint32_t given = 0;
    call.length = 1;
    for (int i = 0; i < objects.count; ++i) {
      void* object = objects.items[i];
      call.addresses[i] = nullptr;
      if (object == python.none) continue;
      DLTensor tensor;
      if (python.is_instance(object, python.tensor_type) != 1 ||
          python.exchange->view(object, &tensor) != 0) {
        python.clear_error();
        return false;
      }
      if (!tensor.data || tensor.rank > kMaxRank || (tensor.rank && !tensor.strides)) return false;
      char* address = tensor.data + tensor.byte_offset;
      call.addresses[i] = address;
      call.device_type = tensor.device_type;
      call.device_index = tensor.device_index;
      call.add(int64_t(tensor.device_type) << 32 | tensor.device_index);
      call.add(tensor.rank | tensor.type_code << 8 | tensor.type_bits << 16 |
               reinterpret_cast<intptr_t>(address) % 16 << 24 | int64_t(tensor.type_lanes) << 32);
      first[i] = address;
      end[i] = address + tensor.type_bits / 8;
      for (int d = 0; d < tensor.rank; ++d) {
        call.add(tensor.shape[d]);
        call.add(tensor.strides[d]);
        const int64_t span = (tensor.shape[d] - 1) * tensor.strides[d] * (tensor.type_bits / 8);
        (span < 0 ? first[i] : end[i]) += span;
      }
      // An update in place is part of the key; any other overlap with an output is not judged here.
      int64_t aliases = 0;
      for (uint32_t rest = written >> i & 1 ? given : given & written; rest; rest &= rest - 1) {
        const int j = __builtin_ctz(rest);
        if (end[j] <= first[i] || end[i] <= first[j]) continue;
        if (call.addresses[j] != address) return false;
        aliases |= 1 << j;
      }
      call.add(aliases);
      given |= 1 << i;
    }
    call.key[0] = given;
    return true;
  }
};

KDX_EXPORT kdx_memo* kdx_memo_create(const Interpreter* given, uint32_t written, int has_stream,
                                     void* stream) {
  python = *given;
  if (python.exchange->major != 1 || !python.exchange->view) return nullptr;
  auto* memo = static_cast<kdx_memo*>(malloc(sizeof(kdx_memo)));
  if (memo) *memo = {written, has_stream != 0, stream, {}};
  return memo;
}

KDX_EXPORT void kdx_memo_destroy(kdx_memo* memo) {
  for (Entry* entry : memo->buckets) {
    while (Entry* doomed = entry) {
      entry = entry->next;
      free(doomed);
    }
  }
  free(memo);
}

// `launch` belongs to the plan's own library, which need not be this one. Returns whether it kept
// the call.
KDX_EXPORT int kdx_memo_remember(kdx_memo* memo, void* tuple, Launch launch,
                                 const kdx_raw_plan* plan, int answer) {
  Objects objects;
  Call call;
  if (!objects.take(tuple) || !memo->read(objects, call)) return false;
  auto* entry = static_cast<Entry*>(malloc(sizeof(Entry) + call.length * sizeof(int64_t)));
  if (!entry) return false;
  Entry*& bucket = memo->buckets[call.hash() % kBuckets];
  *entry = {bucket, launch, plan, answer, call.length};
  memcpy(entry + 1, call.key, call.length * sizeof(int64_t));
  bucket = entry;
  return true;
}

namespace {

// A failed launch is left for Python to repeat and report.
int launch_if_known(const kdx_memo* memo, const Objects& objects) {
  Call call;
  if (!memo->read(objects, call)) return kUnknown;
  const Entry* entry = memo->buckets[call.hash() % kBuckets];
  while (entry && (entry->length != call.length ||
                   memcmp(entry + 1, call.key, call.length * sizeof(int64_t)))) {
    entry = entry->next;
  }
  if (!entry) return kUnknown;
  if (!entry->plan) return entry->answer;

  void* stream = memo->stream;
  if (!memo->has_stream && call.device_type != kHostDevice &&
      python.exchange->current_stream(call.device_type, call.device_index, &stream) != 0) {
    python.clear_error();
    return kUnknown;
  }
  void* workspace = call.addresses[objects.count - 1];
  const kdx_status status = entry->launch(entry->plan, call.addresses, workspace, stream);
  return status == KDX_OK ? kLaunched : kUnknown;
}

// Memo.call(handle, tensors).
void* call_memo(void*, void* const* arguments, intptr_t) {
  const auto* memo = static_cast<const kdx_memo*>(python.as_pointer(arguments[0]));
  Objects objects;
  return python.from_long(objects.take(arguments[1]) ? launch_if_known(memo, objects) : kUnknown);
}

// Whether a new reference, or the lack of one after an error, is anything but False.
bool may_be_true(void* answer) {
  if (!answer) python.clear_error();
  python.release(answer);
  return answer != python.no;
}

// In the order of Memo.shortcut's members.
struct Shortcut {
  const kdx_memo* memo;
  // `result` is the place of the tensor to give back, or `count` if `make_result` must be asked.
  intptr_t count, inputs, result;
  void *places, *make_result, *long_way;

  // False if the call has anything but the plan's tensors.
  bool gather(void* positional, void* named, Objects& objects) const {
    if (count > kMaxTensors || !objects.take(positional) || objects.count > inputs) return false;
    uint32_t given = (1 << objects.count) - 1;
    while (objects.count < count) objects.items[objects.count++] = python.none;
    void *name, *value;
    for (intptr_t at = 0; named && python.next_in_dict(named, &at, &name, &value);) {
      void* number = python.dict_item(places, name);
      if (!number) return false;
      const auto place = reinterpret_cast<intptr_t>(python.as_pointer(number));
      if (given >> place & 1) return false;
      given |= 1 << place;
      objects.items[place] = value;
    }
    return true;
  }

  void* result_of(const Objects& objects) const {
    if (result < count) {
      python.keep(objects.items[result]);
      return objects.items[result];
    }
    void* tuple = python.new_tuple(count);
    if (!tuple) return nullptr;
    for (int i = 0; i < count; ++i) {
      python.keep(objects.items[i]);
      python.set_tuple_item(tuple, i, objects.items[i]);
    }
    void* made = python.call_with(make_result, tuple, nullptr);
    python.release(tuple);
    return made;
  }
};

bool autograd_would_follow(const Objects& objects) {
  for (int i = 0; i < objects.count; ++i) {
    void* object = objects.items[i];
    if (object != python.none && may_be_true(python.attribute(object, python.requires_grad)))
      return may_be_true(python.call_with(python.is_grad_enabled, nullptr));
  }
  return false;
}

// A plan's whole call. `self` is a tuple: a Shortcut's address, and what keeps that alive.
void* call_plan(void* self, void* positional, void* named) {
  const auto& own = *static_cast<const Shortcut*>(python.as_pointer(python.tuple_item(self, 0)));
  Objects objects;
  const bool launched = own.gather(positional, named, objects) && !autograd_would_follow(objects) &&
                        launch_if_known(own.memo, objects) == kLaunched;
  return launched ? own.result_of(objects) : python.call(own.long_way, positional, named);
}

constexpr int kTupleAndDict = 0x1 | 0x2, kFastCall = 0x80;

}  // namespace

// PyMethodDef.
struct Method {
  const char* name;
  void* function;
  int flags;
  const char* doc;
};

// Python makes built-in functions of these, which cost a tenth of a call through ctypes.
KDX_EXPORT const Method kdx_memo_call{"call", reinterpret_cast<void*>(call_memo), kFastCall,
                                      nullptr};
KDX_EXPORT const Method kdx_memo_plan{"plan", reinterpret_cast<void*>(call_plan), kTupleAndDict,
                                      nullptr};
