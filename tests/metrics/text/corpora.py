"""Seeded awkward text, and the WMT24 files."""

import random
import string

SPACES = [chr(code) for code in range(0x3001) if chr(code).isspace()] + ["\u200b", "\ufeff", "\u180e"]
PIECES = [
    *["the", "The", "a", "an", "cat", "CAT", "cats", "running", "it's", "'s", "'S", "co-op", "x"] * 3,
    *[
        "&amp;",
        "&quot;",
        "&lt;",
        "&gt;",
        "&amp;lt;",
        "&amp;quot;",
        "&AMP;",
        "&apos;",
        "<skipped>",
        "-\n",
        "\n-",
    ],
    *["1", "42", "3.14", "1,000", "5-6", "٣", "²", "½", "Ⅷ", "..", "...", ".,", "5.", ".5"],
    *".,-" * 4,
    *string.punctuation,
    *SPACES,
    *["é", "e\u0301", "\u0301", "İ", "ΟΔΟΣ", "Σ", "ß", "ẞ", "ǅ", "кот", "Кот", "हिन्दी", "ไก่", "한국어"],
    *["👍", "👍🏽", "👨\u200d👩\u200d👧", "❤\ufe0f", "\U0001fae8", "\U00020000", "\ud800", "\0"],
    *["小猫", "窗", "ねこ", "カー", "。", "，", "（", "・", "“", "—", "…", "«", "¿", "€", "©"],
]
ENGLISH = [piece for piece in PIECES if piece.isascii()] + ["\n", "“", "—", "👍", "\xa0"] * 4


def awkward_text(rng, pieces=PIECES):
    size = rng.choice([0, 1, 2, 3, 5, 8, 13, 21])
    return [rng.choice(pieces) + rng.choice(["", " "]) for _ in range(size)]


def edited(rng, parts, pieces):
    """Much the same text, so that long n-grams match and shifts pay."""
    parts = list(parts)
    for _ in range(rng.randrange(2 + len(parts) // 3)):
        start = rng.randrange(len(parts) + 1)
        stop = start + rng.choice([0, 1, 1, 2, 4, 12])
        run, parts[start:stop] = parts[start:stop], []
        at = rng.randrange(len(parts) + 1)
        parts[at:at] = rng.choice([run, run, run * 2, [], [rng.choice(pieces) + " "]])
    return parts


def awkward_corpus(seed, size, pieces=PIECES, most_references=3):
    """Hypotheses, and a list of references for each."""
    rng = random.Random(seed)
    texts = [awkward_text(rng, pieces) for _ in range(size)]
    references = [
        ["".join(edited(rng, parts, pieces)) for _ in range(rng.randint(1, most_references))]
        for parts in texts
    ]
    return ["".join(parts) for parts in texts], references


def long_corpus(seed, lengths, vocabulary, separators=" "):
    """One pair for each length, with as many different words as `vocabulary`."""
    rng = random.Random(seed)
    words = [f"w{number}" for number in range(vocabulary)]
    texts = [[rng.choice(words) + rng.choice(separators) for _ in range(length)] for length in lengths]
    return ["".join(parts) for parts in texts], [["".join(edited(rng, parts, words))] for parts in texts]


def streams(references):
    """Per-sample references in sacreBLEU's layout: one list for each translator, None where one is missing."""
    most = max(map(len, references))
    return [[each[place] if place < len(each) else None for each in references] for place in range(most)]


def wmt_lines(data, pair, name):
    """A file's segments, without the canary in its first line."""
    return (data / "wmt24" / pair / f"{name}.txt").read_bytes().decode().split("\n")[1:-1]


WMT_SYSTEMS = [
    (pair, system)
    for pair, systems in {
        "cs-uk": "Claude-3.5 CUNI-Transformer CycleL GPT-4 Phi-3-Medium",
        "en-de": "Aya23 GPT-4 Occiglot ONLINE-B",
        "en-ja": "GPT-4 IKUN-C ONLINE-B",
        "en-zh": "GPT-4 IKUN-C ONLINE-B",
    }.items()
    for system in systems.split()
]
