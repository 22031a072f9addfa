#include "c/words.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "queue.h"

namespace kdx {

int place_among(const char* names, const char* word, int length) {
  const size_t wanted = length < 0 ? strlen(word) : length;
  for (int place = 0;; ++place) {
    const size_t own = strcspn(names, "|");
    if (own == wanted && strncasecmp(names, word, own) == 0) return place;
    if (!names[own]) return -1;
    names += own + 1;
  }
}

// Spaces end a word, but for those within brackets, as in bilinear(0.5, 2).
static char* next_word(char*& rest) {
  rest += strspn(rest, " \t\r\n");
  char* word = rest;
  for (bool inside = false; *rest && (inside || !strchr(" \t\r\n", *rest)); ++rest)
    inside = *rest == '(' || (inside && *rest != ')');
  if (*rest) *rest++ = 0;
  return word;
}

Words::Words(const char* problem) : copy_(strdup(problem ? problem : "")) {
  require(copy_, "out of host memory");
  if (!copy_) return;
  char* rest = copy_;
  op_ = next_word(rest);
  for (char* word; is_sound_ && *(word = next_word(rest));) {
    char* equals = strchr(word, '=');
    require(equals, "'%s' is not NAME=VALUE, as in m=16", word);
    require(count_ < kMostWords, "a problem has at most %d words", kMostWords);
    if (!is_sound_) return;
    *equals = 0;
    require(!find(word), "%s is given twice", word);
    words_[count_++] = {word, equals + 1, equals + 1, 0, false};
  }
}

Words::~Words() {
  uselocale(own_);
  if (plain_) freelocale(plain_);
  free(copy_);
}

void Words::require(bool holds, const char* format, ...) {
  if (holds || !is_sound_) return;
  char cause[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  is_sound_ = fail("%s", cause);
}

Words::Word* Words::find(const char* name) {
  for (Word* word = words_; word < words_ + count_; ++word) {
    if (strcasecmp(word->name, name) == 0) {
      word->was_read = true;
      return word;
    }
  }
  return nullptr;
}

const char* Words::text(const char* name) {
  const Word* word = find(name);
  return word ? word->value : nullptr;
}

int Words::length(const char* name) {
  const char* value = text(name);
  int count = value != nullptr;
  for (; value && *value; ++value) count += *value == ',';
  return count;
}

int64_t Words::number(const char* name, int64_t usual, int64_t least, int64_t most) {
  Word* word = find(name);
  if (!word) return usual;
  if (word->item > item_) word->cursor = word->value, word->item = 0;
  for (const char* comma; word->item < item_ && (comma = strchr(word->cursor, ',')); ++word->item)
    word->cursor = comma + 1;
  char* end;
  const int64_t value = strtoll(word->cursor, &end, 10);
  const bool is_single = word->item == 0 && !*end, is_last = item_ == items_ - 1;
  require(end != word->cursor && (!*end || *end == ',') && least <= value && value <= most,
          "%s must be a whole number from %lld to %lld, not '%.40s'", word->name, (long long)least,
          (long long)most, word->cursor);
  require(is_single || (word->item == item_ && is_last == !*end), "%s must be one number%s",
          word->name, items_ > 1 ? ", or one for each group" : "");
  return is_sound_ ? value : least;
}

bool Words::finish() {
  for (const Word* word = words_; word < words_ + count_; ++word)
    require(word->was_read, "unknown %s parameter '%s'", op_, word->name);
  return is_sound_;
}

}  // namespace kdx
