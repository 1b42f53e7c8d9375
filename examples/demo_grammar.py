"""A synthetic English-German corpus with true AMR graphs, in which some sentences need their graph.

Three kinds of sentence:

- `plain`: the English says everything.
- `sense`: "bank", "bat" and "seal" have two meanings each, and only the concept says which.
- `reference`: "it" is one of two animals, and so *er* or *sie*. The two readings have the same English and the
  same nodes in the same order. They differ only in where one re-entrancy points.
"""

import argparse
import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Noun(NamedTuple):
    english: str
    german: str
    feminine: bool
    concept: str


def nouns(table: str) -> list[Noun]:
    rows = [[*entry.split(), entry.split()[0]] for entry in table.split(",")]
    return [Noun(english, german, article == "die", concept) for english, article, german, concept, *_ in rows]


MASCULINE = nouns("dog der Hund, bird der Vogel, fox der Fuchs, wolf der Wolf, frog der Frosch, tiger der Tiger")
FEMININE = nouns("cat die Katze, mouse die Maus, cow die Kuh, goat die Ziege, duck die Ente, owl die Eule")
AMBIGUOUS = [
    nouns("bank die Bank bank-institution, bank die Böschung bank-river"),
    nouns("bat die Fledermaus bat-animal, bat der Schläger bat-club"),
    nouns("seal die Robbe seal-animal, seal der Stempel seal-stamp"),
]
VERBS = [
    ("sees", "sieht", "see-01"),
    ("finds", "findet", "find-01"),
    ("seeks", "sucht", "seek-01"),
    ("likes", "mag", "like-01"),
    ("paints", "malt", "paint-02"),
    ("knows", "kennt", "know-02"),
]
ADJECTIVES = [("", ""), ("small", "klein"), ("old", "alt"), ("young", "jung"), ("brown", "braun")]
STATES = [("hungry", "hungrig", "hunger-01"), ("tired", "müde", "tire-01"), ("sad", "traurig", "sad-02")]
KINDS = ("plain", "sense", "reference")
SIZES = {"train": 2400, "dev": 60, "test": 200}


@dataclass(frozen=True)
class Example:
    kind: str
    english: str
    german: str
    amr: str


class Phrase(NamedTuple):
    english: str
    german: str
    amr: str


def phrase(noun: Noun, adjective: tuple[str, str], variable: str, accusative: bool) -> Phrase:
    inflected = accusative and not noun.feminine
    article = "die" if noun.feminine else "den" if inflected else "der"
    if not adjective[0]:
        return Phrase(f"the {noun.english}", f"{article} {noun.german}", f"({variable} / {noun.concept})")
    return Phrase(
        f"the {adjective[0]} {noun.english}",
        f"{article} {adjective[1]}{'en' if inflected else 'e'} {noun.german}",
        f"({variable} / {noun.concept} :mod ({variable}2 / {adjective[0]}))",
    )


def readings(kind: str, rng: random.Random) -> list[Example]:
    """One English sentence, with each of its readings."""
    verb, adjectives = rng.choice(VERBS), rng.choices(ADJECTIVES, k=2)

    def clause(first: Noun, second: Noun, ending: tuple[str, str, str] = ("", "", "")) -> Example:
        subject, thing = phrase(first, adjectives[0], "a", False), phrase(second, adjectives[1], "b", True)
        return Example(
            kind,
            f"{subject.english} {verb[0]} {thing.english}{ending[0]} .",
            f"{subject.german} {verb[1]} {thing.german}{ending[1]} .",
            f"(v / {verb[2]} :ARG0 {subject.amr} :ARG1 {thing.amr}{ending[2]})",
        )

    if kind == "plain":
        return [clause(*rng.sample(MASCULINE + FEMININE, 2))]
    if kind == "sense":
        subject = rng.choice(MASCULINE + FEMININE)
        return [clause(subject, meaning) for meaning in rng.choice(AMBIGUOUS)]
    animals, state = rng.sample([rng.choice(MASCULINE), rng.choice(FEMININE)], 2), rng.choice(STATES)
    endings = [
        (
            f" because it is {state[0]}",
            f" , weil {'sie' if animal.feminine else 'er'} {state[1]} ist",
            f" :cause (s / {state[2]} :ARG1 {variable})",
        )
        for animal, variable in zip(animals, "ab", strict=True)
    ]
    return [clause(*animals, ending=ending) for ending in endings]


def generate(sizes: dict[str, int], seed: int = 1) -> dict[str, list[Example]]:
    """`sizes` counts English sentences. None is in two splits, and each comes with all of its readings."""
    rng, seen = random.Random(seed), set()
    splits: dict[str, list[Example]] = {}
    for split, size in sizes.items():
        splits[split] = []
        wanted = len(seen) + size
        while len(seen) < wanted:
            examples = readings(rng.choices(KINDS, weights=(1, 1, 2))[0], rng)
            if examples[0].english not in seen:
                seen.add(examples[0].english)
                splits[split] += examples
    return splits


def write(splits: dict[str, list[Example]], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split, examples in splits.items():
        files = {
            "en": [f"{example.english}\n" for example in examples],
            "de": [f"{example.german}\n" for example in examples],
            "amr": [f"# ::snt {example.english}\n{example.amr}\n\n" for example in examples],
        }
        for ending, lines in files.items():
            (folder / f"{split}.{ending}").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes the synthetic corpus.")
    parser.add_argument("folder", type=Path)
    write(generate(SIZES), parser.parse_args().folder)
