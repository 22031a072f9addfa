/* How kerndex.h reaches a library. Include that, and use nothing from here by name. */

/* What a library exports as kdx_interface. A new version only adds members at the end. */
typedef struct kdx_functions {
  int32_t version;
  kdx_status (*open)(const char* folder, int32_t device, int32_t needs_the_device, kdx_library**,
                     kdx_error*);
  void (*close)(kdx_library*);
  const char* (*target)(const kdx_library*);
  const char* (*warning)(const kdx_library*);
  int32_t (*instance_count)(const kdx_library*);
  const char* (*instance_id)(const kdx_library*, int32_t);
  const char* (*instance_op)(const kdx_library*, int32_t);
  const char* (*catalog_json)(const kdx_library*);
  kdx_status (*supports)(const kdx_library*, const char*, const char*, kdx_error*);
  kdx_status (*plan_create)(const kdx_library*, const char*, kdx_plan**, kdx_error*);
  void (*plan_destroy)(kdx_plan*);
  const char* (*plan_instance)(const kdx_plan*);
  const char* (*plan_source)(const kdx_plan*);
  int32_t (*plan_k_batch)(const kdx_plan*);
  int64_t (*plan_workspace_bytes)(const kdx_plan*);
  kdx_status (*plan_set_k_batch)(kdx_plan*, int32_t, kdx_error*);
  kdx_status (*plan_launch)(const kdx_plan*, const kdx_tensor*, int32_t, void*, int64_t, void*,
                            kdx_error*);
} kdx_functions;

/* Each is the start of a larger struct. */
struct kdx_library {
  const kdx_functions* functions;
};
struct kdx_plan {
  const kdx_functions* functions;
};

static inline kdx_status kdx_inline_fail(kdx_error* error, const char* path, const char* cause) {
  if (error) snprintf(error->text, sizeof error->text, "%.600s: %.400s", path, cause);
  return KDX_LIBRARY_ERROR;
}

/* The CRC-32 of zlib, eight bytes at a step: table[n][b] is that of byte b and n zero bytes. */
typedef struct kdx_inline_crc {
  uint32_t value, table[8][256];
} kdx_inline_crc;

static inline void kdx_inline_crc_start(kdx_inline_crc* crc) {
  uint32_t byte, value;
  int bit;
  crc->value = 0xffffffffu;
  for (byte = 0; byte < 256; ++byte) {
    for (value = byte, bit = 0; bit < 64; ++bit) {
      value = (value >> 1) ^ (value & 1 ? 0xedb88320u : 0);
      crc->table[bit / 8][byte] = value;
    }
  }
}

/* Adds the file's next `count` bytes, or all that are left. */
static inline void kdx_inline_crc_add(kdx_inline_crc* crc, FILE* file, uint64_t count) {
  unsigned char chunk[16384];
  uint32_t (*table)[256] = crc->table, value = crc->value;
  size_t size;
  while ((size = fread(chunk, 1, count < sizeof chunk ? (size_t)count : sizeof chunk, file))) {
    const unsigned char* at = chunk;
    for (count -= size; size >= 8; size -= 8, at += 8) {
      value = table[3][at[4]] ^ table[2][at[5]] ^ table[1][at[6]] ^ table[0][at[7]] ^
              table[7][(value & 255) ^ at[0]] ^ table[6][((value >> 8) & 255) ^ at[1]] ^
              table[5][((value >> 16) & 255) ^ at[2]] ^ table[4][(value >> 24) ^ at[3]];
    }
    for (; size; --size, ++at) value = (value >> 8) ^ table[0][(value & 255) ^ *at];
  }
  crc->value = value;
}

/* Whether the eight hex digits at `place` are the CRC-32 of every other byte of the file. */
static inline int kdx_inline_checksum_matches(FILE* file, uint64_t place) {
  kdx_inline_crc crc;
  char stored[8], computed[9];
  kdx_inline_crc_start(&crc);
  rewind(file);
  kdx_inline_crc_add(&crc, file, place);
  if (fread(stored, sizeof stored, 1, file) != 1) return 0;
  kdx_inline_crc_add(&crc, file, ~(uint64_t)0);
  snprintf(computed, sizeof computed, "%08lx", (unsigned long)(crc.value ^ 0xffffffffu));
  return memcmp(stored, computed, sizeof stored) == 0;
}

static inline int kdx_inline_read(FILE* file, uint64_t offset, void* to, size_t size) {
  return fseek(file, (long)offset, SEEK_SET) == 0 && fread(to, size, 1, file) == 1;
}

/* The catalog is the section that begins with the checksum. The first libraries had none, and are
 * known by how their catalog begins, so that no damage can make a newer one pass for one. */
static inline int kdx_inline_is_whole(FILE* file) {
  static const char with_checksum[] = "{\"checksum\":\"", without[] = "{\"format\":1,\"target\":\"";
  Elf64_Ehdr header;
  Elf64_Shdr section;
  char start[sizeof without - 1];
  int index;
  if (!kdx_inline_read(file, 0, &header, sizeof header)) return 0;
  /* The last section header comes first, since it ends a file that was not cut short. */
  for (index = header.e_shnum; index-- > 0;) {
    if (!kdx_inline_read(file, header.e_shoff + sizeof section * (size_t)index, &section,
                         sizeof section))
      return 0;
    if (!kdx_inline_read(file, section.sh_offset, start, sizeof start)) continue;
    if (memcmp(start, with_checksum, sizeof with_checksum - 1) == 0)
      return kdx_inline_checksum_matches(file, section.sh_offset + sizeof with_checksum - 1);
    if (memcmp(start, without, sizeof start) == 0) return 1;
  }
  return 0;
}

/* Why the file must not be given to the loader, which would crash or run it; else NULL. */
static inline const char* kdx_inline_flaw(const char* path) {
  int whole;
  FILE* file = fopen(path, "rb");
  if (!file) return "it is missing, or cannot be read";
  whole = kdx_inline_is_whole(file);
  fclose(file);
  return whole ? NULL : "it is damaged; build it again";
}

static inline kdx_status kdx_inline_open(const char* folder, const char* file, int32_t device,
                                         int32_t needs_the_device, kdx_library** library,
                                         kdx_error* error) {
  char path[4400];
  const char* flaw;
  void* handle;
  const kdx_functions* functions;
  snprintf(path, sizeof path, "%.4096s/%.256s", folder, file);
  if ((flaw = kdx_inline_flaw(path))) return kdx_inline_fail(error, path, flaw);
  /* It is never unloaded, since a captured graph may launch its kernels at any time. */
  if (!(handle = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
    return kdx_inline_fail(error, path, dlerror());
  functions = (const kdx_functions*)dlsym(handle, "kdx_interface");
  if (!functions) return kdx_inline_fail(error, path, "it is not a kerndex library");
  if (functions->version < KDX_INTERFACE_VERSION) {
    char cause[128];
    snprintf(cause, sizeof cause, "it has interface %d, and this program needs %d; build it again",
             (int)functions->version, KDX_INTERFACE_VERSION);
    return kdx_inline_fail(error, path, cause);
  }
  return functions->open(folder, device, needs_the_device, library, error);
}

static inline kdx_status kdx_open(const char* folder, const char* target, int32_t device,
                                  kdx_library** library, kdx_error* error) {
  char file[256];
  kdx_status status;
  struct dirent* entry;
  DIR* listing;
  *library = NULL;
  if (target) {
    /* Drivers report gfx942 as gfx942:sramecc+:xnack-, and sm_90a as sm_90. */
    if (strcmp(target, "sm_90") == 0) target = "sm_90a";
    snprintf(file, sizeof file, "libkerndex-%.*s.so", (int)(strcspn(target, ":") % 200), target);
    return kdx_inline_open(folder, file, device, 0, library, error);
  }
  status =
      kdx_inline_fail(error, folder, "it holds no library for a GPU; name a target to emulate");
  if (!(listing = opendir(folder))) return kdx_inline_fail(error, folder, "it cannot be listed");
  while (status != KDX_OK && (entry = readdir(listing))) {
    const char* name = entry->d_name;
    if (strncmp(name, "libkerndex-", 11) != 0 || strncmp(name + 11, "emu-", 4) == 0) continue;
    if (strcmp(name + strlen(name) - 3, ".so") != 0) continue;
    status = kdx_inline_open(folder, name, device, 1, library, error);
    if (status == KDX_LIBRARY_ERROR) break;
  }
  closedir(listing);
  return status;
}

static inline void kdx_close(kdx_library* library) {
  if (library) library->functions->close(library);
}

static inline const char* kdx_target(const kdx_library* library) {
  return library->functions->target(library);
}

static inline const char* kdx_warning(const kdx_library* library) {
  return library->functions->warning(library);
}

static inline int32_t kdx_instance_count(const kdx_library* library) {
  return library->functions->instance_count(library);
}

static inline const char* kdx_instance_id(const kdx_library* library, int32_t index) {
  return library->functions->instance_id(library, index);
}

static inline const char* kdx_instance_op(const kdx_library* library, int32_t index) {
  return library->functions->instance_op(library, index);
}

static inline const char* kdx_catalog_json(const kdx_library* library) {
  return library->functions->catalog_json(library);
}

static inline kdx_status kdx_supports(const kdx_library* library, const char* problem,
                                      const char* instance, kdx_error* error) {
  return library->functions->supports(library, problem, instance, error);
}

static inline kdx_status kdx_plan_create(const kdx_library* library, const char* problem,
                                         kdx_plan** plan, kdx_error* error) {
  return library->functions->plan_create(library, problem, plan, error);
}

static inline void kdx_plan_destroy(kdx_plan* plan) {
  if (plan) plan->functions->plan_destroy(plan);
}

static inline const char* kdx_plan_instance(const kdx_plan* plan) {
  return plan->functions->plan_instance(plan);
}

static inline const char* kdx_plan_source(const kdx_plan* plan) {
  return plan->functions->plan_source(plan);
}

static inline int32_t kdx_plan_k_batch(const kdx_plan* plan) {
  return plan->functions->plan_k_batch(plan);
}

static inline int64_t kdx_plan_workspace_bytes(const kdx_plan* plan) {
  return plan->functions->plan_workspace_bytes(plan);
}

static inline kdx_status kdx_plan_set_k_batch(kdx_plan* plan, int32_t k_batch, kdx_error* error) {
  return plan->functions->plan_set_k_batch(plan, k_batch, error);
}

static inline kdx_status kdx_plan_launch(const kdx_plan* plan, const kdx_tensor* tensors,
                                         int32_t count, void* workspace, int64_t workspace_bytes,
                                         void* stream, kdx_error* error) {
  return plan->functions->plan_launch(plan, tensors, count, workspace, workspace_bytes, stream,
                                      error);
}
