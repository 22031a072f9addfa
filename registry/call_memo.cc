// Launches a Python call on PyTorch tensors that are laid out as an earlier call's were.
//
// The first call is checked in Python. Whatever those checks rest on is either part of the key
// under which it is remembered (types, shapes, strides, alignment, aliasing), or is asked again
// here (storage sizes, lazy negation, autograd, tracers and modes). Any doubt declines the call,
// and Python then makes it or gives the error.
//
// It is handed the functions of Python and PyTorch that it needs, so it builds without their
// headers. Callers hold the interpreter's lock, which also guards the memo.
#include <stdlib.h>
#include <string.h>

#include "raw.h"

namespace {

struct Object {
  intptr_t references;
  Object* type;
};

// An at::Tensor, which is a pointer to its TensorImpl.
struct Tensor {
  const void* impl;
};

// memo.py checks that a torch.Tensor is laid out so.
struct TensorObject : Object {
  Tensor tensor;
};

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
  int (*view)(Object*, DLTensor*);
  int (*current_stream)(int32_t device_type, int32_t device_index, void** stream);
};

// These three are in the order of _runtime() in kerndex/dispatch/memo.py.
struct Python {
  intptr_t (*tuple_size)(Object*);
  Object* (*tuple_item)(Object*, intptr_t);
  Object* (*new_tuple)(intptr_t);
  int (*set_tuple_item)(Object*, intptr_t, Object*);
  int (*next_in_dict)(Object*, intptr_t* position, Object** key, Object** value);
  Object* (*dict_item)(Object*, Object* key);
  int (*set_contains)(Object*, Object* item);
  void* (*as_pointer)(Object*);
  Object* (*call)(Object* callable, Object* positional, Object* named);
  Object* (*call_with)(Object* callable, ...);
  void (*keep)(Object*), (*release)(Object*);
  void (*clear_error)();
} python;

struct Torch {
  int32_t (*storage_bytes)(const Tensor*, int64_t*), (*storage_offset)(const Tensor*, int64_t*);
  bool (*is_grad_enabled)();
  bool (*is_negated)(const Tensor*);
  bool (*requires_grad)(const void* impl);
  bool (*is_key_included)(uint16_t);
  bool (*has_any_function_mode)();
  const Exchange* exchange;
  const uint16_t* interposing_keys;  // ends in 0
} torch;

struct Known {
  Object *none, *no, *minus_one, *declined, *tensor_type, *plain_types;
  Object *forward_ad, *current_level;  // a module's dictionary, and a key of it
  Object *has_function_mode, *increment_version;
} known;

struct Runtime {
  Python python;
  Torch torch;
  Known known;
};

constexpr int kMaxTensors = 32, kMaxOptions = 32, kMaxRank = 6, kBuckets = 512, kHostDevice = 1;

// Gives up a new reference. Returns whether it was anything but False, or missing after an error.
bool may_be_true(Object* answer) {
  if (!answer) python.clear_error();
  python.release(answer);
  return answer != known.no;
}

// Whether a tracer, a mode or forward-mode AD is active: see kerndex/dispatch/torch_state.py.
bool is_followed() {
  for (const uint16_t* key = torch.interposing_keys; *key; ++key) {
    if (torch.is_key_included(*key)) return true;
  }
  return python.dict_item(known.forward_ad, known.current_level) != known.minus_one ||
         (torch.has_any_function_mode() &&
          may_be_true(python.call_with(known.has_function_mode, nullptr)));
}

// A call's tensors, in the op's order, and then the workspace. They are borrowed.
struct Arguments {
  int count;
  Object* items[kMaxTensors];

  bool take(Object* tuple) {
    count = python.tuple_size(tuple);
    if (count > kMaxTensors) return false;
    for (int i = 0; i < count; ++i) items[i] = python.tuple_item(tuple, i);
    return true;
  }

  // Calls `function` with a tuple of the items whose bits are set.
  Object* pass_to(Object* function, uint32_t chosen) const {
    Object* tuple = python.new_tuple(__builtin_popcount(chosen));
    if (!tuple) return nullptr;
    for (int place = 0; chosen; chosen &= chosen - 1) {
      Object* item = items[__builtin_ctz(chosen)];
      python.keep(item);
      python.set_tuple_item(tuple, place++, item);
    }
    Object* result = python.call_with(function, tuple, nullptr);
    python.release(tuple);
    return result;
  }
  Object* pass_to(Object* function) const { return pass_to(function, (1ull << count) - 1); }
};

// False unless `object` is a plain tensor that autograd ignores, and whose memory holds its values.
bool view_of(Object* object, DLTensor& view) {
  if (object->type != known.tensor_type &&
      python.set_contains(known.plain_types, object->type) != 1) {
    python.clear_error();
    return false;
  }
  const Tensor& tensor = static_cast<TensorObject*>(object)->tensor;
  if (torch.is_negated(&tensor)) return false;
  if (torch.requires_grad(tensor.impl) && torch.is_grad_enabled()) return false;
  if (torch.exchange->view(object, &view) != 0) {
    python.clear_error();
    return false;
  }
  return view.data && view.rank <= kMaxRank && (view.strides || !view.rank);
}

// A storage can be shrunk under its views, as FSDP does.
bool fits_its_storage(Object* object, int64_t element_bytes, int64_t span_bytes) {
  const Tensor& tensor = static_cast<TensorObject*>(object)->tensor;
  int64_t bytes, offset;
  return torch.storage_bytes(&tensor, &bytes) == 0 && torch.storage_offset(&tensor, &offset) == 0 &&
         offset * element_bytes + span_bytes <= bytes;
}

// A call's addresses, and its key.
struct Call {
  static constexpr int kMaxOffsets = 32;
  int length;
  int64_t key[1 + kMaxOptions + kMaxTensors * (2 * kMaxRank + 3) + kMaxOffsets];
  uint32_t given;  // a bit for each tensor that is not None
  void* addresses[kMaxTensors];
  int32_t device_type, device_index;

  // False for anything that only the checks in Python can judge.
  bool read(const Arguments& arguments, Object* options, uint32_t written) {
    const char* ends[kMaxTensors];
    length = given = 0;
    int offsets = 0;
    for (int i = 0; i < arguments.count; ++i) {
      Object* object = arguments.items[i];
      addresses[i] = nullptr;
      if (object == known.none) continue;
      DLTensor view;
      if (!view_of(object, view)) return false;
      char* address = view.data + view.byte_offset;
      addresses[i] = address;
      device_type = view.device_type;
      device_index = view.device_index;
      add(int64_t(view.device_type) << 32 | view.device_index);
      add(view.rank | view.type_code << 8 | view.type_bits << 16 |
          reinterpret_cast<intptr_t>(address) % 16 << 24 | int64_t(view.type_lanes) << 32);
      // PyTorch's strides are never negative.
      int64_t span = 1;
      for (int d = 0; d < view.rank; ++d) {
        add(view.shape[d]);
        add(view.strides[d]);
        span += (view.shape[d] - 1) * view.strides[d];
      }
      const int64_t element_bytes = view.type_bits * view.type_lanes / 8;
      if (!fits_its_storage(object, element_bytes, span * element_bytes)) return false;
      ends[i] = address + span * element_bytes;
      // Where a tensor's range of addresses meets an output's, as slices of one projection do, the
      // distance between them is part of the key. Python has judged each call that is remembered.
      int64_t& neighbours = key[length++] = 0;
      for (uint32_t rest = written >> i & 1 ? given : given & written; rest; rest &= rest - 1) {
        const int j = __builtin_ctz(rest);
        if (ends[j] <= address || ends[i] <= addresses[j]) continue;
        if (++offsets > kMaxOffsets) return false;
        neighbours |= 1ll << j;
        add(address - static_cast<char*>(addresses[j]));
      }
      given |= 1u << i;
    }
    add(given);
    // Python found the memo by the options' values. But 2.0 equals 2, and is no k_batch.
    const intptr_t option_count = python.tuple_size(options);
    if (option_count > kMaxOptions) return false;
    for (int i = 0; i < option_count; ++i)
      add(reinterpret_cast<intptr_t>(python.tuple_item(options, i)->type));
    return true;
  }

  void add(int64_t word) { key[length++] = word; }
  int bucket() const {
    uint64_t hash = 0;
    for (int i = 0; i < length; ++i) hash = hash * 33 + key[i];
    return (hash * 0x9e3779b97f4a7c15 >> 32) % kBuckets;
  }
};

using Launch = kdx_status (*)(const kdx_raw_plan*, void* const*, void*, void*);

// A remembered call, followed in memory by its key. Memo.remember describes the members.
struct Entry {
  Entry* next;
  Launch launch;
  const kdx_raw_plan* plan;
  Object* callback;
  int length;
};

// In the order of Memo.__init__.
struct Settings {
  uintptr_t written;  // a bit for each tensor that the op writes
  intptr_t result;    // the place of the tensor to return, or -1 to ask `make_result`
  Object* make_result;
  uintptr_t has_stream;
  void* stream;
};

}  // namespace

struct kdx_memo : Settings {
  Entry* buckets[kBuckets];

  const Entry* find(const Call& call) const {
    const Entry* entry = buckets[call.bucket()];
    while (entry && (entry->length != call.length ||
                     memcmp(entry + 1, call.key, call.length * sizeof(int64_t)))) {
      entry = entry->next;
    }
    return entry;
  }

  // A new reference to the result, null after an error, or a borrowed `declined`.
  Object* run(const Arguments& arguments, Object* options) const {
    Call call;
    if (is_followed() || !call.read(arguments, options, written)) return known.declined;
    const Entry* entry = find(call);
    if (!entry) return known.declined;
    const uint32_t overwritten = call.given & written;
    if (entry->plan) return launch(*entry, arguments, call, overwritten);

    Object* tuple = arguments.pass_to(entry->callback);
    if (!tuple) return nullptr;
    Arguments whole;
    const bool is_known = whole.take(tuple) && call.read(whole, options, written) &&
                          (entry = find(call)) && entry->plan;
    Object* result = is_known ? launch(*entry, whole, call, overwritten) : known.declined;
    python.release(tuple);
    return result;
  }

  Object* launch(const Entry& entry, const Arguments& arguments, const Call& call,
                 uint32_t overwritten) const {
    void* queue = stream;
    if (!has_stream && call.device_type != kHostDevice &&
        torch.exchange->current_stream(call.device_type, call.device_index, &queue) != 0) {
      python.clear_error();
      return known.declined;
    }
    // By the version, autograd notices that a tensor which it saved has changed.
    if (overwritten && !succeeded(arguments.pass_to(known.increment_version, overwritten)))
      return nullptr;
    // A failed launch is left for Python to repeat and report.
    void* workspace = call.addresses[arguments.count - 1];
    if (entry.launch(entry.plan, call.addresses, workspace, queue) != KDX_OK) return known.declined;
    if (entry.callback != known.none && !succeeded(python.call_with(entry.callback, nullptr)))
      return nullptr;
    if (result < 0) return arguments.pass_to(make_result);
    python.keep(arguments.items[result]);
    return arguments.items[result];
  }

  static bool succeeded(Object* returned) {
    python.release(returned);
    return returned;
  }
};

KDX_EXPORT kdx_memo* kdx_memo_new(const Runtime* runtime, const Settings* settings) {
  python = runtime->python;
  torch = runtime->torch;
  known = runtime->known;
  auto* memo = static_cast<kdx_memo*>(malloc(sizeof(kdx_memo)));
  if (memo) *memo = {*settings, {}};
  return memo;
}

KDX_EXPORT void kdx_memo_free(kdx_memo* memo) {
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
KDX_EXPORT bool kdx_memo_add(kdx_memo* memo, Object* tensors, Object* options, Launch launch,
                             const kdx_raw_plan* plan, Object* callback) {
  Arguments arguments;
  Call call;
  if (!arguments.take(tensors) || !call.read(arguments, options, memo->written) || memo->find(call))
    return false;
  auto* entry = static_cast<Entry*>(malloc(sizeof(Entry) + call.length * sizeof(int64_t)));
  if (!entry) return false;
  Entry*& bucket = memo->buckets[call.bucket()];
  *entry = {bucket, launch, plan, callback, call.length};
  memcpy(entry + 1, call.key, call.length * sizeof(int64_t));
  bucket = entry;
  return true;
}

namespace {

// A built-in function's `self` is a tuple: an address, and what keeps that alive.
template <class T>
const T& bound_to(Object* self) {
  return *static_cast<const T*>(python.as_pointer(python.tuple_item(self, 0)));
}

// Memo.run(tensors, options).
Object* run(Object* self, Object* const* given, intptr_t) {
  Arguments arguments;
  Object* result =
      arguments.take(given[0]) ? bound_to<kdx_memo>(self).run(arguments, given[1]) : known.declined;
  if (result == known.declined) python.keep(result);
  return result;
}

// In the order of Memo.plan_call.
struct PlanCall {
  const kdx_memo* memo;
  intptr_t count, positional_count;
  Object *places, *options, *otherwise;

  // False if the call has anything but the plan's tensors.
  bool gather(Object* positional, Object* named, Arguments& arguments) const {
    if (count > kMaxTensors || !arguments.take(positional) || arguments.count > positional_count)
      return false;
    uint32_t given = (1ull << arguments.count) - 1;
    while (arguments.count < count) arguments.items[arguments.count++] = known.none;
    Object *name, *value;
    for (intptr_t at = 0; named && python.next_in_dict(named, &at, &name, &value);) {
      Object* number = python.dict_item(places, name);
      if (!number) return false;
      const auto place = reinterpret_cast<intptr_t>(python.as_pointer(number));
      if (given >> place & 1) return false;
      given |= 1u << place;
      arguments.items[place] = value;
    }
    return true;
  }
};

// A plan's whole call.
Object* run_plan(Object* self, Object* positional, Object* named) {
  const auto& plan = bound_to<PlanCall>(self);
  Arguments arguments;
  Object* result = plan.gather(positional, named, arguments)
                       ? plan.memo->run(arguments, plan.options)
                       : known.declined;
  return result == known.declined ? python.call(plan.otherwise, positional, named) : result;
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
KDX_EXPORT const Method kdx_memo_run{"run", reinterpret_cast<void*>(run), kFastCall, nullptr};
KDX_EXPORT const Method kdx_memo_run_plan{"plan", reinterpret_cast<void*>(run_plan), kTupleAndDict,
                                          nullptr};
