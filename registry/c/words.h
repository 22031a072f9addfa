// A problem as C callers state it: an op, and then name=value words.
#pragma once

#include <locale.h>
#include <stdint.h>

namespace kdx {

// The place of the first `length` characters of a word among names that | separates, or -1.
int place_among(const char* names, const char* word, int length = -1);

// The first fault is kept for kdx_last_error, and reading goes on with harmless values. So all
// the words are read with no check, and the caller asks `finish` once.
class Words {
 public:
  explicit Words(const char* problem);
  Words(const Words&) = delete;
  ~Words();

  const char* op() const { return op_; }
  // Null if the word is absent.
  const char* text(const char* name);
  int64_t number(const char* name, int64_t usual, int64_t least, int64_t most);

  // How many numbers the word lists, as m=16,48 does.
  int length(const char* name);
  // From here on a list gives that item, of so many. Taking them in order is quickest.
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

  Word* find(const char* name);

  // The program's locale may have a decimal comma, so the thread's is C while the words are read.
  locale_t plain_ = newlocale(LC_ALL_MASK, "C", nullptr), own_ = uselocale(plain_);
  char* copy_;
  const char* op_ = "";
  Word words_[kMostWords];
  int count_ = 0, item_ = 0, items_ = 1;
  bool is_sound_ = true;
};

}  // namespace kdx
