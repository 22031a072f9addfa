// Bank conflicts. LDS serves a wave's access in phases, each a fixed set of lanes, and a phase
// takes as many cycles as the most distinct words that it wants of one bank. docs/amd.md has the
// sources.
#pragma once

#include <string.h>

#include "emulator/machine.h"

namespace kdx {

// What one lane does in one instruction. A lane that takes no part has 0 bytes.
struct Access {
  unsigned offset;
  unsigned char bytes;
  bool is_store;
};

class Banks {
 public:
  Banks() = default;
  Banks(const char* family, int generation) {
    const bool cdna = strcmp(family, "cdna") == 0;
    store_banks_ = strcmp(family, "cdna5") == 0 ? 64 : 32;
    read_banks_ = cdna && generation >= 4 ? 64 : store_banks_;
    pairs_quads_ = cdna || generation < 4;
  }

  void count(const Access* lanes, unsigned wave_size, kdx_bank_cycles& cycles) const {
    bool served[64] = {};
    for (unsigned first = 0; first < wave_size; ++first) {
      const Access& leader = lanes[first];
      if (served[first] || !leader.bytes) continue;
      const unsigned banks = leader.is_store ? store_banks_ : read_banks_;
      unsigned words[64 * 4], wanted = 0, of_bank[64] = {}, deepest = 0;
      for (unsigned lane = first; lane < wave_size; ++lane) {
        const Access& access = lanes[lane];
        if (access.bytes != leader.bytes || access.is_store != leader.is_store ||
            phase(lane, leader, banks) != phase(first, leader, banks)) {
          continue;
        }
        served[lane] = true;
        for (unsigned word = access.offset / 4; word * 4 < access.offset + access.bytes; ++word) {
          unsigned known = 0;
          while (known < wanted && words[known] != word) ++known;
          if (known < wanted) continue;
          words[wanted++] = word;
          if (++of_bank[word % banks] > deepest) ++deepest;
        }
      }
      cycles.needed += 1;
      cycles.conflicts += deepest - 1;
    }
  }

 private:
  unsigned phase(unsigned lane, const Access& access, unsigned banks) const {
    if (access.is_store || access.bytes < 16 || !pairs_quads_)
      return lane / (banks / ((access.bytes + 3) / 4));
    // By the lane's quad, within its half of the wave.
    constexpr unsigned kOf32Banks[] = {0, 1, 2, 3, 1, 0, 3, 2};
    constexpr unsigned kOf64Banks[] = {0, 1, 1, 0, 1, 0, 0, 1};
    return lane / 32 * 4 + (banks == 32 ? kOf32Banks : kOf64Banks)[lane % 32 / 4];
  }

  unsigned read_banks_ = 32, store_banks_ = 32;
  bool pairs_quads_ = true;
};

}  // namespace kdx
