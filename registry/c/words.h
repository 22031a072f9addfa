// A problem as C callers state it: an op, and then name=value words.
#pragma once

#include <locale.h>
#include <stdint.h>

namespace kdx {

// The place of the first `length` characters of a word among names that | separates, or -1.
int place_among(const char* names, const char* word, int length = -1);

// The first fault is kept for kdx_last_error, and reading goes on with harmless values. So an op
// reads all of its words with no check, and its caller asks `finish` once.
class Words {
 public:
  static constexpr int64_t kRequired = INT64_MIN, kMostExtent = INT32_MAX, kMostStride = 1ll << 48;

  explicit Words(const char* problem);
  Words(const Words&) = delete;
  ~Words();

  const char* op() const { return op_; }
  // Null if the word is absent. A word's name is `name` and then `suffix`.
  const char* text(const char* name, const char* suffix = "");
  int64_t number(const char* name, const char* suffix, int64_t usual, int64_t least, int64_t most);
  int64_t extent(const char* name, int64_t usual = kRequired) {
    return number(name, "", usual, 0, kMostExtent);
  }
  int64_t stride(const char* name, const char* suffix, int64_t usual) {
    return number(name, suffix, usual, -kMostStride, kMostStride);
  }
  // The largest power of two, up to the widest access, that divides the number.
  int64_t alignment(const char* name, const char* suffix);
  // An f32, as a problem's field.
  int64_t float_bits(const char* name, double usual);
  int choice(const char* name, const char* names, int usual);
  bool flag(const char* name, bool usual = false) { return choice(name, "false|true", usual); }
  // A data type's number. It is 0 for none and false, and `if_true` for true.
  int64_t type(const char* name, int64_t usual, int64_t if_true = 0);
  int64_t float_type(const char* name, int64_t usual, int64_t if_true = 0);
  int64_t type_named(const char* spelling, int length);

  // How many numbers the word lists, as m=16,48 does.
  int length(const char* name);
  // From here on a list gives that item, of so many. The items must be taken in order.
  void take(int item, int of) { item_ = item, items_ = of; }

  void require(bool holds, const char* format, ...) __attribute__((format(printf, 3, 4)));
  bool is_sound() const { return is_sound_; }
  // False if there was a fault, or a word that nothing has read.
  bool finish();

 private:
  struct Word {
    const char *name, *value, *cursor;
    int item;
    bool was_read;
  };
  static constexpr int kMostWords = 128;

  Word* find(const char* name, const char* suffix);

  // The program's locale may have a decimal comma, so the thread's is C while the words are read.
  locale_t plain_ = newlocale(LC_ALL_MASK, "C", nullptr), own_ = uselocale(plain_);
  char* copy_;
  const char* op_ = "";
  Word words_[kMostWords];
  int count_ = 0, item_ = 0, items_ = 1;
  bool is_sound_ = true;
};

inline int64_t bits_of(double value) { return __builtin_bit_cast(uint32_t, float(value)); }

// An extent times a stride's size, kept within what rules can still refuse.
inline int64_t span(int64_t extent, int64_t stride) {
  int64_t product;
  const bool overflows = __builtin_mul_overflow(extent, stride < 0 ? -stride : stride, &product);
  return overflows || product > 1ll << 60 ? 1ll << 60 : product;
}

}  // namespace kdx
