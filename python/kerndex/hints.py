"""The "did you mean" of an error message.

Names that look alike often mean different things: swiglu and silu, fp4 and fp8, lda and ldb. A
user who follows such a hint gets another result with no error. So there is a hint only for a slip
of the keyboard, and for the name of a card where a target is wanted.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

# Each pattern is matched against the whole name, in lower case, without separators or brand.
_CARDS = {
    "gfx90a": "mi210|mi250x?|cdna2",
    "gfx942": "mi300[ax]?|mi308x?|mi325x?|cdna3",
    "gfx950": "mi35[05]x?|cdna4",
    "gfx1100": "(rx)?7900(xtx?|gre)?|w7[89]00",
    "gfx1101": "(rx)?7[78]00xt|w7700|v710",
    "gfx1102": "(rx)?7600(xt)?|w7[56]00",
    "gfx1151": "8060s|strixhalo",
    "gfx1200": "(rx)?9060xt",
    "gfx1201": "(rx)?9070(xt)?|r9700",
    "gfx1250": "mi45[05]x?|cdna5",
    "sm_90a": "g?h200|h[18]00|h20|hopper",
}
_CARD_NAME = re.compile("(emu)?(?:amd|nvidia|instinct|radeon|ai|pro)*(.*)", re.DOTALL)
# In a shorter word one letter often changes the meaning, as from gelu to geglu or to selu.
_LONG_WORD = 7


# A file may have the same mistake on thousands of lines.
@lru_cache(64)
def likely_meant(typed: str, names: tuple[str, ...]) -> str | None:
    """The one of `names` that `typed` can only be a misspelling of, or None."""
    words = re.findall(r"[^\W_]+", typed.lower())
    spellings = {"".join(words), *_corrections(words), *_targets_of_card("".join(words))}
    found = [name for name in names if re.sub(r"[\W_]", "", name.lower()) in spellings]
    return found[0] if len(found) == 1 else None


def _targets_of_card(name: str) -> Iterator[str]:
    ((emulated, card),) = _CARD_NAME.findall(name)[:1]
    for target, pattern in _CARDS.items():
        if re.fullmatch(pattern, card):
            yield emulated + target.replace("_", "")


def _corrections(words: list[str]) -> Iterator[str]:
    """The words, joined, with one slip in one of them undone."""
    for place, word in enumerate(words):
        # Digits carry meaning, and so do words of few letters, such as the layouts rcrr and rrcr.
        if word.isalpha() and len(set(word)) >= 3:
            before, after = "".join(words[:place]), "".join(words[place + 1 :])
            yield from (before + mended + after for mended in _without_one_slip(word))


def _without_one_slip(word: str) -> Iterator[str]:
    yield word.removesuffix("s") if word.endswith("s") else word + "s"
    # The first letter stays, as it often tells a variant: rrelu, prelu.
    for place in range(1, len(word)):
        head, letter, tail = word[:place], word[place], word[place + 1 :]
        yield head + letter * 2 + tail
        if tail:
            yield head + tail[0] + letter + tail[1:]
        if tail.startswith(letter):
            yield head + tail
        if len(word) >= _LONG_WORD:
            yield head + tail
            for other in "abcdefghijklmnopqrstuvwxyz":
                yield from (head + other + tail, head + other + letter + tail)
