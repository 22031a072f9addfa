// Drivers are opened at run time, so that a library links against none and loads on any machine.
#pragma once

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "queue.h"

namespace kdx {

// Prefers a copy that the process has loaded already: PyTorch brings its own, and the streams and
// memory of one copy mean nothing to another. Then the loader's own path, and last <root>/lib.
template <int N>
void* open_shared_object(const char* const (&names)[N], const char* root = nullptr) {
  for (const char* name : names) {
    if (void* handle = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return handle;
  }
  // That of the first file that exists and does not load, which says more than "not found".
  char cause[512] = "";
  for (const char* name : names) {
    if (void* handle = dlopen(name, RTLD_NOW)) return handle;
    const char* message = dlerror();
    // The message begins with the bare name only if no such file was found.
    const size_t length = strlen(name);
    const bool is_absent = strncmp(message, name, length) == 0 && message[length] == ':';
    if (!*cause && !is_absent) snprintf(cause, sizeof cause, "%s", message);
  }
  for (int i = 0; root && i < N; ++i) {
    char path[4200];
    snprintf(path, sizeof path, "%s/lib/%s", root, names[i]);
    if (access(path, F_OK) != 0) continue;
    if (void* handle = dlopen(path, RTLD_NOW)) return handle;
    if (!*cause) snprintf(cause, sizeof cause, "%s", dlerror());
  }
  if (*cause)
    fail("the GPU driver does not load: %s", cause);
  else
    fail("the GPU driver is not installed: there is no %s on the loader's path%s%s", names[0],
         root ? " or under " : "", root ? root : "");
  return nullptr;
}

template <class Function>
bool bind(void* handle, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(handle, name));
  return function || fail("the GPU driver is too old: it lacks %s", name);
}

}  // namespace kdx

// For a driver's file, which has `handle` and `succeeded`.
#define KDX_BIND(name) bind(handle, #name, name)
#define KDX_CALL(name, ...) succeeded(name(__VA_ARGS__), #name)
