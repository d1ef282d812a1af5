"""From text to the terms that it is found by. Rows and queries go the same way, and a query has no syntax."""

import re
import unicodedata
from datetime import datetime

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

HAN = "\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003ffff"
# Thai, Lao, Myanmar, Khmer, kana, Hangul and Han put no space between words, so they are found by pairs of characters.
UNSPACED = re.compile(f"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\uac00-\ud7af{HAN}]+")
# Marks that writers may leave out: accents, the soft hyphen, Hebrew's points, and the vowels of Arabic and Syriac.
OPTIONAL_MARKS = re.compile(
    "[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed\u0730-\u074a\u08d3-\u08ff]"
)
ALEF, ALEF_WASLA = "\u0627", "\u0671"
# In a name such as C++, C# or F#, the sign is part of the word.
SIGNED_LETTER = re.compile(r"(?<![a-z0-9])([a-z])(\+\+|[#\u266f])(?![a-z])")
LONGEST_WORD = 200

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
STOP_WORDS = """
a about after all also am an and any are as at be been before being both but by can could d did do does doing for from
had has have having he her hers him his how i if in into is it its ll m many me much my of on or our ours re s she
should so some such t than that the their theirs them then there these they this those to us ve was we were what when
where which while who whom whose why will with would you your yours
""".split()  # noqa: SIM905

# What a stemmer cannot know. Each word comes first, then its forms.
IRREGULAR = """
become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought catch/caught child/children
choose/chose/chosen come/came draw/drew/drawn drink/drank drive/drove/driven eat/ate/eaten fall/fell/fallen feel/felt
fight/fought find/found fly/flew/flown forget/forgot/forgotten freeze/froze/frozen get/got/gotten give/gave/given
go/went/gone/goes grow/grew/grown hear/heard hide/hid/hidden hold/held keep/kept know/knew/known lead/led learn/learnt
lose/lost make/made man/men mean/meant meet/met pay/paid ride/rode/ridden run/ran say/said see/saw/seen sell/sold
send/sent sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent stand/stood steal/stole/stolen swim/swam
take/took/taken teach/taught tell/told think/thought throw/threw/thrown understand/understood wake/woke wear/wore/worn
win/won woman/women write/wrote/written
"""


def _analyzer(stop_words: list[str]) -> TextAnalyzerBuilder:
    builder = TextAnalyzerBuilder(Tokenizer.regex(r"[\p{L}\p{N}\p{M}]+|\p{So}"))
    builder = builder.filter(Filter.remove_long(LONGEST_WORD)).filter(Filter.ascii_fold())
    return builder.filter(Filter.custom_stopword(stop_words)).filter(Filter.stemmer("english"))


_ALL, _TELLING = _analyzer([]).build(), _analyzer(STOP_WORDS).build()
STOP_TERMS = frozenset(_ALL.analyze(" ".join(STOP_WORDS)))
_ROOTS = {form: root for root, *forms in map(_ALL.analyze, IRREGULAR.split()) for form in forms}


def _pairs(run: re.Match[str]) -> str:
    text = run[0]
    return " ".join(["", *text, *map(str.__add__, text, text[1:]), ""])


def _prepared(text: str) -> str:
    bare = OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold()).replace(ALEF_WASLA, ALEF)
    if "+" in bare or "#" in bare or "\u266f" in bare:
        bare = SIGNED_LETTER.sub(lambda name: f" {name[1]}{'plusplus' if name[2] == '++' else 'sharp'} ", bare)
    return UNSPACED.sub(_pairs, unicodedata.normalize("NFC", bare))


def terms(text: str) -> list[str]:
    return [_ROOTS.get(term, term) for term in _ALL.analyze(_prepared(text))] if text else []


def telling_terms(text: str) -> list[str]:
    """Without the words that any sentence has."""
    return [_ROOTS.get(term, term) for term in _TELLING.analyze(_prepared(text))]


def is_fragment(term: str) -> bool:
    """A single character of a script without spaces is seldom a word."""
    return len(term) == 1 and UNSPACED.match(term) is not None


def spell_date(moment: datetime) -> str:
    return f"{moment.day} {MONTHS[moment.month - 1]} {moment.year}"
